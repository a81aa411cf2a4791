"""Checking a detector's boxes against their keypoints.

A detector whose training frames were all filled by the animal may put a sure box anywhere. The
top-down head is a second witness, since it learns which points are out of view.
"""

import torch
from torch import Tensor

from maskwright.models import boxes
from maskwright.models.network import Detections
from maskwright.ops.exporting import in_pieces

_SAME_POSE, _POSE_TOLERANCE = 0.5, 0.05
"""Two detections are one object if their points agree this well, within this share of its size."""
_POSES_AT_ONCE = 128
_UNSURE, _SURE = 0.4, 0.6
_FAINT = 0.1
"""Not 0, so that a model that has yet to learn its points can still be validated."""


def supported_scores(found: Detections) -> Tensor:
    """Lower the score of each detection that has no sure point: to below 0.1 if all are unsure,
    and in the same order. One point is enough, so a partly hidden object keeps its score."""
    assert found.keypoints is not None
    share = ((found.keypoints[..., 2].amax(1) - _UNSURE) / (_SURE - _UNSURE)).clamp(0, 1)
    ceiling = _FAINT + (1 - _FAINT) * share
    return torch.minimum(found.scores, ceiling * (1 + found.scores) / 2)


def repeated_poses(found: Detections) -> Tensor:
    """Mark each detection whose points are those of a surer one of its class (OKS NMS).

    Only the points that both are sure of count, so a box on half of an object is marked too.
    """
    points = found.keypoints
    assert points is not None

    def is_repeated(own: Tensor, areas: Tensor, scores: Tensor, labels: Tensor) -> list[Tensor]:
        distances = (own[:, None, :, :2] - points[..., :2]).square().sum(3)
        close = _closeness(distances, areas[:, None, None])
        weights = torch.minimum(own[:, None, :, 2], points[..., 2])
        alike = (close * weights).sum(2) > _SAME_POSE * weights.sum(2)
        rivals = (found.scores > scores[:, None]) & (found.labels == labels[:, None])
        return [_any_in_row(alike & rivals, scores)]

    columns = points, boxes.areas(found.boxes), found.scores, found.labels
    return in_pieces(is_repeated, _POSES_AT_ONCE, *columns)[0]


def borrowed_poses(found: Detections) -> Tensor:
    """Mark each detection beside an object of its class that only has that object's body parts.

    Most of such a box lies outside the object's. Yet all of its sure points lie inside, and most
    on the object's own points, by whatever name: the head calls the one paw in view every paw.
    """
    points = found.keypoints
    assert points is not None
    corners, evidence = found.boxes, points[..., 2].sum(1)

    def is_borrowed(own: Tensor, box: Tensor, scores: Tensor, labels: Tensor) -> list[Tensor]:
        areas, weights = boxes.areas(box)[:, None], own[:, None, :, 2]
        starts = torch.maximum(box[:, None, :2], corners[:, :2])
        shared = (torch.minimum(box[:, None, 2:], corners[:, 2:]) - starts).clamp(min=0)
        is_beside = 2 * shared[..., 0] * shared[..., 1] < areas
        places = own[:, None, :, :2]
        beyond = torch.maximum(corners[:, None, :2] - places, places - corners[:, None, 2:]).amax(3)
        is_own = (_closeness(beyond.clamp(min=0).square(), areas[..., None]) < 0.5).float()
        has_own = (is_own * weights).amax(2) >= _SURE
        distances = (places[:, :, :, None] - points[:, None, :, :2]).square().sum(4)
        close = _closeness(distances, areas[..., None, None]) * points[:, None, :, 2]
        is_on_it = (close.amax(3) * weights).sum(2) > _SAME_POSE * weights.sum(2)
        # A faint guess takes no sure detection's place.
        rivals = (evidence > weights.sum(2)) & (2 * found.scores > scores[:, None])
        rivals = rivals & (found.labels == labels[:, None])
        return [_any_in_row(rivals & is_beside & is_on_it & ~has_own, scores)]

    at_once = max(_POSES_AT_ONCE // int(points.shape[1]), 1)
    return in_pieces(is_borrowed, at_once, points, corners, found.scores, found.labels)[0]


def _closeness(squared_distances: Tensor, areas: Tensor) -> Tensor:
    """The keypoint similarity of points so far apart, on objects of these areas."""
    return (-squared_distances / (2 * _POSE_TOLERANCE**2 * areas.clamp(min=1))).exp()


def _any_in_row(flags: Tensor, like: Tensor) -> Tensor:
    """Reduce (N, M) flags to (N,), in a way that ONNX can for M = 0 too."""
    return torch.cat([flags.float(), 0 * like[:, None]], 1).amax(1) > 0
