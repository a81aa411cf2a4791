"""The surface area of a body of voxels, by Crofton's formula in 13 directions.

Counting the voxels' faces would make a ball's surface half as large again. Crofton's formula
counts where lines enter the body. It needs only two slices at a time, and suits oblong voxels.
"""

from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial import SphericalVoronoi

from maskwright.core.labels.masks import Bitmap

_STEPS = np.array([step for step in product((-1, 0, 1), repeat=3) if step[::-1] > (0, 0, 0)])
"""(13, 3) x, y and z from a voxel to one of each pair of opposite neighbours."""
DIRECTIONS = len(_STEPS)


def entries(mask: Bitmap, above: Bitmap | None) -> list[int]:
    """Count, in each direction, the lines that enter a body at its cross-section `mask`."""
    counts = []
    for x, y, z in _STEPS.tolist():
        before = above if z else mask
        moved = before and Bitmap(before.pixels, before.x + x, before.y + y)
        counts.append(mask.area - (mask.shared_area(moved) if moved else 0))
    return counts


def surface_areas(counts: NDArray[Any], spacing: ArrayLike) -> NDArray[np.float64]:
    """Convert (N, 13) sums of `entries` to areas, for voxels of this width, height and depth."""
    sides = np.asarray(spacing, float)
    lengths = np.linalg.norm(_STEPS * sides, axis=1)
    ways = _STEPS * sides / lengths[:, None]
    # Each direction stands for those that are nearer to it than to any other.
    shares = SphericalVoronoi(np.vstack([ways, -ways])).calculate_areas()[:DIRECTIONS] / (2 * np.pi)
    return 4 * counts @ (shares * sides.prod() / lengths)
