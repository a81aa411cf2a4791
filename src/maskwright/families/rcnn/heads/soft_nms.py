"""Soft-NMS in one pass, so that objects that really overlap survive and duplicates rank low."""

from functools import partial

import torch
from torch import Tensor

from maskwright.models import boxes
from maskwright.ops.exporting import in_pieces, may_take_shortcuts

_AT_ONCE = 256
_HARMLESS_IOU, _SIGMA = 0.3, 0.1


def soft_nms(found: Tensor, scores: Tensor, labels: Tensor) -> Tensor:
    """Lower each of (K,) scores by its box's largest overlap with a better one of its class."""
    every = found, scores, labels
    if not may_take_shortcuts(found) or len(found) <= _AT_ONCE:
        return in_pieces(partial(_decayed, every), _AT_ONCE, *every)[0]
    # A crowd has too many pairs. In a strip of one class, only the boxes that reach it count.
    left, right = found[:, 0], found[:, 2]
    order = left.argsort()
    decayed = torch.empty_like(scores)
    for rows in order[labels[order].argsort(stable=True)].split(_AT_ONCE):
        near = (left < right[rows].max()) & (right > left[rows].min())
        near &= torch.isin(labels, labels[rows].unique())
        others = found[near], scores[near], labels[near]
        [decayed[rows]] = _decayed(others, found[rows], scores[rows], labels[rows])
    return decayed


def _decayed(
    others: tuple[Tensor, Tensor, Tensor], found: Tensor, scores: Tensor, labels: Tensor
) -> list[Tensor]:
    """Lower these scores by the overlaps with `others`, which are boxes, scores and labels too."""
    other_boxes, other_scores, other_labels = others
    rivals = (other_scores > scores[:, None]) & (other_labels == labels[:, None])
    excess = boxes.iou(found[:, None], other_boxes) * rivals - _HARMLESS_IOU
    worst = torch.cat([excess, torch.zeros_like(found[:, :1])], 1).amax(1)
    return [scores * torch.exp(-worst.square() / _SIGMA)]
