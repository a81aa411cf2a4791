"""The anchor generator. An anchor's number runs over levels, then rows, columns and shapes."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor

from maskwright.families.rcnn.config import RPNConfig
from maskwright.ops.arguments import upload
from maskwright.ops.exporting import lengths

_HOST = torch.device("cpu")


class Anchors:
    """The anchors over one canvas. Their boxes are worked out from their numbers when needed.

    Their few tables lie on the maps' device; `on_host` is the same anchors on the CPU.
    """

    def __init__(
        self, config: RPNConfig, maps: Sequence[Tensor], strides: Sequence[int], offset: float = 0.5
    ):
        """Lay anchors over the maps. `offset` is where in its cell an anchor is centred."""
        self.offset = offset
        self.shapes_per_cell = len(config.anchor_sizes[0]) * len(config.anchor_ratios)
        self._grids = [(level.shape[3], level.shape[2]) for level in maps]
        level_counts = [columns * rows * self.shapes_per_cell for columns, rows in self._grids]
        self.count = sum(level_counts)
        sides = [
            [(size / ratio**0.5, size * ratio**0.5) for ratio in config.anchor_ratios for size in s]
            for s in config.anchor_sizes
        ]
        self.starts = lengths([sum(level_counts[:level]) for level in range(len(maps))], _HOST)
        self.strides = torch.tensor(strides, device=_HOST)
        self.grids = lengths([n for grid in self._grids for n in grid], _HOST).view(-1, 2)
        self.sides = torch.tensor(sides, device=_HOST)  # (levels, shapes, 2)
        self.spacings = self.strides[:, None].repeat(1, 2)  # (levels, 2)
        self.adjust()
        self.on_host, self.device = copy.copy(self), maps[0].device
        for table in ("starts", "strides", "grids", "sides", "spacings"):
            setattr(self, table, upload(getattr(self, table), self.device))

    def adjust(self) -> None:
        """Change `sides` and `spacings` to another toolkit's, in a subclass."""

    def locate(self, numbers: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Turn anchor numbers into each one's level, its cell as (column, row), and its shape."""
        levels = torch.bucketize(numbers, self.starts, right=True) - 1
        within = numbers - self.starts[levels]
        cells, columns = within // self.shapes_per_cell, self.grids[levels, 0]
        places = torch.stack([cells % columns, cells // columns], -1)
        return levels, places, within % self.shapes_per_cell

    def boxes(self, numbers: Tensor) -> Tensor:
        """Compute the (..., 4) xyxy boxes, in pixels, of the anchors with these numbers."""
        levels, cells, shapes = self.locate(numbers)
        centres = (cells + self.offset) * self.spacings[levels]
        halves = self.sides[levels, shapes] / 2
        return torch.cat([centres - halves, centres + halves], -1)

    def cover(self, regions: Tensor) -> Tensor:
        """Compute the share of each anchor's area that (B, R) regions cover, as (B, anchors)."""
        shares, regions = [], regions[:, None, None]
        for level, grid in enumerate(self._grids):
            along = []  # for x and y: (B, shapes, cells, R)
            for axis, count in enumerate(grid):
                cells = torch.arange(count, device=regions.device)[:, None]
                centres = (cells + self.offset) * self.spacings[level, axis]
                sides = self.sides[level, :, axis, None, None]
                low = torch.maximum(centres - sides / 2, regions[..., axis])
                high = torch.minimum(centres + sides / 2, regions[..., axis + 2])
                along.append((high - low).clamp(min=0) / sides)
            shares.append(torch.einsum("bsxr,bsyr->byxs", *along).flatten(1))
        return torch.cat(shares, 1)
