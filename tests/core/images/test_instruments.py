"""Instruments' own formats, against their libraries, on files that we didn't write."""

import sys

import numpy as np
import pytest
import zarr

from maskwright import MaskwrightError
from maskwright.core.images import ImageReader, copy_stack, images_in, plane_name, read_image, tiff

CHANCE = np.random.default_rng(0)
LIF = "microscope-files/LeicaLASX_wavelength-sweep_example.lif"


def noise(*shape, dtype=np.uint16):
    return CHANCE.integers(1, np.iinfo(dtype).max, shape).astype(dtype)


def planes_of(name):
    """Planes x height x width x channels, and the origin of the last."""
    with ImageReader(name) as reader:
        planes = np.stack([reader.read_plane(at)[1] for at in range(reader.plane_count)])
        assert planes.shape[1:] == (*reader.size[::-1], reader.channel_count)
        assert planes.dtype == reader.dtype
        return planes, reader.origin(reader.plane_count - 1)


def sides(origin):
    size = origin.pixel_size
    return pytest.approx((size.width, size.height, size.depth, size.unit))


def test_nd2(real_data):
    nd2 = pytest.importorskip("nd2")
    planes, origin = planes_of(path := real_data / "microscope-files/cluster.nd2")
    with nd2.ND2File(path) as file:
        assert np.array_equal(planes, np.moveaxis(file.asarray(), 2, -1).reshape(30, 31, 38, 2))
        assert sides(origin) == (*file.voxel_size(), "um")
        stamps = [event["Time [s]"] for event in file.events() if event.get("Z Index") == 0]
    assert origin.axes == (("T", 3), ("Z", 10))
    assert origin.channel_names == ("5-FAM/pH 9.0", "FM 4-64/2% CHAPS")
    assert origin.seconds == pytest.approx(stamps[2] - stamps[0])
    assert np.array_equal(read_image(plane_name(str(path), 17), [1]), planes[17, ..., 1:])


def test_a_stacks_copy_is_a_tiff_that_says_the_same(real_data, tmp_path):
    pytest.importorskip("nd2")
    copy_stack(path := real_data / "microscope-files/cluster.nd2", tmp_path / "copy")
    (planes, origin), (copies, copied) = planes_of(path), planes_of(tmp_path / "copy.tif")
    assert np.array_equal(planes, copies)
    assert (copied.axes, copied.channel_names) == (origin.axes, origin.channel_names)
    assert copied.pixel_size.metres == pytest.approx(origin.pixel_size.metres)
    assert copied.frame_seconds == pytest.approx(origin.frame_seconds)


def test_each_series_of_a_lif_is_an_image(real_data):
    liffile = pytest.importorskip("liffile")
    names = images_in(str(path := real_data / LIF))
    with liffile.LifFile(path) as file:
        assert names == [f"{path}/{image.name}.lif" for image in file.images]
        for name, image in zip(names, file.images, strict=True):
            planes, origin = planes_of(name)
            want = np.moveaxis(image.asarray(), 1 if "T" in image.sizes else 0, -1)
            assert np.array_equal(planes, want.reshape(planes.shape))
            assert origin.pixel_size.metres[0] == pytest.approx(np.diff(image.coords["X"])[0])
    assert (origin.axes, origin.seconds) == ((("T", 2), ("Z", 11)), 80.91)
    assert origin.pixel_size.depth == pytest.approx(0.5002027)
    assert origin.channel_names[:2] == ("550 nm", "555 nm")
    with pytest.raises(MaskwrightError, match=r"3 series.*x_y_lambdaEmi\.lif"):
        ImageReader(path)


@pytest.fixture
def czi():
    pytest.importorskip("czifile")
    return pytest.importorskip("pylibCZIrw.czi")


ZSTD = ["zstd0:ExplicitLevel=1", "zstd1:ExplicitLevel=1", "zstd1:PreProcess=HiLoByteUnpack"]


