"""TIFFs as instruments, ImageJ and GDAL write them: tables, bands, no-data, pages and stacks."""

import numpy as np
import pytest
import tifffile
from PIL import Image

from maskwright import MaskwrightError
from maskwright.core.images import (
    ImageReader,
    errors,
    pillow,
    read_header,
    read_image,
    reader,
    tiff,
)

CHANCE = np.random.default_rng(0)
GREEN = np.outer([0, 1, 0], np.arange(256) * 257).astype(np.uint16)


def noise(*shape, dtype=np.uint8):
    return CHANCE.integers(1, 250, shape).astype(dtype)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


def read(path, channels=None):
    pixels = read_image(path, channels)
    with path.open("rb") as stream:
        width, height, count, *_ = read_header(stream, channels)
    assert pixels.shape == (height, width, count)
    return pixels


@pytest.mark.parametrize("count", [2, 3, 5])
def test_imagejs_colour_table_costs_no_channel(count, path):
    planes = noise(count, 20, 30)
    tifffile.imwrite(path, planes, imagej=True, colormap=GREEN, metadata={"axes": "CYX"})
    assert np.array_equal(read(path), np.moveaxis(planes, 0, -1))


def test_one_channel_is_shown_through_its_table_and_measured_without(path):
    tifffile.imwrite(path, values := noise(20, 30), imagej=True, colormap=GREEN)
    with ImageReader(path) as image:
        shown, intensities = image.read_plane()
    assert np.array_equal(shown, values[..., None] * [0, 1, 0])
    assert np.array_equal(intensities[..., 0], values)


@pytest.mark.parametrize("colours", [1, 3])
@pytest.mark.parametrize("last", ["infrared", "saturated objects", "opaque", "border", "cut-out"])
def test_a_band_tagged_as_alpha_is_kept_and_transparency_is_not(last, colours, path):
    pixels, is_band = noise(40, 50, colours + 1), last in ("infrared", "saturated objects")
    if last != "infrared":
        pixels[..., -1] = 255
        pixels[: {"opaque": 0, "border": 10}.get(last, 35), :, -1] = 0
    if last == "cut-out":
        pixels[:35] = 0
    photometric = "rgb" if colours == 3 else "minisblack"
    tifffile.imwrite(path, pixels, photometric=photometric, extrasamples=["unassalpha"])
    assert np.array_equal(read(path), pixels if is_band else pixels[..., :-1])
    assert np.array_equal(read(path, [colours]), pixels[..., -1:])


def test_a_band_in_a_pngs_alpha_is_pointed_out_and_can_be_picked(tmp_path, caplog):
    pillow._warn_of_alpha.cache_clear()
    Image.fromarray(pixels := noise(20, 30, 4)).save(path := tmp_path / "a.png")
    assert np.array_equal(read(path), pixels[..., :3])
    assert "--channels 0,1,2,3" in caplog.text
    assert np.array_equal(read(path, [0, 1, 2, 3]), pixels)


@pytest.mark.parametrize(
    ("dtype", "blank", "tag"),
    [
        ("float32", -9999, "-9999"),
        ("float32", -9999, None),
        ("float64", -1.797e308, "-1.797e308"),
        ("float32", np.finfo("f").min, "-3.4028235e+38"),
        ("float32", 1e6, "1000000"),
        ("float32", np.nan, "nan"),
        ("int16", -32768, None),
        ("uint16", 65535, "65535"),
    ],
)
def test_a_border_of_no_data_takes_the_lowest_real_value(dtype, blank, tag, path):
    inner = noise(20, 30, dtype=dtype)
    tags = [(42113, "s", 0, tag)] if tag else []
    tifffile.imwrite(path, np.pad(inner, 3, constant_values=blank), extratags=tags)
    assert np.array_equal(read(path)[..., 0], np.pad(inner, 3, constant_values=inner.min()))


def test_a_real_value_that_looks_like_no_data_is_kept(path):
    tifffile.imwrite(path, depths := np.linspace(-9999, 0, 600, dtype="f").reshape(20, 30))
    assert np.array_equal(read(path)[..., 0], depths)


def pages(path, *arrays, **how):
    with tifffile.TiffWriter(path) as file:
        for array in arrays:
            file.write(array, **how)


@pytest.mark.parametrize("how", [{}, {"metadata": None}])
@pytest.mark.parametrize("other", [(40, 60), (50, 70), (200, 100)])
def test_pages_of_different_sizes_are_refused(other, how, path):
    pages(path, noise(80, 120), noise(*other), **how)
    with pytest.raises(MaskwrightError, match=r"a\.tif.*different sizes.*a file of its own"):
        read_image(path)


