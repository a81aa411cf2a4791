"""Reviews: a metric, and from the same predictions all else that `eval` and the report show."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from maskwright.core.labels.instances import NO_CLASS, Instances
from maskwright.core.labels.sample import Sample
from maskwright.core.labels.tasks import background_of
from maskwright.metrics import Scorer, Scores
from maskwright.metrics.bootstrap import bootstrap_interval
from maskwright.metrics.detection.coco import CocoScorer
from maskwright.metrics.detection.dsb import DsbScorer
from maskwright.metrics.detection.matching import NOBODY, Matching
from maskwright.metrics.keypoints import PointErrors
from maskwright.metrics.label_maps import LabelMapScorer
from maskwright.metrics.measurement_errors import Errors, LabelMapErrors, ObjectErrors
from maskwright.metrics.outcomes import Outcomes
from maskwright.metrics.pass_fail import ImageScores
from maskwright.metrics.scorer import best_first, confidences, is_sought
from maskwright.report.pages.keypoint_gallery import KeypointGallery
from maskwright.report.pages.label_map_gallery import LabelMapGallery
from maskwright.report.pages.object_gallery import ObjectGallery, Verdicts
from maskwright.report.pages.verdict_gallery import VerdictGallery

logger = logging.getLogger(__name__)

RANKING_MIN_SCORE = 0.05
"""Average precision ranks detections, so even unlikely ones can only add to it."""
_LIKELY_THRESHOLDS = (0.1, 0.3, 0.4, 0.5, 0.6, 0.7, 0.9)
_CREDIBLE_HITS, _CREDIBLE_PRECISION = 5, 0.5
"""What a model must get right at a score before its word stands against a label."""


class Review(ABC):
    """Wraps a scorer, and also gathers measurement errors, image scores and pictures.

    Args:
        threshold: the one that the results will be given at, if it is known.
        pictures: whether to keep the worst images, for a report.
    """

    def __init__(
        self, scorer: Scorer, classes: Sequence[str], threshold: float | None, pictures: bool
    ) -> None:
        self.scorer, self.threshold, self.pictures = scorer, threshold, pictures
        self.by_verdict = VerdictGallery(classes, threshold) if pictures and threshold else None
        self.warned: list[str] = []
        """The names of the images whose result has a warning."""
        self.image_scores = ImageScores()
        self.names: list[str] = []
        """Those of the images that the scorer holds, in its order."""

    @abstractmethod
    def add(
        self, sample: Sample, prediction: Instances | NDArray[Any], score: float | None = None
    ) -> None:
        """Score one sample's prediction. `score` is the image's highest, if the prediction doesn't
        hold it."""

    def merge(self, other: Self) -> None:
        self.scorer.merge(other.scorer)
        self.image_scores.merge(other.image_scores)
        self.names += other.names
        self.warned += other.warned
        if self.by_verdict and other.by_verdict:
            self.by_verdict.merge(other.by_verdict)

    def _add_image_score(
        self, sample: Sample, prediction: Instances | NDArray[Any], score: float, is_defective: bool
    ) -> None:
        (self.image_scores.defective if is_defective else self.image_scores.sound).append(score)
        if self.by_verdict:
            with tolerating(f"{sample.name} can't be drawn in the report"):
                self.by_verdict.add(sample, prediction, score, is_defective)

    def scores(self) -> Scores:
        return self.scorer.scores()

    def with_interval(self, scores: Scores, groups: Mapping[str, int]) -> Scores:
        """Add a bootstrap confidence interval to the scores. Related images share a number in
        `groups`."""
        if (score := scores.overall.get(scores.headline)) is None:
            return scores
        numbers = [groups[name] for name in self.names]
        return replace(scores, interval=bootstrap_interval(score, self.scorer.resampled, numbers))

    def at_threshold(
        self,
        scores: Scores,
        threshold: float,
        max_miss_rate: float | None = None,
        claim: float | None = None,
    ) -> Scores:
        """Add to the scores the figures that depend on a threshold: measurement errors, and pass or
        fail."""
        errors, by_class = self.errors_at(threshold)
        pass_fail = self.image_scores.pass_fail(threshold, max_miss_rate, claim)
        return replace(
            scores,
            threshold=threshold,
            errors=errors,
            errors_by_class=by_class,
            pass_fail=pass_fail,
        )

    def findings(
        self, scores: Scores, threshold: float, gives_verdicts: bool = False
    ) -> dict[str, Any]:
        """Gather the scores, curves and pictures that the report shows, as plain lists and
        dicts. With `gives_verdicts`, the page leads with pass or fail."""
        if scores.threshold is None:
            scores = self.at_threshold(scores, threshold)
        findings = self.exhibits(threshold) | {"scores": asdict(scores)}
        if gives_verdicts:
            findings["gives_verdicts"] = True
            findings["claim"] = scores.pass_fail.claim_in_words() if scores.pass_fail else ""
            findings["by_verdict"] = self.by_verdict.pictures() if self.by_verdict else {}
        return findings

    def best_threshold(self) -> float | None:
        """The score threshold with the best F1, if the images say anything about it."""
        return None

    def objects(self) -> int:
        """How many true objects `best_threshold` was chosen from."""
        return 0

    @abstractmethod
    def lowest_score(self) -> float | None:
        """The score threshold that predictions must be made with for this review; None is the
        model's own."""

    @abstractmethod
    def recall(self, threshold: float) -> float | None:
        """The share of what there is to find that the model finds; None if there is nothing."""

    @abstractmethod
    def errors_at(self, threshold: float) -> Errors: ...

    @abstractmethod
    def exhibits(self, threshold: float) -> dict[str, Any]:
        """Gather the task's own counts, curves and pictures for the report."""


