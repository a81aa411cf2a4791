"""`Instances`: the boxes, labels, masks and scores of one image's objects."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from maskwright.core.masks import Bitmap, Mask

NO_CLASS = -1
"""The label of a don't-care region, and of a void pixel in a label map."""


class Kind(IntEnum):
    """How an object counts: NORMAL ones are learnt, and the others are ignore regions."""

    NORMAL = 0
    DIFFICULT = 1
    CROWD = 2
    DONT_CARE = 3


@dataclass(init=False, eq=False, repr=False)
class Instances:
    """The objects of one image: columns of equal length, a row each, indexed together.

    Args:
        boxes: (N, 4) x0, y0, x1, y1 in continuous pixels, counted from 0.
        labels: (N,) positions in the list of class names. Default: all the first class.
        masks: one for each object: a mask, an array as large as the image, or None for an
            object that has only a box.
        scores: (N,) from 0 to 1, for predictions.
        kinds: (N,) values of `Kind`. Default: all normal.
        areas: (N,) in pixels as the annotations state them, NaN where they don't. They only
            sort true objects into COCO's sizes. Default: those of the masks, or of the boxes.
    """

    boxes: NDArray[np.float32]
    labels: NDArray[np.int64]
    masks: list[Mask | None] | None
    scores: NDArray[np.float32] | None
    kinds: NDArray[np.uint8]
    areas: NDArray[np.float32] | None

    def __init__(
        self,
        boxes: ArrayLike = (),
        labels: ArrayLike | None = None,
        *,
        masks: Sequence[Mask | NDArray[Any] | None] | None = None,
        scores: ArrayLike | None = None,
        kinds: ArrayLike | None = None,
        areas: ArrayLike | None = None,
    ) -> None:
        self.boxes = np.asarray(boxes, np.float32).reshape(-1, 4)
        zeros = np.zeros(len(self.boxes))
        self.labels = np.asarray(zeros if labels is None else labels, np.int64)
        self.masks = None if masks is None else [_compact(mask) for mask in masks]
        self.scores = None if scores is None else np.asarray(scores, np.float32)
        self.kinds = np.asarray(zeros if kinds is None else kinds, np.uint8)
        self.areas = None if areas is None else np.asarray(areas, np.float32)
        for name, column in vars(self).items():
            if column is not None and len(column) != len(self):
                raise ValueError(f"{len(self)} boxes, but {len(column)} {name}")

    def __repr__(self) -> str:
        columns = ", ".join(name for name, column in vars(self).items() if column is not None)
        return f"Instances({len(self)} objects, with {columns})"

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, which: int | slice | Sequence[int] | NDArray[Any]) -> Instances:
        """The rows picked by a position, a slice, positions or by a boolean array."""
        rows = np.atleast_1d(np.arange(len(self))[which])
        arrays = {
            name: column for name, column in vars(self).items() if isinstance(column, np.ndarray)
        }
        masks = None if self.masks is None else [self.masks[row] for row in rows]
        return Instances(masks=masks, **{name: column[rows] for name, column in arrays.items()})


def masks_of(instances: Instances) -> Sequence[Mask | None]:
    """One for each object, even if there are only boxes."""
    return instances.masks or [None] * len(instances)


def _compact(mask: Mask | NDArray[Any] | None) -> Mask | None:
    if mask is None or isinstance(mask, Mask):
        return mask
    return Bitmap(np.asarray(mask) != 0).trimmed()
