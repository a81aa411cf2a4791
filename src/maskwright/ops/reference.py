"""What the PyTorch references share: weighted sums of map cells, in bounded memory.

A *table* is a feature map with a row for each cell. *Taps* are the cells along one axis that an
output reads, with their weights; a cell of -1 reads nothing.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

CHUNK_ELEMENTS = 1 << 24


class Taps(NamedTuple):
    """The map cells that a sample reads, and their weights."""

    cells: Tensor  # (..., T) int64
    weights: Tensor  # (..., T)


def table_of(maps: Sequence[Tensor]) -> Tensor:
    """Flatten (N, C, H, W) maps into one table with a row for each cell, and a last of zeros."""
    rows = [level.permute(0, 2, 3, 1).flatten(0, 2) for level in maps]
    return torch.cat([*rows, maps[0].new_zeros((1, maps[0].shape[1]))])


def weighted_cells(table: Tensor, first: Tensor, width: Tensor | int, y: Taps, x: Taps) -> Tensor:
    """Sum the table's cells, weighted by each pair of a y tap and an x tap.

    The map starts at row `first` and is `width` cells wide; both broadcast against the taps. The
    result is (..., C).
    """
    rows = (first + y.cells * width)[..., :, None] + x.cells[..., None, :]
    on_map = (y.cells >= 0)[..., :, None] & (x.cells >= 0)[..., None, :]
    rows = rows.where(on_map, len(table) - 1).flatten(-2)
    weights = (y.weights[..., :, None] * x.weights[..., None, :]).flatten(-2)
    values = table.index_select(0, rows.flatten()).view(*rows.shape, table.shape[1])
    return (values * weights[..., None]).sum(-2)


def clipped_taps(samples: Tensor, kept: Tensor, size: Tensor | int) -> Taps:
    """Find the cells and weights that interpolate the `kept` samples, clipped to the map.

    The upper neighbour is the ceiling, so a sample at an integer has no gradient.
    """
    samples = samples.where(kept, 0).clamp(min=0).clamp(max=size - 1)
    lower, upper = samples.detach().floor(), samples.detach().ceil()
    fraction = (samples - lower) * (upper - lower)
    cells = torch.cat([lower.where(kept, -1), upper.where(kept, -1)], -1).long()
    return Taps(cells, torch.cat([1 - fraction, fraction], -1))


def divided(values: Tensor, divisor: int) -> Tensor:
    """Divide exactly. A GPU would multiply by a Python number's reciprocal, which moves bins."""
    return values / values.new_full((), divisor)


def in_chunks(function: Callable[..., Tensor], elements_each: int, *items: Tensor) -> Tensor:
    """Apply `function` to the items in chunks, with gradient checkpointing, to bound memory."""
    size = max(1, CHUNK_ELEMENTS // max(1, elements_each))
    if len(items[0]) <= size:
        return function(*items)
    chunks = zip(*(tensor.split(size) for tensor in items), strict=True)
    return torch.cat(
        [
            checkpoint(function, *chunk, use_reentrant=False, preserve_rng_state=False)
            for chunk in chunks
        ]
    )
