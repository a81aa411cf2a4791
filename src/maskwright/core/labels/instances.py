"""`Instances`: the boxes, labels, masks, keypoints and scores of one image's objects."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from maskwright.core.errors import MaskwrightError
from maskwright.core.labels.keypoints import as_keypoints, boxes_around
from maskwright.core.labels.masks import ArrayMask, Bitmap, Mask, image_shape_of
from maskwright.core.labels.overlaps import flattened
from maskwright.core.labels.transform import Transform

NO_CLASS = -1
"""The label of a don't-care region, and of a void pixel in a label map."""


class Kind(IntEnum):
    """How an object counts: NORMAL ones are learnt, and the others are ignore regions."""

    NORMAL = 0
    DIFFICULT = 1
    CROWD = 2
    DONT_CARE = 3


class LabelImage(np.ndarray[Any, np.dtype[np.int32]]):
    """An array with a number for each object, marked by its type so that it isn't taken for a map
    of classes.

    Attributes:
        objects: those that it was made from. A copy or a part of the array doesn't have them.
    """

    objects: Instances | None = None

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """Make the result of any arithmetic on it a plain array or number."""
        return array[()] if return_scalar else np.asarray(array)


@dataclass(init=False, eq=False, repr=False)
class Instances:
    """The objects of one image: columns of equal length, a row each, indexed together.

    Args:
        boxes: (N, 4) x0, y0, x1, y1 in continuous pixels, from 0. Default: those of the masks, or
            else around the keypoints.
        labels: (N,) positions in the list of class names. Default: all the first class.
        masks: one for each object: a mask, an array as large as the image, or None for an
            object that has only a box.
        scores: (N,) from 0 to 1, for predictions.
        kinds: (N,) values of `Kind`. Default: all normal.
        areas: (N,) in pixels as the annotations state them, NaN where they don't. They only
            sort true objects into COCO's sizes. Default: those of the masks, or of the boxes.
        truncated: (N,) VOC's flag for an object that reaches beyond its box. Only writers read it.
        keypoints: (N, K, 3) x and y in continuous pixels, and a third value. In labels that is
            COCO's visibility: 0 unlabelled, 1 hidden, 2 visible. In predictions it is the point's
            score. (N, K, 2) is taken as visible points, with NaN for unlabelled ones.
    """

    boxes: NDArray[np.float32]
    labels: NDArray[np.int64]
    masks: list[Mask | None] | None
    scores: NDArray[np.float32] | None
    kinds: NDArray[np.uint8]
    areas: NDArray[np.float32] | None
    truncated: NDArray[np.bool_] | None
    keypoints: NDArray[np.float32] | None

    def __init__(
        self,
        boxes: ArrayLike = (),
        labels: ArrayLike | None = None,
        *,
        masks: Sequence[Mask | NDArray[Any] | None] | None = None,
        scores: ArrayLike | None = None,
        kinds: ArrayLike | None = None,
        areas: ArrayLike | None = None,
        truncated: ArrayLike | None = None,
        keypoints: ArrayLike | None = None,
    ) -> None:
        compact = None if masks is None else [_compact(mask) for mask in masks]
        if compact and not np.size(boxes):
            boxes = [mask.bitmap().box for mask in compact if mask is not None]
        points = None if keypoints is None else as_keypoints(keypoints)
        if points is not None and not np.size(boxes):
            boxes = boxes_around(points)
        self.boxes = np.asarray(boxes, np.float32).reshape(-1, 4)
        zeros = np.zeros(len(self.boxes))
        self.labels = np.asarray(zeros if labels is None else labels, np.int64)
        self.masks = compact
        self.scores = None if scores is None else np.asarray(scores, np.float32)
        self.kinds = np.asarray(zeros if kinds is None else kinds, np.uint8)
        self.areas = None if areas is None else np.asarray(areas, np.float32)
        self.truncated = None if truncated is None else np.asarray(truncated, bool)
        self.keypoints = points
        for name, column in vars(self).items():
            if column is not None and len(column) != len(self):
                raise ValueError(f"{len(self)} boxes, but {len(column)} {name}")

    @staticmethod
    def from_label_image(ids: ArrayLike, labels: Mapping[int, int] | None = None) -> Instances:
        """Make `Instances` from a height x width array that has a number for each object, and 0 for
        the background.

        If it holds only one number, it is a binary mask, and each connected region is an object.

        Args:
            labels: each number's position in the list of classes. Default: the first class.
        """
        from scipy import ndimage

        ids = np.asarray(ids)
        if ids.ndim != 2 or ids.dtype.kind not in "buif" or (ids < 0).any() or (ids % 1).any():
            raise MaskwrightError(
                "A label image is height x width whole numbers, with 0 for the background; this is "
                f"{ids.dtype.name} of shape {ids.shape}. For boxes, give Instances(boxes)."
            )
        numbers = np.union1d(ids, 0)
        ranks = np.searchsorted(numbers, ids)
        if len(numbers) == 2:
            ranks, count = ndimage.label(ranks, np.ones((3, 3)))
            numbers = np.repeat(numbers, [1, count])
        masks = [
            ArrayMask(ranks[rows, columns] == rank, columns.start, rows.start, ids.shape)
            for rank, (rows, columns) in enumerate(ndimage.find_objects(ranks), 1)
        ]
        classes = None if labels is None else [labels[int(number)] for number in numbers[1:]]
        return Instances((), classes, masks=masks)

    def to_label_image(self, shape: tuple[int, int] | None = None) -> NDArray[np.int32]:
        """Paint the masks into a height x width array: i + 1 for the object in row i, and 0 for the
        background.

        Where masks overlap, the earlier row has the pixel, as in the files that `predict` writes;
        but an object that lies in one of another class keeps its own.

        Args:
            shape: the image's height and width. A prediction knows its own.
        """
        masks = [mask for mask in masks_of(self) if mask is not None]
        if len(masks) < len(self):
            raise MaskwrightError("These objects have only boxes, and a label image needs masks.")
        if not (shape := shape or next(filter(None, map(image_shape_of, masks)), None)):
            raise MaskwrightError("Give the image's size: to_label_image((height, width)).")
        ids = np.zeros(shape, np.int32).view(LabelImage)
        ids.objects = self
        for number, own in enumerate(flattened(self, shape[::-1]), 1):
            ids[own.region][own.pixels] = number
        return ids

    def __repr__(self) -> str:
        columns = ", ".join(name for name, column in vars(self).items() if column is not None)
        return f"Instances({len(self)} objects, with {columns})"

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, which: int | slice | Sequence[int] | NDArray[Any]) -> Instances:
        """The rows picked by a position, a slice, positions or by a boolean array."""
        rows = np.atleast_1d(np.arange(len(self))[which])
        return self.with_columns(
            **{
                name: [column[row] for row in rows] if isinstance(column, list) else column[rows]
                for name, column in vars(self).items()
                if column is not None
            }
        )

    def with_columns(self, **changed: Any) -> Instances:
        """The same objects with these columns replaced, and all others kept."""
        return Instances(**vars(self) | changed)

    def transformed(self, transform: Transform) -> Instances:
        """Move the objects by a transform, such as a crop's shift or a flip.

        Every column that holds positions is moved here. Masks can only be moved by whole pixels.
        Keypoints keep their order, so after a flip the caller swaps them by `Skeleton.flipped`.
        """
        masks = self.masks and [
            None if mask is None else transform.mask(mask) for mask in self.masks
        ]
        areas = None if self.areas is None else self.areas * abs(np.asarray(transform.scale).prod())
        if (points := self.keypoints) is not None:
            points = np.dstack([transform.points(points[..., :2]), points[..., 2:]])
        boxes = transform.boxes(self.boxes)
        return self.with_columns(boxes=boxes, masks=masks, areas=areas, keypoints=points)


