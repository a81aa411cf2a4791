"""How much an image's objects overlap, and how much a model's objects may.

Of two objects, the smaller is the *inner* one and the larger the *outer*. Their *cover* is the
share of the inner one that lies in the outer (intersection over the smaller area), and they are
*nested* if that is more than half. Objects that are not nested may always overlap.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from maskwright.core.labels.masks import Bitmap, as_run_lengths, without_overlaps

if TYPE_CHECKING:
    from maskwright.core.labels.instances import Instances

NESTED_COVER = 0.5
DUPLICATE_IOU = 0.75
"""Two outlines that agree better than this are of one object, unless the labels say otherwise."""
_PAIRS_AT_ONCE = 1 << 18


class Limit(NamedTuple):
    """The highest cover and the highest IoU that two nested objects may have."""

    cover: float
    iou: float


NO_NESTING = Limit(NESTED_COVER, 0.0)
_ACROSS_CLASSES = Limit(1.0, DUPLICATE_IOU)
_BOXES_OF_A_CLASS = Limit(0.9, 0.6)


class OverlapLimits:
    """Says how much two objects may overlap, for each pair of classes.

    Where the labels say nothing, an object may lie in one of another class, as a nucleus does in
    a cell, but may not have the same outline. Masks of one class may not nest. Their boxes may,
    since a box also holds what is beside its object, but not wholly.

    Args:
        measured: rows of inner class, outer class, cover and IoU, as `ModelCard.overlaps` has them.
        has_masks: whether objects are compared by their masks, or else by their boxes.
    """

    def __init__(self, measured: Iterable[Sequence[float]], has_masks: bool) -> None:
        self._measured = {(int(row[0]), int(row[1])): Limit(*row[2:]) for row in measured}
        self._within_class = NO_NESTING if has_masks else _BOXES_OF_A_CLASS

    def of(self, inner: int, outer: int) -> Limit:
        """Return the limit for an object of class `inner` that lies in one of class `outer`."""
        default = self._within_class if inner == outer else _ACROSS_CLASSES
        return self._measured.get((inner, outer), default)


class Overlap(NamedTuple):
    """The overlap of two objects, given by their rows: shared area, cover and IoU."""

    inner: int
    outer: int
    area: float
    cover: float
    iou: float

    @property
    def is_nested(self) -> bool:
        """Whether more than half of the inner object lies in the outer."""
        return self.cover > NESTED_COVER

    def exceeds(self, limit: Limit) -> bool:
        """Whether the objects are nested, and overlap more than the limit allows."""
        return self.is_nested and (self.cover > limit.cover or self.iou > limit.iou)


class Shapes:
    """Computes areas and overlaps of an image's objects, by masks if any, else by boxes.

    Masks are compared as run lengths, so neither time nor memory grows with their areas.
    """

    def __init__(self, objects: Instances, size: tuple[int, int]) -> None:
        self._objects, self._size = objects, size
        self._boxes: list[list[float]] = objects.boxes.tolist()
        self._runs: dict[int, tuple[NDArray[np.float64], NDArray[np.float64]]] = {}

    def area(self, row: int) -> float:
        if self._objects.masks is not None:
            return float(self._runs_of(row)[1][-1])
        x0, y0, x1, y1 = self._boxes[row]
        return (x1 - x0) * (y1 - y0)

    def overlap(self, a: int, b: int) -> Overlap:
        """Measure the overlap of the objects in rows `a` and `b`."""
        if not (shared := self._shared_area(a, b)):
            return Overlap(a, b, 0, 0, 0)
        (smaller, inner), (larger, outer) = sorted([(self.area(a), a), (self.area(b), b)])
        shared = min(shared, smaller)
        return Overlap(inner, outer, shared, shared / smaller, shared / (smaller - shared + larger))

    def _shared_area(self, a: int, b: int) -> float:
        if self._objects.masks is None:
            one, other = self._boxes[a], self._boxes[b]
            width, height = (min(one[n + 2], other[n + 2]) - max(one[n], other[n]) for n in (0, 1))
            return max(width, 0) * max(height, 0)
        # How many of b's pixels come before each start and each end of a run of a.
        before = np.interp(self._runs_of(a)[0], *self._runs_of(b))
        return float((before[1::2] - before[:-1:2]).sum())

    def _runs_of(self, row: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return where each run of an object's mask ends, and its cumulative area up to there."""
        if row not in self._runs:
            assert self._objects.masks is not None
            mask, counts = self._objects.masks[row], np.zeros(1)
            if mask is not None:
                counts = as_run_lengths(mask, *self._size[::-1]).counts.astype(np.float64)
            ends = counts.cumsum()
            counts[::2] = 0
            self._runs[row] = ends, counts.cumsum()
        return self._runs[row]


def flattened(objects: Instances, size: tuple[int, int]) -> list[Bitmap]:
    """Make objects' masks disjoint, as a label image of this (width, height) needs them.

    The earlier row has a shared pixel. But an object that lies in one of another class, as a
    nucleus does in its cell, comes before it, or it would vanish.
    """
    shapes, pairs = Shapes(objects, size), intersecting_pairs(objects.boxes)
    pairs = pairs[objects.labels[pairs[:, 0]] != objects.labels[pairs[:, 1]]]
    inner = {found.inner for a, b in pairs.tolist() if (found := shapes.overlap(a, b)).is_nested}
    order = sorted(sorted(inner), key=shapes.area)
    order += [row for row in range(len(objects)) if row not in inner]
    masks, blank = objects.masks or [None] * len(objects), Bitmap(np.zeros((0, 0), bool))
    owned = without_overlaps((masks[row] or blank for row in order), size)
    by_row = dict(zip(order, owned, strict=True))
    return [by_row[row] for row in range(len(objects))]


def intersecting_pairs(boxes: NDArray[np.floating]) -> NDArray[np.int64]:
    """Find all pairs of the (N, 4) boxes that overlap, as (pairs, 2) rows, the lower first.

    It sweeps from left to right, so a box is compared only with those that share its columns.
    """
    order = np.argsort(boxes[:, 0], kind="stable")
    x0, y0, x1, y1 = boxes[order].T
    places = np.arange(len(boxes))
    counts = (np.searchsorted(x0, x1) - places - 1).clip(0)
    pairs = [np.zeros((0, 2), np.int64)]
    for part in np.split(places, np.flatnonzero(np.diff(counts.cumsum() // _PAIRS_AT_ONCE)) + 1):
        left = np.repeat(part, counts[part])
        right = left + 1 + np.arange(len(left)) - np.searchsorted(left, left)
        meet = (y0[left] < y1[right]) & (y0[right] < y1[left])
        pairs.append(order[np.column_stack([left[meet], right[meet]])])
    return np.sort(np.concatenate(pairs), 1)