@pytest.mark.parametrize("compression", [None, *ZSTD])
def test_czi(compression, czi, tmp_path):
    stack = noise(2, 3, 20, 30, 2)
    with czi.create_czi(str(path := tmp_path / "a.czi"), compression_options=compression) as file:
        for t, z, c in np.ndindex(2, 3, 2):
            file.write(stack[t, z, ..., [c]][0, ..., None].copy(), plane={"T": t, "Z": z, "C": c})
        names = {0: "DAPI", 1: "GFP"}
        file.write_metadata(channel_names=names, scale_x=2e-7, scale_y=3e-7, scale_z=1e-6)
    planes, origin = planes_of(path)
    assert np.array_equal(planes, stack.reshape(6, 20, 30, 2))
    assert (origin.axes, origin.channel_names) == ((("T", 2), ("Z", 3)), ("DAPI", "GFP"))
    assert sides(origin) == (0.2, 0.3, 1, "um")


@pytest.mark.parametrize("compression", [None, "zstd1:ExplicitLevel=1"])
def test_a_czi_mosaic_in_colour_with_scenes_of_two_sizes(compression, czi, tmp_path, monkeypatch):
    corners = {0: [(-40, 5), (-15, 5), (-30, 20)], 1: [(500, 500)]}
    with czi.create_czi(str(path := tmp_path / "a.czi"), compression_options=compression) as file:
        for scene, tiles in corners.items():
            for corner in tiles:
                file.write(noise(20, 30, 3, dtype=np.uint8), location=corner, scene=scene)
    with czi.open_czi(str(path)) as file:
        scenes = [file.read(scene=scene)[..., ::-1] for scene in corners]
    names = images_in(str(path))
    assert names == [f"{path}/Scene 1.czi", f"{path}/Scene 2.czi"]
    assert all(np.array_equal(read_image(n), want) for n, want in zip(names, scenes, strict=True))
    monkeypatch.setattr(tiff, "SLIDE_PIXELS", 0)
    with ImageReader(names[0]) as slide:
        assert slide.is_slide and slide.origin().pixel_size is None
        assert np.array_equal(slide.read((7, 9, 41, 30)), scenes[0][9:30, 7:41])


def dicom_file(name):
    return pytest.importorskip("pydicom.data").get_testdata_file(name, download=False)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "name",
    [
        *("CT_small", "image_dfl", "rtdose", "liver_1frame", "SC_rgb_rle_16bit_2frame"),
        *("MR_small", "MR_small_RLE", "MR_small_bigendian", "MR_small_jp2klossless"),
        *("SC_rgb_jpeg_dcmtk", "examples_palette", "examples_ybr_color"),
    ],
)
def test_dicom(name):
    pydicom = pytest.importorskip("pydicom")
    planes, origin = planes_of(path := dicom_file(f"{name}.dcm"))
    file = pydicom.dcmread(path)
    want = pydicom.pixels.apply_modality_lut(file.pixel_array, file)
    want = pydicom.pixels.apply_color_lut(want, file) if "palette" in name else want
    assert np.array_equal(planes, want.reshape(planes.shape))
    if "PixelSpacing" in file:
        assert (origin.pixel_size.height, origin.pixel_size.width) == tuple(file.PixelSpacing)


def test_dicom_depths_and_times():
    assert sides(planes_of(dicom_file("CT_small.dcm"))[1]) == (0.661468, 0.661468, 5, "mm")
    dose, film = (planes_of(dicom_file(f"{n}.dcm"))[1] for n in ("rtdose", "examples_ybr_color"))
    assert (dose.axes, dose.pixel_size.depth) == ((("Z", 15),), 5)
    assert (film.axes, film.seconds) == ((("T", 30),), pytest.approx(29 * 0.033333))


def test_a_radiograph_whose_lowest_value_is_white_is_shown_so_and_measured_as_it_is(tmp_path):
    file = pytest.importorskip("pydicom").dcmread(dicom_file("MR_small.dcm"))
    file.PhotometricInterpretation, file.PixelRepresentation = "MONOCHROME1", 0
    file.BitsStored, file.HighBit = 12, 11
    file.save_as(path := tmp_path / "IM0001")
    assert np.array_equal(read_image(path)[..., 0], 4095 - file.pixel_array)
    assert np.array_equal(planes_of(path)[0][0, ..., 0], file.pixel_array)


