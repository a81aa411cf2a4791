"""Greedy NMS of a batch of images in one launch, with a result of fixed size."""

import torch
import triton
import triton.language as tl
from torch import Tensor

_BLOCK = 128


def suppress(boxes: Tensor, scores: Tensor, groups: Tensor, threshold: float, limit: int) -> Tensor:
    """Apply NMS to (B, N, 4) boxes. Returns (B, limit) indices, best first, and then -1."""
    order = scores.argsort(dim=1, descending=True, stable=True)
    boxes = boxes.gather(1, order[..., None].expand_as(boxes)).contiguous()
    kept = order.new_full((len(boxes), limit), -1, dtype=torch.int32)
    ranked = boxes, groups.gather(1, order).int().contiguous(), kept, order.shape[1]
    with torch.cuda.device_of(boxes):
        suppress_kernel[(len(boxes),)](*ranked, limit, threshold, BLOCK=_BLOCK, num_warps=8)
    return order.gather(1, kept.clamp(min=0).long()).where(kept >= 0, -1)


@triton.jit(do_not_specialize=["count", "limit"])
def suppress_kernel(
    boxes: tl.tensor,
    groups: tl.tensor,
    kept: tl.tensor,
    count: tl.tensor,
    limit: tl.tensor,
    threshold: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Go through one image's ranked boxes a block at a time, and list the ranks that are kept."""
    image, lane = tl.program_id(0), tl.arange(0, BLOCK)
    boxes += 4 * image * count
    groups += image * count
    kept += image * limit
    first, total = 0, 0
    while (first < count) & (total < limit):
        alive = first + lane < count
        own = _read(boxes, groups, first + lane, alive)
        compared = 0
        while compared < total:
            listed = compared + lane < total
            better = _read(boxes, groups, tl.load(kept + compared + lane, listed, 0), listed)
            alive = alive & _unopposed(_overlap(better, own, threshold), listed)
            compared += BLOCK

        suppresses = _overlap(own, own, threshold) & (lane[:, None] < lane[None, :])
        # Each round settles at least one more box, and most blocks settle in two or three.
        survivors, changes = alive, 1
        while changes > 0:
            settled = alive & _unopposed(suppresses, survivors)
            changes = tl.sum((settled != survivors).to(tl.int32))
            survivors = settled
        places = total + tl.cumsum(survivors.to(tl.int32), 0) - 1
        tl.store(kept + places, first + lane, survivors & (places < limit))
        total += tl.sum(survivors.to(tl.int32))
        first += BLOCK
        tl.debug_barrier()  # Other threads read that list next.


@triton.jit
def _read(boxes: tl.tensor, groups: tl.tensor, rows: tl.tensor, mask: tl.tensor) -> tl.tuple:
    return (
        tl.load(boxes + 4 * rows, mask, 0.0),
        tl.load(boxes + 4 * rows + 1, mask, 0.0),
        tl.load(boxes + 4 * rows + 2, mask, 0.0),
        tl.load(boxes + 4 * rows + 3, mask, 0.0),
        tl.load(groups + rows, mask, 0),
    )


@triton.jit
def _overlap(a: tl.tuple, b: tl.tuple, threshold: tl.tensor) -> tl.tensor:
    """Whether each box of `a`, by row, overlaps each of `b` in its group by over the threshold."""
    width = tl.minimum(a[2][:, None], b[2][None, :]) - tl.maximum(a[0][:, None], b[0][None, :])
    height = tl.minimum(a[3][:, None], b[3][None, :]) - tl.maximum(a[1][:, None], b[1][None, :])
    shared = tl.maximum(width, 0.0) * tl.maximum(height, 0.0)
    both = ((a[2] - a[0]) * (a[3] - a[1]))[:, None] + ((b[2] - b[0]) * (b[3] - b[1]))[None, :]
    return (shared > threshold * (both - shared)) & (a[4][:, None] == b[4][None, :])


@triton.jit
def _unopposed(suppresses: tl.tensor, standing: tl.tensor) -> tl.tensor:
    """Whether each column is suppressed by none of the rows that stand."""
    return tl.max((suppresses & standing[:, None]).to(tl.int32), 0) == 0
