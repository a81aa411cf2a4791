"""Scores for keypoints: COCO's AP by object keypoint similarity (OKS), and errors in pixels."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from maskwright.core.labels.instances import Instances
from maskwright.core.labels.keypoints import COCO_PERSON, Skeleton
from maskwright.metrics.detection.matching import Matching
from maskwright.metrics.scorer import is_sought

_COCO_SIGMAS = (26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89)
"""In thousandths: how far COCO's labellers disagreed on each point of a person."""
OTHER_SIGMA = 0.05


def oks_sigmas(skeleton: Skeleton) -> NDArray[np.float64]:
    """Each point's tolerance: COCO's for a person's 17 points, and `OTHER_SIGMA` for any others."""
    names = [name.lower().replace(" ", "_") for name in skeleton.names]
    if not set(COCO_PERSON.names) <= set(names):
        return np.full(len(names), OTHER_SIGMA)
    known = dict(zip(COCO_PERSON.names, np.divide(_COCO_SIGMAS, 1000), strict=True))
    return np.array([known.get(name, OTHER_SIGMA) for name in names])


def oks(
    found: NDArray[Any], true: NDArray[Any], box: Sequence[float], area: float, sigmas: NDArray[Any]
) -> NDArray[np.float64]:
    """Compute the OKS of (N, K, 3) detections with one true object's (K, 3) points.

    As in COCO, an object without labelled points is matched by any points in or near its `box`,
    which is x, y, width and height.
    """
    labelled, places = true[:, 2] > 0, found[..., :2].astype(np.float64)
    if labelled.any():
        gaps, sigmas = places[:, labelled] - true[labelled, :2], sigmas[labelled]
    else:
        corner, sides = np.reshape(box, (2, 2))
        gaps = places - places.clip(corner - sides, corner + 2 * sides)
    return np.exp(-(gaps**2).sum(2) / (2 * sigmas) ** 2 / (area + np.spacing(1)) / 2).mean(1)


class PointErrors:
    """Accumulates the distance of each labelled point from its prediction, on the objects found."""

    def __init__(self, skeleton: Skeleton) -> None:
        self.names = skeleton.names
        self._distances = [np.zeros((0, len(skeleton)), np.float32)]
        self._found_at = [np.zeros(0, np.float32)]

    def add(self, truth: Instances, found: Instances, matching: Matching) -> None:
        """Record one image's errors."""
        if truth.keypoints is not None:
            sought = is_sought(truth)
            self._distances.append(point_distances(truth, found, matching)[sought])
            self._found_at.append(matching.found_at[sought])

    def merge(self, other: Self) -> None:
        self._distances += other._distances
        self._found_at += other._found_at

    def figures(self, threshold: float) -> tuple[dict[str, float], dict[str, dict[str, float]]]:
        """Summarise the errors on the objects found at a threshold: in all, and by point."""
        distances = np.concatenate(self._distances)
        is_found = np.concatenate(self._found_at) >= threshold
        columns = zip(self.names, distances.T, strict=True)
        by_point = {name: _summary(own, is_found) for name, own in columns}
        return _summary(distances, is_found), {name: f for name, f in by_point.items() if f}


def point_distances(truth: Instances, found: Instances, matching: Matching) -> NDArray[np.float32]:
    """(true objects, K) the pixels between each labelled point and its prediction.

    They are NaN for an unlabelled point, and infinite on an object that was not found.
    """
    assert truth.keypoints is not None
    distances = np.full(truth.keypoints.shape[:2], np.inf, np.float32)
    if found.keypoints is not None:
        rows = matching.matched[matching.hits]
        gaps = found.keypoints[matching.hits, :, :2] - truth.keypoints[rows, :, :2]
        distances[rows] = np.linalg.norm(gaps, axis=2)
    return np.where(truth.keypoints[..., 2] > 0, distances, np.float32("nan"))


def _summary(distances: NDArray[np.float32], is_found: NDArray[np.bool_]) -> dict[str, float]:
    measured = distances[is_found][~np.isnan(distances[is_found])]
    labelled = int((~np.isnan(distances)).sum())
    figures: dict[str, float] = {"points": labelled, "missed": labelled - len(measured)}
    if len(measured):
        median, high = np.quantile(measured, (0.5, 0.9)).tolist()
        figures |= {"mean": float(measured.mean()), "median": median, "p90": high}
    return figures if labelled else {}
