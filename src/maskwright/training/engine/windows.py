"""Validation images in portions: one that takes many tiles to predict is cut into windows.

A short run can then be judged on the places that hold objects and on a fair helping of those that
don't, where it couldn't afford a single whole image.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice, pairwise, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskwright.core.grouping import group_by
from maskwright.core.images.origin import Corners
from maskwright.core.labels.instances import Instances, Kind
from maskwright.core.labels.sample import Computed, Sample
from maskwright.core.labels.transform import Transform
from maskwright.datasets import Dataset
from maskwright.datasets.records.slide_windows import window_name
from maskwright.models.model_file import ModelCard

_WHOLE_UP_TO_TILES = 2
_LEAST_VISIBLE = 0.8
"""An object of which a window shows less is neither missed nor a false alarm there."""


@dataclass(frozen=True)
class Portion:
    """What validation scores at once: a whole image, or one window on a large one."""

    image: int
    window: Corners | None
    """None is the whole image."""
    pixels: int
    """As the network sees it."""
    classes: frozenset[int]
    """Those that it shows; for a window on a label map, those of its whole image."""


def portions_of(dataset: Dataset, card: ModelCard) -> list[Portion]:
    """Cut a validation set into portions, in an order of which any beginning is a fair subset.

    They are shuffled, and those with objects and empty ones take turns while both last. The first
    few with objects show every class between them.
    """
    portions: list[Portion] = []
    presence = dataset.class_presence()
    for image, (width, height) in enumerate(dataset.sizes.tolist()):
        rows = np.arange(*dataset.offsets[image : image + 2])
        rows = rows[dataset.kinds[rows] == Kind.NORMAL]
        for window, pixels in _cut(width, height, card):
            shown = np.flatnonzero(presence[image])
            if window and len(rows):
                shown = dataset.labels[
                    rows[_visible(dataset.boxes[rows], window) >= _LEAST_VISIBLE]
                ]
            portions.append(Portion(image, window, pixels, frozenset(shown.tolist())))
    shuffled = [portions[at] for at in np.random.default_rng(0).permutation(len(portions))]
    covering: list[Portion] = []
    for label in np.argsort(presence.sum(0), kind="stable").tolist():  # the rarest first
        if not any(label in portion.classes for portion in covering):
            covering += islice((portion for portion in shuffled if label in portion.classes), 1)
    ordered = list(dict.fromkeys([*covering, *shuffled]))
    is_full = np.array([bool(portion.classes) for portion in ordered], bool)
    turns = np.where(is_full, is_full.cumsum(), (~is_full).cumsum() + 0.5)
    return [ordered[at] for at in turns.argsort()]


def fewest_with_every_class(portions: list[Portion]) -> int:
    """Count how many portions from the start of the list it takes to include every class."""
    firsts = {label: at for at, p in reversed([*enumerate(portions, 1)]) for label in p.classes}
    return max(firsts.values(), default=0)


def samples_of(dataset: Dataset, portions: list[Portion]) -> Iterator[Sample]:
    """Yield each portion as a sample. An image's windows come together, so it is decoded once."""
    pixels = lru_cache(1)(lambda image: dataset[image].read_image())
    label_map = lru_cache(1)(lambda image: dataset[image].read_label_map())
    for image, own in group_by(portions, lambda portion: portion.image).items():
        whole = dataset[image]
        for window in (portion.window for portion in own):
            if window is None:
                yield whole
                continue
            x0, y0, x1, y1 = window
            objects = None if whole.instances is None else _objects_in(whole.instances, window)
            origin = whole.origin.cropped(window)
            if objects is not None and (objects.kinds == Kind.DONT_CARE).all():
                origin = replace(origin, labels="empty")
            yield Sample(
                Computed(_part, pixels, image, window),
                objects,
                Computed(_part, label_map, image, window) if objects is None else None,
                window_name(whole.name, window),
                (x1 - x0, y1 - y0),
                origin,
            )


def _part(read_whole: Callable[[int], NDArray[Any]], image: int, window: Corners) -> NDArray[Any]:
    """Read a window's pixels. It is done on demand, so that damage is reported as for any image."""
    x0, y0, x1, y1 = window
    return read_whole(image)[y0:y1, x0:x1].copy()


def _cut(width: int, height: int, card: ModelCard) -> list[tuple[Corners | None, int]]:
    """Cut a large image into windows, each with its number of pixels after scaling. A small one
    stays whole."""
    steps = card.preprocessing
    pixels = math.prod(steps.scaled((width, height)))
    side = max(card.tile // 2, 3 * card.tile_overlap) / steps.factor((width, height))
    # A model that brings every image to one size would see a window at the wrong scale.
    keeps_scale = steps.factor((width, height)) == steps.factor((round(side), round(side)))
    if pixels <= _WHOLE_UP_TO_TILES * card.tile**2 or not keeps_scale:
        return [(None, pixels)]
    columns, rows = (
        pairwise(np.linspace(0, length, math.ceil(length / side) + 1).round().astype(int).tolist())
        for length in (width, height)
    )
    return [
        ((x0, y0, x1, y1), math.prod(steps.scaled((x1 - x0, y1 - y0))))
        for (y0, y1), (x0, x1) in product(rows, columns)
    ]


def _clipped(boxes: NDArray[np.float32], window: Corners) -> NDArray[np.float32]:
    return boxes.clip(np.tile(window[:2], 2), np.tile(window[2:], 2))


def _visible(boxes: NDArray[np.float32], window: Corners) -> NDArray[np.float64]:
    """The share of each box that lies in the window."""
    shown, whole = ((b[:, 2:] - b[:, :2]).prod(1) for b in (_clipped(boxes, window), boxes))
    return shown / whole


def _objects_in(objects: Instances, window: Corners) -> Instances:
    objects = objects[_visible(objects.boxes, window) > 0]
    cut = (_visible(objects.boxes, window) < _LEAST_VISIBLE) & (objects.kinds == Kind.NORMAL)
    masks = objects.masks and [
        None if m is None else m.bitmap().within(*window) for m in objects.masks
    ]
    kinds = np.where(cut, Kind.DIFFICULT, objects.kinds)
    shown = objects.with_columns(
        boxes=_clipped(objects.boxes, window), masks=masks, kinds=kinds, areas=None
    )
    return shown.transformed(Transform(shift=np.negative(window[:2])))