class ObjectReview(Review):
    """Scores a detector, and gathers its hits, misses, measurement errors and pictures."""

    def __init__(
        self, scorer: Scorer, classes: Sequence[str], threshold: float | None, pictures: bool
    ) -> None:
        super().__init__(scorer, classes, threshold, pictures)
        self.outcomes, self.errors = Outcomes(classes), ObjectErrors(classes)
        self.gallery = ObjectGallery(
            classes, _LIKELY_THRESHOLDS if threshold is None else [threshold]
        )
        self._has_masks = False

    def add(
        self, sample: Sample, prediction: Instances | NDArray[Any], score: float | None = None
    ) -> None:
        assert isinstance(prediction, Instances)
        # The Data Science Bowl's score counts every detection, however unsure.
        counts_all = isinstance(self.scorer, DsbScorer) and self.threshold is not None
        lowest = self.threshold if counts_all else RANKING_MIN_SCORE
        self.scorer.add(sample, prediction[confidences(prediction) >= (lowest or 0)])
        self.names.append(sample.name)
        truth, found = sample.instances or Instances(), best_first(prediction)
        matching = self.outcomes.add(truth, found)
        self.errors.add(truth, found, matching, sample.size)
        self._has_masks |= found.masks is not None
        self.add_matched(sample, found, matching)
        highest = float(confidences(found)[matching.hits | matching.false_alarms].max(initial=0))
        is_defective = bool(is_sought(truth).any())
        if is_defective or not len(truth):  # what an ignore region holds is unknown
            self._add_image_score(sample, found, highest, is_defective)
        if self.pictures:
            with tolerating(f"{sample.name} can't be drawn in the report"):
                self.gallery.add(sample, found, self._verdicts(truth, found, matching))

    def add_matched(self, sample: Sample, found: Instances, matching: Matching) -> None:
        """Gather whatever else a task needs from an image's matched detections."""

    def merge(self, other: Self) -> None:
        super().merge(other)
        self.outcomes.merge(other.outcomes)
        self.errors.merge(other.errors)
        self.gallery.merge(other.gallery)
        self._has_masks |= other._has_masks

    def best_threshold(self) -> float | None:
        return self.outcomes.best_threshold()

    def objects(self) -> int:
        return self.outcomes.objects()

    def lowest_score(self) -> float:
        return min(RANKING_MIN_SCORE, 1 if self.threshold is None else self.threshold)

    def recall(self, threshold: float) -> float | None:
        return self.outcomes.recall(threshold)

    def errors_at(self, threshold: float) -> Errors:
        return self.errors.figures(threshold, self._has_masks)

    def exhibits(self, threshold: float) -> dict[str, Any]:
        score = max(threshold, self.outcomes.lower_quartile_of_hits())
        hits, detections = self.outcomes.counts_at(score)
        is_credible = hits >= max(_CREDIBLE_HITS, _CREDIBLE_PRECISION * detections)
        return self.outcomes.figures(threshold) | {
            "task": "objects",
            "worst": self.gallery.worst(threshold),
            "suspects": self.gallery.suspects(score) if is_credible else [],
            "record": {"score": score, "hits": hits, "of": detections, "credible": is_credible},
        }

    def _verdicts(self, truth: Instances, found: Instances, matching: Matching) -> Verdicts:
        """Mark each object as found or missed, and each detection as a hit, a false alarm or a sign
        of a wrong label.

        A second box on an object, or one that is only badly placed, contradicts no label.
        """
        scores = confidences(found)
        suspects: dict[int, str | None] = dict.fromkeys(np.flatnonzero(matching.astray).tolist())
        for row in np.flatnonzero(matching.mistaken_for != NOBODY).tolist():
            covered = matching.mistaken_for[row]
            if scores[row] > matching.found_at[covered]:
                suspects[row] = self.outcomes.classes[truth.labels[covered]]
        return Verdicts(matching.found_at, scores, matching.hits, matching.false_alarms, suspects)


