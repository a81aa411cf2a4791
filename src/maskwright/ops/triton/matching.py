"""Matching objects to the anchors in their windows, without the host knowing how many there are."""

import torch
import triton
import triton.language as tl
from torch import Tensor

_BLOCK = 64


def match(
    anchors: Tensor, objects: Tensor, windows: Tensor, column_step: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Match (A, 4) anchors to (B, N, 4) objects by IoU.

    Returns three (B, A) tensors: each anchor's highest IoU, the row of that object, and whether
    the anchor is some object's best.

    Args:
        windows: (B * N, W, 4) blocks of anchors for each object to be compared with: the first
            anchor's number, how far apart the numbers of two rows lie, the columns, and the rows.
        column_step: how far apart the numbers of two columns lie.
    """
    overlap = anchors.new_zeros(len(objects), len(anchors))
    rows, is_best = (torch.zeros_like(overlap, dtype=torch.int32) for _ in range(2))
    given = anchors.contiguous(), objects.contiguous(), windows.contiguous()
    found = overlap, objects.new_zeros(len(windows)), rows, is_best
    sizes = len(anchors), objects.shape[1], column_step
    with torch.cuda.device_of(anchors):
        for second in (False, True):
            match_kernel[windows.shape[:2]](
                *given, *found, *sizes, second, _BLOCK, num_warps=1, enable_fp_fusion=False
            )
    return overlap, rows.long(), is_best > 0


@triton.jit(do_not_specialize=["anchor_count", "object_count", "column_step"])
def match_kernel(
    anchors: tl.tensor,
    objects: tl.tensor,
    windows: tl.tensor,
    overlap: tl.tensor,
    best: tl.tensor,
    rows: tl.tensor,
    is_best: tl.tensor,
    anchor_count: tl.tensor,
    object_count: tl.tensor,
    column_step: tl.tensor,
    SECOND: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Compare one object with one window. The first pass finds the highest IoU of each anchor and
    of each object, and the second marks the pairs that reach those."""
    owner = tl.program_id(0).to(tl.int64)
    window, box = windows + 4 * (owner * tl.num_programs(1) + tl.program_id(1)), objects + 4 * owner
    x0, y0, x1, y1 = tl.load(box), tl.load(box + 1), tl.load(box + 2), tl.load(box + 3)
    columns = tl.load(window + 2)
    cells, first = columns * tl.load(window + 3), 0
    while first < cells:
        cell = first + tl.arange(0, BLOCK)
        inside = cell < cells
        number = tl.load(window) + cell // columns * tl.load(window + 1)
        number += cell % columns * column_step
        anchor = anchors + 4 * number
        left, top = tl.load(anchor, inside, 0.0), tl.load(anchor + 1, inside, 0.0)
        right, bottom = tl.load(anchor + 2, inside, 0.0), tl.load(anchor + 3, inside, 0.0)
        width = tl.maximum(tl.minimum(x1, right) - tl.maximum(x0, left), 0.0)
        shared = width * tl.maximum(tl.minimum(y1, bottom) - tl.maximum(y0, top), 0.0)
        union = (x1 - x0) * (y1 - y0) + (right - left) * (bottom - top) - shared
        iou = tl.div_rn(shared, tl.maximum(union, 1e-9))
        place, inside = owner // object_count * anchor_count + number, inside & (iou > 0)
        if SECOND:
            row = tl.full((BLOCK,), 0, tl.int32) + (owner % object_count).to(tl.int32)
            wins = inside & (iou == tl.load(overlap + place, inside, 0.0))
            tl.atomic_max(rows + place, row, wins, sem="relaxed")
            tl.store(is_best + place, 1, inside & (iou == tl.load(best + owner)))
        else:
            tl.atomic_max(overlap + place, iou, inside, sem="relaxed")
            tl.atomic_max(best + owner, tl.max(tl.where(inside, iou, 0.0)), sem="relaxed")
        first += BLOCK
