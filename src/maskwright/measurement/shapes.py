"""The shape of one mask, by scikit-image's definitions, in pixels and in real units."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist
from skimage.measure import regionprops

from maskwright.core.images.pixel_size import PixelSize

LENGTHS = ("perimeter", "equivalent_diameter", "major_axis", "minor_axis", "max_feret")
_EDGE_MIDDLES = np.array([(-0.5, 0), (0.5, 0), (0, -0.5), (0, 0.5)])


def shape_of(mask: NDArray[np.bool_], pixel_size: PixelSize | None) -> dict[str, float]:
    """Measure a tightly cropped mask's perimeter, diameters, axes, eccentricity and solidity.

    With a pixel size, each length has a twin such as `perimeter_um`. Where pixels are not square,
    so has the eccentricity.
    """
    labels = mask.view(np.uint8)
    region = regionprops(labels)[0]
    convex_area, hull = _convex_hull(mask)
    shape = _lengths(region, region.perimeter, hull) | {"solidity": region.num_pixels / convex_area}
    if pixel_size is None:
        return shape
    if pixel_size.is_square:
        real = {name: shape[name] * pixel_size.width for name in LENGTHS}
    else:
        spacing = pixel_size.height, pixel_size.width
        perimeter = shape["perimeter"] * _outline_stretch(mask, spacing)
        real = _lengths(regionprops(labels, spacing=spacing)[0], perimeter, hull * spacing)
    return shape | {f"{name}_{pixel_size.unit}": value for name, value in real.items()}


def _lengths(region: Any, perimeter: float, hull: NDArray[Any]) -> dict[str, float]:
    return {
        "perimeter": perimeter,
        "equivalent_diameter": region.equivalent_diameter_area,
        "major_axis": region.axis_major_length,
        "minor_axis": region.axis_minor_length,
        "max_feret": pdist(hull).max(),
        "eccentricity": region.eccentricity,
    }


def _convex_hull(mask: NDArray[np.bool_]) -> tuple[int, NDArray[np.float64]]:
    """Return the pixel count of a mask's convex hull, and the hull's corners as y and x.

    The numbers are those of scikit-image's `image_convex`, but found from the ends of rows: its
    own method needs gigabytes for a large mask.
    """
    rows = np.flatnonzero(mask.any(1))
    firsts, lasts = mask.argmax(1), mask.shape[1] - 1 - mask[:, ::-1].argmax(1)
    down, across, offsets = _hull_of_rows(rows, firsts[rows], lasts[rows]).equations.T
    rows, left, right = np.arange(len(mask)), across < -1e-9, across > 1e-9
    reach = -(rows[:, None] * down + offsets)
    firsts = np.ceil((reach[:, left] / across[left]).max(1) - 1e-7)
    lasts = np.floor((reach[:, right] / across[right]).min(1) + 1e-7)
    filled = lasts >= firsts
    hull = _hull_of_rows(rows[filled], firsts[filled], lasts[filled])
    return int((lasts - firsts + 1)[filled].sum()), hull.points[hull.vertices]


def _hull_of_rows(rows: NDArray[Any], firsts: NDArray[Any], lasts: NDArray[Any]) -> Any:
    """Return the convex hull around the first and last pixel of each row."""
    ends = np.column_stack([np.tile(rows, 2), np.concatenate([firsts, lasts])])
    return ConvexHull((ends[:, None] + _EDGE_MIDDLES).reshape(-1, 2))


def _outline_stretch(mask: NDArray[np.bool_], spacing: tuple[float, float]) -> float:
    """Return the factor that turns a perimeter in non-square pixels into real units.

    scikit-image has no perimeter for oblong pixels. The gradient of the blurred mask gives the
    outline's directions without its staircase.
    """
    field = np.pad(mask, 4).astype(np.float32)
    dy, dx = (ndimage.gaussian_filter(field, 1, order) for order in ((1, 0), (0, 1)))
    return float(np.hypot(dx * spacing[0], dy * spacing[1]).sum() / np.hypot(dx, dy).sum())
