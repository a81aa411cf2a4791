"""Pooling in which a cell's weight is a weight for its row times a weight for its column.

RoIAlign, position-sensitive and deformable pooling are all of this kind. They differ only in their
*taps*: the cells that each bin reads along an axis, with their weights. A *plane* is one
(H, W, C) image of a map.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from maskwright.ops.cpu.compiler import (
    Array,
    channels_last,
    empty_channels_last,
    helper,
    kernel,
)
from maskwright.ops.cpu.rows import address, blend, clear, spread
from maskwright.ops.cpu.threads import run


class Stencils(NamedTuple):
    """The cells and weights that K boxes of P x Q bins read. The kernels trust each index."""

    levels: Array  # (K,) the map of each box
    planes: Array  # (K,) its first plane in that map
    bin_planes: Array  # (P, Q) what each bin adds to that plane
    counts: Array  # (K, P + Q) int32: the taps in use, for the rows of bins and then the columns
    cells: Array  # (K, P + Q, T) int32
    weights: Array  # (K, P + Q, T)

    def work(self, channels: int) -> int:
        return len(self.levels) * self.bin_planes.size * (channels + 16) * 9


def blank_taps(boxes: int, axes: int, most: int, dtype: Any) -> tuple[Array, Array, Array]:
    """Counts, cells and weights for `Stencils`, to be filled by `add_tap`."""
    shape = (boxes, axes, most)
    return np.zeros(shape[:2], np.int32), np.empty(shape, np.int32), np.empty(shape, dtype)


@helper
def add_tap(
    counts: Array, cells: Array, weights: Array, box: int, axis: int, cell: int, weight: float
) -> None:
    """Neighbouring samples mostly share cells; merging them saves about half of the reads."""
    count = counts[box, axis]
    if count > 0 and cells[box, axis, count - 1] == cell:
        weights[box, axis, count - 1] += weight
    elif count > 1 and cells[box, axis, count - 2] == cell:
        weights[box, axis, count - 2] += weight
    elif count < cells.shape[2]:
        cells[box, axis, count] = cell
        weights[box, axis, count] = weight
        counts[box, axis] = count + 1


def pool(maps: Sequence[Tensor], stencils: Stencils) -> Tensor:
    """(K, C, P, Q) from (planes, C, H, W) maps, with a gradient for the maps."""
    return _Pool.apply(stencils, *maps)


def gather(maps: Sequence[Tensor], stencils: Stencils) -> Tensor:
    """`pool` without a gradient."""
    channels = maps[0].shape[1]
    out = empty_channels_last(maps[0], (len(stencils.levels), channels, *stencils.bin_planes.shape))
    sources = [channels_last(level) for level in maps]
    run(_gather, stencils.work(channels), _directory(sources), stencils, channels_last(out))
    return out


def scatter(grad: Tensor, shapes: Sequence[Sequence[int]], stencils: Stencils) -> list[Tensor]:
    """The gradients of maps with these shapes."""
    grads = [empty_channels_last(grad, shape) for shape in shapes]
    work = stencils.work(grad.shape[1]) + sum(level.numel() for level in grads)
    directory = _directory([channels_last(level) for level in grads])
    run(_scatter, work, directory, stencils, channels_last(grad), tasks_per_thread=2)
    return grads


class _Pool(torch.autograd.Function):
    """Autograd function of separable pooling over a pyramid."""

    @staticmethod
    def forward(ctx: Any, stencils: Stencils, *maps: Tensor) -> Tensor:
        ctx.stencils, ctx.shapes = stencils, [level.shape for level in maps]
        return gather(maps, stencils)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, *scatter(grad, ctx.shapes, ctx.stencils)


def _directory(maps: Sequence[Array]) -> Array:
    """Address, planes, height and width of each map. A tuple would compile anew for each length."""
    return np.array([(level.ctypes.data, *level.shape[:3]) for level in maps], np.int64)


@helper
def _list_rows(
    plane: int,
    line_bytes: int,
    row_bytes: int,
    taps: tuple[Array, Array, Array],
    box: int,
    y: int,
    x: int,
    band: tuple[Any, Any],
    rows: Array,
    products: Array,
) -> int:
    """List the address and weight of each cell that a bin reads in a band of lines, and count them.

    Unsigned indices skip the test for negative ones. And the loop is flat because LLVM would
    vectorise an inner one, at some cost, for its three or four turns.
    """
    counts, cells, weights = taps
    k, down, across, one = np.uint64(box), np.uint64(y), np.uint64(x), np.uint64(1)
    a = b = count = np.uint64(0)
    columns = np.uint64(counts[k, across])
    for _ in range(counts[k, down] * counts[k, across]):
        line = cells[k, down, a]
        rows[count] = plane + line * line_bytes + cells[k, across, b] * row_bytes
        products[count] = weights[k, down, a] * weights[k, across, b]
        count += np.uint64((band[0] <= line) & (line < band[1]))
        b += one
        if b == columns:
            a, b = a + one, b - columns
    return int(count)


@kernel
def _gather(task: int, tasks: int, maps: Array, stencils: Stencils, out: Array) -> None:
    levels, planes, bin_planes, counts, cells, weights = stencils
    boxes, bins_y, bins_x, channels = out.shape
    row_bytes, taps = channels * out.itemsize, (counts, cells, weights)
    most = cells.shape[2] * cells.shape[2]
    rows, products = np.empty(most, np.int64), np.empty(most, out.dtype)
    for box in range(boxes * task // tasks, boxes * (task + 1) // tasks):
        level = levels[box]
        start, height, line_bytes = maps[level, 0], maps[level, 2], maps[level, 3] * row_bytes
        band = np.int64(0), height  # A literal would compile the helper again.
        for i in range(bins_y):
            for j in range(bins_x):
                plane = start + (planes[box] + bin_planes[i, j]) * height * line_bytes
                count = _list_rows(
                    plane, line_bytes, row_bytes, taps, box, i, bins_y + j, band, rows, products
                )
                target = address(out) + ((box * bins_y + i) * bins_x + j) * row_bytes
                blend(target, rows, products, count, channels)


@kernel
def _scatter(task: int, tasks: int, maps: Array, stencils: Stencils, grad: Array) -> None:
    """A task owns a band of lines in every plane, so each cell's sum keeps the boxes' order."""
    levels, planes, bin_planes, counts, cells, weights = stencils
    boxes, bins_y, bins_x, channels = grad.shape
    row_bytes, taps = channels * grad.itemsize, (counts, cells, weights)
    most = cells.shape[2] * cells.shape[2]
    rows, products = np.empty(most, np.int64), np.empty(most, grad.dtype)
    for level in range(len(maps)):
        start, height, line_bytes = maps[level, 0], maps[level, 2], maps[level, 3] * row_bytes
        band = low, high = height * task // tasks, height * (task + 1) // tasks
        for plane in range(maps[level, 1]):
            clear(start + (plane * height + low) * line_bytes, (high - low) * line_bytes)
        for box in range(boxes):
            if levels[box] != level:
                continue
            for i in range(bins_y):
                for tap in range(counts[box, i]):
                    if low <= cells[box, i, tap] < high:
                        break
                else:
                    continue  # This whole row of bins lies outside the band.
                for j in range(bins_x):
                    plane = start + (planes[box] + bin_planes[i, j]) * height * line_bytes
                    count = _list_rows(
                        plane, line_bytes, row_bytes, taps, box, i, bins_y + j, band, rows, products
                    )
                    source = address(grad) + ((box * bins_y + i) * bins_x + j) * row_bytes
                    spread(source, rows, products, count, channels)
