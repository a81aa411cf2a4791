"""Deformable convolution as sampling followed by a matrix product.

The samples, or *columns*, are T times the size of the input. So they are made a chunk of pixels at
a time, in a buffer that stays in the cache, and made again in the backward pass.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from maskwright.ops.cpu.compiler import (
    Array,
    array,
    channels_last,
    empty_channels_last,
    helper,
    kernel,
)
from maskwright.ops.cpu.rows import address, blend, dot, spread
from maskwright.ops.cpu.threads import run

CHUNK_ELEMENTS = 1 << 21
# With fewer pixels a matrix product spends its time packing the weights.
CHUNK_MIN_PIXELS = 1024


def convolve(
    features: Tensor,
    y: Tensor,
    x: Tensor,
    offsets: Tensor,
    factors: Tensor | None,
    matrices: Tensor,
) -> Tensor:
    """Compute a deformable convolution on the CPU, as (M, O) rows of output pixels."""
    if factors is None:
        factors = offsets.new_ones(offsets.shape[:3])
    features = features.contiguous(memory_format=torch.channels_last)
    return _Convolve.apply(features, y, x, offsets.contiguous(), factors.contiguous(), matrices)


class _Convolve(torch.autograd.Function):
    """Autograd function of deformable convolution. In-place products keep autocast away."""

    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        ctx.save_for_backward(*inputs)
        features, *taps, matrices = inputs
        groups, outputs, _ = matrices.shape
        sampling = channels_last(features), *map(array, taps)
        out = features.new_empty((len(taps[2]), groups * outputs))
        for pixels, columns in _chunks(features, taps[2]):
            run(_sample, 4 * columns.numel(), *sampling, pixels.start, array(columns))
            products = out[pixels].view(-1, groups, outputs).transpose(0, 1)
            torch.bmm(_by_group(columns, groups), matrices.mT, out=products)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        features, *taps, matrices = ctx.saved_tensors
        groups, outputs, _ = matrices.shape
        sampling = channels_last(features), *map(array, taps)
        grad_features = empty_channels_last(features, features.shape).zero_()
        grad_offsets, grad_factors = torch.zeros_like(taps[2]), torch.zeros_like(taps[3])
        grads = channels_last(grad_features), array(grad_offsets), array(grad_factors)
        grad_matrices = matrices.new_zeros(matrices.shape)
        grad = grad.contiguous()
        for pixels, columns in _chunks(features, taps[2]):
            upstream = grad[pixels].view(-1, groups, outputs).transpose(0, 1)
            work = 4 * columns.numel()
            if ctx.needs_input_grad[-1]:
                run(_sample, work, *sampling, pixels.start, array(columns))
                grad_matrices.baddbmm_(upstream.mT, _by_group(columns, groups))
            if any(ctx.needs_input_grad[:-1]):
                by_group = columns.view(groups, len(columns), columns.shape[1], -1)
                torch.bmm(upstream, matrices, out=by_group.flatten(2))
                grad_columns = array(by_group.permute(1, 2, 0, 3).flatten(2))
                arguments = *sampling, pixels.start, grad_columns, *grads
                run(_sample_backward, 2 * work, *arguments, tasks_per_thread=1)
        return grad_features, None, None, grad_offsets, grad_factors, grad_matrices


def _chunks(features: Tensor, offsets: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Yield chunks of output pixels, each with a reused buffer for its (pixels, T, C) columns."""
    pixels, taps, channels = len(offsets), offsets.shape[2], features.shape[1]
    size = max(CHUNK_MIN_PIXELS, CHUNK_ELEMENTS // (taps * channels))
    buffer = features.new_empty((min(size, pixels), taps, channels))
    for start in range(0, pixels, size):
        yield slice(start, start + size), buffer[: pixels - start]


def _by_group(columns: Tensor, groups: int) -> Tensor:
    """Rearrange (pixels, T, C) columns to (groups, pixels, T * C / groups)."""
    return columns.unflatten(2, (groups, -1)).permute(2, 0, 1, 3).flatten(2)


@helper
def _corner(
    corner: int, y: float, x: float, height: int, width: int
) -> tuple[int, int, float, float, bool]:
    """Return one of a point's four cells: row, column, weights, and whether it is on the map."""
    top, left = np.floor(y), np.floor(x)
    row, column = int(top) + (corner >> 1), int(left) + (corner & 1)
    along_y = y - top if corner >> 1 else top + np.float32(1) - y
    along_x = x - left if corner & 1 else left + np.float32(1) - x
    return (
        row,
        column,
        along_y,
        along_x,
        (row >= 0) & (row < height) & (column >= 0) & (column < width),
    )


@kernel
def _sample(
    task: int,
    tasks: int,
    features: Array,
    rest_y: Array,
    rest_x: Array,
    offsets: Array,
    factors: Array,
    first: int,
    columns: Array,
) -> None:
    """Fill `columns` with the bilinear sample at each offset tap (deformable im2col)."""
    _, height, width, channels = features.shape
    pixels, taps, _ = columns.shape
    depth, row_bytes = channels // offsets.shape[1], channels * features.itemsize
    rows, weights = np.empty(4, np.int64), np.empty(4, features.dtype)
    for index in range(pixels * task // tasks, pixels * (task + 1) // tasks):
        pixel = first + index
        line, q = pixel // len(rest_x), pixel % len(rest_x)
        image, p = line // len(rest_y), line % len(rest_y)
        for share in range(offsets.shape[1]):
            skip = share * depth * features.itemsize
            plane = address(features) + image * height * width * row_bytes + skip
            for u in range(rest_y.shape[1]):
                for v in range(rest_x.shape[1]):
                    tap = u * rest_x.shape[1] + v
                    y = rest_y[p, u] + offsets[pixel, share, tap, 0]
                    x = rest_x[q, v] + offsets[pixel, share, tap, 1]
                    count = 0
                    if -1 <= y < height and -1 <= x < width:
                        for corner in range(4):
                            row, column, along_y, along_x, on = _corner(corner, y, x, height, width)
                            rows[count] = plane + (row * width + column) * row_bytes
                            weights[count] = along_y * along_x * factors[pixel, share, tap]
                            count += on
                    target = address(columns) + (index * taps + tap) * row_bytes + skip
                    blend(target, rows, weights, count, depth)


@kernel
def _sample_backward(
    task: int,
    tasks: int,
    features: Array,
    rest_y: Array,
    rest_x: Array,
    offsets: Array,
    factors: Array,
    first: int,
    grad_columns: Array,
    grad_features: Array,
    grad_offsets: Array,
    grad_factors: Array,
) -> None:
    """Pass the columns' gradient back to the features, offsets and factors (col2im).

    A task owns a vertical strip of the map: its cells, and the taps that land in it.
    """
    _, height, width, channels = features.shape
    pixels, taps, _ = grad_columns.shape
    depth, row_bytes = channels // offsets.shape[1], channels * features.itemsize
    rows, weights = np.empty(4, np.int64), np.empty(4, features.dtype)
    low, high = width * task // tasks, width * (task + 1) // tasks
    zero = features.dtype.type(0)
    for index in range(pixels):
        pixel = first + index
        line, q = pixel // len(rest_x), pixel % len(rest_x)
        image, p = line // len(rest_y), line % len(rest_y)
        for share in range(offsets.shape[1]):
            skip = share * depth * features.itemsize
            for u in range(rest_y.shape[1]):
                for v in range(rest_x.shape[1]):
                    tap = u * rest_x.shape[1] + v
                    y = rest_y[p, u] + offsets[pixel, share, tap, 0]
                    x = rest_x[q, v] + offsets[pixel, share, tap, 1]
                    if not (-1 <= y < height and low - 1 <= x < high):
                        continue
                    factor, own = factors[pixel, share, tap], low <= max(x, 0) < high
                    source = address(grad_columns) + (index * taps + tap) * row_bytes + skip
                    value = slope_y = slope_x = zero
                    count = 0
                    for corner in range(4):
                        row, column, along_y, along_x, on = _corner(corner, y, x, height, width)
                        at = ((image * height + row) * width + column) * row_bytes + skip
                        rows[count] = address(grad_features) + at
                        weights[count] = along_y * along_x * factor
                        count += on and low <= column < high
                        if on and own:
                            match = dot(source, address(features) + at, depth, zero)
                            value += match * along_y * along_x
                            slope_y += match * (along_x if corner >> 1 else -along_x)
                            slope_x += match * (along_y if corner & 1 else -along_y)
                    spread(source, rows, weights, count, depth)
                    if own:
                        grad_offsets[pixel, share, tap, 0] = slope_y * factor
                        grad_offsets[pixel, share, tap, 1] = slope_x * factor
                        grad_factors[pixel, share, tap] = value
