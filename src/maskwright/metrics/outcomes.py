"""Precision, recall and F1 over many images, and the score threshold that balances them."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from maskwright.core.labels.instances import Instances
from maskwright.metrics.confusion import condensed
from maskwright.metrics.detection.matching import NOBODY, Matching, match
from maskwright.metrics.scorer import confidences, is_sought

THRESHOLDS = np.arange(5, 100) / 100
FEW_OBJECTS = 30
"""A threshold that is chosen from fewer objects than this comes with a warning."""
_NEARLY_EQUAL = 0.99
_CURVE_POINTS = 60


class _Image(NamedTuple):
    """One image's matches: `true_labels` and `found_at` by object, and the rest by detection."""

    true_labels: NDArray[np.int64]
    found_at: NDArray[np.float32]
    labels: NDArray[np.int64]
    scores: NDArray[np.float32]
    hits: NDArray[np.bool_]
    mistaken_for: NDArray[np.int64]
    on_empty_image: NDArray[np.bool_]


class Outcomes:
    """Accumulates true positives (hits), false negatives (misses) and false positives."""

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = tuple(classes)
        self.images: list[_Image] = []

    def add(self, truth: Instances, found: Instances) -> Matching:
        """Match and record one image's detections, which are sorted by score, the highest first."""
        matching = match(truth, found)
        sought, counted = is_sought(truth), matching.hits | matching.false_alarms
        among_sought = np.append(sought.cumsum() - 1, NOBODY)
        self.images.append(
            _Image(
                truth.labels[sought],
                matching.found_at[sought],
                found.labels[counted],
                confidences(found)[counted],
                matching.hits[counted],
                among_sought[matching.mistaken_for[counted]],
                np.full(counted.sum(), not sought.any()),
            )
        )
        return matching

    def merge(self, other: Self) -> None:
        self.images.extend(other.images)

    def best_threshold(self) -> float | None:
        """Choose the score threshold with about the best F1; None if nothing was found.

        It is the middle of the widest run of thresholds whose F1 is within 1%, or one false
        positive, of the best. On a handful of objects the very best lies just under the lowest true
        positive, and new objects would fall on either side of it.
        """
        whole = self._joined()
        hits, detections = (
            _counts_by_threshold(whole.scores[whole.hits]),
            _counts_by_threshold(whole.scores),
        )
        if not hits.any():
            return None
        totals = len(whole.true_labels) + detections
        f1 = 2 * hits / totals
        best = f1.argmax()
        min_f1 = min(_NEARLY_EQUAL * f1[best], 2 * hits[best] / (totals[best] + 1))
        edges = np.flatnonzero(np.diff(f1 >= min_f1, prepend=False, append=False))
        starts, ends = edges[::2], edges[1::2]
        widest = (ends - starts).argmax()
        return float(THRESHOLDS[(starts[widest] + ends[widest] - 1) // 2])

    def objects(self) -> int:
        """Count the true objects in all images."""
        return sum(len(image.true_labels) for image in self.images)

    def recall(self, threshold: float) -> float | None:
        """The share of the objects that are found at this threshold; None if there are none."""
        found_at = self._joined().found_at
        return float((found_at >= threshold).mean()) if len(found_at) else None

    def lower_quartile_of_hits(self) -> float:
        """Return the 25th percentile of the true positives' scores, or 1 if there are none."""
        whole = self._joined()
        return float(np.quantile(whole.scores[whole.hits], 0.25)) if whole.hits.any() else 1.0

    def counts_at(self, threshold: float) -> tuple[int, int]:
        """Count the true positives, and all detections, that score at least `threshold`."""
        whole = self._joined()
        kept = whole.scores >= threshold
        return int(whole.hits[kept].sum()), int(kept.sum())

    def figures(self, threshold: float) -> dict[str, Any]:
        """Return the counts at `threshold` and the curves over all thresholds, for the report."""
        whole = self._joined()
        by_score = np.argsort(-whole.scores, kind="stable")
        labels, hits = whole.labels[by_score], whole.hits[by_score]
        kept = whole.scores[by_score] >= threshold
        objects = np.bincount(whole.true_labels, minlength=len(self.classes))
        by_class = {
            name: _counts(objects[label], hits[own], kept[own])
            for label, name in enumerate(self.classes)
            if (own := labels == label)[kept].any() or objects[label]
        }
        on_empty = whole.scores[whole.on_empty_image]
        return {
            **_counts(objects.sum(), hits, kept),
            "by_class": by_class,
            "absent_classes": [self.classes[label] for label in np.flatnonzero(objects == 0)],
            "threshold": threshold,
            "best_threshold": self.best_threshold(),
            "empty_images": sum(not len(image.true_labels) for image in self.images),
            "false_alarms_on_empty": int((on_empty >= threshold).sum()),
            "sweep": {
                "thresholds": THRESHOLDS.tolist(),
                "hits": _counts_by_threshold(whole.scores[whole.hits]).tolist(),
                "detections": _counts_by_threshold(whole.scores).tolist(),
                "false_alarms_on_empty": _counts_by_threshold(on_empty).tolist(),
            },
            "confusion": condensed(self.confusion(threshold), self.classes),
        }

    def confusion(self, threshold: float) -> NDArray[np.int64]:
        """Build the confusion matrix at a score threshold: true class by predicted class.

        The first row holds false positives, and the first column missed objects.
        """
        table = np.zeros((len(self.classes) + 1,) * 2, np.int64)
        for image in self.images:
            answers = np.where(image.found_at >= threshold, image.true_labels + 1, 0)
            for row in np.flatnonzero(~image.hits & (image.scores >= threshold)).tolist():
                covered = image.mistaken_for[row]
                if covered != NOBODY and not answers[covered]:
                    answers[covered] = image.labels[row] + 1
                else:
                    table[0, image.labels[row] + 1] += 1
            np.add.at(table, (image.true_labels + 1, answers), 1)
        return table

    def _joined(self) -> _Image:
        """Concatenate the records of all images into one."""
        blank = _Image(*(np.zeros(0, kind) for kind in "qfqf?q?"))
        return _Image(*map(np.concatenate, zip(blank, *self.images, strict=True)))


def _counts_by_threshold(scores: NDArray[np.float32]) -> NDArray[np.int64]:
    """Count the scores at or above each of `THRESHOLDS`, comparing in float32 as models do."""
    return len(scores) - np.searchsorted(np.sort(scores), THRESHOLDS.astype(np.float32))


def _counts(objects: Any, hits: NDArray[np.bool_], kept: NDArray[np.bool_]) -> dict[str, Any]:
    """Return the numbers of objects, hits and false alarms, and the precision-recall curve.

    `hits` and `kept` have an entry for each detection, from the highest score down.
    """
    ranks = np.flatnonzero(hits) + 1
    found = np.arange(1, len(ranks) + 1)
    precision = np.maximum.accumulate((found / ranks)[::-1])[::-1]
    shown = np.linspace(0, len(ranks) - 1, min(len(ranks), _CURVE_POINTS)).round().astype(int)
    return {
        "objects": int(objects),
        "found": int((hits & kept).sum()),
        "false_alarms": int((~hits & kept).sum()),
        "curve": np.column_stack([found / max(objects, 1), precision])[shown].round(4).tolist(),
    }
