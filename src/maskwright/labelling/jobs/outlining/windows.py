"""Which window on an image SAM should see, for what the person sees.

Zooming in gives SAM a smaller window, and so finer masks. Windows come from a fixed ladder of
sizes and places, so that a small move of the view needs no new one.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from maskwright.core.images.resampling import Size
from maskwright.labelling.project.pictures import PixelBox

_LEAST_SIDE = 256
_PLACES_ACROSS = 8
"""A window moves in steps of its side over this."""


def window_for(view: PixelBox, size: Size) -> PixelBox:
    """Return the window to encode for a view: a square round it, or else the whole image."""
    needed = max((side_of(view) + 2) / (1 - 1 / _PLACES_ACROSS), _LEAST_SIDE)
    side = math.ceil(2 ** (math.ceil(2 * math.log2(needed)) / 2))
    if 1.5 * side > max(size):
        return 0, 0, *size
    step = side / _PLACES_ACROSS
    x0, y0 = (
        max(min(round(round((low + high - side) / 2 / step) * step), length - side), 0)
        for low, high, length in zip(view[:2], view[2:], size, strict=True)
    )
    return x0, y0, min(x0 + side, size[0]), min(y0 + side, size[1])


def best_encoded(
    encoded: Iterable[PixelBox], inner: PixelBox, ideal: PixelBox, coarseness: float
) -> PixelBox | None:
    """Return the encoded window that holds `inner` and is nearest the ideal's size, if any will do.

    It may be up to `coarseness` times as large as the ideal.
    """
    ratios = {each: side_of(each) / side_of(ideal) for each in encoded if _holds(each, inner)}
    usable = (each for each, ratio in ratios.items() if 0.6 <= ratio <= coarseness)
    return min(usable, key=lambda each: abs(math.log(ratios[each])), default=None)


def around(points: Any, size: Size) -> PixelBox:
    """Return the box of whole pixels that holds (N, 2) points, clipped to the image."""
    low = np.floor(np.min(points, 0)).clip(0, np.subtract(size, 1))
    x0, y0, x1, y1 = map(int, (*low, *np.ceil(np.max(points, 0)).clip(low + 1, size)))
    return x0, y0, x1, y1


def side_of(box: PixelBox) -> int:
    """Return a box's longer side."""
    return max(box[2] - box[0], box[3] - box[1])


def _holds(outer: PixelBox, inner: PixelBox) -> bool:
    """Whether one box contains another."""
    return all(outer[at] <= inner[at] and inner[at + 2] <= outer[at + 2] for at in (0, 1))
