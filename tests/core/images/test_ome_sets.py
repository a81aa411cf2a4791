"""OME-TIFF sets, laid out as the specification's: every file has the XML of the whole set."""

import numpy as np
import pytest
import tifffile

from maskwright import MaskwrightError, read_dataset
from maskwright.core.images import ImageReader, tiff
from maskwright.inference.sources.inputs import find_inputs

PIXELS = np.random.default_rng(0).integers(1, 999, (2, 3, 2, 32, 48), np.uint16)
"""By position, time point and channel."""


def write_set(folder, name, pixels=PIXELS, companion=False, **how):
    """`name` is a format of p, t and c. Planes that get the same name share a file."""
    files, images = {}, ""
    for p, film in enumerate(pixels):
        pages = ""
        for t, c in np.ndindex(film.shape[:2]):
            own = files.setdefault(file := name.format(p=p, t=t, c=c) + ".ome.tif", [])
            pages += f'<TiffData FirstT="{t}" FirstC="{c}" IFD="{len(own)}" PlaneCount="1">'
            pages += f'<UUID FileName="{file}">urn:uuid:{file}</UUID></TiffData>'
            own.append(film[t, c])
        images += (
            f'<Image ID="Image:{p}"><Pixels DimensionOrder="XYCZT" Type="uint16" SizeX="48" '
            f'SizeY="32" SizeZ="1" SizeC="2" SizeT="{len(film)}" PhysicalSizeX="{p + 1}" '
            f'TimeIncrement="5"><Channel Name="DAPI"/><Channel Name="GFP"/>{pages}</Pixels></Image>'
        )
    xml = (
        '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{}">{}</OME>'
    )
    if companion:
        (folder / "all.companion.ome").write_text(xml.format("all", images), encoding="utf-8")
        images = '<BinaryOnly MetadataFile="all.companion.ome" UUID="urn:uuid:all"/>'
    how |= {"metadata": None, "photometric": "minisblack"}
    for file, planes in files.items():
        tifffile.imwrite(
            folder / file, np.stack(planes), description=xml.format(file, images), **how
        )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("how", [{}, {"compression": "zlib"}, {"companion": True}])
@pytest.mark.parametrize("name", ["all", "p{p}", "t{t}", "p{p}t{t}", "p{p}c{c}", "p{p}t{t}c{c}"])
def test_every_plane_of_a_set_is_read_once_with_its_channels_and_scale(name, how, tmp_path):
    write_set(tmp_path, name, **how)
    found = []
    for input in find_inputs([tmp_path], tmp_path / "out"):
        with ImageReader(input.path) as reader:
            for plane in range(reader.plane_count):
                origin = reader.origin(plane)
                assert (origin.channel_names, origin.frame_seconds) == (("DAPI", "GFP"), 5)
                found.append((origin.pixel_size.width, reader.read(plane=plane).tolist()))
    want = np.moveaxis(PIXELS, 2, -1)
    assert sorted(found) == sorted((p + 1, want[p, t].tolist()) for p, t in np.ndindex(2, 3))


def test_a_missing_channel_is_named_and_a_missing_time_point_does_no_harm(tmp_path):
    write_set(tmp_path, "p{p}t{t}c{c}")
    (tmp_path / "p0t0c1.ome.tif").unlink()
    with pytest.raises(
        MaskwrightError, match=r"p0t0c0\.ome\.tif: its channel 1 .*p0t0c1\.ome\.tif"
    ):
        ImageReader(tmp_path / "p0t0c0.ome.tif")
    with ImageReader(tmp_path / "p0t1c1.ome.tif") as reader:
        assert np.array_equal(reader.read(), np.moveaxis(PIXELS[0, 1], 0, -1))


def test_a_slide_takes_its_tiles_from_each_channels_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tiff, "SLIDE_PIXELS", 0)
    write_set(tmp_path, "c{c}", PIXELS[:1, :1], tile=(16, 16))
    with ImageReader(tmp_path / "c0.ome.tif") as slide:
        assert slide.is_slide
        assert np.array_equal(slide.read((5, 3, 40, 30)), np.dstack(PIXELS[0, 0, :, 3:30, 5:40]))


def test_a_file_for_each_channel_is_one_image_with_one_mask(tmp_path):
    write_set(tmp_path, "pos{p}_c{c}", PIXELS[:, :1])
    for position in range(2):
        tifffile.imwrite(tmp_path / f"pos{position}_instances.tif", np.eye(32, 48, dtype="u1"))
    dataset = read_dataset(tmp_path, unlabelled="empty")
    assert np.array_equal([s.read_image() for s in dataset], np.moveaxis(PIXELS[:, 0], 1, -1))
