"""What the kernels share: the launch, a program's tile, and bilinear reads and writes."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_TILE, _MAX_CHANNELS = 1024, 128
"""The values and most channels in a tile, so that a thread loads 16 bytes of a half type."""


def launch(kernel: Any, table: Tensor, *arguments: object, **constants: object) -> None:
    """Run `kernel(table, rows, *arguments)` over the tiles of a contiguous (rows, C) table."""
    if not table.numel():
        return
    rows, channels = table.shape
    across = min(triton.next_power_of_2(channels), _MAX_CHANNELS)
    tile = {"CHANNELS": channels, "ROWS": _TILE // across, "COLUMNS": across}
    grid = triton.cdiv(rows, tile["ROWS"]), triton.cdiv(channels, across)
    # Triton launches on the current card. A fused multiply-add would move samples across edges.
    with torch.cuda.device_of(table):
        kernel[grid](table, rows, *arguments, **constants, **tile, enable_fp_fusion=False)


def channels_last(features: Tensor) -> Tensor:
    return features.contiguous(memory_format=torch.channels_last)


def blank_gradient(like: Tensor, shape: torch.Size) -> Tensor:
    """Allocate channels-last float32 zeros, to add a gradient up in."""
    images, channels, height, width = shape
    zeros = like.new_zeros((images, height, width, channels), dtype=torch.float32)
    return zeros.permute(0, 3, 1, 2)


@triton.jit
def own_tile(ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tl.tuple:
    """Return the row indices (ROWS, 1) and channel indices (1, COLUMNS) of this program's tile."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    return row, tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def neighbours(
    position: tl.tensor, kept: tl.tensor, size: tl.tensor, stride: tl.tensor
) -> tl.tuple:
    """Return the offsets of the two cells around a position, and the second one's weight.

    The position is clipped to the map. At an integer both are the same cell, so its slope is zero.
    """
    last = (size - 1).to(tl.float32)
    position = tl.minimum(tl.maximum(tl.where(kept, position, 0.0), 0.0), last)
    lower = tl.floor(position)
    return lower.to(tl.int64) * stride, tl.ceil(position).to(tl.int64) * stride, position - lower


@triton.jit
def read_four(plane: tl.tensor, y: tl.tuple, x: tl.tuple, mask: tl.tensor) -> tl.tuple:
    """Load the four cells around a sample, row by row. `y` and `x` come from `neighbours`."""
    return (
        tl.load(plane + (y[0] + x[0]), mask, 0.0).to(tl.float32),
        tl.load(plane + (y[0] + x[1]), mask, 0.0).to(tl.float32),
        tl.load(plane + (y[1] + x[0]), mask, 0.0).to(tl.float32),
        tl.load(plane + (y[1] + x[1]), mask, 0.0).to(tl.float32),
    )


@triton.jit
def interpolate(plane: tl.tensor, y: tl.tuple, x: tl.tuple, mask: tl.tensor) -> tl.tensor:
    """Interpolate bilinearly between the four cells around a sample."""
    top_left, top_right, bottom_left, bottom_right = read_four(plane, y, x, mask)
    top = top_left * (1 - x[2]) + top_right * x[2]
    bottom = bottom_left * (1 - x[2]) + bottom_right * x[2]
    return top * (1 - y[2]) + bottom * y[2]


@triton.jit
def spread(plane: tl.tensor, y: tl.tuple, x: tl.tuple, mask: tl.tensor, value: tl.tensor) -> None:
    """Add `value` to the four cells around a sample, by their bilinear weights."""
    top, bottom = value * (1 - y[2]), value * y[2]
    right, below = x[2] > 0, y[2] > 0
    tl.atomic_add(plane + (y[0] + x[0]), top * (1 - x[2]), mask, sem="relaxed")
    tl.atomic_add(plane + (y[0] + x[1]), top * x[2], mask & right, sem="relaxed")
    tl.atomic_add(plane + (y[1] + x[0]), bottom * (1 - x[2]), mask & below, sem="relaxed")
    tl.atomic_add(plane + (y[1] + x[1]), bottom * x[2], mask & (below & right), sem="relaxed")
