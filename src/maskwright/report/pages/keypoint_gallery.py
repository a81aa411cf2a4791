"""Pictures of the objects on which each keypoint lies furthest from its label."""

from typing import Any, Self

import numpy as np

from maskwright.core.labels.instances import Instances
from maskwright.core.labels.keypoints import Skeleton
from maskwright.core.labels.sample import Sample
from maskwright.report.drawing.colours import FALSE_ALARM, FOUND
from maskwright.report.pages.pictures import CLOSE, Viewport
from maskwright.report.pages.top_k import TopK

_PICTURES_A_POINT, _MOST_POINTS = 3, 24
_LIKELY_THRESHOLD = 0.3


class KeypointGallery:
    """Collects close-ups of each point's largest errors, as images are scored."""

    def __init__(self, skeleton: Skeleton, threshold: float | None) -> None:
        self.names = skeleton.names
        self.min_score = _LIKELY_THRESHOLD if threshold is None else threshold
        self._worst = [TopK[dict[str, Any]](_PICTURES_A_POINT) for _ in skeleton.names]

    def add(self, sample: Sample, truth: Instances, found: Instances) -> None:
        """Keep pictures of any errors that are among the largest. The objects pair row by row."""
        if truth.keypoints is None or found.keypoints is None or found.scores is None:
            return
        errors = np.linalg.norm(found.keypoints[..., :2] - truth.keypoints[..., :2], axis=2)
        errors *= (truth.keypoints[..., 2] > 0) & (found.scores >= self.min_score)[:, None]
        for row, point in np.argwhere(errors).tolist():
            if self._worst[point].wants(error := float(errors[row, point])):
                label, guess = truth.keypoints[row, point], found.keypoints[row, point]
                side = np.ptp(truth.boxes[row].reshape(2, 2), axis=0).max()
                facts = {"error": error, "score": float(guess[2]), "at": float(found.scores[row])}
                picture = _close_up(sample, np.array([label[:2], guess[:2]]), side)
                self._worst[point].add(error, picture | facts)

    def merge(self, other: Self) -> None:
        for ours, theirs in zip(self._worst, other._worst, strict=True):
            ours.merge(theirs)

    def worst(self, threshold: float) -> dict[str, list[dict[str, Any]]]:
        """Return each point's pictures by its name, the points with the largest errors first."""
        shown = {
            name: pictures
            for name, own in zip(self.names, self._worst, strict=True)
            if (pictures := [picture for picture in own.items() if picture["at"] >= threshold])
        }
        return dict(sorted(shown.items(), key=lambda entry: -entry[1][0]["error"])[:_MOST_POINTS])


def _close_up(sample: Sample, ends: Any, object_side: float) -> dict[str, Any]:
    """Picture a label and its prediction, the (2, 2) `ends` of a line, with what is around them."""
    span = max(0.5 * object_side, 1.5 * np.ptp(ends, axis=0).max(), 48)
    viewport = Viewport.on(sample.size, CLOSE, ends.mean(0), span)
    dots = viewport.dots(ends, [FOUND, FALSE_ALARM], ["your label", "the model"])
    line = [*dots[0]["place"], *dots[1]["place"]]
    panel = {"title": "", "layer": None, "marks": [], "dots": dots, "lines": [line]}
    return viewport.picture(sample.read_image(), sample.name) | {"panels": [panel]}
