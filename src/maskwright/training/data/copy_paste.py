"""Copy-paste augmentation (Ghiasi et al., 2021): objects of one view, laid over another."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskwright.core.labels.instances import Kind, concatenated
from maskwright.core.labels.keypoints import HIDDEN
from maskwright.core.labels.transform import Transform, stretched_mask
from maskwright.models.batch import View
from maskwright.training.data.augmentation import visible_part

_MOST_OBJECTS = 3
_LARGEST_SHARE, _SMALLEST_SIDE = 0.7, 4
"""A pasted object's sides: at most this share of the view's, and at least so many pixels."""
_BESIDE_ANOTHER = 0.5
"""The share of the objects that are put against another, to teach where one ends."""
_LEAST_LEFT = 0.6
"""Of an object that a pasted one hides."""


def with_objects_of(view: View, donor: View, rng: np.random.Generator) -> View:
    """Paste a few of the donor's whole objects onto a view, and cut what they hide out of other
    masks."""
    objects, mask_boxes, masks = _labels(donor)
    sides = mask_boxes[:, 2:] - mask_boxes[:, :2]
    usable = (objects.kinds == Kind.NORMAL) & masks.any((1, 2))
    usable &= (abs(objects.boxes - mask_boxes) < 0.5).all(1)
    usable &= ((sides >= _SMALLEST_SIDE) & (sides <= _LARGEST_SHARE * _size(view))).all(1)
    view = replace(view, pixels=view.pixels.copy())
    for row in rng.permutation(np.flatnonzero(usable))[:_MOST_OBJECTS]:
        view = _pasted(view, donor, row, rng)
    return view


def _pasted(view: View, donor: View, row: int, rng: np.random.Generator) -> View:
    """Paste one of the donor's objects into the view's pixels, unless it would hide too much."""
    objects, mask_boxes, masks = _labels(view)
    donated, source, mask = (column[row] for column in _labels(donor))
    low = np.floor(source[:2]).clip(0).astype(int)
    high = np.minimum(np.ceil(source[2:]), _size(donor)).astype(int)
    corner = _place(objects.boxes, high - low, _size(view), rng)
    mask_box = (source + np.tile(corner - low, 2)).astype(np.float32)

    boxes, masks = objects.boxes.copy(), masks.copy()
    steps = (np.arange(len(mask)) + 0.5) / len(mask)
    under = (boxes[:, :2] < mask_box[2:]).all(1) & (boxes[:, 2:] > mask_box[:2]).all(1)
    for other in np.flatnonzero(under):
        start, end = mask_boxes[other].reshape(2, 2)
        hidden = stretched_mask(mask, mask_box, *start[:, None] + np.outer(end - start, steps))
        left = (masks[other] * (1 - hidden / 255)).astype(np.uint8)
        boxes[other] = visible_part(left, mask_boxes[other], boxes[other])
        too_thin = (boxes[other, 2:] - boxes[other, :2]).min() < 2
        if too_thin or left.sum() <= _LEAST_LEFT * masks[other].sum():
            return view
        masks[other] = left

    (x, y), (width, height) = corner, high - low
    xs, ys = x + np.arange(width) + 0.5, y + np.arange(height) + 0.5
    opacity = stretched_mask(mask, mask_box, xs, ys) / 255
    ground = view.pixels[y : y + height, x : x + width]
    ground += opacity[..., None] * (donor.pixels[low[1] : high[1], low[0] : high[0]] - ground)
    if objects.keypoints is not None:
        objects = objects.with_columns(keypoints=_hidden_by(objects.keypoints, opacity, corner))
    pasted = donated.transformed(Transform(shift=corner - low))
    pasted = pasted.with_columns(boxes=mask_box.clip(0, np.tile(_size(view), 2)))
    return replace(
        view,
        instances=concatenated([objects.with_columns(boxes=boxes), pasted]),
        mask_boxes=np.vstack([mask_boxes, mask_box]),
        mini_masks=np.concatenate([masks, mask[None]]),
    )


def _hidden_by(
    keypoints: NDArray[np.float32], opacity: NDArray[Any], corner: NDArray[np.int64]
) -> NDArray[np.float32]:
    """Mark the points as hidden that a patch, with its top left pixel at `corner`, covers."""
    is_covered = np.pad(opacity > 0.5, 1)
    places = np.floor(keypoints[..., :2] - corner).astype(int) + 1
    x, y = places.clip(0, np.add(opacity.shape[::-1], 1)).transpose(2, 0, 1)
    keypoints = keypoints.copy()
    keypoints[..., 2] = np.minimum(keypoints[..., 2], np.where(is_covered[y, x], HIDDEN, np.inf))
    return keypoints


def _place(
    boxes: NDArray[Any], size: NDArray[Any], canvas: NDArray[Any], rng: np.random.Generator
) -> NDArray[np.int64]:
    """Choose the top left pixel for an object of this size: anywhere, or beside another object."""
    if not len(boxes) or rng.random() > _BESIDE_ANOTHER:
        return rng.integers(canvas - size + 1)
    low, high = rng.choice(boxes).reshape(2, 2)
    angle, distance = rng.uniform(0, 2 * np.pi), rng.uniform(0.6, 1) * (high - low + size) / 2
    centre = (low + high) / 2 + distance * [np.cos(angle), np.sin(angle)]
    return np.clip(centre - size / 2, 0, canvas - size).astype(np.int64)


def _labels(view: View) -> tuple[Any, NDArray[np.float32], NDArray[np.uint8]]:
    """A view's objects, mask boxes and mini-masks, which copy-paste can't do without."""
    assert view.mask_boxes is not None and view.mini_masks is not None
    return view.instances, view.mask_boxes, view.mini_masks


def _size(view: View) -> NDArray[np.int64]:
    return np.array(view.pixels.shape[1::-1])
