"""Pixel sizes as they are typed, and as instruments and programs store them."""

import numpy as np
import pytest
import tifffile

from maskwright import MaskwrightError
from maskwright.core.images import ImageReader
from maskwright.core.images.pixel_size import parse_pixel_size
from maskwright.measurement.area import Area


def imagej(unit, resolution, **more):
    return {"imagej": True, "resolution": resolution, "metadata": {"unit": unit, **more}}


def ome(**fields):
    return {"ome": True, "metadata": {f"PhysicalSize{name}": v for name, v in fields.items()}}


def geotiff(keys, at=None, scale=(10, 20, 0)):
    directory = [1, 1, 0, len(keys), *(n for key, v in keys.items() for n in (key, 0, 1, v))]
    tags = [(33550, "d", 3, scale), (34735, "H", len(directory), directory)]
    return {"extratags": tags + ([(33922, "d", 6, (0, 0, 0, *at, 0))] if at else [])}


def stated(tmp_path, layout):
    tifffile.imwrite(tmp_path / "x.tif", np.zeros((4, 6), np.uint16), **layout)
    with ImageReader(tmp_path / "x.tif") as reader:
        return reader.origin()


@pytest.mark.parametrize(
    ("layout", "width", "height", "unit"),
    [
        (imagej("micron", (4, 4)), 0.25, 0.25, "um"),
        (imagej("\\u00B5m", (4, 2)), 0.25, 0.5, "um"),
        (imagej("\\u03BCm", (4, 2)), 0.25, 0.5, "um"),
        (imagej("um", (20000, 20000)) | {"resolutionunit": "centimeter"}, 0.5, 0.5, "um"),
        (imagej("nm", (0.01, 5), yunit="um"), 100, 200, "nm"),
        (imagej("inch", (1200, 1200)), 25.4 / 1200, 25.4 / 1200, "mm"),
        (imagej("um", (4, 2)) | {"extratags": [(274, "H", 1, 6)]}, 0.5, 0.25, "um"),
        (ome(X=0.1, Y=0.2), 0.1, 0.2, "um"),
        (ome(X=65, XUnit="nm", Y=0.13, YUnit="\u00b5m"), 65, 130, "nm"),
        (
            {"description": "Aperio Image Library v12\n6x4|AppMag = 20|MPP = 0.499|Left = 2"},
            0.499,
            0.499,
            "um",
        ),
        (geotiff({1024: 1, 3072: 32633}), 10, 20, "m"),
        (geotiff({1024: 1, 3072: 2263, 3076: 9002}), 3.048, 6.096, "m"),
        (geotiff({1024: 1, 3072: 2263}), 12000 / 3937, 24000 / 3937, "m"),
        (geotiff({1024: 1, 3072: 27700}, (530000, 180000)), 10, 20, "m"),
        (geotiff({1024: 1, 3072: 3857}, (0, 1000)), 10, 20, "m"),
        (geotiff({1024: 1, 3072: 32767, 3075: 1, 3076: 9001}), 10, 20, "m"),
    ],
)
def test_tags_give_width_and_height(layout, width, height, unit, tmp_path):
    size = stated(tmp_path, layout).pixel_size
    assert (size.width, size.height, size.unit) == pytest.approx((width, height, unit))


@pytest.mark.parametrize(
    "layout",
    [{}, {"resolution": (300, 300)}, {"imagej": True}, imagej("pixels", (1, 1)), {"ome": True}],
)
def test_many_files_state_none(layout, tmp_path):
    origin = stated(tmp_path, layout)
    assert (origin.pixel_size, origin.scale_problem) == (None, "")


@pytest.mark.parametrize(
    ("layout", "cause"),
    [
        *((imagej("inch", (dpi, dpi)), f"nominal {dpi} dpi") for dpi in (72, 96, 300)),
        (ome(X=352.7778, Y=352.7778), "nominal 72 dpi"),
        (ome(X=0, Y=0), "size of 0"),
        (ome(X="wide"), "damaged"),
        (imagej("furlong", (2, 2)), "furlong"),
        (geotiff({1024: 2, 2048: 4326}), "degrees"),
        (geotiff({1024: 1, 3072: 3857, 3076: 9001}), "Mercator"),
        *((geotiff({1024: 1, 3072: code}, (0, 6.8e6)), "ground") for code in (3857, 3395, 4087)),
        (geotiff({1024: 1, 3072: 32767, 3075: 7, 3076: 9001}), "Mercator"),
        (geotiff({1024: 1, 3072: 32767, 3075: 1}), "unit"),
    ],
)
def test_a_scale_that_is_no_pixel_size_is_not_used(layout, cause, tmp_path):
    origin = stated(tmp_path, layout)
    assert origin.pixel_size is None
    assert cause in origin.scale_problem


@pytest.mark.parametrize(
    ("layout", "depth"),
    [
        (imagej("um", (4, 4), spacing=1.5), 1.5),
        (ome(X=0.25, Z=300, ZUnit="nm"), 0.3),
        (ome(X=0.25, Z="deep"), None),
        (imagej("um", (4, 4)), None),
    ],
)
def test_tags_may_give_the_depth_too(layout, depth, tmp_path):
    size = stated(tmp_path, layout).pixel_size
    assert (size.width, size.depth) == pytest.approx((0.25, depth))


def test_each_series_has_its_own_scale(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "x.ome.tif") as file:
        for side, size in ((8, 10), (64, 0.25), (64, 0.5)):
            file.write(np.zeros((side, side), np.uint8), metadata={"PhysicalSizeX": size})
    with ImageReader(path) as reader:
        assert [reader.origin(plane).pixel_size.width for plane in (0, 1)] == [0.25, 0.5]


def test_typed_sizes():
    for text in ("0.25um", ".25 \u00b5m", "0.25\u03bcm", "2.5e-1 microns", "0.25X0.25UM"):
        assert str(parse_pixel_size(text)) == "0.25 um, from --pixel-size"
    assert str(parse_pixel_size("1x2m")) == "1 x 2 m, from --pixel-size"
    assert parse_pixel_size("None") is None
    for text in ("0.25", "0um", "-1um", "0,25um", "um", "1x2x3x4um", "1e999um", "3px", ""):
        with pytest.raises(MaskwrightError, match=r"as in 0\.25um"):
            parse_pixel_size(text)


def test_typed_areas():
    size = parse_pixel_size("0.5um")
    for text in (8, "8px", "2um2", "2 \u00b5m\u00b2", "2um^2", "2e6nm2"):
        assert Area.parse(text).in_pixels(size, "x") == 8
    for text in ("2um", "-1", "big"):
        with pytest.raises(MaskwrightError, match="--min-area must"):
            Area.parse(text)
    with pytest.raises(MaskwrightError, match="x has no pixel size"):
        Area.parse("2um2").in_pixels(None, "x")
