"""Training images, decoded once and kept while there is room."""

import threading
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from maskwright.core.images.arrays import Pixels
from maskwright.core.images.resampling import Size, resample
from maskwright.core.labels.instances import Instances, Kind
from maskwright.core.labels.masks import Mask
from maskwright.core.labels.sample import Sample
from maskwright.core.labels.tasks import TASKS
from maskwright.datasets import Dataset
from maskwright.planning.plan import Plan
from maskwright.training.data.sampler import LARGEST_ZOOM

MINI_MASK_SIZE = 56
"""Twice the side of a mask target, which is cut from it."""


@dataclass(frozen=True)
class DecodedSample:
    """A decoded sample, no larger than training needs, with (N, S, S) mini-masks for its masks.

    Boxes stay in the original's pixels, whose width and height are `size`.
    """

    pixels: Pixels
    size: Size
    instances: Instances | None = None
    mini_masks: NDArray[np.uint8] | None = None
    label_map: NDArray[np.int16] | None = None

    @property
    def nbytes(self) -> int:
        return sum(
            a.nbytes for a in (self.pixels, self.mini_masks, self.label_map) if a is not None
        )


class ImageCache:
    """Decodes training images by index, and keeps the first that fit in memory.

    They are drawn in shuffled passes, so evicting old ones for new would only make sure that none
    is still there when its turn comes again.
    """

    def __init__(self, dataset: Dataset, plan: Plan) -> None:
        self.dataset, self.plan = dataset, plan
        self.nominal_sizes = plan.card.preprocessing.nominal_sizes(
            dataset.sizes, dataset.pixel_metres
        )
        self._kept: dict[int, DecodedSample] = {}
        self._room = 0
        self._lock = threading.Lock()

    def reset(self, room: int) -> None:
        """Empty the cache, and from now on keep up to `room` bytes."""
        with self._lock:
            self._kept, self._room = {}, room

    def __getitem__(self, index: int) -> DecodedSample:
        if prepared := self._kept.get(index):
            return prepared
        prepared = prepare(self.dataset[index], self.plan, self.nominal_sizes[index].tolist())
        with self._lock:
            if prepared.nbytes <= self._room and index not in self._kept:
                self._kept[index], self._room = prepared, self._room - prepared.nbytes
        return prepared


def prepare(sample: Sample, plan: Plan, nominal_size: Size) -> DecodedSample:
    """Decode a sample, shrink it as far as training allows, and make its mini-masks."""
    pixels, scaling = sample.read_image(), plan.card.preprocessing
    pixels = scaling.fit_channels(pixels, sample.name)
    zoom = plan.card.architecture.training_zoom[1] * (LARGEST_ZOOM if plan.recipe.jitter else 1)
    largest = scaling.scaled(nominal_size, zoom)
    if largest[0] < sample.size[0]:
        pixels = resample(pixels, largest)
    if (objects := sample.instances) is None:
        return DecodedSample(pixels, sample.size, label_map=sample.read_label_map())
    mini_masks = None
    if objects.masks is not None and TASKS[plan.card.task].has_masks:
        mini_masks = np.zeros((len(objects), MINI_MASK_SIZE, MINI_MASK_SIZE), np.uint8)
        for row, mask in enumerate(objects.masks):
            if mask is not None and objects.kinds[row] == Kind.NORMAL:
                mini_masks[row] = mini_mask(mask, objects.boxes[row])
    points = objects.keypoints if plan.card.skeleton else None
    objects = objects.with_columns(masks=None, areas=None, truncated=None, keypoints=points)
    return DecodedSample(pixels, sample.size, objects, mini_masks)


def mini_mask(mask: Mask, box: NDArray[np.float32]) -> NDArray[np.uint8]:
    """Crop a mask to its box, and resize it to a small square of shades from 0 to 255."""
    left, top = np.floor(box[:2]).astype(int).tolist()
    right, bottom = np.ceil(box[2:]).astype(int).tolist()
    part = mask.bitmap().within(left, top, right, bottom)
    canvas = np.zeros((bottom - top, right - left), np.uint8)
    x0, y0, x1, y1 = part.box
    canvas[y0 - top : y1 - top, x0 - left : x1 - left] = part.pixels * np.uint8(255)
    window = (box.astype(np.float64) - [left, top, left, top]).tolist()
    size = (MINI_MASK_SIZE, MINI_MASK_SIZE)
    shades = np.asarray(Image.fromarray(canvas).resize(size, Image.Resampling.BILINEAR, window))
    # A crack or a hair is thinner than one cell, and would fade to background.
    peaks = np.concatenate([shades.max(0), shades.max(1)])
    usual = np.median(peaks[peaks > 0]) if peaks.any() else 255
    return (shades * (255 / usual)).clip(max=255).astype(np.uint8)
