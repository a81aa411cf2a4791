"""Boundary IoU (Cheng et al., 2021): the IoU of two masks' pixels that lie near their edges."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskwright.core.labels.masks import Bitmap

_SHARE_OF_DIAGONAL = 0.02


def band_width(size: tuple[int, ...]) -> int:
    """Return the width in pixels of the boundary band, which is 2% of the image's diagonal."""
    return max(round(_SHARE_OF_DIAGONAL * math.hypot(*size)), 1)


def near_an_edge(labels: NDArray[Any], width: int) -> NDArray[np.bool_]:
    """Mark the pixels that lie within `width` of another label or of the array's border."""
    from scipy import ndimage

    side = 2 * width + 1
    near = ndimage.minimum_filter(labels, side) != ndimage.maximum_filter(labels, side)
    near[:width] = near[-width:] = near[:, :width] = near[:, -width:] = True
    return near


def boundary_iou(first: Bitmap, second: Bitmap, width: int) -> float:
    """Return the IoU of two masks' bands of `width` pixels inside their outlines."""
    a, b = (Bitmap(m.pixels & near_an_edge(m.pixels, width), m.x, m.y) for m in (first, second))
    return a.iou(b)
