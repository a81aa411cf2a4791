"""The interface of a metric, its result, and helpers that the metrics share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from maskwright.core.labels.instances import NO_CLASS, Instances, Kind
from maskwright.core.labels.masks import Bitmap
from maskwright.core.labels.sample import Sample
from maskwright.metrics.bootstrap import Interval, Weights
from maskwright.metrics.pass_fail import PassFail

Record = TypeVar("Record")


@dataclass(frozen=True)
class Scores:
    """The result of an evaluation, in percent. A figure that is undefined is left out.

    Args:
        metric: the rule that gave them.
        headline: the key in `overall` that ranks models. It is there unless there was no truth.
        overall: the figures over all classes.
        by_class: the figures of each class that has truth, with its true `objects` or `pixels`.
        images: how many were scored.
        max_detections: how many detections of a class counted in an image, if there is a cap.
        threshold: the score threshold at which the errors were measured.
        errors: those of counts and areas, and boundary IoU, over all classes.
        errors_by_class: the same for each class that has truth.
        point_errors: in pixels, the `mean`, `median` and `p90` distance of keypoints from their
            labels; with the number of labelled `points`, and of those `missed` with their objects.
        errors_by_point: the same for each labelled point, by name.
        pass_fail: the rates by image, if some images hold something to find and some nothing.
        interval: the 95% confidence interval of the headline figure, from 2 to 1,000 images.
        left_out: how many images were not scored, since the model was trained on them or on
            their copies, planes or neighbouring frames.
        seen: how many such images were scored all the same. Any makes the scores too high.
        gives_verdicts: the model has a threshold for pass or fail, or one was asked for.
    """

    metric: str
    headline: str
    overall: dict[str, float]
    by_class: dict[str, dict[str, float]]
    images: int
    max_detections: int | None = None
    threshold: float | None = None
    errors: dict[str, float] = field(default_factory=dict)
    errors_by_class: dict[str, dict[str, float]] = field(default_factory=dict)
    pass_fail: PassFail | None = None
    interval: Interval | None = None
    left_out: int = 0
    seen: int = 0
    point_errors: dict[str, float] = field(default_factory=dict)
    errors_by_point: dict[str, dict[str, float]] = field(default_factory=dict)
    gives_verdicts: bool = False


class Scorer(Protocol):
    """The interface of a metric: it accumulates images, scores them, and can be pickled."""

    def add(self, sample: Sample, prediction: Instances | NDArray[Any]) -> None:
        """Record one image's ground truth and prediction, both numbered by the scorer's classes."""

    def merge(self, other: Self) -> None:
        """Add the images of another scorer that was made with the same arguments."""

    def scores(self) -> Scores:
        """Compute the scores of all the images added so far."""

    def resampled(self, weights: Weights) -> NDArray[np.float64]:
        """Compute the headline score for each bootstrap resample, given as a row of weights.

        It is NaN for a resample that has no ground truth.
        """


class ObjectScorer(ABC, Generic[Record]):
    """Base of the detection metrics: keeps a record of each image, in the metric's own form."""

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = tuple(classes)
        self.records: list[Record] = []

    def add(self, sample: Sample, prediction: Instances | NDArray[Any]) -> None:
        if not isinstance(prediction, Instances):
            raise TypeError("a metric of objects takes Instances, not a label map")
        truth = sample.instances or Instances()
        self.records.append(self.record(truth, best_first(prediction), *sample.size))

    def merge(self, other: Self) -> None:
        self.records.extend(other.records)

    @abstractmethod
    def record(self, truth: Instances, found: Instances, width: int, height: int) -> Record:
        """Reduce one image's ground truth and detections to what the metric needs of them.

        `found` is sorted by score, the highest first.
        """


def confidences(found: Instances) -> NDArray[np.float32]:
    """Return the detections' scores, or ones if they have none."""
    return np.ones(len(found), np.float32) if found.scores is None else found.scores


def highest_confidence(found: Instances) -> float:
    """Return the highest of the detections' `confidences`, or 0 if there are no detections."""
    return float(confidences(found).max(initial=0))


def best_first(found: Instances) -> Instances:
    """Sort detections by falling score, and drop those that have no class."""
    ranked = found[np.argsort(-confidences(found), kind="stable")]
    return ranked[ranked.labels != NO_CLASS]


def xywh(instances: Instances) -> NDArray[Any]:
    """Return the boxes as x, y, width and height."""
    corners = instances.boxes.astype(np.float64)
    return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])


def is_dont_care(truth: Instances) -> NDArray[np.bool_]:
    """Mark the ground-truth regions in which a detection of any class is ignored."""
    return (truth.kinds == Kind.DONT_CARE) | (truth.labels == NO_CLASS)


def is_sought(truth: Instances) -> NDArray[np.bool_]:
    """Mark the true objects that a model must find: not crowds, difficult or don't-care ones."""
    return (truth.kinds == Kind.NORMAL) & (truth.labels != NO_CLASS)


def filled(box: NDArray[np.float32]) -> Bitmap:
    """Return a mask that fills a box, for a region that has no mask of its own."""
    x0, y0, x1, y1 = (max(round(edge), 0) for edge in box.tolist())
    return Bitmap(np.ones((max(y1 - y0, 0), max(x1 - x0, 0)), bool), x0, y0)


def percent(shares: Sequence[float] | NDArray[Any] | float) -> float:
    """Return the mean of some fractions, in percent."""
    return 100 * float(np.mean(shares))