@pytest.mark.parametrize("order", [1, -1])
def test_a_thumbnail_is_passed_over_wherever_it_lies(order, path):
    picture = noise(160, 240)
    pages(path, *(picture, picture[::8, ::8])[::order])
    assert np.array_equal(read(path)[..., 0], picture)


@pytest.mark.parametrize(
    ("axes", "how"),
    [
        ("TYX", {"imagej": True}),
        ("TCYX", {"imagej": True, "truncate": True, "byteorder": ">"}),
        ("TZCYX", {"imagej": True, "compression": "zlib"}),
        ("CZYX", {"ome": True}),
        ("ZCTYX", {"ome": True, "tile": (16, 16)}),
        ("TYXS", {"ome": True, "photometric": "rgb"}),
        ("TSYX", {"photometric": "rgb", "planarconfig": "separate"}),
        ("TYX", None),
        ("TCYX", None),
        ("TYXC", None),
    ],
)
def test_frames_are_told_from_channels_by_the_files_axes(axes, how, path):
    lengths = {"T": 5, "Z": 6, "C": 2, "S": 3, "Y": 20, "X": 30}
    stack = noise(*map(lengths.get, axes), dtype=np.uint16)
    tifffile.imwrite(path, stack, **({} if how is None else {**how, "metadata": {"axes": axes}}))
    order = np.argsort([{"Y": 1, "X": 2, "C": 3, "S": 3}.get(a, 0) for a in axes], kind="stable")
    frames = {a if how else "I": lengths[a] for a in axes if a in "TZ"}
    want = stack.transpose(order).reshape(np.prod([*frames.values()]), 20, 30, -1)
    for channels in (None, [0]):
        with ImageReader(path, channels) as image:
            assert (image.axes, image.size) == (frames, (30, 20))
            got = [image.read(plane=number) for number in range(image.plane_count)]
        assert np.array_equal(got, want[..., channels or slice(None)])


@pytest.mark.parametrize("how", [{}, {"metadata": None}])
def test_pages_written_one_by_one_are_frames(how, path):
    pages(path, *(stack := noise(4, 20, 30, 3)), **how)
    with ImageReader(path) as image:
        assert np.array_equal([image.read(plane=at) for at in range(image.plane_count)], stack)


def test_a_time_lapse_knows_its_times_and_that_it_is_cut_short(path):
    facts = {"axes": "TZYX", "finterval": 1.5, "tunit": "min"}
    tifffile.imwrite(path, noise(3, 2, 40, 50), imagej=True, metadata=facts)
    with ImageReader(path) as image:
        assert [image.origin(at).seconds for at in range(6)] == [0, 0, 90, 90, 180, 180]
    path.write_bytes(path.read_bytes()[:7000])
    with pytest.raises(MaskwrightError, match=r"a\.tif.*cut short.* of its 6 planes"):
        ImageReader(path)


@pytest.mark.parametrize(
    ("how", "step"),
    [
        *(
            ({"imagej": True, "metadata": {"axes": "TYX", "finterval": 2, "tunit": unit}}, step)
            for unit, step in {"msec": 0.002, "hr": 7200, "seconds": 2, "\\u00B5s": 2e-6}.items()
        ),
        ({"imagej": True, "metadata": {"axes": "ZYX", "finterval": 2}}, 2),
        ({"ome": True, "metadata": {"axes": "TYX", "TimeIncrement": 3}}, 3),
        (
            {
                "ome": True,
                "metadata": {"axes": "TYX", "TimeIncrement": 3, "TimeIncrementUnit": "min"},
            },
            180,
        ),
        ({"ome": True, "metadata": {"axes": "TYX", "Plane": {"DeltaT": [7, 8, 9, 10, 11]}}}, 1),
    ],
)
def test_times_in_any_unit(how, step, path):
    tifffile.imwrite(path, noise(5, 20, 30), **how)
    with ImageReader(path) as image:
        assert [image.origin(at).seconds for at in range(5)] == pytest.approx(np.arange(5) * step)
        assert image.origin().frame_seconds == pytest.approx(step)


@pytest.mark.parametrize(
    "more", [{"axes": "ZYX", "spacing": 0.5}, {"axes": "TYX", "tunit": "moon"}]
)
def test_slices_and_unknown_units_give_no_times(more, path, caplog):
    tifffile.imwrite(path, noise(5, 20, 30), imagej=True, metadata={"finterval": 2, **more})
    with ImageReader(path) as image:
        assert image.origin(1).seconds is None
    assert ("'moon'" in caplog.text) == ("tunit" in more)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_imagejs_inverting_table_changes_no_value(dtype, path):
    values, notes = noise(20, 30, dtype=dtype), {"description": "ImageJ=1.54u\n", "metadata": None}
    tifffile.imwrite(path, values, photometric="miniswhite", **notes)
    assert np.array_equal(read(path)[..., 0], values)
    tifffile.imwrite(path, values, photometric="miniswhite")
    assert np.array_equal(read(path)[..., 0], ~values)


