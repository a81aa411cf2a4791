"""Position-sensitive and deformable RoI pooling on the CPU, by way of `separable`."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from maskwright.ops.cpu.compiler import Array, array, dtype_of, kernel
from maskwright.ops.cpu.separable import Stencils, add_tap, blank_taps, gather, pool, scatter
from maskwright.ops.cpu.threads import run
from maskwright.ops.reference import Taps

_X, _Y, _NEITHER = 0, 1, -1


def window_means(planes: Tensor, firsts: Tensor, bin_planes: Tensor, y: Taps, x: Taps) -> Tensor:
    """Average each bin's window of its own plane. Unused taps must come last."""
    bins, most = y.cells.shape[1], max(y.cells.shape[2], x.cells.shape[2])
    counts, cells, weights = blank_taps(len(firsts), sum(bin_planes.shape), most, dtype_of(planes))
    for axes, taps in ((slice(bins), y), (slice(bins, None), x)):
        counts[:, axes] = array((taps.cells >= 0).sum(2))
        cells[:, axes, : taps.cells.shape[2]] = array(taps.cells)
        weights[:, axes, : taps.cells.shape[2]] = array(taps.weights)
    levels = np.zeros(len(firsts), np.int64)
    return pool(
        [planes], Stencils(levels, array(firsts), array(bin_planes), counts, cells, weights)
    )


def sample_means(
    planes: Tensor, which: Tensor, starts: Tensor, steps: Tensor, samples: int
) -> Tensor:
    """Average each of M grids of bilinear samples, to (M, C), as a box of one bin each."""
    return _SampleMeans.apply(planes, starts, array(which), array(steps), int(samples)).flatten(1)


class _SampleMeans(torch.autograd.Function):
    """Autograd function of deformable RoI pooling."""

    @staticmethod
    def forward(
        ctx: Any, planes: Tensor, starts: Tensor, which: Array, steps: Array, samples: int
    ) -> Tensor:
        ctx.save_for_backward(planes, starts)
        ctx.grids = which, steps, samples
        ctx.stencils = _stencils(planes, starts, *ctx.grids, slope_along=_NEITHER)
        return gather([planes], ctx.stencils)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        planes, starts = ctx.saved_tensors
        grad_planes = grad_starts = None
        if ctx.needs_input_grad[0]:
            (grad_planes,) = scatter(grad, [planes.shape], ctx.stencils)
        if ctx.needs_input_grad[1]:
            slopes = (
                gather([planes], _stencils(planes, starts, *ctx.grids, slope_along=axis))
                for axis in (_X, _Y)
            )
            grad_starts = torch.stack([slope.mul_(grad).sum((1, 2, 3)) for slope in slopes], 1)
        return grad_planes, grad_starts, None, None, None


def _stencils(
    planes: Tensor, starts: Tensor, which: Array, steps: Array, samples: int, *, slope_along: int
) -> Stencils:
    taps = blank_taps(len(which), 2, 2 * samples, steps.dtype)
    arguments = array(starts), steps, *planes.shape[2:], samples, slope_along, *taps
    run(_find_taps, 128 * samples * len(which), *arguments)
    return Stencils(np.zeros_like(which), which, np.zeros((1, 1), np.int64), *taps)


@kernel
def _find_taps(
    task: int,
    tasks: int,
    starts: Array,
    steps: Array,
    height: int,
    width: int,
    samples: int,
    slope_along: int,
    counts: Array,
    cells: Array,
    weights: Array,
) -> None:
    """Fill in the taps that average each grid's samples, or that give that mean's derivative."""
    real = weights.dtype.type
    for grid in range(len(starts) * task // tasks, len(starts) * (task + 1) // tasks):
        for axis in range(2):
            side, size = (_Y, height) if axis == 0 else (_X, width)
            kept = 0
            for sample in range(samples):
                position = starts[grid, side] + real(sample) * steps[grid, side]
                if not -0.5 <= position <= size - 0.5:
                    continue
                kept += 1
                cell = int(position)
                fraction = position - real(cell) if 0 < position < size - 1 else real(0)
                lower, upper = real(1) - fraction, fraction
                if side == slope_along:
                    lower, upper = real(-1 if fraction > 0 else 0), real(1)
                add_tap(counts, cells, weights, grid, axis, cell, lower)
                if fraction > 0:
                    add_tap(counts, cells, weights, grid, axis, cell + 1, upper)
            for tap in range(counts[grid, axis]):
                weights[grid, axis, tap] /= real(kept)