class KeypointReview(ObjectReview):
    """Also gathers each keypoint's error in pixels, and pictures of the worst."""

    def __init__(
        self, scorer: CocoScorer, classes: Sequence[str], threshold: float | None, pictures: bool
    ) -> None:
        super().__init__(scorer, classes, threshold, pictures)
        assert scorer.skeleton
        self.point_errors = PointErrors(scorer.skeleton)
        self.point_gallery = KeypointGallery(scorer.skeleton, threshold)

    def add_matched(self, sample: Sample, found: Instances, matching: Matching) -> None:
        if (truth := sample.instances) is None or truth.keypoints is None:
            return
        self.point_errors.add(truth, found, matching)
        if self.pictures:
            with tolerating(f"{sample.name} can't be drawn in the report"):
                hits = matching.hits
                self.point_gallery.add(sample, truth[matching.matched[hits]], found[hits])

    def merge(self, other: Self) -> None:
        super().merge(other)
        self.point_errors.merge(other.point_errors)
        self.point_gallery.merge(other.point_gallery)

    def at_threshold(
        self,
        scores: Scores,
        threshold: float,
        max_miss_rate: float | None = None,
        claim: float | None = None,
    ) -> Scores:
        errors, by_point = self.point_errors.figures(threshold)
        scores = super().at_threshold(scores, threshold, max_miss_rate, claim)
        return replace(scores, point_errors=errors, errors_by_point=by_point)

    def exhibits(self, threshold: float) -> dict[str, Any]:
        return super().exhibits(threshold) | {"worst_points": self.point_gallery.worst(threshold)}


class LabelMapReview(Review):
    """Scores a label-map model, and gathers its area errors and pictures."""

    scorer: LabelMapScorer

    def __init__(self, scorer: LabelMapScorer, threshold: float | None, pictures: bool) -> None:
        super().__init__(scorer, scorer.classes, threshold, pictures)
        self.errors, self.gallery = LabelMapErrors(scorer.classes), LabelMapGallery(scorer.classes)
        self.background = background_of(scorer.classes)

    def add(
        self, sample: Sample, prediction: Instances | NDArray[Any], score: float | None = None
    ) -> None:
        self.scorer.add(sample, prediction)
        self.names.append(sample.name)
        assert not isinstance(prediction, Instances)
        truth = sample.read_label_map()
        self.errors.add(truth, prediction)
        if score is not None and (truth == NO_CLASS).mean() < 0.5:
            is_sound = ((truth == NO_CLASS) | (truth == self.background)).all()
            self._add_image_score(sample, prediction, score, not is_sound)
        if self.pictures:
            with tolerating(f"{sample.name} can't be drawn in the report"):
                self.gallery.add(sample, prediction)

    def merge(self, other: Self) -> None:
        super().merge(other)
        self.errors.merge(other.errors)
        self.gallery.merge(other.gallery)

    def lowest_score(self) -> float | None:
        return self.threshold

    def recall(self, threshold: float) -> float | None:
        """The share of the pixels outside the commonest class that the model labels rightly."""
        pixels, right = self.scorer.confusion[1:].sum(1), self.scorer.confusion.diagonal()[1:]
        others = pixels.sum() - pixels.max()
        return float((right.sum() - right[pixels.argmax()]) / others) if others else None

    def errors_at(self, threshold: float) -> Errors:
        return self.errors.figures()

    def exhibits(self, threshold: float) -> dict[str, Any]:
        return self.scorer.figures() | {
            "task": "label_maps",
            "worst": self.gallery.worst(),
            "suspects": self.gallery.suspects(),
        }


def review_of(
    scorer: Scorer, classes: Sequence[str], threshold: float | None = None, *, pictures: bool = True
) -> Review:
    """Make the review that suits a new scorer's task."""
    if isinstance(scorer, LabelMapScorer):
        return LabelMapReview(scorer, threshold, pictures)
    if isinstance(scorer, CocoScorer) and scorer.skeleton:
        return KeypointReview(scorer, classes, threshold, pictures)
    return ObjectReview(scorer, classes, threshold, pictures)


@contextmanager
def tolerating(failure: str) -> Iterator[None]:
    """Turn any exception in the block into a warning, so that a failed picture or page can't end a
    run."""
    try:
        yield
    except Exception as error:
        logger.warning("%s (%s: %s).", failure, type(error).__name__, error)
