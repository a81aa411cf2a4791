"""The physical size of a pixel: as typed, or from OME, ImageJ, Aperio and GeoTIFF tags."""

import math
import re
from dataclasses import dataclass, replace
from typing import Any, Self

from defusedxml import ElementTree

from maskwright.core.errors import MaskwrightError

METRES = {"nm": 1e-9, "um": 1e-6, "mm": 1e-3, "cm": 1e-2, "m": 1.0}
"""The units that columns are named for."""
_SPELLINGS = {
    **dict.fromkeys(("\u00b5m", "\u03bcm", "\\u00b5m", "micron", "micrometer", "micrometre"), "um"),
    **dict.fromkeys(("nanometer", "nanometre"), "nm"),
    **dict.fromkeys(("millimeter", "millimetre"), "mm"),
    **dict.fromkeys(("centimeter", "centimetre"), "cm"),
    **dict.fromkeys(("meter", "metre"), "m"),
}
_CONVERTED = {
    **dict.fromkeys(("inch", "inches", "in"), (25.4, "mm")),
    **dict.fromkeys(("\u00e5", "\\u00c5", "angstrom"), (0.1, "nm")),
    "pm": (1e-3, "nm"),
    "km": (1e3, "m"),
}
_NOMINAL_DPI = (72, 96, 300)
_GEOTIFF_METRES = {9001: 1.0, 9002: 0.3048, 9003: 1200 / 3937}
"""By EPSG unit code: the metre, the foot and the US survey foot."""
_UTM_ZONES = (range(32601, 32661), range(32701, 32761), range(25828, 25839), range(26901, 26924))
_WEB_MERCATOR = 3857
NUMBER = r"((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)"


class UnusableScaleError(Exception):
    """A file states a scale that is no pixel size. The text completes "It ..."."""


@dataclass(frozen=True)
class PixelSize:
    """The width and height of a pixel in `unit`, a key of `METRES`, and where that was stated.

    Args:
        depth: the distance from one slice of a stack to the next, if that is stated too.
    """

    width: float
    height: float
    unit: str
    stated_in: str
    depth: float | None = None

    def __str__(self) -> str:
        sides = f"{self.width:.6g}" + ("" if self.is_square else f" x {self.height:.6g}")
        return f"{sides} {self.unit}, from {self.stated_in}"

    @property
    def is_square(self) -> bool:
        return math.isclose(self.width, self.height, rel_tol=1e-6)

    @property
    def area(self) -> float:
        return self.width * self.height

    @property
    def metres(self) -> tuple[float, float]:
        return self.width * METRES[self.unit], self.height * METRES[self.unit]

    def in_unit(self, unit: str) -> Self:
        factor = METRES[self.unit] / METRES[unit]
        width, height, depth = self.width, self.height, self.depth and self.depth * factor
        return replace(self, width=width * factor, height=height * factor, unit=unit, depth=depth)


def length_in_words(metres: float) -> str:
    """As in "0.25 um": in the largest unit of which it is a tenth or more."""
    unit = next((name for name in ("m", "mm", "um") if metres >= 0.1 * METRES[name]), "nm")
    return f"{metres / METRES[unit]:.4g} {unit}"


def parse_pixel_size(text: str) -> PixelSize | None:
    """`0.25um`, `0.25x0.5um` as width by height, or `none`."""
    if (plain := "".join(str(text).lower().split())) == "none":
        return None
    if typed := re.fullmatch(rf"{NUMBER}(?:[x\u00d7]{NUMBER})?(\D+)", plain):
        width, height, unit = float(typed[1]), float(typed[2] or typed[1]), unit_named(typed[3])
        if unit in METRES and 0 < width * height < math.inf:
            return PixelSize(width, height, unit, "--pixel-size")
    raise MaskwrightError(
        f"--pixel-size must be a length above 0 with its unit ({', '.join(METRES)}), as in 0.25um "
        f"or 0.25x0.5um, or none; not {text!r}."
    )


def pixel_size_in(tiff: Any) -> PixelSize | None:
    """What the tags of an open `tifffile.TiffFile` say, for the upright image.

    Bare resolution tags are for printing, and are not believed.
    """
    try:
        size = _ome(tiff) or _aperio(tiff) or _geotiff(tiff) or _imagej(tiff)
    except (ArithmeticError, LookupError, SyntaxError, TypeError, ValueError):
        raise UnusableScaleError("has damaged tags for its scale") from None
    is_turned = tiff.pages.first.tags.valueof("Orientation", 1) in range(5, 9)
    return replace(size, width=size.height, height=size.width) if size and is_turned else size


