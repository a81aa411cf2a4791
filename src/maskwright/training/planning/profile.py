"""The statistics of a training set that the plan is made from."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskwright.core.errors import MaskwrightError
from maskwright.core.instances import Kind
from maskwright.core.preprocessing import Preprocessing
from maskwright.core.sample import Sample
from maskwright.core.tasks import TASKS, Task
from maskwright.datasets import Dataset
from maskwright.datasets.records.slide_windows import has_windows
from maskwright.training.planning.intensities import intensity_ranges
from maskwright.training.planning.magnification import reference_pixel_size
from maskwright.training.planning.overlaps import LabelOverlaps, label_overlaps

_IMAGES_SAMPLED = 16


@dataclass(frozen=True, kw_only=True)
class Profile:
    """A training set's statistics. Sizes are in the images' own pixels or, where the images
    state a pixel size, in pixels of `pixel_metres`.

    In a label map, an *object* is all that an image has of a class, and its sides are that
    region's thickness.
    """

    task: Task
    classes: list[str]
    class_ids: list[int]
    channels: int
    ranges: dict[str, list[list[float]]]
    image_sizes: NDArray[np.int64]
    empty_share: float
    object_images: NDArray[np.int64]
    object_labels: NDArray[np.int64]
    object_sides: NDArray[Any]
    """(objects, 2) width and height."""
    class_frequencies: NDArray[np.float64] | None
    """For label maps: each class's share of the pixels of the images that have it."""
    overlaps: dict[Task, LabelOverlaps] = field(default_factory=dict)
    """By the task of the model that is to learn from these labels."""
    is_colour: bool = False
    """The images have three channels that differ."""
    has_slides: bool = False
    """Some images are windows on a slide, whose sizes say nothing of the scale."""
    pixel_metres: list[float] | None = None
    magnifications: int = 0
    """How many different pixel sizes the images state."""

    @property
    def has_instances(self) -> bool:
        return TASKS[self.task].has_instances

    @property
    def typical_side(self) -> float:
        return float(np.median(self.image_sizes.max(1)))

    @property
    def has_mixed_sizes(self) -> bool:
        longer = self.image_sizes.max(1)
        return bool(longer.std() > 0.1 * np.median(longer))

    @property
    def object_sizes(self) -> NDArray[np.float64]:
        return np.sqrt(self.object_sides.prod(1, dtype=np.float64))

    def quantile(self, values: NDArray[Any], share: float) -> float:
        """Of one value an object, with every class counting alike unless it is very rare."""
        counts = np.bincount(self.object_labels)[self.object_labels]
        weights = 1 / np.maximum(counts, 20)
        return float(np.quantile(values, share, weights=weights, method="inverted_cdf"))


def has_objects(dataset: Dataset) -> NDArray[np.bool_]:
    """By image. A label map that is all one class is as empty as an image with no boxes."""
    shown = dataset.class_presence().sum(1)
    return shown > (0 if TASKS[dataset.task].has_instances or shown.max() < 2 else 1)


def profile_of(dataset: Dataset) -> Profile:
    frequencies = None
    if not TASKS[dataset.task].has_instances:
        found = np.array([*_thicknesses(dataset)]).reshape(-1, 3)
        (images, labels), sides = found[:, :2].T.astype(np.int64), found[:, [2, 2]]
        pixels = dataset.class_pixels()
        frequencies = pixels.sum(0) / np.maximum(dataset.sizes.prod(1) @ (pixels > 0), 1)
    else:
        learnt = dataset.kinds == Kind.NORMAL
        images = np.repeat(np.arange(len(dataset)), np.diff(dataset.offsets))[learnt]
        labels, boxes = dataset.labels[learnt], dataset.boxes[learnt]
        sides = boxes[:, 2:] - boxes[:, :2]
    if not len(labels):
        raise MaskwrightError(
            "The training images hold nothing to learn. `maskwright check` shows what was read."
        )
    channels, stated = int(dataset.channel_counts.max()), dataset.pixel_metres
    reference = reference_pixel_size(stated, images, labels, sides)
    sizes = Preprocessing(pixel_metres=reference).nominal_sizes(dataset.sizes, stated)
    if reference:
        sides = sides * (sizes / dataset.sizes)[images]
    return Profile(
        task=dataset.task,
        classes=list(dataset.classes),
        class_ids=list(dataset.class_ids),
        channels=3 if channels == 1 else channels,
        ranges=intensity_ranges(dataset, has_objects(dataset)),
        image_sizes=sizes,
        empty_share=1 - float(has_objects(dataset).mean()),
        object_images=images,
        object_labels=labels,
        object_sides=sides,
        class_frequencies=frequencies,
        overlaps=label_overlaps(dataset),
        is_colour=channels == 3 and _has_colour(dataset),
        has_slides=has_windows(dataset),
        pixel_metres=reference,
        magnifications=len(np.unique(stated[np.isfinite(stated[:, 0])].astype(np.float32), axis=0)),
    )


def _sampled(
    dataset: Dataset, read: Callable[[Sample], NDArray[Any]]
) -> Iterator[tuple[int, NDArray[Any]]]:
    """From evenly spread images, leaving out those with nothing to see."""
    indices = np.flatnonzero(has_objects(dataset))
    for index in indices[:: len(indices) // _IMAGES_SAMPLED + 1].tolist():
        with contextlib.suppress(MaskwrightError):  # the loader names it when its turn comes
            yield index, read(dataset[index])


def _has_colour(dataset: Dataset) -> bool:
    """By most of the first few images. Grey is often saved as three equal channels."""
    images = (pixels for _, pixels in islice(_sampled(dataset, Sample.read_image), 5))
    coloured = [np.ptp(pixels[::8, ::8], 2).any() for pixels in images]
    return bool(2 * sum(coloured) > len(coloured))


def _thicknesses(dataset: Dataset) -> Iterator[tuple[int, int, float]]:
    """Image, class and four times area over perimeter, which for a disc is its diameter."""
    for index, labels in _sampled(dataset, Sample.read_label_map):
        pairs = (labels[1:], labels[:-1]), (labels[:, 1:], labels[:, :-1])
        border = np.concatenate([side[a != b] for a, b in pairs for side in (a, b)])
        areas = np.bincount(labels[labels >= 0])
        perimeters = np.bincount(border[border >= 0], minlength=len(areas))
        for label in np.flatnonzero(areas).tolist():
            yield index, label, min(4 * areas[label] / max(perimeters[label], 1), max(labels.shape))
