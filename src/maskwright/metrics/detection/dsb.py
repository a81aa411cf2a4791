"""The 2018 Data Science Bowl's score: TP / (TP + FP + FN), averaged over mask IoU thresholds."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from maskwright.core.labels.instances import Instances, masks_of
from maskwright.core.labels.masks import Mask
from maskwright.metrics.bootstrap import Weights
from maskwright.metrics.scorer import (
    ObjectScorer,
    Scores,
    filled,
    is_dont_care,
    is_sought,
    percent,
)

_THRESHOLDS = np.arange(50, 100, 5) / 100


class _Counts(NamedTuple):
    """True and false positives of one class in one image, by IoU threshold."""

    objects: int
    hits: NDArray[Any]
    false_alarms: NDArray[Any]


class DsbScorer(ObjectScorer[dict[int, _Counts]]):
    """Computes the Data Science Bowl's score of instance masks, averaged over images."""

    def record(
        self, truth: Instances, found: Instances, width: int, height: int
    ) -> dict[int, _Counts]:
        # Each pixel holds the row of the detection that owns it; one row more stands for none.
        unowned = len(found)
        owners = np.full((height, width), unowned, np.min_scalar_type(unowned))
        areas = np.zeros(len(found), np.int64)
        for row, mask in enumerate(masks_of(found)):
            if mask is not None:
                window, pixels = _crop_to_mask(owners, mask)
                free = pixels & (window == unowned)
                window[free], areas[row] = row, np.count_nonzero(free)

        true_masks = masks_of(truth)
        sought = is_sought(truth) & np.array([mask is not None for mask in true_masks], bool)
        dont_care = is_dont_care(truth)
        ignored_area = np.zeros(owners.shape, bool)
        best_iou, ignored = np.zeros(len(found)), np.zeros(len(found), bool)
        for row, mask in enumerate(true_masks):
            shape = mask or filled(truth.boxes[row])
            if dont_care[row]:
                window, pixels = _crop_to_mask(ignored_area, shape)
                window |= pixels
                continue
            window, pixels = _crop_to_mask(owners, shape)
            shared = np.bincount(window[pixels], minlength=unowned + 1)[:unowned]
            shared *= found.labels == truth.labels[row]
            if sought[row]:
                union = areas + np.count_nonzero(pixels) - shared
                best_iou = np.maximum(best_iou, shared / np.maximum(union, 1))
            else:
                ignored |= 2 * shared > areas
        if dont_care.any():
            ignored |= (
                2 * np.bincount(owners[ignored_area], minlength=unowned + 1)[:unowned] > areas
            )

        # Detections do not overlap, so above IoU 0.5 no two of them can match the same object.
        hits = best_iou[:, None] > _THRESHOLDS
        false_alarms = ~hits & ((areas > 0) & ~ignored | (best_iou > 0.5))[:, None]
        present = np.union1d(truth.labels[sought], found.labels[false_alarms.any(1)])
        return {
            label: _Counts(
                int(np.sum(truth.labels[sought] == label)),
                hits[found.labels == label].sum(0),
                false_alarms[found.labels == label].sum(0),
            )
            for label in present.tolist()
        }

    def scores(self) -> Scores:
        by_class: dict[str, dict[str, float]] = {}
        for label, name in enumerate(self.classes):
            counts = [image[label] for image in self.records if label in image]
            if objects := sum(count.objects for count in counts):
                share = percent([_score(count) for count in counts])
                by_class[name] = {"objects": objects, "dsb": share}
        by_image = [_score(*image.values()) for image in self.records]
        overall = {"dsb": percent(by_image)} if by_image else {}
        return Scores("dsb", "dsb", overall, by_class, len(self.records))

    def resampled(self, weights: Weights) -> NDArray[np.float64]:
        by_image = np.array([_score(*image.values()) for image in self.records])
        return 100 * (weights @ by_image) / weights.sum(1)


def _crop_to_mask(owners: NDArray[Any], mask: Mask) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Return the part of `owners` that a mask's box covers, as a view, and the mask's pixels."""
    part = mask.bitmap().within(0, 0, *owners.shape[::-1])
    return owners[part.region], part.pixels


def _score(*counts: _Counts) -> float:
    """Return one image's TP / (TP + FP + FN), averaged over the IoU thresholds.

    An image with no objects and no detections scores 1.
    """
    if not counts:
        return 1.0
    objects, hits, false_alarms = map(sum, zip(*counts, strict=True))
    return float(np.mean(hits / (objects + false_alarms)))