def test_imagejs_signed_values_are_those_that_it_measures(path):
    values = noise(20, 30, dtype=np.int32) - 600
    notes = {"cf": 0, "c0": -32768, "c1": 1}
    tifffile.imwrite(path, (values + 32768).astype(np.uint16), imagej=True, metadata=notes)
    assert np.array_equal(read(path)[..., 0], values)


def test_a_calibration_curve_is_measured_and_not_shown(path):
    notes = {"cf": 1, "c0": 1, "c1": -2, "c2": 0.5}
    tifffile.imwrite(path, values := noise(20, 30), imagej=True, metadata=notes)
    with ImageReader(path) as image:
        shown, intensities = (pixels[..., 0] for pixels in image.read_plane())
    assert np.array_equal(shown, values)
    assert np.array_equal(intensities, 1 - 2.0 * values + 0.5 * values.astype(float) ** 2)


def pyramid(path, pixels, style):
    """Three levels. The smaller ones are marked by their darkness, to show which was read."""
    levels = [pixels, pixels[::2, ::2] // 2, pixels[::4, ::4] // 4]
    how = {"tile": (32, 48), "photometric": "rgb", "compression": "zlib"}
    with tifffile.TiffWriter(path, ome=style.startswith("ome")) as file:
        for at, level in enumerate(levels):
            links = {"subfiletype": 1} if at else {"subifds": 2}
            if style == "ome planes":
                planes = {"photometric": "minisblack", "metadata": {"axes": "CYX"}}
                file.write(np.moveaxis(level, 2, 0), **how | planes, **links)
            elif style == "planar":
                file.write(np.moveaxis(level, 2, 0), **how, **links, planarconfig="separate")
            elif style == "svs":
                file.write(
                    level, **how, description="Aperio Image Library|MPP = 0.5", metadata=None
                )
                if not at:
                    file.write(pixels[::8, ::8], description="Aperio", metadata=None)
            else:
                file.write(level, **how, **(links if style == "ome" else {"metadata": None}))
        if style == "svs":
            file.write(noise(50, 50, 3), description="Aperio\nlabel", subfiletype=1, metadata=None)


@pytest.mark.parametrize("style", ["ome", "ome planes", "planar", "svs", "pages"])
def test_a_slide_is_read_by_region_at_the_nearest_level(style, path, monkeypatch):
    monkeypatch.setattr(tiff, "SLIDE_PIXELS", 0)
    pyramid(path, pixels := noise(200, 280, 3), style)
    with ImageReader(path, [2, 0]) as slide:
        assert slide.is_slide and slide.size == (280, 200)
        for x0, y0, width, height in CHANCE.integers(1, 100, (10, 4)):
            got = slide.read((x0, y0, x0 + width, y0 + height))
            assert np.array_equal(got, pixels[y0 : y0 + height, x0 : x0 + width, [2, 0]])
        assert np.array_equal(slide.read_all(size=(70, 50)), pixels[::4, ::4] // 4)
        got = slide.read_all((40, 20, 280, 200), (120, 90))
        assert np.array_equal(got, pixels[20::2, 40::2] // 2)
        assert slide.read(size=(80, 57)).mean() == pytest.approx(pixels.mean() / 2, rel=0.05)


def test_a_slide_without_levels_is_shrunk_piece_by_piece(path, monkeypatch):
    monkeypatch.setattr(tiff, "SLIDE_PIXELS", 0)
    monkeypatch.setattr(reader, "_PIXELS_AT_ONCE", 5000)
    monkeypatch.setattr(errors, "MAX_PIXELS", 10_000)
    tifffile.imwrite(path, noise(200, 280, 3), tile=(32, 32), compression="jpeg")
    want = np.asarray(Image.fromarray(tifffile.imread(path)).resize((35, 25), Image.BILINEAR))
    with ImageReader(path) as slide:
        assert abs(slide.read(size=(35, 25)) - want.astype(int)).max() <= 1
    with pytest.raises(MaskwrightError, match="past the limit"):
        read_image(path)


def test_planes_that_are_taken_as_channels_are_said_to_be(path, caplog):
    reader._warn_of_picking.cache_clear()
    tifffile.imwrite(path, stack := noise(5, 20, 30), imagej=True, metadata={"axes": "ZYX"})
    with ImageReader(path, [3, 1]) as image:
        assert image.plane_count == 1 and np.array_equal(image.read(), np.dstack(stack[[3, 1]]))
    assert "not marked as channels" in caplog.text
