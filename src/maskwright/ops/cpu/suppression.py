"""NMS that tests each box against the kept boxes of its group, many at a time."""

import numpy as np
import torch
from torch import Tensor

from maskwright.ops.cpu.compiler import Array, array, kernel

# Kept boxes tested between two chances to stop.
_BLOCK = 64


def suppress(boxes: Tensor, scores: Tensor, groups: Tensor, threshold: float, limit: int) -> Tensor:
    """Apply NMS within each group on the CPU, and return up to `limit` kept indices."""
    corners, labels = array(boxes), array(groups)
    if labels.min() < 0 or labels.max() > len(labels):
        labels = np.unique(labels, return_inverse=True)[1]
    blocks = -(-np.minimum(np.bincount(labels), limit) // _BLOCK)
    # A block holds x1, y1, x2, y2 and area. An empty place has area NaN, and so overlaps nothing.
    kept_boxes = np.full((blocks.sum(), 5, _BLOCK), np.nan, corners.dtype)
    order = _best_first(scores)
    arguments = blocks.cumsum() - blocks, np.zeros_like(blocks), kept_boxes.reshape(-1)
    count = _suppress(corners, order, labels, *arguments, corners.dtype.type(threshold), limit)
    return torch.from_numpy(order[:count])


def _best_first(scores: Tensor) -> Array:
    """Argsort scores in stable descending order, with NaN first as in PyTorch."""
    if scores.dtype != torch.float32:
        return array(scores.argsort(descending=True, stable=True))
    # Sorting integers that hold both score and index is several times as fast as an argsort.
    values = array(scores)
    bits = np.where(np.isnan(values), np.float32("nan"), values).view(np.int32).astype(np.int64)
    falling = np.where(bits < 0, bits & 0x7FFFFFFF, -bits)
    return np.sort(falling << 32 | np.arange(len(bits))) & 0xFFFFFFFF


@kernel
def _suppress(
    boxes: Array,
    order: Array,
    groups: Array,
    first_blocks: Array,
    kept_counts: Array,
    kept: Array,
    threshold: float,
    limit: int,
) -> int:
    """Run greedy NMS, moving the kept indices to the front of `order`; return their count."""
    zero = boxes.dtype.type(0)
    total = 0
    for rank in range(len(order)):
        box = order[rank]
        x1, y1, x2, y2 = boxes[box, 0], boxes[box, 1], boxes[box, 2], boxes[box, 3]
        area = (x2 - x1) * (y2 - y1)
        first, count = first_blocks[groups[box]], kept_counts[groups[box]]
        overlapped = False
        for block in range(first, first + (count + _BLOCK - 1) // _BLOCK):
            start = (block * 5 * _BLOCK) & 0xFFFFFFFFFFFF  # Visibly not negative, so it vectorises.
            for at in range(start, start + _BLOCK):
                left, top = kept[at], kept[at + _BLOCK]
                right, bottom = kept[at + 2 * _BLOCK], kept[at + 3 * _BLOCK]
                width = (right if right < x2 else x2) - (left if left > x1 else x1)
                height = (bottom if bottom < y2 else y2) - (top if top > y1 else y1)
                shared = (width if width > zero else zero) * (height if height > zero else zero)
                overlapped |= shared / (kept[at + 4 * _BLOCK] + area - shared) > threshold
            if overlapped:
                break
        if overlapped:
            continue
        at = (first + count // _BLOCK) * 5 * _BLOCK + count % _BLOCK
        for side in range(4):
            kept[at + side * _BLOCK] = boxes[box, side]
        kept[at + 4 * _BLOCK] = area
        kept_counts[groups[box]] = count + 1
        order[total] = box
        total += 1
        if total == limit:
            break
    return total
