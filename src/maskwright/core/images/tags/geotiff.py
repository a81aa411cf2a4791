"""A GeoTIFF's pixel size on the ground, where its map projection keeps lengths."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from maskwright.core.images.pixel_size import PixelSize, UnusableScaleError, stated_size

_USER_DEFINED, _GEOGRAPHIC = 32767, 2
_METRES = {9001: 1.0, 9002: 0.3048, 9003: 1200 / 3937}
"""By EPSG unit code: the metre, the foot and the US survey foot."""
_REGIONAL_METHODS = (1, 3, 4, 5, 6, 8, 9, 10, 11, 16, 18, 22, 26, 27)
"""GeoTIFF's numbers for the projections that are centred on the area that they map, such as
transverse Mercator, Lambert's and Albers'."""
_MOST_DISTORTION = 0.02


def pixel_size(tiff: Any) -> PixelSize | None:
    """The pixel size of an open `tifffile.TiffFile` that has GeoTIFF tags."""
    page = tiff.pages.first
    corner: tuple[float, ...]
    if matrix := page.tags.valueof("ModelTransformationTag"):
        width, height = math.hypot(matrix[0], matrix[4]), math.hypot(matrix[1], matrix[5])
        corner = matrix[3], matrix[7]
    elif scale := page.tags.valueof("ModelPixelScaleTag"):
        width, height = abs(scale[0]), abs(scale[1])
        corner = (page.tags.valueof("ModelTiepointTag") or ())[3:5]
    else:
        return None
    keys = tiff.geotiff_metadata or {}
    if keys.get("GTModelTypeGeoKey") == _GEOGRAPHIC:
        raise UnusableScaleError("gives its pixel size in degrees")
    metres = _METRES.get(keys.get("ProjLinearUnitsGeoKey", 0))
    if (system := _system_in(keys)) is not None:
        metres = metres or system.axis_info[0].unit_conversion_factor
        if not _keeps_lengths(system, corner):
            raise UnusableScaleError(
                f"is in {system.name}, whose lengths are not those on the ground"
            )
    elif not _is_regional(keys):
        raise UnusableScaleError(
            "is in Mercator or another projection whose lengths may not be those on the ground"
        )
    if metres is None:
        raise UnusableScaleError("doesn't name the unit of its pixel size")
    return stated_size((width * metres, "m"), (height * metres, "m"), "GeoTIFF tags")


def _citation(keys: Mapping[str, Any]) -> str:
    """The free text with which the file describes its coordinate system."""
    return " ".join(str(text) for key, text in keys.items() if "Citation" in str(key))


def _system_in(keys: Mapping[str, Any]) -> Any:
    """The projected `pyproj.CRS` that the keys give by EPSG code or as Esri's WKT, or None."""
    code = int(keys.get("ProjectedCSTypeGeoKey", 0))
    if 0 < code < _USER_DEFINED:
        return _projected(f"EPSG:{code}")
    text = re.search(r"PROJCS\[.*\]", _citation(keys))
    return _projected(text[0]) if text else None


@lru_cache(16)
def _projected(definition: str) -> Any:
    """Look up a coordinate system. None if it is unknown or is no projection."""
    import pyproj

    try:
        system = pyproj.CRS(definition).to_2d()
    except pyproj.exceptions.CRSError:
        return None
    return system if system.is_projected else None


def _keeps_lengths(system: Any, corner: tuple[float, ...]) -> bool:
    """Whether lengths are true in every direction at the image's corner, to within 2%.

    An image that doesn't say where it lies may be anywhere in the system's area of use.
    """
    projection = _projection(system)
    if corner:
        places = [projection(*corner, inverse=True)]
    elif area := system.area_of_use:
        places = [(x, y) for x in (area.west, area.east) for y in (area.south, area.north)]
    else:
        return False
    factors = [projection.get_factors(*place) for place in places]
    scales = (scale for at in factors for scale in (at.tissot_semimajor, at.tissot_semiminor))
    return all(abs(scale - 1) <= _MOST_DISTORTION for scale in scales)


@lru_cache(16)
def _projection(system: Any) -> Any:
    """The `pyproj.Proj` of a coordinate system, which takes milliseconds to make."""
    import pyproj

    return pyproj.Proj(system)


def _is_regional(keys: Mapping[str, Any]) -> bool:
    """Whether keys that name no known system describe a regional projection or a local grid."""
    if "ProjCoordTransGeoKey" in keys:
        return keys["ProjCoordTransGeoKey"] in _REGIONAL_METHODS
    if 0 < keys.get("ProjectedCSTypeGeoKey", 0) < _USER_DEFINED:
        return False
    return not re.search(r"(?i)(?<!transverse.)mercator|equidistant|plate.carr", _citation(keys))
