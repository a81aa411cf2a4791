"""Which windows of an image to encode, so that SAM sees each box at a useful size.

A mask loses IoU in inverse proportion to its width and height as SAM sees them. Starting from one
window on all the boxes, the group whose division wins back the most is divided, again and again.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from maskwright.core.images.resampling import Size
from maskwright.models.prompted.embedding import PixelWindow

Floats = NDArray[np.floating[Any]]

_MARGIN = 0.5
"""The margin that a crop shows on each side of a box, as a share of the box's size."""
_MAX_ZOOM = 2
"""The most that a crop is enlarged, since more shows SAM nothing new."""
_MAX_STRETCH = 2
_MIN_GAIN = 0.03
"""The IoU, summed over objects, that one more pass of the encoder must promise."""
_HARMLESS_LOSS = 0.0015
"""Of an object's IoU."""


class Crop(NamedTuple):
    """A window of the image that SAM encodes once, for several boxes."""

    window: PixelWindow
    members: NDArray[np.intp]
    """The positions of the boxes that it serves."""
    side: int
    """The size that it is encoded at."""


def plan_crops(
    boxes: Floats, size: Size, side: int, passes: int, lesser_side: int | None = None
) -> list[Crop]:
    """Group (N, 4) boxes into at most `passes` crops, each to be encoded at `side` pixels, or at
    `lesser_side` where its masks lose next to nothing by that."""
    if not len(boxes):
        return []
    planner = _Planner(boxes, size, side)
    groups = [np.arange(len(boxes))]
    divisions = [planner.best_division(groups[0])]
    while len(groups) < passes:
        best = max(range(len(groups)), key=lambda at: divisions[at][0])
        gain, parts = divisions[best]
        if gain < _MIN_GAIN:
            break
        groups[best : best + 1] = parts
        divisions[best : best + 1] = map(planner.best_division, parts)
    lesser, crops = _Planner(boxes, size, lesser_side or side), []
    for group in groups:
        is_enough = lesser.mean_loss(group) - planner.mean_loss(group) <= _HARMLESS_LOSS
        chosen = lesser if is_enough else planner
        crops.append(Crop(chosen.window(group), np.sort(group), chosen.side))
    return crops


class _Planner:
    """Works out the window for a group of boxes, and how best to divide a group."""

    def __init__(self, boxes: Floats, size: Size, side: int) -> None:
        self.size, self.side = np.array(size), side
        self.sides = np.maximum(boxes[:, 2:] - boxes[:, :2], 4.0, dtype=np.float64)
        self.low = (boxes[:, :2] - _MARGIN * self.sides).clip(0, self.size)
        self.high = (boxes[:, 2:] + _MARGIN * self.sides).clip(0, self.size)

    def window(self, group: NDArray[np.intp]) -> PixelWindow:
        """Return the window that holds a group's boxes with some context around them."""
        low, high = self.low[group].min(0), self.high[group].max(0)
        extent = self._widened(high - low)
        low = ((low + high - extent) / 2).clip(0, self.size - extent)
        high = np.minimum(np.ceil(low + extent), self.size)
        return int(low[0]), int(low[1]), int(high[0]), int(high[1])

    def mean_loss(self, group: NDArray[np.intp]) -> float:
        """Estimate the IoU that a box of this group loses in the group's window."""
        return float(self._losses(group)[-1]) / len(group)

    def best_division(self, group: NDArray[np.intp]) -> tuple[float, list[NDArray[np.intp]]]:
        """Find the best split of a group in two, by x, y or size; return its gain and parts."""
        best: tuple[float, list[NDArray[np.intp]]] = (0, [])
        if len(group) < 2:
            return best
        for key in (*(self.low[group] + self.high[group]).T, self.sides[group].prod(1)):
            order = group[np.argsort(key, kind="stable")]
            heads, tails = self._losses(order), self._losses(order[::-1])[::-1]
            gains = heads[-1] - heads[:-1] - tails[1:]
            if gains[cut := int(gains.argmax())] > best[0]:
                best = gains[cut], [order[: cut + 1], order[cut + 1 :]]
        return best

    def _losses(self, order: NDArray[np.intp]) -> Floats:
        """Estimate the IoU that the first 1, 2, ... of these boxes lose if they share a window."""
        spans = np.maximum.accumulate(self.high[order]) - np.minimum.accumulate(self.low[order])
        return (self._widened(spans) / self.side * np.cumsum(1 / self.sides[order], 0)).sum(1)

    def _widened(self, spans: Floats) -> Floats:
        """Widen windows' sizes so that SAM neither enlarges nor stretches them too much."""
        least = np.maximum(spans.max(-1, keepdims=True) / _MAX_STRETCH, self.side / _MAX_ZOOM)
        return np.minimum(np.maximum(spans, least), self.size)
