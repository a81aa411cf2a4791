"""The anchor matcher (torchvision's `Matcher`): anchors to ground-truth boxes by IoU, sparsely.

A *sheet* is all the anchors of one shape on one level. An object can only match those in a small
*window* on each sheet. The host works out the windows, and so knows how many pairs there are; the
device lists the pairs and measures them. For a static batch, a Triton kernel walks the windows.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from maskwright.families.rcnn.proposals.anchors import Anchors
from maskwright.models import boxes
from maskwright.ops.arguments import upload
from maskwright.ops.backends import backend_for

FOREGROUND_IOU, BACKGROUND_IOU = 0.7, 0.3
_OBJECTS_AT_ONCE = 256


class Matches(NamedTuple):
    """What anchor matching found. Each field is (B, anchors)."""

    overlap: Tensor
    """The highest IoU with any object. One below BACKGROUND_IOU may be reported too low."""
    objects: Tensor
    """That object's row."""
    is_best: Tensor
    """Whether it is some object's best anchor: torchvision's low-quality match."""


def match(anchors: Anchors, objects: Tensor) -> Matches:
    """Match anchors to (B, N, 4) ground-truth boxes, on the host or in a static batch."""
    if backend_for("match_anchors", objects.device) == "triton":
        return _match_by_kernel(anchors, objects)
    device = anchors.device
    overlap = torch.zeros(len(objects) * anchors.count, device=device)
    # Floats, since MPS can't scatter 64-bit integers.
    matched, is_best = torch.zeros_like(overlap), torch.zeros_like(overlap)
    present = boxes.has_area(objects).nonzero()
    for first in range(0, len(present), _OBJECTS_AT_ONCE):
        places = present[first : first + _OBJECTS_AT_ONCE]
        some = objects[places.unbind(1)]
        owners, numbers = _pairs(anchors, _windows(anchors.on_host, some))
        ious = boxes.iou(upload(some, device)[owners], anchors.boxes(numbers))
        images, rows = upload(places, device)[owners].unbind(1)
        numbers += images * anchors.count
        overlap.scatter_reduce_(0, numbers, ious, "amax")
        matched.scatter_reduce_(0, numbers, rows.float() * (ious == overlap[numbers]), "amax")
        best = ious.new_zeros(len(some)).scatter_reduce_(0, owners, ious, "amax")
        is_best.index_add_(0, numbers, ((ious == best[owners]) & (ious > 0)).float())
    columns = overlap, matched.long(), is_best > 0
    return Matches(*(column.view(len(objects), -1) for column in columns))


def _match_by_kernel(anchors: Anchors, objects: Tensor) -> Matches:
    from maskwright.ops.triton import matching

    shapes, device = anchors.shapes_per_cell, anchors.device
    windows = _windows(anchors, objects.flatten(0, 1)).view(-1, len(anchors.grids), shapes, 4)
    left, top, columns, rows = windows.unbind(3)
    row_step = (anchors.grids[:, :1] * shapes).expand_as(left)
    first = anchors.starts[:, None] + top * row_step + left * shapes
    first += torch.arange(shapes, device=device)
    blocks = torch.stack([first, row_step, columns, rows], 3).flatten(1, 2)
    every = anchors.boxes(torch.arange(anchors.count, device=device))
    return Matches(*matching.match(every, objects, blocks, shapes))


def _windows(anchors: Anchors, objects: Tensor) -> Tensor:
    """For each object and each sheet of anchors, find the block of cells whose anchors may match
    it.

    Returns (objects * sheets, 4): first column and row, then how many of each. A window holds the
    nearest anchor, and all those close enough to reach BACKGROUND_IOU.
    """
    centres = ((objects[:, :2] + objects[:, 2:]) / 2)[:, None, None]
    sides = (objects[:, 2:] - objects[:, :2])[:, None, None]  # to (objects, levels, shapes, 2)
    both_areas = sides.prod(-1, keepdim=True) + anchors.sides.prod(-1, keepdim=True)
    least_area = both_areas * BACKGROUND_IOU / (1 + BACKGROUND_IOU)
    widest = torch.minimum(sides, anchors.sides)
    least_overlap = least_area / widest.flip(-1)
    reach = torch.where(least_overlap <= widest, (sides + anchors.sides) / 2 - least_overlap, 0)

    spacings, last = anchors.spacings[:, None], anchors.grids[:, None] - 1
    middle, reach = centres / spacings - anchors.offset, reach / spacings
    low = torch.minimum((middle - reach).ceil(), middle.round()).long().clamp(min=0)
    high = torch.maximum((middle + reach).floor(), middle.round()).long().clamp(min=0)
    low, high = torch.minimum(low, last), torch.minimum(high, last)
    return torch.cat([low, high - low + 1], -1).view(-1, 4)


def _pairs(anchors: Anchors, windows: Tensor) -> tuple[Tensor, Tensor]:
    """List every anchor in the windows with its object, as object rows and anchor numbers."""
    total, device = int(windows[:, 2:].prod(1).sum()), anchors.device
    left, top, width, height = upload(windows, device).unbind(1)
    counts = width * height
    owning = torch.repeat_interleave(counts, output_size=total)
    places = torch.arange(total, device=device) - (counts.cumsum(0) - counts)[owning]
    width = width[owning]
    columns, rows = left[owning] + places % width, top[owning] + places // width
    sheets, shapes = owning // anchors.shapes_per_cell, owning % anchors.shapes_per_cell
    owners, levels = sheets // len(anchors.grids), sheets % len(anchors.grids)
    cells = rows * anchors.grids[levels, 0] + columns
    return owners, anchors.starts[levels] + cells * anchors.shapes_per_cell + shapes
