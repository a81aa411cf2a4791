"""Instruments' own files, everywhere that a TIFF works."""

import csv
import json
import shutil
import tomllib

import numpy as np
import pytest
import tifffile
import tiny
import zarr
from roifile import roiread

import maskwright
from maskwright.core.images import ImageReader, read_image
from maskwright.inference.sources.inputs import find_inputs
from maskwright.labelling.project.listing import Listing
from maskwright.labelling.project.opening import opened
from maskwright.labelling.project.pictures import Pictures
from maskwright.models.model_file import load_card

czi = pytest.importorskip("pylibCZIrw.czi")
SCENES = {"Scene 1": (40, 60), "Scene 2": (48, 32)}


def cells(shape, shift=0):
    ids = np.zeros(shape, np.uint16)
    ids[4:14, 3 + shift : 13 + shift], ids[20:36, 20:28] = 1, 2
    return ids


def lit(ids):
    return (np.random.default_rng(0).integers(0, 99, ids.shape) + 900 * (ids > 0)).astype("u2")


def write_czi(path, names=("DAPI", "GFP")):
    """Two scenes of different sizes, each with three slices and two channels."""
    with czi.create_czi(str(path)) as file:
        for scene, shape in enumerate(SCENES.values()):
            for z, c in np.ndindex(3, 2):
                place = {"location": (100 * scene, 0), "plane": {"Z": z, "C": c}, "scene": scene}
                file.write(lit(cells(shape, z))[..., None] + c, **place)
        file.write_metadata(channel_names=dict(enumerate(names)), scale_x=5e-7, scale_y=5e-7)


@pytest.fixture
def data(tmp_path):
    (folder := tmp_path / "data/instances").mkdir(parents=True)
    write_czi(tmp_path / "data/day1.czi")
    for name, shape in SCENES.items():
        masks = np.stack([cells(shape, z) for z in range(3)])
        tifffile.imwrite(folder / f"{name}.tif", masks, imagej=True, metadata={"axes": "ZYX"})
    return folder.parent


def assert_cells(dataset, count):
    assert len(dataset) == count
    for sample in dataset:
        ids = sample.instances.to_label_image(sample.size[::-1])
        assert np.array_equal(ids > 0, sample.read_image()[..., 0] > 500)


def test_series_are_checked_and_converted_with_their_scale(data, tmp_path):
    inspection = maskwright.check(data, report=tmp_path / "check.html")
    assert_cells(dataset := inspection.usable(), 6)
    assert dataset.names[4].endswith("day1.czi/Scene 2.czi/000001")
    assert {finding.problem.name for finding in inspection.findings} == {
        "INTERPRETATION",
        "CHANNEL_NAMES",
    }
    maskwright.convert(data, to="coco", out=tmp_path / "coco")
    assert_cells(copies := maskwright.read_dataset(tmp_path / "coco"), 6)
    for origin in (dataset.origin(4), copies.origin(4)):
        assert origin.channel_names == ("DAPI", "GFP")
        assert origin.pixel_size.metres == pytest.approx((5e-7, 5e-7))


def test_files_with_the_same_series_and_their_channels_in_two_orders(data):
    write_czi(data / "day2.czi", ["GFP", "DAPI"])
    for day in ("day1", "day2"):
        shutil.copytree(data / "instances", data / "painted/instances" / day)
    shutil.rmtree(data / "instances")
    inspection = maskwright.check(data)
    assert_cells(inspection.usable(), 12)
    assert "CHANNEL_ORDER" in {finding.problem.name for finding in inspection.findings}


def test_qupaths_outlines_find_their_series(data):
    shutil.rmtree(data / "instances")
    ring = [[3, 4], [13, 4], [13, 14], [3, 14], [3, 4]]
    geometry = {"type": "Polygon", "coordinates": [ring], "plane": {"c": -1, "z": 2, "t": 0}}
    feature = {"type": "Feature", "geometry": geometry, "properties": {"objectType": "annotation"}}
    (data / "day1.czi - Scene 2.geojson").write_text(json.dumps([feature]), encoding="utf-8")
    (name,) = maskwright.read_dataset(data).names
    assert name.endswith("day1.czi/Scene 2.czi/000002")


