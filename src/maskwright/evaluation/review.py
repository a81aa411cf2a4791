"""Scorers that also gather the evidence for a report, from the same predictions."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from maskwright.core.instances import Instances
from maskwright.core.sample import Sample
from maskwright.metrics import Scorer, Scores
from maskwright.metrics.dsb import DsbScorer
from maskwright.metrics.label_maps import LabelMapScorer
from maskwright.metrics.matching import NOBODY, Matching
from maskwright.metrics.outcomes import Outcomes
from maskwright.metrics.scorer import best_first, confidences
from maskwright.report.label_map_gallery import LabelMapGallery
from maskwright.report.object_gallery import ObjectGallery, Verdicts

logger = logging.getLogger(__name__)
_LIKELY_THRESHOLDS = (0.1, 0.3, 0.4, 0.5, 0.6, 0.7, 0.9)


class ObjectReview:
    """A detection scorer that also keeps precision-recall counts and the worst images."""

    def __init__(self, scorer: Scorer, classes: Sequence[str], threshold: float | None) -> None:
        self.scorer, self.outcomes = scorer, Outcomes(classes)
        # The curves need the unsure detections too, which this metric would count against it.
        self._lowest_scored = threshold if threshold and isinstance(scorer, DsbScorer) else 0
        self.gallery = ObjectGallery(
            classes, _LIKELY_THRESHOLDS if threshold is None else [threshold]
        )

    def add(self, sample: Sample, prediction: Instances | NDArray[Any]) -> None:
        assert isinstance(prediction, Instances)
        self.scorer.add(sample, prediction[confidences(prediction) >= self._lowest_scored])
        truth, found = sample.instances or Instances(), best_first(prediction)
        matching = self.outcomes.add(truth, found)
        with tolerating(f"{sample.name} can't be drawn in the report"):
            self.gallery.add(sample, found, self._verdicts(truth, found, matching))

    def merge(self, other: Self) -> None:
        self.scorer.merge(other.scorer)
        self.outcomes.merge(other.outcomes)
        self.gallery.merge(other.gallery)

    def scores(self) -> Scores:
        return self.scorer.scores()

    def best_threshold(self) -> float | None:
        return self.outcomes.best_threshold()

    def objects(self) -> int:
        return self.outcomes.objects()

    def recall(self, threshold: float) -> float | None:
        return self.outcomes.recall(threshold)

    def findings(self, scores: Scores, threshold: float) -> dict[str, Any]:
        return self.outcomes.figures(threshold) | {
            "task": "objects",
            "scores": asdict(scores),
            "worst": self.gallery.worst(threshold),
            "suspects": self.gallery.suspects(max(threshold, self.outcomes.low_hit_score())),
        }

    def _verdicts(self, truth: Instances, found: Instances, matching: Matching) -> Verdicts:
        """A second box on an object, or one that is only badly placed, contradicts no label."""
        scores = confidences(found)
        suspects: dict[int, str | None] = dict.fromkeys(np.flatnonzero(matching.astray).tolist())
        for row in np.flatnonzero(matching.mistaken_for != NOBODY).tolist():
            covered = matching.mistaken_for[row]
            if scores[row] > matching.found_at[covered]:
                suspects[row] = self.outcomes.classes[truth.labels[covered]]
        return Verdicts(matching.found_at, scores, matching.hits, matching.false_alarms, suspects)


class LabelMapReview:
    """A label-map scorer that also keeps the worst images."""

    def __init__(self, scorer: LabelMapScorer) -> None:
        self.scorer, self.gallery = scorer, LabelMapGallery(scorer.classes)

    def add(self, sample: Sample, prediction: Instances | NDArray[Any]) -> None:
        self.scorer.add(sample, prediction)
        assert not isinstance(prediction, Instances)
        with tolerating(f"{sample.name} can't be drawn in the report"):
            self.gallery.add(sample, prediction)

    def merge(self, other: Self) -> None:
        self.scorer.merge(other.scorer)
        self.gallery.merge(other.gallery)

    def scores(self) -> Scores:
        return self.scorer.scores()

    def best_threshold(self) -> None:
        """A pixel takes its likeliest class, however unlikely."""

    def objects(self) -> int:
        return 0

    def recall(self, threshold: float) -> float | None:
        """Of the pixels outside the commonest class, which a model gets right by guessing it."""
        pixels, right = self.scorer.confusion[1:].sum(1), self.scorer.confusion.diagonal()[1:]
        others = pixels.sum() - pixels.max()
        return float((right.sum() - right[pixels.argmax()]) / others) if others else None

    def findings(self, scores: Scores, threshold: float) -> dict[str, Any]:
        return self.scorer.figures() | {
            "task": "label_maps",
            "scores": asdict(scores),
            "worst": self.gallery.worst(),
            "suspects": self.gallery.suspects(),
        }


class Review(Scorer, Protocol):
    """A scorer that also gathers what the report shows."""

    def best_threshold(self) -> float | None:
        """The score threshold with the best F1, if the images say anything about it."""

    def objects(self) -> int:
        """How many true objects that threshold rests on."""

    def recall(self, threshold: float) -> float | None:
        """The share of what there is to find that the model finds; None if there is nothing."""

    def findings(self, scores: Scores, threshold: float) -> dict[str, Any]:
        """What the page shows of the model, as plain lists and dicts."""


def review_of(scorer: Scorer, classes: Sequence[str], threshold: float | None = None) -> Review:
    """Wrap an empty scorer. Give the threshold that the report will use, if it is known."""
    if isinstance(scorer, LabelMapScorer):
        return LabelMapReview(scorer)
    return ObjectReview(scorer, classes, threshold)


@contextmanager
def tolerating(failure: str) -> Iterator[None]:
    """Warn and go on, whatever goes wrong: no picture or page is worth a run."""
    try:
        yield
    except Exception as error:
        logger.warning("%s (%s: %s).", failure, type(error).__name__, error)
