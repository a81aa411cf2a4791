"""Data augmentation: a random crop, flips and colour jitter, with the labels kept in step."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskwright.core.images.resampling import resample
from maskwright.core.labels.instances import NO_CLASS, Instances, Kind
from maskwright.core.labels.keypoints import UNLABELLED
from maskwright.core.labels.transform import Transform
from maskwright.models.batch import View
from maskwright.planning.plan import Plan
from maskwright.training.data.image_cache import MINI_MASK_SIZE, DecodedSample
from maskwright.training.data.sampler import Draw

_Move = Callable[[NDArray[Any]], NDArray[Any]]
_LEAST_VISIBLE = 0.3
"""An object of which a crop shows less is neither foreground nor background."""


def view_of(image: DecodedSample, draw: Draw, plan: Plan) -> View:
    """Cut the view that a draw describes out of an image, and augment it."""
    rng, recipe, steps = np.random.default_rng(draw.seed), plan.recipe, plan.card.preprocessing
    corner = _corner(image, draw, plan, rng)
    window = np.r_[corner, corner + draw.crop_size] / np.tile(draw.scaled, 2)  # from 0 to 1

    stored = np.tile(image.pixels.shape[1::-1], 2)
    brightness = steps.brightness(resample(image.pixels, draw.crop_size, tuple(window * stored)))
    if recipe.jitter:
        brightness = _colour_jittered(brightness, rng)
    corners = np.stack(np.meshgrid(window[::2], window[1::2]), 2)
    view = View(steps.standardised(brightness), seed=draw.seed, image=draw.index, corners=corners)
    if image.label_map is not None:
        columns, rows = (
            ((start + np.arange(count) + 0.5) * side / scaled).astype(int)
            for start, count, side, scaled in zip(
                corner, draw.crop_size, image.size, draw.scaled, strict=True
            )
        )
        view = replace(view, label_map=image.label_map[np.ix_(rows, columns)])
    if image.instances is not None:
        moved = image.instances.transformed(Transform(np.divide(draw.scaled, image.size), -corner))
        view = _with_objects(view, moved, image.mini_masks)

    hflip, vflip = (allowed and rng.random() < 0.5 for allowed in (recipe.hflip, recipe.vflip))
    if (skeleton := plan.card.skeleton) and not recipe.hflip:
        hflip = vflip ^ draw.transposed  # A turn keeps each point on its side.
    view = _hflipped(view) if hflip else view
    view = _transposed(_hflipped(_transposed(view))) if vflip else view
    view = _transposed(view) if draw.transposed else view
    if not hflip ^ vflip ^ draw.transposed:  # Two reflections make a turn.
        return view
    if flipped := plan.card.architecture.flipped_classes:
        view = _relabelled(view, np.array([*flipped, NO_CLASS]))
    if skeleton and (objects := view.instances) is not None and objects.keypoints is not None:
        swapped = objects.keypoints[:, skeleton.flipped]
        view = replace(view, instances=objects.with_columns(keypoints=swapped))
    return view


def _corner(
    image: DecodedSample, draw: Draw, plan: Plan, rng: np.random.Generator
) -> NDArray[np.int64]:
    """Choose the crop's top left pixel in the scaled image: at random, or around an object."""
    room, window = np.subtract(draw.scaled, draw.crop_size), np.array(draw.crop_size)
    longest = math.inf
    if plan.card.architecture.image_levels > 1:  # larger objects are left to a smaller zoom
        longest = 0.8 * window.max() * image.size[0] / draw.scaled[0]
    if (
        room.any()
        and rng.random() < plan.recipe.centred_share
        and (box := _some_object(image, longest, rng)) is not None
    ):
        low, high = box.reshape(2, 2) * draw.scaled / image.size
        corner = high - window + rng.random(2) * (window - (high - low))
    else:
        # Past the edges and back, or else the borders would hardly ever be seen.
        corner = rng.uniform(-window / 8, room + window / 8)
    return np.clip(corner.round(), 0, room).astype(np.int64)


def _some_object(
    image: DecodedSample, longest: float, rng: np.random.Generator
) -> NDArray[Any] | None:
    """Pick a random object's box, or a label map's pixel, with each class in the image equally
    likely.

    An object with a side over `longest` is only taken if there is no other.
    """
    labels: NDArray[Any]
    if image.label_map is not None:
        points = rng.integers(image.size, size=(4096, 2))
        labels, boxes = image.label_map[points[:, 1], points[:, 0]], np.c_[points, points + 1]
    else:
        assert image.instances is not None
        learnt = image.instances[image.instances.kinds == Kind.NORMAL]
        fits = _sides(learnt.boxes).max(1) < longest
        fitting = learnt[fits] if fits.any() else learnt
        labels, boxes = fitting.labels, fitting.boxes
    classes = np.unique(labels[labels >= 0])
    return rng.choice(boxes[labels == rng.choice(classes)]) if len(classes) else None


