"""RoIAlign over all levels of a pyramid in one launch."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from maskwright.ops.arguments import constant
from maskwright.ops.triton.tiles import (
    blank_gradient,
    channels_last,
    interpolate,
    launch,
    neighbours,
    own_tile,
    spread,
)


def align(
    maps: Sequence[Tensor],
    levels: Tensor,
    images: Tensor,
    corners: Tensor,
    bins: tuple[int, int],
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    """Compute RoIAlign over a pyramid with the Triton kernel."""
    # In a tensor, not as arguments, for which Triton would compile again as the sizes vary.
    sizes = constant([level.shape[2:] for level in maps], images)
    places = torch.column_stack([levels, images, sizes.index_select(0, levels)])
    rule = {
        "BINS_Y": bins[0],
        "BINS_X": bins[1],
        "RATIO": max(int(sampling_ratio), 0),
        "ALIGNED": bool(aligned),
    }
    table = _Align.apply(places, corners.contiguous(), rule, *map(channels_last, maps))
    return table.view(len(corners), *bins, table.shape[1]).permute(0, 3, 1, 2)


class _Align(torch.autograd.Function):
    """Autograd function of RoIAlign over a pyramid."""

    @staticmethod
    def forward(
        ctx: Any, places: Tensor, corners: Tensor, rule: dict[str, int], *maps: Tensor
    ) -> Tensor:
        rows = len(corners) * rule["BINS_Y"] * rule["BINS_X"]
        table = maps[0].new_empty((rows, maps[0].shape[1]))
        launch(align_kernel, table, maps, places, corners, **rule, BACKWARD=False)
        ctx.save_for_backward(places, corners)
        ctx.rule, ctx.shapes = rule, [level.shape for level in maps]
        return table

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        sums = tuple(blank_gradient(grad, shape) for shape in ctx.shapes)
        launch(align_kernel, grad.contiguous(), sums, *ctx.saved_tensors, **ctx.rule, BACKWARD=True)
        return None, None, None, *(level.to(grad.dtype) for level in sums)


@triton.jit(do_not_specialize=["rows"])
def align_kernel(
    table: tl.tensor,
    rows: tl.tensor,
    maps: tl.tuple,
    places: tl.tensor,
    corners: tl.tensor,
    BINS_Y: tl.constexpr,
    BINS_X: tl.constexpr,
    RATIO: tl.constexpr,
    ALIGNED: tl.constexpr,
    BACKWARD: tl.constexpr,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Compute RoIAlign from the maps into the table or, with BACKWARD, the maps' gradients.

    A box has a place (level, image, height, width), and xyxy corners in its map's cells.
    """
    row, channel = own_tile(ROWS, COLUMNS)
    inside = (row < rows) & (channel < CHANNELS)
    box = tl.minimum(row, rows - 1) // (BINS_Y * BINS_X)
    level, image = tl.load(places + 4 * box), tl.load(places + 4 * box + 1)
    height, width = tl.load(places + 4 * box + 2), tl.load(places + 4 * box + 3)
    # With the channel added before the choice, the compiler still sees that loads can be wide.
    origin = image * height * width * CHANNELS + channel
    plane = maps[0] + origin
    for number in tl.static_range(1, len(maps)):
        plane = tl.where(level == number, maps[number] + origin, plane)

    along_y = _bin(corners + 4 * box + 1, row // BINS_X % BINS_Y, BINS_Y, RATIO, ALIGNED)
    along_x = _bin(corners + 4 * box, row % BINS_X, BINS_X, RATIO, ALIGNED)
    share = 1 / tl.maximum(along_y[2] * along_x[2], 1.0)
    visits_y, visits_x = _visits(along_y, height, RATIO), _visits(along_x, width, RATIO)
    entries = table + row * CHANNELS + channel
    if BACKWARD:
        value = tl.load(entries, inside, 0.0).to(tl.float32) * share
    else:
        value = tl.zeros((ROWS, COLUMNS), tl.float32)

    visit = 0
    while visit < visits_y * visits_x:
        at_y, kept_y = _sample(along_y, visit // visits_x, height)
        at_x, kept_x = _sample(along_x, visit % visits_x, width)
        y = neighbours(at_y, kept_y, height, width * CHANNELS)
        x = neighbours(at_x, kept_x, width, CHANNELS)
        if BACKWARD:
            spread(plane, y, x, inside & (kept_y & kept_x), value)
        else:
            value += interpolate(plane, y, x, inside & (kept_y & kept_x))
        visit += 1
    if not BACKWARD:
        tl.store(entries, value * share, inside)


@triton.jit
def _bin(
    corner: tl.tensor,
    index: tl.tensor,
    BINS: tl.constexpr,
    RATIO: tl.constexpr,
    ALIGNED: tl.constexpr,
) -> tl.tuple:
    """Return a bin's start, size, sample count and first sample near the map, on one axis."""
    start, end = tl.load(corner), tl.load(corner + 2)
    if ALIGNED:
        start -= 0.5
        extent = end - 0.5 - start
    else:
        extent = tl.maximum(end - start, 1.0)
    # Triton's `/` is approximate, and could change the count.
    size = tl.div_rn(extent, tl.full(extent.shape, BINS, tl.float32))
    start += index.to(tl.float32) * size
    if RATIO > 0:
        count = tl.full(size.shape, RATIO, tl.float32)
        first = tl.full(size.shape, 0, tl.float32)
    else:
        count = tl.maximum(tl.ceil(size), 0.0)
        density = tl.div_rn(count, tl.where(count > 0, size, 1.0))
        first = tl.maximum(tl.floor((-1 - start) * density) - 1, 0.0)
    return start, size, count, first


@triton.jit
def _visits(along: tl.tuple, cells: tl.tensor, RATIO: tl.constexpr) -> tl.tensor:
    """Return the most samples that any row of the tile must visit on one axis."""
    if RATIO > 0:
        visits = RATIO
    else:
        # Adaptive samples lie over half a cell apart, which bounds the work for a vast box.
        on_map = tl.minimum(along[2] - along[3], (2 * cells + 6).to(tl.float32))
        visits = tl.max(tl.maximum(on_map, 0.0)).to(tl.int32)
    return visits


@triton.jit
def _sample(along: tl.tuple, visit: tl.tensor, cells: tl.tensor) -> tl.tuple:
    """Return a sample's position on one axis, and whether it is in its bin and on the map."""
    start, size, count, first = along
    index = first + visit.to(tl.float32)
    position = start + tl.div_rn((index + 0.5) * size, tl.maximum(count, 1.0))
    on_map = (position >= -1) & (position <= cells.to(tl.float32)) & (cells > 0)
    return position, (index < count) & on_map
