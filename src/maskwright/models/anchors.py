"""Anchors, and matching them to objects without ever pairing every object with every anchor.

An anchor's number runs over levels, then rows, columns and shapes. A *sheet* is all the anchors
of one shape on one level.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from maskwright.models import boxes
from maskwright.models.architecture import ProposerShape
from maskwright.ops.exporting import lengths

FOREGROUND_IOU, BACKGROUND_IOU = 0.7, 0.3
_OBJECTS_AT_ONCE = 256


class Anchors:
    """The anchors over one canvas. Their boxes are worked out from their numbers when needed."""

    def __init__(self, shape: ProposerShape, maps: Sequence[Tensor], strides: Sequence[int]):
        self.device, self.offset = maps[0].device, shape.anchor_offset
        self.shapes_per_cell = len(shape.anchor_sizes[0]) * len(shape.anchor_ratios)
        self.level_counts = [m.shape[2] * m.shape[3] * self.shapes_per_cell for m in maps]
        self.count = sum(self.level_counts)
        self._grids = [(m.shape[3], m.shape[2]) for m in maps]
        starts = [sum(self.level_counts[:level]) for level in range(len(maps))]
        sides = [
            [(size / ratio**0.5, size * ratio**0.5) for ratio in shape.anchor_ratios for size in s]
            for s in shape.anchor_sizes
        ]
        self.starts = lengths(starts, self.device)
        self.strides = torch.tensor(strides, device=self.device)
        self.grids = lengths([n for grid in self._grids for n in grid], self.device).view(-1, 2)
        self.sides = torch.tensor(sides, device=self.device)  # (levels, shapes, 2)
        if shape.whole_anchors:
            self.sides = (self.sides / 2).round() * 2
        self.spacings = self.strides[:, None].expand(-1, 2)  # (levels, 2)
        if shape.anchors_span_canvas:
            self.spacings = self.grids[0] * strides[0] // self.grids

    def locate(self, numbers: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each anchor's level, its cell as (column, row), and its shape."""
        levels = torch.bucketize(numbers, self.starts, right=True) - 1
        within = numbers - self.starts[levels]
        cells, columns = within // self.shapes_per_cell, self.grids[levels, 0]
        places = torch.stack([cells % columns, cells // columns], 1)
        return levels, places, within % self.shapes_per_cell

    def boxes(self, numbers: Tensor) -> Tensor:
        levels, cells, shapes = self.locate(numbers)
        centres = (cells + self.offset) * self.spacings[levels]
        halves = self.sides[levels, shapes] / 2
        return torch.cat([centres - halves, centres + halves], 1)

    def match(self, objects: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For every anchor: its highest IoU, that object, and whether it is some object's best.

        IoUs below BACKGROUND_IOU may be reported too low.
        """
        overlap = torch.zeros(self.count, device=self.device)
        matched = torch.zeros_like(overlap, dtype=torch.long)
        favourite = torch.zeros_like(matched)
        for first in range(0, len(objects), _OBJECTS_AT_ONCE):
            some = objects[first : first + _OBJECTS_AT_ONCE]
            owners, numbers = self._nearby(some)
            ious = boxes.iou(some[owners], self.boxes(numbers))
            overlap.scatter_reduce_(0, numbers, ious, "amax")
            winners = torch.where(ious == overlap[numbers], owners + first, 0)
            matched.scatter_reduce_(0, numbers, winners, "amax")
            best = ious.new_zeros(len(some)).scatter_reduce_(0, owners, ious, "amax")
            favourite.index_add_(0, numbers, ((ious == best[owners]) & (ious > 0)).long())
        return overlap, matched, favourite > 0

    def cover(self, regions: Tensor) -> Tensor:
        """The share of every anchor that lies in the regions, summed over them."""
        shares = []
        for level, grid in enumerate(self._grids):
            along = []  # for x and y: (shapes, cells, regions)
            for axis, count in enumerate(grid):
                cells = torch.arange(count, device=self.device)[:, None]
                centres = (cells + self.offset) * self.spacings[level, axis]
                sides = self.sides[level, :, axis, None, None]
                low = torch.maximum(centres - sides / 2, regions[:, axis])
                high = torch.minimum(centres + sides / 2, regions[:, axis + 2])
                along.append((high - low).clamp(min=0) / sides)
            shares.append(torch.einsum("sxr,syr->yxs", *along).flatten())
        return torch.cat(shares)

    def _nearby(self, objects: Tensor) -> tuple[Tensor, Tensor]:
        """Pairs of object and anchor: on each sheet the nearest anchor, and all those close
        enough to reach BACKGROUND_IOU."""
        centres = ((objects[:, :2] + objects[:, 2:]) / 2)[:, None, None]
        sides = (objects[:, 2:] - objects[:, :2])[:, None, None]  # to (objects, levels, shapes, 2)
        both_areas = sides.prod(-1, keepdim=True) + self.sides.prod(-1, keepdim=True)
        least_area = both_areas * BACKGROUND_IOU / (1 + BACKGROUND_IOU)
        widest = torch.minimum(sides, self.sides)
        least_overlap = least_area / widest.flip(-1)
        reach = torch.where(least_overlap <= widest, (sides + self.sides) / 2 - least_overlap, 0)

        spacings, last = self.spacings[:, None], self.grids[:, None] - 1
        middle, reach = centres / spacings - self.offset, reach / spacings
        low = torch.minimum((middle - reach).ceil(), middle.round()).long().clamp(min=0)
        high = torch.maximum((middle + reach).floor(), middle.round()).long().clamp(min=0)
        low, high = torch.minimum(low, last).view(-1, 2), torch.minimum(high, last).view(-1, 2)

        spans = high - low + 1
        counts = spans.prod(1)
        windows = torch.repeat_interleave(counts)
        places = torch.arange(len(windows), device=self.device)
        places -= (counts.cumsum(0) - counts)[windows]
        columns = low[windows, 0] + places % spans[windows, 0]
        rows = low[windows, 1] + places // spans[windows, 0]
        sheets, shapes = windows // self.shapes_per_cell, windows % self.shapes_per_cell
        owners, levels = sheets // len(self._grids), sheets % len(self._grids)
        cells = rows * self.grids[levels, 0] + columns
        return owners, self.starts[levels] + cells * self.shapes_per_cell + shapes