def concatenated(parts: Sequence[Instances]) -> Instances:
    """The rows of all parts, in their order, with the columns that the last part has."""
    parts = [*filter(len, parts[:-1]), parts[-1]]
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name, column in vars(parts[-1]).items()
        if isinstance(column, np.ndarray)
    }
    masks = None if parts[-1].masks is None else [mask for part in parts for mask in masks_of(part)]
    return Instances(masks=masks, **columns)


def joined(parts: Sequence[Instances]) -> Instances:
    """Concatenate the predictions for several parts of one image, and sort them by score."""
    whole = concatenated(parts)
    assert whole.scores is not None
    return whole[np.argsort(-whole.scores, kind="stable")]


def masks_of(instances: Instances) -> Sequence[Mask | None]:
    """List each object's mask, or None for one that has none."""
    return instances.masks or [None] * len(instances)


def _compact(mask: Mask | NDArray[Any] | None) -> Mask | None:
    """Turn an image-sized array into a mask that stores only its box."""
    if mask is None or isinstance(mask, Mask):
        return mask
    pixels = np.asarray(mask) != 0
    if (pixels := pixels.squeeze() if pixels.ndim > 2 else pixels).ndim != 2:
        raise MaskwrightError(f"Each mask must be height x width, but one is {np.shape(mask)}.")
    part = Bitmap(pixels).trimmed()
    return ArrayMask(part.pixels, part.x, part.y, pixels.shape)
