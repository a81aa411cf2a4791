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
        """Estimate the multiply-adds that pooling takes, to decide how many threads to use."""
        return len(self.levels) * self.bin_planes.size * (channels + 16) * 9

    def widest_line(self, channels: int) -> int:
        """Return the widest box, in cells, that is quicker to pool along y first and then x."""
        taps = self.bin_planes.shape[1] * self.cells.shape[2]
        return 0 if self.bin_planes.any() else taps * max(16 // max(channels, 1), 1)


def blank_taps(boxes: int, axes: int, most: int, dtype: Any) -> tuple[Array, Array, Array]:
    """Allocate the counts, cells and weights of `Stencils`, for `add_tap` to fill."""
    shape = (boxes, axes, most)
    return np.zeros(shape[:2], np.int32), np.empty(shape, np.int32), np.empty(shape, dtype)


@helper
def add_tap(
    counts: Array, cells: Array, weights: Array, box: int, axis: int, cell: int, weight: float
) -> None:
    """Append a cell and its weight to a bin's taps, or add to that cell's recent tap.

    Neighbouring samples mostly share cells, so merging saves about half of the reads.
    """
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
    """Pool (planes, C, H, W) maps by the stencils to (K, C, P, Q), with a gradient."""
    return _Pool.apply(stencils, *maps)


def gather(maps: Sequence[Tensor], stencils: Stencils) -> Tensor:
    """Compute the forward pass of `pool`: each bin's weighted sum of cells."""
    channels = maps[0].shape[1]
    out = empty_channels_last(maps[0], (len(stencils.levels), channels, *stencils.bin_planes.shape))
    sources = [channels_last(level) for level in maps]
    arguments = _map_table(sources), stencils, stencils.widest_line(channels), channels_last(out)
    run(_gather, stencils.work(channels), *arguments)
    return out


def scatter(grad: Tensor, shapes: Sequence[Sequence[int]], stencils: Stencils) -> list[Tensor]:
    """Compute the backward pass of `pool`: the gradients of maps with these shapes."""
    grads = [empty_channels_last(grad, shape) for shape in shapes]
    work = stencils.work(grad.shape[1]) + sum(level.numel() for level in grads)
    directory = _map_table([channels_last(level) for level in grads])
    arguments = directory, stencils, stencils.widest_line(grad.shape[1]), channels_last(grad)
    run(_scatter, work, *arguments, tasks_per_thread=2)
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


def _map_table(maps: Sequence[Array]) -> Array:
    """Tabulate each map's address, planes, height and width, for a kernel to read.

    A tuple of maps would compile anew for each length.
    """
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


@helper
def _list_columns(
    taps: tuple[Array, Array, Array], box: int, line: int, row_bytes: int, columns: Array
) -> tuple[Any, Any]:
    """List the addresses of each bin column's x taps in `line`, a buffer of one map row.

    Returns the first cell that the box reads along x, where `line` starts, and how many it spans.
    """
    counts, cells, _ = taps
    bins_y = counts.shape[1] - len(columns)
    first, last = np.int64(1 << 31), np.int64(-1)
    for j in range(len(columns)):
        for tap in range(counts[box, bins_y + j]):
            cell = cells[box, bins_y + j, tap]
            first, last = min(first, cell), max(last, cell)
    for j in range(len(columns)):
        for tap in range(counts[box, bins_y + j]):
            columns[j, tap] = line + (cells[box, bins_y + j, tap] - first) * row_bytes
    return first, last + 1 - first


@helper
def _list_lines(
    corner: int,
    line_bytes: int,
    taps: tuple[Array, Array, Array],
    box: int,
    y: int,
    band: tuple[Any, Any],
    rows: Array,
    products: Array,
) -> int:
    """List the address and weight of each map row that a row of bins reads, and count them."""
    counts, cells, weights = taps
    count = 0
    for tap in range(counts[box, y]):
        line = cells[box, y, tap]
        rows[count], products[count] = corner + line * line_bytes, weights[box, y, tap]
        count += (band[0] <= line) & (line < band[1])
    return count


@helper
def _pool_along_x(
    bins: int,
    row_bytes: int,
    channels: int,
    taps: tuple[Array, Array, Array],
    box: int,
    columns: Array,
    backward: np.bool_,  # A literal would compile this again.
) -> None:
    """Pool one buffered map row along x into a row of bins or, `backward`, spread them to it."""
    counts, _, weights = taps
    bins_y = counts.shape[1] - len(columns)
    for j in range(len(columns)):
        at, count = bins + j * row_bytes, counts[box, bins_y + j]
        if backward:
            spread(at, columns[j], weights[box, bins_y + j], count, channels)
        else:
            blend(at, columns[j], weights[box, bins_y + j], count, channels)


@kernel
def _gather(
    task: int, tasks: int, maps: Array, stencils: Stencils, widest: int, out: Array
) -> None:
    levels, planes, bin_planes, counts, cells, weights = stencils
    boxes, bins_y, bins_x, channels = out.shape
    row_bytes, taps = channels * out.itemsize, (counts, cells, weights)
    most = cells.shape[2] * cells.shape[2]
    rows, products = np.empty(most, np.int64), np.empty(most, out.dtype)
    line = np.empty(widest * channels + 1, out.dtype)
    columns = np.empty((bins_x, cells.shape[2]), np.int64)
    for box in range(boxes * task // tasks, boxes * (task + 1) // tasks):
        level = levels[box]
        start, height, line_bytes = maps[level, 0], maps[level, 2], maps[level, 3] * row_bytes
        band = np.int64(0), height  # A literal would compile the helper again.
        first, span = _list_columns(taps, box, address(line), row_bytes, columns)
        corner = start + planes[box] * height * line_bytes + first * row_bytes
        for i in range(bins_y):
            bins = address(out) + (box * bins_y + i) * bins_x * row_bytes
            if 0 < span <= widest:
                count = _list_lines(corner, line_bytes, taps, box, i, band, rows, products)
                blend(address(line), rows, products, count, span * channels)
                _pool_along_x(bins, row_bytes, channels, taps, box, columns, np.bool_(False))
                continue
            for j in range(bins_x):
                plane = start + (planes[box] + bin_planes[i, j]) * height * line_bytes
                count = _list_rows(
                    plane, line_bytes, row_bytes, taps, box, i, bins_y + j, band, rows, products
                )
                blend(bins + j * row_bytes, rows, products, count, channels)


@kernel
def _scatter(
    task: int, tasks: int, maps: Array, stencils: Stencils, widest: int, grad: Array
) -> None:
    """Zero the maps' gradients, and add each bin's gradient to the cells that it read.

    A task owns a band of lines in every plane, so each cell's sum keeps the boxes' order.
    """
    levels, planes, bin_planes, counts, cells, weights = stencils
    boxes, bins_y, bins_x, channels = grad.shape
    row_bytes, taps = channels * grad.itemsize, (counts, cells, weights)
    most = cells.shape[2] * cells.shape[2]
    rows, products = np.empty(most, np.int64), np.empty(most, grad.dtype)
    line = np.empty(widest * channels + 1, grad.dtype)
    columns = np.empty((bins_x, cells.shape[2]), np.int64)
    for level in range(len(maps)):
        start, height, line_bytes = maps[level, 0], maps[level, 2], maps[level, 3] * row_bytes
        band = low, high = height * task // tasks, height * (task + 1) // tasks
        for plane in range(maps[level, 1]):
            clear(start + (plane * height + low) * line_bytes, (high - low) * line_bytes)
        for box in range(boxes):
            if levels[box] != level:
                continue
            first, span = _list_columns(taps, box, address(line), row_bytes, columns)
            corner = start + planes[box] * height * line_bytes + first * row_bytes
            for i in range(bins_y):
                count = _list_lines(corner, line_bytes, taps, box, i, band, rows, products)
                if not count:
                    continue  # This whole row of bins lies outside the band.
                bins = address(grad) + (box * bins_y + i) * bins_x * row_bytes
                if 0 < span <= widest:
                    clear(address(line), span * row_bytes)
                    _pool_along_x(bins, row_bytes, channels, taps, box, columns, np.bool_(True))
                    spread(address(line), rows, products, count, span * channels)
                    continue
                for j in range(bins_x):
                    plane = start + (planes[box] + bin_planes[i, j]) * height * line_bytes
                    count = _list_rows(
                        plane, line_bytes, row_bytes, taps, box, i, bins_y + j, band, rows, products
                    )
                    spread(bins + j * row_bytes, rows, products, count, channels)
