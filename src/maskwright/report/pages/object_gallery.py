"""Pictures of a detector's worst images, and of labels that it confidently contradicts.

The threshold may be known only after the last image. So candidates are kept as thumbnails with
all their detections, and are ranked again and coloured at the end.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from maskwright.core.labels.instances import Instances, Kind
from maskwright.core.labels.sample import Sample
from maskwright.report.drawing.colours import FALSE_ALARM, FOUND, IGNORED, MISSED
from maskwright.report.pages.pictures import CLOSE, WIDE, Shapes, Style, Viewport, ignored_style
from maskwright.report.pages.top_k import TopK

_WORST, _SUSPECTS, _SUSPECTS_IN_AN_IMAGE = 6, 8, 3
_OBJECTS_ACROSS = 20
"""A picture is cropped to this many times the size of a typical mistake."""
_CENTRES_TRIED = 64


@dataclass(frozen=True)
class Verdicts:
    """The true positives, false positives and misses of one image.

    Args:
        found_at: for each true object, the score at which it was found, or -1.
        scores: of the detections, the highest first.
        hits: for each detection.
        false_alarms: for each detection.
        suspects: for the detections that contradict the labels, by row, the class that the
            labels give, or None if they have nothing there.
    """

    found_at: NDArray[np.float32]
    scores: NDArray[np.float32]
    hits: NDArray[np.bool_]
    false_alarms: NDArray[np.bool_]
    suspects: dict[int, str | None]


@dataclass(frozen=True)
class _Candidate:
    """A thumbnail that may be among the worst images, with all of its objects."""

    picture: dict[str, Any]
    truth: Instances
    found_labels: NDArray[np.int64]
    verdicts: Verdicts
    true_shapes: Shapes
    found_shapes: Shapes


class ObjectGallery:
    """Collects the worst images and the suspect labels, as images are scored."""

    def __init__(self, classes: Sequence[str], likely_thresholds: Sequence[float]) -> None:
        self.classes = tuple(classes)
        self.thresholds = np.array(likely_thresholds, np.float32)[:, None]
        self._worst = TopK[_Candidate](2 * _WORST if len(self.thresholds) > 1 else _WORST)
        self._suspects = TopK[dict[str, Any]](_SUSPECTS)

    def add(self, sample: Sample, found: Instances, verdicts: Verdicts) -> None:
        """Keep pictures of an image if it is among the worst, or has a label that looks wrong."""
        truth = sample.instances or Instances()
        misses, false_alarms = _mistakes(truth, verdicts, self.thresholds)
        weights = np.r_[misses.mean(0), false_alarms.mean(0)]
        if self._worst.wants(priority := float(weights.sum())):
            viewport = _viewport_on_mistakes(sample, np.r_[truth.boxes, found.boxes], weights)
            candidate = _Candidate(
                viewport.picture(sample.read_image(), sample.name),
                Instances(truth.boxes, truth.labels, kinds=truth.kinds),
                found.labels,
                verdicts,
                viewport.objects(truth),
                viewport.objects(found),
            )
            self._worst.add(priority, candidate)
        for row in sorted(verdicts.suspects)[:_SUSPECTS_IN_AN_IMAGE]:
            score = float(verdicts.scores[row])
            if score >= self.thresholds.min() and self._suspects.wants(score):
                facts = {"score": score, "labelled": verdicts.suspects[row]}
                self._suspects.add(score, self._close_up(sample, truth, found[[row]]) | facts)

    def merge(self, other: Self) -> None:
        self._worst.merge(other._worst)
        self._suspects.merge(other._suspects)

    def worst(self, threshold: float) -> list[dict[str, Any]]:
        """Return pictures of the images with the most misses and false alarms at `threshold`."""
        counted = [
            (candidate, *_mistakes(candidate.truth, candidate.verdicts, np.float32(threshold)))
            for candidate in self._worst.items()
        ]
        counted.sort(key=lambda entry: -entry[1].sum() - entry[2].sum())
        return [
            candidate.picture
            | {
                "objects": int((candidate.truth.kinds == Kind.NORMAL).sum()),
                "missed": int(misses.sum()),
                "false_alarms": int(false_alarms.sum()),
                "panels": [
                    self._truth_panel(candidate, misses),
                    self._detections_panel(candidate, threshold),
                ],
            }
            for candidate, misses, false_alarms in counted[:_WORST]
            if misses.any() or false_alarms.any()
        ]

    def suspects(self, min_score: float) -> list[dict[str, Any]]:
        """Return close-ups of the confident detections that contradict the labels."""
        return [picture for picture in self._suspects.items() if picture["score"] >= min_score]

    def _truth_panel(self, candidate: _Candidate, misses: NDArray[np.bool_]) -> dict[str, Any]:
        truth, styles = candidate.truth, []
        for row in candidate.true_shapes.rows.tolist():
            if truth.kinds[row] != Kind.NORMAL:
                styles.append(ignored_style(truth.labels[row], truth.kinds[row], self.classes))
                continue
            name = self.classes[truth.labels[row]]
            missed = Style(MISSED, f"{name}: missed", name * (len(self.classes) > 1), True)
            styles.append(missed if misses[row] else Style(FOUND, f"{name}: found"))
        return candidate.true_shapes.panel("Your labels", styles)

    def _detections_panel(self, candidate: _Candidate, threshold: float) -> dict[str, Any]:
        verdicts = candidate.verdicts
        styles: list[Style | None] = []
        for row in candidate.found_shapes.rows.tolist():
            name, score = self.classes[candidate.found_labels[row]], verdicts.scores[row]
            text = f"{name} {score:.2f}"
            if score < threshold:
                styles.append(None)
            elif verdicts.hits[row]:
                styles.append(Style(FOUND, f"{text}: right"))
            elif verdicts.false_alarms[row]:
                label = text if len(self.classes) > 1 else f"{score:.2f}"
                styles.append(Style(FALSE_ALARM, f"{text}: false alarm", label, True))
            else:
                styles.append(Style(IGNORED, f"{text}: not counted"))
        return candidate.found_shapes.panel("The model", styles)

    def _close_up(self, sample: Sample, truth: Instances, suspect: Instances) -> dict[str, Any]:
        corners, name = suspect.boxes.reshape(2, 2), self.classes[suspect.labels[0]]
        centre, span = corners.mean(0), max(3 * np.ptp(corners, axis=0).max(), 48)
        viewport = Viewport.on(sample.size, CLOSE, centre, span)
        shapes = viewport.objects(truth)
        near = truth[shapes.rows]
        styles = [
            Style(FOUND, f"{self.classes[label]}: labelled")
            if kind == Kind.NORMAL
            else ignored_style(label, kind, self.classes)
            for label, kind in zip(near.labels.tolist(), near.kinds.tolist(), strict=True)
        ]
        panel, box = shapes.panel("", styles), viewport.objects(Instances(suspect.boxes))
        marked = [Style(FALSE_ALARM, name, is_mistake=True)] * len(box.rows)
        panel["marks"] += box.panel("", marked)["marks"]
        facts = {"predicted": name, "at": centre.round().astype(int).tolist(), "panels": [panel]}
        return viewport.picture(sample.read_image(), sample.name) | facts


def _mistakes(
    truth: Instances, verdicts: Verdicts, threshold: Any
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Mark the missed objects and the false alarms at a threshold, or at each of a column."""
    misses = (truth.kinds == Kind.NORMAL) & (verdicts.found_at < threshold)
    return misses, verdicts.false_alarms & (verdicts.scores >= threshold)


def _viewport_on_mistakes(sample: Sample, boxes: NDArray[Any], weights: NDArray[Any]) -> Viewport:
    """Choose what to show: the whole image or, if mistakes are tiny, the part with most."""
    boxes, weights = boxes[weights > 0], weights[weights > 0]
    centres, sides = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]).max(1)
    heaviest = np.argsort(-weights, kind="stable")[:_CENTRES_TRIED]
    typical = np.median(sides[weights >= weights.max() / 2])
    span = max(_OBJECTS_ACROSS * typical, WIDE / 4)
    within = (abs(centres[heaviest, None] - centres) < 0.45 * span).all(2)
    best = heaviest[(within @ weights + 2 * weights[heaviest]).argmax()]
    return Viewport.on(sample.size, WIDE, centres[best], span)
