"""The rule of `inference/tasks/duplicates.py`, in tensor operations that a graph can hold.

A graph has neither loops nor pasted masks. So the area that two masks share is estimated on a grid
over the intersection of their boxes, and the greedy choice is reached in a fixed number of rounds,
as in Cluster-NMS (Zheng et al., 2020).
"""

from dataclasses import replace

import torch
from torch import Tensor

from maskwright.core.labels.overlaps import NESTED_COVER, NO_NESTING
from maskwright.models import boxes as box_math
from maskwright.models.model_file import ModelCard
from maskwright.models.network import Detections
from maskwright.ops.exporting import at_most

_GRID, _ROUNDS = 28, 12
"""A round settles one more link of a chain of objects, each of which hides the next."""


def best_without_duplicates(found: Detections, card: ModelCard, most: int) -> Detections:
    """Remove duplicates from detections that are sorted by score, and keep the best `most` of the
    rest."""
    if (limits := card.overlap_limits()) is None:
        return found
    classes = range(len(card.classes))
    table = torch.tensor([limits.of(inner, outer) for inner in classes for outer in classes])
    # A spare row, paired with itself, avoids empty tensors, which ONNX handles badly.
    boxes, labels = _with_spare_row(found.boxes), _with_spare_row(found.labels)
    places = torch.arange(boxes.shape[0])
    meet = (box_math.intersections(boxes[:, None], boxes) > 0) & _is_surer(found.scores, boxes)
    pairs = torch.cat([meet.nonzero(), torch.stack([places[-1:], places[-1:]], 1)])
    surer, rows = pairs[:, 0], pairs[:, 1]

    areas, shared = box_math.areas(boxes), box_math.intersections(boxes[surer], boxes[rows])
    if found.masks is not None:
        masks = (_with_spare_row(found.masks) > 0.5).float()
        areas = areas * masks.mean((1, 2))
        shared = shared * _share_in_both(masks, boxes, surer, rows)
    areas = areas.clamp(min=1e-6)
    cover = (shared / torch.minimum(areas[surer], areas[rows])).clamp(max=1)
    iou = (shared / (areas[surer] + areas[rows] - shared).clamp(min=1e-6)).clamp(max=1)

    as_inner = table[labels[rows] * len(classes) + labels[surer]]
    as_outer = table[labels[surer] * len(classes) + labels[rows]]
    limit = torch.where((areas[rows] < areas[surer])[:, None], as_inner, as_outer)
    is_nested = cover > NESTED_COVER
    hidden = (is_nested & ((cover > limit[:, 0]) | (iou > limit[:, 1]))).float()
    if found.masks is not None:
        adds_up = ~is_nested & (as_inner[:, 1] <= NO_NESTING.iou)
        hidden = hidden + adds_up.float() * shared / areas[rows]

    stays = torch.ones_like(areas)
    for _ in range(_ROUNDS):
        share = torch.zeros_like(areas).scatter_add(0, rows, hidden * stays[surer])
        stays = (share <= NESTED_COVER).float()
    kept = stays[:-1].nonzero()[:, 0]
    kept = kept[: at_most(kept.shape[0], most)]
    columns = {"boxes": found.boxes, "scores": found.scores, "labels": found.labels}
    columns |= {} if found.masks is None else {"masks": found.masks}
    columns |= {} if found.keypoints is None else {"keypoints": found.keypoints}
    return replace(found, **{name: column[kept] for name, column in columns.items()})  # type: ignore[arg-type]


def _with_spare_row(column: Tensor) -> Tensor:
    return torch.cat([column, column.new_zeros(1, *column.shape[1:])])


def _is_surer(scores: Tensor, boxes: Tensor) -> Tensor:
    """For every pair of detections, whether the first outranks the second, as (N, N).

    Each runtime sorts equal scores in its own way, so their boxes decide among those.
    """
    scores, corners = _with_spare_row(scores), boxes.sum(1)
    wins_tie = (scores[:, None] == scores) & (corners[:, None] < corners)
    return (scores[:, None] > scores) | wins_tie


def _share_in_both(masks: Tensor, boxes: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """For pairs of rows: the share of the intersection of their boxes that lies in both masks."""
    low = torch.maximum(boxes[a][:, :2], boxes[b][:, :2])[:, :, None]
    high = torch.minimum(boxes[a][:, 2:], boxes[b][:, 2:])[:, :, None]
    points = low + (high - low) * (torch.arange(_GRID) + 0.5) / _GRID  # (pairs, x and y, grid)
    side = int(masks.shape[1])

    def sampled(rows: Tensor) -> Tensor:
        start, end = boxes[rows][:, :2, None], boxes[rows][:, 2:, None]
        cells = (side * (points - start) / (end - start).clamp(min=1e-6)).clamp(0, side - 1).long()
        lines = rows[:, None] * side + cells[:, 1]
        return masks.reshape(-1)[lines[:, :, None] * side + cells[:, :1]]

    return (sampled(a) * sampled(b)).mean((1, 2))
