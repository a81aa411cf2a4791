"""RoIPool's kernels."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from maskwright.ops.cpu.compiler import (
    CACHE_LINE,
    Array,
    array,
    channels_last,
    empty_channels_last,
    kernel,
)
from maskwright.ops.cpu.rows import address, clear, greatest
from maskwright.ops.cpu.threads import run


def window_maxima(features: Tensor, images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Max-pool windows, given as (K, P, 2) and (K, Q, 2) ranges, to (K, C, P, Q)."""
    return _WindowMaxima.apply(features, array(images), array(rows), array(columns))


class _WindowMaxima(torch.autograd.Function):
    """Autograd function of RoIPool."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, images: Array, rows: Array, columns: Array) -> Tensor:
        shape = (len(images), features.shape[1], rows.shape[1], columns.shape[1])
        out = empty_channels_last(features, shape)
        maxima = channels_last(out)
        ctx.argmax, ctx.shape = np.empty(maxima.shape, np.int32), features.shape
        arguments = channels_last(features), images, rows, columns, maxima, ctx.argmax
        run(_find_maxima, 8 * out.numel(), *arguments)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        out = empty_channels_last(grad, ctx.shape).zero_()
        arguments = channels_last(grad), ctx.argmax, channels_last(out)
        run(_scatter_to_argmax, 8 * grad.numel(), *arguments, tasks_per_thread=1)
        return out, None, None, None


@kernel
def _find_maxima(
    task: int,
    tasks: int,
    features: Array,
    images: Array,
    rows: Array,
    columns: Array,
    out: Array,
    argmax: Array,
) -> None:
    _, height, width, channels = features.shape
    boxes, bins_y, bins_x, _ = out.shape
    row_bytes = channels * out.itemsize
    cells = np.empty(height * width, np.int64)
    for box in range(boxes * task // tasks, boxes * (task + 1) // tasks):
        for i in range(bins_y):
            for j in range(bins_x):
                count = 0
                for y in range(rows[box, i, 0], rows[box, i, 1]):
                    for x in range(columns[box, j, 0], columns[box, j, 1]):
                        cells[count] = (images[box] * height + y) * width + x
                        count += 1
                index = (box * bins_y + i) * bins_x + j
                target = address(out) + index * row_bytes
                winner = address(argmax) + index * channels * argmax.itemsize
                greatest(target, winner, features, cells, count, channels)
                if not count:
                    clear(target, row_bytes)


@kernel
def _scatter_to_argmax(task: int, tasks: int, grad: Array, argmax: Array, out: Array) -> None:
    """Add each bin's gradient to the cell that held its maximum.

    A task owns some channels, so each cell's sum keeps the boxes' order.
    """
    channels = grad.shape[3]
    line = CACHE_LINE // grad.itemsize  # Threads that shared one would pass it back and forth.
    lines = (channels + line - 1) // line
    low = lines * task // tasks * line
    high = min(channels, lines * (task + 1) // tasks * line)
    sources, cells, targets = grad.flat, argmax.flat, out.flat
    for index in range(grad.shape[0] * grad.shape[1] * grad.shape[2]):
        for channel in range(low, high):
            at = np.uint64(index * channels + channel)
            if cells[at] >= 0:
                targets[np.uint64(cells[at] * channels + channel)] += sources[at]
