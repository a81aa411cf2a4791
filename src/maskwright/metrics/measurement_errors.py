"""How far a model's counts, areas and outlines are from those of the labels, in percent.

`*_error` sums each image's absolute error, so that errors can't cancel, and `*_bias` sums them with
their signs. Both are shares of the true total.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from maskwright.core.labels.instances import NO_CLASS, Instances, masks_of
from maskwright.core.labels.masks import Mask, RunLengths
from maskwright.metrics.boundary import band_width, boundary_iou, near_an_edge
from maskwright.metrics.detection.matching import Matching
from maskwright.metrics.scorer import confidences, is_sought, percent

Figures = dict[str, float]
Errors = tuple[Figures, dict[str, Figures]]
"""The errors over all classes, and those of each class that has ground truth."""


class _Image(NamedTuple):
    """One image's labels and areas, of true objects and of detections. NaN means unknown."""

    true_labels: NDArray[np.int64]
    true_areas: NDArray[np.float64]
    labels: NDArray[np.int64]
    scores: NDArray[np.float32]
    areas: NDArray[np.float64]
    matched_areas: NDArray[np.float64]
    boundary_ious: NDArray[np.float64]


class ObjectErrors:
    """Accumulates a detector's count and area errors and boundary IoU, for any threshold."""

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = tuple(classes)
        self.images: list[_Image] = []

    def add(
        self, truth: Instances, found: Instances, matching: Matching, size: tuple[int, int]
    ) -> None:
        """Record the areas and boundary IoUs of one image's objects, less ignored detections."""
        true_masks, masks = masks_of(truth), masks_of(found)
        true_areas = np.array(
            [m.bitmap().within(0, 0, *size).area if m else np.nan for m in true_masks]
        )
        areas = np.array([_area(mask) if mask else np.nan for mask in masks])
        matched_areas, ious = np.full((2, len(found)), np.nan)
        for row in np.flatnonzero(matching.hits).tolist():
            mask, true_mask = masks[row], true_masks[matching.matched[row]]
            if mask and true_mask and true_areas[matching.matched[row]]:
                matched_areas[row] = true_areas[matching.matched[row]]
                pair = (m.bitmap().within(0, 0, *size) for m in (mask, true_mask))
                ious[row] = boundary_iou(next(pair), next(pair), band_width(size))
        sought, counted = is_sought(truth), matching.hits | matching.false_alarms
        columns: Any = found.labels, confidences(found), areas, matched_areas, ious
        self.images.append(
            _Image(truth.labels[sought], true_areas[sought], *(c[counted] for c in columns))
        )

    def merge(self, other: Self) -> None:
        self.images += other.images

    def figures(self, threshold: float, with_masks: bool) -> Errors:
        """Compute the errors at a score threshold, overall and by class."""
        # True, then predicted; by image and class.
        counts, areas = np.zeros((2, 2, len(self.images), len(self.classes)))
        pairs = [np.zeros((0, 3))]
        for at, image in enumerate(self.images):
            kept = image.scores >= threshold
            sides = (image.true_labels, image.true_areas), (image.labels[kept], image.areas[kept])
            for side, (labels, own_areas) in enumerate(sides):
                counts[side, at] = np.bincount(labels, minlength=len(self.classes))
                areas[side, at] = np.bincount(labels, own_areas, len(self.classes))
            area_errors = abs(image.areas / image.matched_areas - 1)
            pairs.append(
                np.c_[image.labels, area_errors, image.boundary_ious][kept & ~np.isnan(area_errors)]
            )
        hits = np.concatenate(pairs)

        def figures_of(labels: NDArray[np.int64]) -> Figures:
            figures = _error_and_bias("count", counts[..., labels])
            if with_masks:
                figures |= _error_and_bias("area", areas[..., labels])
            if with_masks and len(own := hits[np.isin(hits[:, 0], labels)]):
                figures["object_area_error"] = 100 * float(np.median(own[:, 1]))
                figures["boundary_iou"] = percent(own[:, 2])
            return figures

        present = np.flatnonzero(counts[0].sum(0))
        by_class = {self.classes[label]: figures_of(np.array([label])) for label in present}
        return figures_of(np.arange(len(self.classes))), by_class


class LabelMapErrors:
    """Accumulates a label-map model's area errors and boundary IoU, without void pixels."""

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = tuple(classes)
        self.areas: list[NDArray[np.int64]] = []
        # By class, the pixels near an edge: in the truth, in the prediction, and in both.
        self.bands = np.zeros((3, len(classes)), np.int64)

    def add(self, truth: NDArray[np.int16], prediction: NDArray[Any]) -> None:
        """Count one image's pixels by class, in all and near boundaries."""
        maps = truth, np.where(truth == NO_CLASS, truth, prediction.astype(np.int16, copy=False))
        near = [near_an_edge(labels, band_width(truth.shape)) for labels in maps]
        shared = truth[near[0] & near[1] & (maps[0] == maps[1])]
        self.bands += [
            *(self._count_pixels(m[n]) for m, n in zip(maps, near, strict=True)),
            self._count_pixels(shared),
        ]
        self.areas.append(np.array([*map(self._count_pixels, maps)]))

    def merge(self, other: Self) -> None:
        self.areas += other.areas
        self.bands += other.bands

    def figures(self) -> Errors:
        """Compute the errors by class, and overall as their unweighted mean."""
        true, predicted, shared = self.bands
        by_class = {
            self.classes[label]: _error_and_bias("area", np.array(self.areas)[..., label].T)
            | {"boundary_iou": percent(shared[label] / (true + predicted - shared)[label])}
            for label in np.flatnonzero(true)
        }
        names = ("area_error", "boundary_iou") if by_class else ()
        return {n: float(np.mean([row[n] for row in by_class.values()])) for n in names}, by_class

    def _count_pixels(self, labels: NDArray[Any]) -> NDArray[np.int64]:
        """Count each class's pixels, in chunks because `bincount` copies its input to int64."""
        pieces = np.array_split(labels.ravel(), labels.size // 2**20 + 1)
        return np.sum([np.bincount(p + 1, minlength=len(self.classes) + 1)[1:] for p in pieces], 0)


def _area(mask: Mask) -> int:
    return mask.area if isinstance(mask, RunLengths) else mask.bitmap().area


def _error_and_bias(name: str, amounts: NDArray[Any]) -> Figures:
    """Compute `NAME_error` and `NAME_bias` from a row of true and one of predicted amounts.

    Pairs that have a NaN are left out.
    """
    true, predicted = amounts[:, ~np.isnan(amounts).any(0)]
    if not (total := true.sum()):
        return {}
    return {
        f"{name}_error": percent(abs(predicted - true).sum() / total),
        f"{name}_bias": percent((predicted - true).sum() / total),
    }
