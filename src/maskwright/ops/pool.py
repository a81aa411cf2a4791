"""RoIPool: the maximum in each bin of a box that is snapped to whole cells."""

import itertools

import torch
from torch import Tensor

from maskwright.ops import exporting
from maskwright.ops.arguments import (
    Boxes,
    Size,
    feature_map,
    pair,
    planar,
    regions,
    rounded,
    shaped_like,
    widened,
)
from maskwright.ops.backends import backend_for, uncompiled
from maskwright.ops.cpu import pool as cpu
from maskwright.ops.reference import divided, table_of


def roi_pool(input: Tensor, boxes: Boxes, output_size: Size, spatial_scale: float = 1.0) -> Tensor:
    """Max-pool each box of an (N, C, H, W) map to (K, C, *output_size), as torchvision does.

    `boxes` and `spatial_scale` are as for `roi_align`. An empty bin gives 0.
    """
    if exporting.under_way():
        return exporting.roi_pool(input, boxes, output_size, spatial_scale)
    features, bins = feature_map(input), pair(output_size, "output_size")
    images, corners = regions(boxes, features)
    backend = backend_for("roi_pool", input.device)
    if backend == "torchvision":
        import torchvision

        rois = torch.column_stack([images, corners])
        pooled = torchvision.ops.roi_pool(planar(features), rois, bins, spatial_scale)
        return shaped_like(input, pooled)
    x1, y1, x2, y2 = rounded(corners * spatial_scale).unbind(1)
    rows = _windows(y1, y2, bins[0], input.shape[2])
    columns = _windows(x1, x2, bins[1], input.shape[3])
    maxima = uncompiled(cpu.window_maxima) if backend == "numba" else _reference
    return shaped_like(input, maxima(widened(features), images, rows, columns))


def _windows(first: Tensor, last: Tensor, bins: int, size: int) -> Tensor:
    """Return (K, bins, 2): the first cell of each bin on one axis, and the one after its last."""
    bin_size = divided((last - first + 1).clamp(min=1), bins)
    edges = torch.arange(bins + 1, device=first.device) * bin_size[:, None]
    windows = torch.stack([edges[:, :-1].floor(), edges[:, 1:].ceil()], -1).long()
    return (windows + first.long()[:, None, None]).clamp(0, size)


def _reference(features: Tensor, images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    table = table_of([features])
    channels, height, width = features.shape[1:]
    top, heights = rows[:, :, None, :1], rows.diff()[:, :, None]
    left, widths = columns[:, None, :, :1], columns.diff()[:, None]
    corner = (images[:, None, None, None] * height + top) * width + left
    nothing = len(table) - 1
    lowest = table.new_full((), torch.finfo(table.dtype).min)
    unbeaten = lowest.where((heights > 0) & (widths > 0), 0)
    best, winners = unbeaten, torch.full_like(corner, nothing).expand(-1, -1, -1, channels)
    steps = (range(int(sides.max()) if len(images) else 0) for sides in (heights, widths))
    for down, across in itertools.product(*steps):
        inside = (down < heights) & (across < widths)
        cells = (corner + down * width + across).where(inside, nothing)
        values = table.detach()[cells[..., 0]]
        better = inside & (values > best)
        best, winners = values.where(better, best), cells.where(better, winners)
    maxima = table.gather(0, winners.flatten(0, 2)).view(winners.shape)
    return maxima.where(winners != nothing, unbeaten).permute(0, 3, 1, 2)