def _colour_jittered(
    brightness: NDArray[np.float32], rng: np.random.Generator
) -> NDArray[np.float32]:
    """Jitter brightness, contrast and saturation. Hue stays, since it may tell classes apart."""
    gain, contrast, saturation = np.exp(rng.uniform(-0.25, 0.25, 3))
    channels = brightness.shape[2]
    mixing = np.eye(channels) * saturation + (1 - saturation) / channels
    if channels != 3:  # stains or bands, which don't mix
        mixing = np.eye(channels)
    level = float(brightness.mean() * (1 - contrast) * gain)
    return brightness @ (mixing * gain * contrast).astype(np.float32) + level


def _with_objects(view: View, objects: Instances, masks: NDArray[np.uint8] | None) -> View:
    """Add the objects that a view shows, cut to its edges. Slivers become ignore regions."""
    mask_boxes, limits = objects.boxes, np.tile(view.pixels.shape[1::-1], 2)
    boxes = mask_boxes.clip(0, limits).astype(np.float32)
    cut = (abs(boxes - mask_boxes) > 0.01).any(1) & (_sides(boxes) > 0).all(1)
    if masks is not None:
        for row in np.flatnonzero(cut):
            if masks[row].any():
                boxes[row] = visible_part(masks[row], mask_boxes[row], boxes[row])
    sides = _sides(boxes)
    # An object larger than the view can never show much of itself.
    possible = np.minimum(_sides(mask_boxes), limits[:2]).prod(1)
    sliver = cut & ((sides.prod(1) < _LEAST_VISIBLE * possible) | (sides.min(1) < 2))
    kinds = np.where(sliver & (objects.kinds == Kind.NORMAL), Kind.DIFFICULT, objects.kinds)
    seen = np.flatnonzero(sides.min(1) > 0.01)
    if (points := objects.keypoints) is not None:
        is_shown = (abs(points[..., :2] - points[..., :2].clip(0, limits[:2])) < 0.01).all(2)
        points = np.where(is_shown[..., None], points, UNLABELLED)
    return replace(
        view,
        instances=objects.with_columns(boxes=boxes, kinds=kinds, keypoints=points)[seen],
        mask_boxes=mask_boxes[seen],
        mini_masks=None if masks is None else masks[seen],
    )


def visible_part(
    mask: NDArray[np.uint8], mask_box: NDArray[np.float32], inside: NDArray[np.float32]
) -> NDArray[Any]:
    """The tight box around those pixels of a mini-mask that lie in the box `inside`."""
    cell = (mask_box[2:] - mask_box[:2]) / MINI_MASK_SIZE
    centres = mask_box[:2, None] + cell[:, None] * (np.arange(MINI_MASK_SIZE) + 0.5)
    shown = (centres >= inside[:2, None]) & (centres <= inside[2:, None])
    pixels = (mask > 63) & shown[0] & shown[1, :, None]
    xs, ys = centres[0, pixels.any(0)], centres[1, pixels.any(1)]
    if not len(xs):
        return np.zeros(4)
    box = np.array([xs[0], ys[0], xs[-1], ys[-1]]) + np.r_[-cell, cell] / 2
    return box.clip(np.tile(inside[:2], 2), np.tile(inside[2:], 2))


def _sides(boxes: NDArray[np.float32]) -> NDArray[np.float32]:
    return boxes[:, 2:] - boxes[:, :2]


def _relabelled(view: View, classes: NDArray[np.int64]) -> View:
    """Send every label through a table, whose last entry is for NO_CLASS."""
    if view.instances is not None:
        objects = view.instances.with_columns(labels=classes[view.instances.labels])
        view = replace(view, instances=objects)
    if view.label_map is not None:
        view = replace(view, label_map=classes.astype(np.int16)[view.label_map])
    return view


def _hflipped(view: View) -> View:
    return _moved(view, lambda a: a[:, ::-1], Transform((-1, 1), (view.pixels.shape[1], 0)))


def _transposed(view: View) -> View:
    return _moved(view, lambda a: a.swapaxes(0, 1), Transform(transpose=True))


def _moved(view: View, move_grid: _Move, transform: Transform) -> View:
    """Apply one flip or transposition to a view's pixels and labels. `move_grid` does it to an
    array."""
    changes: dict[str, Any] = {"pixels": move_grid(view.pixels)}
    if view.corners is not None:
        changes["corners"] = move_grid(view.corners)
    if view.label_map is not None:
        changes["label_map"] = move_grid(view.label_map)
    if (objects := view.instances) is not None and view.mask_boxes is not None:
        changes["instances"] = objects.transformed(transform)
        changes["mask_boxes"] = transform.boxes(view.mask_boxes)
    if view.mini_masks is not None:
        changes["mini_masks"] = move_grid(view.mini_masks.transpose(1, 2, 0)).transpose(2, 0, 1)
    return replace(view, **changes)