@tiny.narrow()
def test_series_are_trained_on_with_masks_that_the_model_doesnt_remember(data, tmp_path):
    masks = (data / "instances").rename(tmp_path / "instances")
    run = maskwright.train(data, masks=masks, out=tmp_path / "run", steps=1, **tiny.QUICK)
    assert "masks" not in load_card(run).reading
    assert str(masks) in tomllib.loads((run / "settings.toml").read_text(encoding="utf-8"))["masks"]


def test_series_are_predicted_on(data, stand_in, tmp_path):
    stand_in(answer=lambda pixels, card: stand_in.objects_in(pixels // 500, card))
    formats = "csv,imagej,geojson,instance-png,coco"
    out = maskwright.predict("model", data, out=tmp_path / "out", format=formats, channels=[0])
    with (out / "counts.csv").open(encoding="utf-8-sig") as file:
        rows = [(row["image"], row["frame"]) for row in csv.DictReader(file)]
    assert rows == [(f"{name}.czi", frame) for name in SCENES for frame in "012"]
    assert "area_um2" in (out / "objects.csv").read_text(encoding="utf-8")
    assert {roi.z_position for roi in roiread(out / "imagej/Scene 1.zip")} == {1, 2, 3}
    with ImageReader(out / "instance-png/images/Scene 2.tif") as copy:
        assert np.array_equal(copy.read(plane=1), read_image(data / "day1.czi/Scene 2.czi/000001"))


def test_the_app_lists_series_and_starts_from_their_masks(data, tmp_path):
    masks = (data / "instances").rename(tmp_path / "instances")
    with opened(data, tmp_path / "project", masks=[masks]) as project:
        listing = Listing(data, project.settings.excluded)
        keys = {name: key for key, name in listing.names.items()}
        assert list(keys) == [f"day1.czi/{name}.czi" for name in SCENES]
        picture = Pictures(listing)[keys["day1.czi/Scene 2.czi"] + "-2"]
        assert (picture.size, len(picture.channels), picture.plane) == ((32, 48), 2, 2)
    assert_cells(maskwright.read_dataset(tmp_path / "project"), 6)


def test_a_zarr_store_is_an_image_and_its_labels_are_its_mask(tmp_path):
    notes = {"multiscales": [{"axes": ["y", "x"], "datasets": [{"path": "0"}]}]}
    for shift in range(2):
        root = zarr.open_group(tmp_path / f"well{shift}.ome.zarr", mode="w", zarr_format=2)
        labels, ids = root.require_group("labels/nuclei"), cells((40, 60), shift)
        for group, values in ((root, lit(ids)), (labels, ids)):
            group.attrs.update(notes)
            group.create_array("0", shape=values.shape, dtype=values.dtype)[:] = values
    assert_cells(maskwright.read_dataset(tmp_path, masks_as="instances"), 2)
    assert_cells(maskwright.read_dataset(tmp_path / "well1.ome.zarr", masks_as="instances"), 1)
    for given, count in ((tmp_path, 2), (tmp_path / "well1.ome.zarr", 1)):
        assert len(find_inputs([given], tmp_path / "out")) == count


def test_dicom_files_need_no_suffix(tmp_path):
    source = pytest.importorskip("pydicom.data").get_testdata_file("CT_small.dcm", download=False)
    (tmp_path / "instances").mkdir()
    for name in ("IM0001", "IM0002"):
        shutil.copy(source, tmp_path / name)
        tifffile.imwrite(tmp_path / f"instances/{name}.tif", cells((128, 128)))
    dataset = maskwright.read_dataset(tmp_path)
    assert [sample.read_image().min() for sample in dataset] == [-896, -896]
    assert [input.name.name for input in find_inputs([tmp_path], tmp_path / "out")] == [
        "IM0001",
        "IM0002",
    ]