def test_a_dicom_file_with_no_picture_is_named():
    with pytest.raises(MaskwrightError, match=r"rtplan\.dcm: it holds no picture"):
        read_image(dicom_file("rtplan.dcm"))


def ome_zarr(group, pixels, letters, version):
    """With the metadata that ome-zarr-py writes. The second level is dark, to tell it apart."""
    kinds = {"t": ("time", "minute"), "c": ("channel", None)}
    steps = {"t": 2, "c": 1, "z": 3, "y": 0.5, "x": 0.25}
    axes, datasets = [], []
    for letter in letters:
        kind, unit = kinds.get(letter, ("space", "micrometer"))
        axes.append({"name": letter, "type": kind} | ({"unit": unit} if unit else {}))
    for level, values in enumerate([pixels, pixels[..., ::2, ::2] // 2]):
        chunks = (*[1] * (pixels.ndim - 2), 16, 16)
        array = group.create_array(str(level), shape=values.shape, dtype="u2", chunks=chunks)
        array[:] = values
        scale = [steps[letter] * (level + 1 if letter in "yx" else 1) for letter in letters]
        transforms = [{"type": "scale", "scale": scale}]
        datasets.append({"path": str(level), "coordinateTransformations": transforms})
    notes = {"multiscales": [{"axes": axes, "datasets": datasets}]}
    notes["omero"] = {"channels": [{"label": "DAPI"}, {"label": "GFP"}]}
    group.attrs.update({"ome": notes | {"version": "0.5"}} if version == 3 else notes)


@pytest.mark.parametrize("version", [2, 3])
def test_ome_zarr(version, tmp_path):
    root = zarr.open_group(path := tmp_path / "a.ome.zarr", mode="w", zarr_format=version)
    ome_zarr(root, stack := noise(2, 2, 3, 10, 12), "tczyx", version)
    planes, origin = planes_of(path)
    assert np.array_equal(planes, np.moveaxis(stack, 1, -1).reshape(6, 10, 12, 2))
    assert (origin.channel_names, origin.seconds) == (("DAPI", "GFP"), 120)
    assert sides(origin) == (0.25, 0.5, 3, "um")


def test_a_plates_images_are_series_and_may_be_slides(tmp_path, monkeypatch):
    monkeypatch.setattr(tiff, "SLIDE_PIXELS", 0)
    root = zarr.open_group(path := tmp_path / "plate.zarr", mode="w")
    for well in ("B/2/0", "A/1/0"):
        ome_zarr(root.require_group(well), pixels := noise(20, 40), "yx", 3)
    assert images_in(str(path)) == [f"{path}/A_1_0.zarr", f"{path}/B_2_0.zarr"]
    with ImageReader(path / "A_1_0.zarr") as slide:
        assert np.array_equal(slide.read((3, 5, 37, 19))[..., 0], pixels[5:19, 3:37])
        assert np.array_equal(slide.read(size=(20, 10))[..., 0], pixels[::2, ::2] // 2)


def test_a_zarr_array_with_no_axes_is_refused(tmp_path):
    zarr.create_array(path := tmp_path / "a.zarr", shape=(8, 8), dtype="u1")
    with pytest.raises(MaskwrightError, match="no OME metadata"):
        read_image(path)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", ["nd2", "czi", "lif", "dcm"])
def test_a_damaged_file_is_listed_and_named(suffix, tmp_path):
    (path := tmp_path / f"a.{suffix}").write_bytes(bytes(range(256)))
    assert images_in(str(path)) == [str(path)]
    with pytest.raises(MaskwrightError, match=rf"a\.{suffix}: "):
        read_image(path)


def test_a_missing_library_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "nd2", None)
    (path := tmp_path / "a.nd2").touch()
    with pytest.raises(MaskwrightError, match=r"needs nd2.*maskwright\[instruments\]"):
        read_image(path)
