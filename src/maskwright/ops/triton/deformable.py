"""Deformable RoI pooling: the means of grids of samples, each on a plane of its own."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from maskwright.ops.triton.tiles import (
    blank_gradient,
    channels_last,
    interpolate,
    launch,
    neighbours,
    own_tile,
    read_four,
    spread,
)


def sample_means(
    planes: Tensor, which: Tensor, starts: Tensor, steps: Tensor, samples: int
) -> Tensor:
    """Average each of M grids of bilinear samples, skipping those off the map, to (M, C)."""
    grids = (column.contiguous() for column in (which, starts, steps))
    return _SampleMeans.apply(channels_last(planes), *grids, int(samples))


class _SampleMeans(torch.autograd.Function):
    """Autograd function of deformable RoI pooling."""

    @staticmethod
    def forward(
        ctx: Any, planes: Tensor, which: Tensor, starts: Tensor, steps: Tensor, samples: int
    ) -> Tensor:
        table = planes.new_empty((len(which), planes.shape[1]))
        grids = planes, *planes.shape[2:], which, starts, steps
        launch(means_kernel, table, *grids, None, None, SAMPLES=samples, BACKWARD=False)
        ctx.save_for_backward(planes, which, starts, steps)
        ctx.samples = samples
        return table

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        planes, which, starts, steps = ctx.saved_tensors
        sums = blank_gradient(grad, planes.shape) if ctx.needs_input_grad[0] else None
        slopes = torch.zeros_like(starts) if ctx.needs_input_grad[2] else None
        arguments = planes, *planes.shape[2:], which, starts, steps, sums, slopes
        launch(means_kernel, grad.contiguous(), *arguments, SAMPLES=ctx.samples, BACKWARD=True)
        return None if sums is None else sums.to(grad.dtype), None, slopes, None, None


@triton.jit(do_not_specialize=["rows", "height", "width"])
def means_kernel(
    table: tl.tensor,
    rows: tl.tensor,
    planes: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    which: tl.tensor,
    starts: tl.tensor,
    steps: tl.tensor,
    grad_planes: tl.tensor,
    grad_starts: tl.tensor,
    SAMPLES: tl.constexpr,
    BACKWARD: tl.constexpr,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Average each grid's samples into the table or, with BACKWARD, add up the gradients."""
    row, channel = own_tile(ROWS, COLUMNS)
    inside = (row < rows) & (channel < CHANNELS)
    grid = tl.minimum(row, rows - 1)
    origin = tl.load(which + grid) * height * width * CHANNELS + channel
    along_x = tl.load(starts + 2 * grid), tl.load(steps + 2 * grid)
    along_y = tl.load(starts + 2 * grid + 1), tl.load(steps + 2 * grid + 1)
    share = 1 / tl.maximum(_count(along_y, height, SAMPLES) * _count(along_x, width, SAMPLES), 1.0)
    entries = table + row * CHANNELS + channel
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    slope_x, slope_y = total, total
    if BACKWARD:
        value = tl.load(entries, inside, 0.0).to(tl.float32) * share

    for down in range(SAMPLES):
        at_y, kept_y = _sample(along_y, down, height)
        y = neighbours(at_y, kept_y, height, width.to(tl.int64) * CHANNELS)
        for across in range(SAMPLES):
            at_x, kept_x = _sample(along_x, across, width)
            x = neighbours(at_x, kept_x, width, CHANNELS)
            mask = inside & (kept_y & kept_x)
            if not BACKWARD:
                total += interpolate(planes + origin, y, x, mask)
            if grad_planes is not None:
                spread(grad_planes + origin, y, x, mask, value)
            if grad_starts is not None:
                top_left, top_right, low_left, low_right = read_four(planes + origin, y, x, mask)
                slope_x += (top_right - top_left) * (1 - y[2]) + (low_right - low_left) * y[2]
                slope_y += (low_left - top_left) * (1 - x[2]) + (low_right - top_right) * x[2]

    if not BACKWARD:
        tl.store(entries, total * share, inside)
    if grad_starts is not None:
        # The programs that hold the row's other channels add to the same two numbers.
        by_x, by_y = tl.sum(slope_x * value, 1)[:, None], tl.sum(slope_y * value, 1)[:, None]
        tl.atomic_add(grad_starts + 2 * row, by_x, row < rows, sem="relaxed")
        tl.atomic_add(grad_starts + 2 * row + 1, by_y, row < rows, sem="relaxed")


@triton.jit
def _sample(along: tl.tuple, index: tl.tensor, cells: tl.tensor) -> tl.tuple:
    """Return a sample's position on one axis, and whether that is finite and on the map."""
    position = along[0] + along[1] * index
    return position, (position >= -0.5) & (position <= cells.to(tl.float32) - 0.5)


@triton.jit
def _count(along: tl.tuple, cells: tl.tensor, SAMPLES: tl.constexpr) -> tl.tensor:
    count = tl.zeros(along[0].shape, tl.float32)
    for index in range(SAMPLES):
        count += _sample(along, index, cells)[1].to(tl.float32)
    return count
