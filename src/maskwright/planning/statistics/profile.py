"""The statistics of a training set that the plan is made from."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from maskwright.core.errors import MaskwrightError
from maskwright.core.labels.instances import Kind
from maskwright.core.labels.keypoints import Skeleton
from maskwright.core.labels.sample import Sample
from maskwright.core.labels.tasks import Task
from maskwright.core.preprocessing import Preprocessing
from maskwright.datasets import Dataset
from maskwright.datasets.records.slide_windows import has_windows
from maskwright.planning.statistics.intensities import intensity_ranges
from maskwright.planning.statistics.magnification import reference_pixel_size
from maskwright.planning.statistics.overlaps import LabelOverlaps, label_overlaps
from maskwright.planning.statistics.presence import has_objects
from maskwright.planning.statistics.symmetries import Symmetries

_IMAGES_SAMPLED = 16
_Measured = tuple[NDArray[np.int64], NDArray[np.int64], NDArray[Any], dict[str, Any]]
"""Each object's image, class and sides; and the fields of `Profile` that only its task has."""


class Suitability(NamedTuple):
    """Whether an anomaly model suits the data better than a detector, and why or why not. There is
    no reason where nothing suggests one."""

    is_suited: bool = False
    reason: str = ""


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
    skeleton: Skeleton | None = None
    object_keypoints: NDArray[np.float32] = field(default_factory=lambda: np.zeros((0, 0, 3), "f"))
    """(objects, K, 3) x and y from the centre of the box, in its widths and heights; visibility."""
    class_frequencies: NDArray[np.float64] = field(default_factory=lambda: np.zeros(0))
    """For label maps: each class's share of the pixels of the images that have it."""
    mixed_pixels: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))
    """For label maps: each class's pixels in the images that show more than one class."""
    overlaps: dict[Task, LabelOverlaps] = field(default_factory=dict)
    """By the task of the model that is to learn from these labels."""
    is_colour: bool = False
    """The images have three channels that differ."""
    has_slides: bool = False
    """Some images are windows on a slide, whose sizes say nothing of the scale."""
    pixel_metres: list[float] | None = None
    magnifications: int = 0
    """How many different pixel sizes the images state."""
    symmetries: Symmetries = field(default_factory=Symmetries)
    """Measured apart from the rest, since that takes the run's backbone."""
    for_anomalies: Suitability = field(default_factory=Suitability)
    """Judged before the split, which depends on it."""

    @property
    def object_counts(self) -> NDArray[np.int64]:
        """The number of objects in each image."""
        return np.bincount(self.object_images, minlength=len(self.image_sizes))

    @property
    def log_aspects(self) -> NDArray[np.float64]:
        """The logarithm of each object's height over its width."""
        return np.log(self.object_sides[:, 1] / self.object_sides[:, 0])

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
        """A quantile of the objects' values, in which all but very rare classes count alike."""
        counts = np.bincount(self.object_labels)[self.object_labels]
        weights = 1 / np.maximum(counts, 20)
        return float(np.quantile(values, share, weights=weights, method="inverted_cdf"))


def profile_of(dataset: Dataset) -> Profile:
    """Measure a training set."""
    images, labels, sides, own = _MEASURES[dataset.spec.targets](dataset)
    if not len(labels) and (dataset.class_counts().any() or dataset.spec.has_background):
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
        is_colour=channels == 3 and _has_colour(dataset),
        has_slides=has_windows(dataset),
        pixel_metres=reference,
        magnifications=len(np.unique(stated[np.isfinite(stated[:, 0])].astype(np.float32), axis=0)),
        **own,
    )


def _measure_objects(dataset: Dataset) -> _Measured:
    learnt = dataset.kinds == Kind.NORMAL
    images = dataset.object_images()[learnt]
    sides = (dataset.boxes[:, 2:] - dataset.boxes[:, :2])[learnt]
    points = dataset.keypoints[learnt]
    points[..., :2] = (points[..., :2] - dataset.boxes[learnt, None, :2]) / sides[:, None] - 0.5
    poses = {"skeleton": dataset.skeleton, "object_keypoints": points}
    return images, dataset.labels[learnt], sides, {"overlaps": label_overlaps(dataset), **poses}


def _measure_regions(dataset: Dataset) -> _Measured:
    found, pixels = np.array([*_thicknesses(dataset)]).reshape(-1, 3), dataset.class_pixels()
    images, labels = found[:, :2].T.astype(np.int64)
    frequencies = pixels.sum(0) / np.maximum(dataset.sizes.prod(1) @ (pixels > 0), 1)
    mixed = pixels[(pixels > 0).sum(1) > 1].sum(0)
    areas = {"class_frequencies": frequencies, "mixed_pixels": mixed}
    return images, labels, found[:, [2, 2]], areas


_MEASURES = {"instances": _measure_objects, "label_map": _measure_regions}


def _sampled(
    dataset: Dataset, read: Callable[[Sample], NDArray[Any]]
) -> Iterator[tuple[int, NDArray[Any]]]:
    """Read a few evenly spread images that show something, and yield each with its index."""
    indices = np.flatnonzero(has_objects(dataset))
    for index in indices[:: len(indices) // _IMAGES_SAMPLED + 1].tolist():
        with contextlib.suppress(MaskwrightError):  # the loader names it when its turn comes
            yield index, read(dataset[index])


def _has_colour(dataset: Dataset) -> bool:
    """Whether most of the first few images have channels that differ, as saved grey doesn't."""
    images = (pixels for _, pixels in islice(_sampled(dataset, Sample.read_image), 5))
    coloured = [np.ptp(pixels[::8, ::8], 2).any() for pixels in images]
    return bool(2 * sum(coloured) > len(coloured))


def _thicknesses(dataset: Dataset) -> Iterator[tuple[int, int, float]]:
    """Yield each region's image, class and thickness: 4 area / perimeter, a disc's diameter."""
    for index, labels in _sampled(dataset, Sample.read_label_map):
        pairs = (labels[1:], labels[:-1]), (labels[:, 1:], labels[:, :-1])
        border = np.concatenate([side[a != b] for a, b in pairs for side in (a, b)])
        areas = np.bincount(labels[labels >= 0])
        perimeters = np.bincount(border[border >= 0], minlength=len(areas))
        for label in np.flatnonzero(areas).tolist():
            yield index, label, min(4 * areas[label] / max(perimeters[label], 1), max(labels.shape))
