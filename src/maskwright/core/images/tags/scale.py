"""A TIFF's pixel size, from OME, Aperio, GeoTIFF or ImageJ tags."""

import math
import re
from dataclasses import replace
from typing import Any

from maskwright.core.images.pixel_size import PixelSize, UnusableScaleError, stated_size
from maskwright.core.images.tags import geotiff, imagej, ome

_NOMINAL_DPI = (72, 96, 300)


def pixel_size_in(tiff: Any, ome_pixels: Any) -> PixelSize | None:
    """The pixel size of the upright image in an open `tifffile.TiffFile`.

    Bare resolution tags are for printing, and are not believed.

    Args:
        ome_pixels: the OME `Pixels` element of the series that is read, or None.
    """
    try:
        size = None if ome_pixels is None else ome.pixel_size(ome_pixels)
        size = size or _aperio(tiff) or geotiff.pixel_size(tiff) or imagej.pixel_size(tiff)
    except (ArithmeticError, LookupError, SyntaxError, TypeError, ValueError):
        raise UnusableScaleError("has damaged tags for its scale") from None
    if size is None:
        return None
    for dpi in _NOMINAL_DPI:
        if math.isclose(size.metres[0], 0.0254 / dpi, rel_tol=2e-4):
            raise UnusableScaleError(f"states only a nominal {dpi} dpi")
    is_turned = tiff.pages.first.tags.valueof("Orientation", 1) in range(5, 9)
    return replace(size, width=size.height, height=size.width) if is_turned else size


def _aperio(tiff: Any) -> PixelSize | None:
    """The pixel size in the description of a slide from an Aperio scanner."""
    text = tiff.pages.first.description
    stated = text.startswith("Aperio") and re.search(r"\|\s*MPP\s*=\s*([^|]+)", text)
    if not stated:
        return None
    side = stated[1].replace(",", "."), "um"  # Scanners write it in their computer's locale.
    return stated_size(side, side, "Aperio tags")
