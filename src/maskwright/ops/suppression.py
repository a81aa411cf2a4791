"""Greedy non-maximum suppression (NMS)."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from maskwright.ops import exporting
from maskwright.ops.arguments import FAR, widened
from maskwright.ops.backends import backend_for, uncompiled
from maskwright.ops.cpu import suppression as cpu

_BLOCK = 256


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """Apply non-maximum suppression to (N, 4) xyxy boxes, and return the kept indices.

    A box is dropped if its IoU with a better kept box exceeds the threshold. The best comes first,
    and among equal scores the earlier.
    """
    return best_boxes(boxes, scores, None, iou_threshold, len(boxes))


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """Apply `nms` so that only boxes with the same value in `idxs` suppress each other."""
    return best_boxes(boxes, scores, idxs, iou_threshold, len(boxes))


def best_boxes(
    boxes: Tensor, scores: Tensor, groups: Tensor | None, iou_threshold: float, limit: int
) -> Tensor:
    """Apply NMS within `groups`, and stop once `limit` boxes are kept. Returns their indices."""
    if exporting.under_way():
        return exporting.best_boxes(boxes, scores, groups, iou_threshold, limit)
    operator = "nms" if groups is None else "batched_nms"
    if groups is None:
        groups = torch.zeros_like(scores, dtype=torch.int64)
    if boxes.shape[1:] != (4,) or not scores.shape == groups.shape == boxes.shape[:1]:
        raise ValueError(
            f"boxes must be (N, 4), with N scores and groups, not {tuple(boxes.shape)} with "
            f"{tuple(scores.shape)} and {tuple(groups.shape)}"
        )
    if limit <= 0 or not len(boxes):
        return boxes.new_empty(0, dtype=torch.int64)
    boxes, scores = widened(boxes.detach()), widened(scores.detach())
    if boxes.dtype == torch.float32:
        iou_threshold = _float32_at_most(iou_threshold)
    implementations = {
        "numba": uncompiled(cpu.suppress),
        "torchvision": _torchvision,
        "reference": _reference,
    }
    suppress = implementations[backend_for(operator, boxes.device)]
    return suppress(boxes, scores, groups.long(), float(iou_threshold), int(limit))


def best_boxes_of_batch(
    boxes: Tensor, scores: Tensor, groups: Tensor, iou_threshold: float, limit: int
) -> Tensor:
    """Apply `best_boxes` to each image's row of (B, N, 4) boxes. Returns (B, limit) indices, padded
    with -1. The Triton kernel never waits for the GPU."""
    if backend_for("best_boxes_of_batch", boxes.device, boxes.dtype) == "triton":
        from maskwright.ops.triton.suppression import suppress

        return suppress(boxes.detach().float(), scores.detach(), groups, iou_threshold, limit)
    each = zip(boxes, scores, groups, strict=True)
    kept = (best_boxes(*image, iou_threshold, limit) for image in each)
    return torch.stack([F.pad(own, (0, limit - len(own)), value=-1) for own in kept])


def _float32_at_most(value: float) -> float:
    """Round down to a float32, so that comparing with it gives torchvision's results."""
    nearest = np.float32(value)
    return float(nearest if float(nearest) <= value else np.nextafter(nearest, -np.float32("inf")))


def _reference(
    boxes: Tensor, scores: Tensor, groups: Tensor, threshold: float, limit: int
) -> Tensor:
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)

    def overlap(these: Tensor, those: Tensor) -> Tensor:
        a, b = boxes[these, None], boxes[those]
        sides = torch.minimum(a[..., 2:], b[:, 2:]) - torch.maximum(a[..., :2], b[:, :2])
        shared = sides[..., 0].clamp(min=0) * sides[..., 1].clamp(min=0)
        iou = shared / (areas[these, None] + areas[those] - shared)
        return (iou > threshold) & (groups[these, None] == groups[those])

    kept = groups.new_empty(0)
    for block in scores.argsort(descending=True, stable=True).split(_BLOCK):
        block = block[~overlap(kept, block).any(0)]
        suppresses = overlap(block, block).triu(1)
        # Each round settles at least one more box, and most blocks settle in two or three.
        alive = torch.ones_like(block, dtype=torch.bool)
        while not torch.equal(alive, survivors := ~(suppresses & alive[:, None]).any(0)):
            alive = survivors
        kept = torch.cat([kept, block[alive]])
        if len(kept) >= limit:
            break
    return kept[:limit]


def _torchvision(
    boxes: Tensor, scores: Tensor, groups: Tensor, threshold: float, limit: int
) -> Tensor:
    import torchvision

    # One launch serves all groups once they are shifted apart, which a wild box would spoil.
    boxes = boxes.where(boxes.abs().amax(1, keepdim=True) <= FAR, 0)
    boxes = boxes + groups[:, None] * (boxes.max() - boxes.min() + 1)
    return torchvision.ops.nms(boxes, scores.to(boxes.dtype), threshold)[:limit]
