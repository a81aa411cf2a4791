"""Pixel accuracy, class accuracy and mean IoU, over the pixels of all images together."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from maskwright.core.errors import MaskwrightError
from maskwright.core.labels.instances import Instances
from maskwright.core.labels.sample import Sample
from maskwright.metrics.bootstrap import Weights, mean_of_defined
from maskwright.metrics.confusion import condensed
from maskwright.metrics.scorer import Scores, percent

_PIXELS_AT_ONCE = 1 << 20


class LabelMapScorer:
    """Computes mean IoU (mIoU) and accuracies from a confusion matrix of pixels."""

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = tuple(classes)
        self.images = 0
        # True class by predicted class. The first row and the first column are for void.
        self.confusion = np.zeros((len(classes) + 1,) * 2, np.int64)
        # By class, the images that lack it, and those of them in which it is predicted.
        self.absences = np.zeros((2, len(classes)), np.int64)
        # For each image, its true, rightly predicted and predicted pixels by class.
        self._by_image: list[NDArray[np.int64]] = []

    def add(self, sample: Sample, prediction: Instances | NDArray[Any]) -> None:
        """Count one image's pixels into the confusion matrix."""
        if isinstance(prediction, Instances):
            raise TypeError("a metric of pixels takes a label map, not Instances")
        truth = sample.read_label_map()
        if truth.shape != prediction.shape:
            raise MaskwrightError(
                f"{sample.name}: its label map has the shape {truth.shape}, but the prediction "
                f"has {prediction.shape}. Save the label map at the size of its image."
            )
        true, predicted, shape = truth.ravel(), prediction.ravel(), self.confusion.shape
        own = np.zeros_like(self.confusion)
        for start in range(0, truth.size, _PIXELS_AT_ONCE):
            part = slice(start, start + _PIXELS_AT_ONCE)
            pairs = true[part].astype(np.intp) + 1, predicted[part].astype(np.intp) + 1
            cells = np.ravel_multi_index(pairs, shape)
            own += np.bincount(cells, minlength=own.size).reshape(shape)
        lacking = ~own[1:].any(1)
        self.absences += [lacking, lacking & own[1:, 1:].any(0)]
        self.confusion += own
        self.images += 1
        self._by_image.append(np.stack([own[1:].sum(1), own.diagonal()[1:], own[1:, 1:].sum(0)]))

    def merge(self, other: Self) -> None:
        self.confusion += other.confusion
        self.absences += other.absences
        self.images += other.images
        self._by_image += other._by_image

    def resampled(self, weights: Weights) -> NDArray[np.float64]:
        """Compute the mean IoU for each bootstrap resample, given as a row of image weights."""
        pixels, hits, predicted = weights @ np.stack(self._by_image, 1).astype(np.float64)
        ious = hits / np.maximum(pixels + predicted - hits, 1)
        return mean_of_defined(np.where(pixels > 0, ious, np.nan))

    def figures(self) -> dict[str, Any]:
        """Return pixel counts by class and the confusion matrix, as plain data for the report."""
        labelled = self.confusion.copy()
        labelled[0] = 0
        columns = {
            "pixels": labelled[1:].sum(1),
            "predicted": labelled[:, 1:].sum(0),
            "right": labelled.diagonal()[1:],
            "images_without": self.absences[0],
            "images_wrongly_with": self.absences[1],
        }
        by_class = {
            self.classes[label]: {name: int(column[label]) for name, column in columns.items()}
            for label in np.flatnonzero(columns["pixels"] + columns["predicted"])
        }
        return {
            "by_class": by_class,
            "absent_classes": [self.classes[n] for n in np.flatnonzero(columns["pixels"] == 0)],
            "confusion": condensed(labelled, self.classes),
        }

    def scores(self) -> Scores:
        true_pixels = self.confusion[1:].sum(1)
        present = np.flatnonzero(true_pixels)
        pixels, hits = true_pixels[present], self.confusion.diagonal()[1:][present]
        ious = hits / (pixels + self.confusion[1:, 1:].sum(0)[present] - hits)
        accuracies = hits / pixels
        by_class: dict[str, dict[str, float]] = {
            self.classes[label]: {"pixels": int(n), "iou": percent(iou), "accuracy": percent(share)}
            for label, n, iou, share in zip(present, pixels, ious, accuracies, strict=True)
        }
        overall = {}
        if by_class:
            overall = {
                "mean_iou": percent(ious),
                "pixel_accuracy": percent(hits.sum() / pixels.sum()),
                "class_accuracy": percent(accuracies),
            }
        return Scores("iou", "mean_iou", overall, by_class, self.images)