def _ome(tiff: Any) -> PixelSize | None:
    pixels = tiff.is_ome and ElementTree.fromstring(tiff.ome_metadata).find(".//{*}Pixels")
    if pixels in (None, False) or "PhysicalSizeX" not in pixels.attrib:
        return None
    across = pixels.get("PhysicalSizeX"), pixels.get("PhysicalSizeXUnit", "um")
    down = pixels.get("PhysicalSizeY"), pixels.get("PhysicalSizeYUnit", "um")
    deep = pixels.get("PhysicalSizeZ"), pixels.get("PhysicalSizeZUnit", "um")
    return _with_depth(_checked(across, down if down[0] else across, "OME tags"), *deep)


def _aperio(tiff: Any) -> PixelSize | None:
    text = tiff.pages.first.description
    stated = text.startswith("Aperio") and re.search(r"\|\s*MPP\s*=\s*([^|]+)", text)
    if not stated:
        return None
    side = stated[1].replace(",", "."), "um"  # Scanners write it in their computer's locale.
    return _checked(side, side, "Aperio tags")


def _imagej(tiff: Any) -> PixelSize | None:
    facts, page = tiff.imagej_metadata, tiff.pages.first
    if facts is None or "XResolution" not in page.tags:
        return None
    unit = str(facts.get("unit", {2: "inch", 3: "cm"}.get(page.tags.valueof("ResolutionUnit"), "")))
    if unit_named(unit) in ("", "pixel"):
        return None
    across, down = page.get_resolution()
    size = _checked((1 / across, unit), (1 / down, facts.get("yunit", unit)), "ImageJ tags")
    return _with_depth(size, facts.get("spacing"), facts.get("zunit", unit))


def _geotiff(tiff: Any) -> PixelSize | None:
    tags, keys = tiff.pages.first.tags, tiff.geotiff_metadata or {}
    if matrix := tags.valueof("ModelTransformationTag"):
        width, height = math.hypot(matrix[0], matrix[4]), math.hypot(matrix[1], matrix[5])
    elif scale := tags.valueof("ModelPixelScaleTag"):
        width, height = abs(scale[0]), abs(scale[1])
    else:
        return None
    system = int(keys.get("ProjectedCSTypeGeoKey", 0))
    if keys.get("GTModelTypeGeoKey") == 2:
        raise UnusableScaleError("gives its pixel size in degrees")
    if system == _WEB_MERCATOR:
        raise UnusableScaleError("is in Web Mercator, whose metres are not those on the ground")
    is_utm = any(system in zones for zones in _UTM_ZONES)
    metres = _GEOTIFF_METRES.get(keys.get("ProjLinearUnitsGeoKey", 9001 * is_utm))
    if metres is None:
        raise UnusableScaleError("doesn't name the unit of its pixel size")
    return _checked((width * metres, "m"), (height * metres, "m"), "GeoTIFF tags")


def _checked(across: tuple[Any, str], down: tuple[Any, str], stated_in: str) -> PixelSize:
    (width, unit), (height, height_unit) = _length(*across), _length(*down)
    for dpi in _NOMINAL_DPI:
        if math.isclose(width * METRES[unit], 0.0254 / dpi, rel_tol=2e-4):
            raise UnusableScaleError(f"states only a nominal {dpi} dpi")
    return PixelSize(width, height * (METRES[height_unit] / METRES[unit]), unit, stated_in)


def _with_depth(size: PixelSize, amount: Any, spelt: str) -> PixelSize:
    """A depth that is missing or unusable takes nothing from the width and the height."""
    try:
        depth, unit = _length(amount or 0, spelt)
    except (UnusableScaleError, ValueError):
        return size
    return replace(size, depth=depth * (METRES[unit] / METRES[size.unit]))


def _length(amount: Any, spelt: str) -> tuple[float, str]:
    factor, unit = _CONVERTED.get(spelt.lower(), (1, unit_named(spelt)))
    if unit not in METRES or not 0 < float(amount) < math.inf:
        raise UnusableScaleError(f"states a pixel size of {amount} {spelt}")
    return float(amount) * factor, unit


def unit_named(spelt: str) -> str:
    word = spelt.strip().lower().removesuffix("s")
    return _SPELLINGS.get(word, word)
