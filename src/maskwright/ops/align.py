"""RoIAlign: the mean of bilinear samples in each bin of a box."""

import math
from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor

from maskwright.ops import exporting
from maskwright.ops.arguments import (
    FAR,
    Boxes,
    Size,
    constant,
    feature_map,
    pair,
    planar,
    regions,
    shaped_like,
    widened,
)
from maskwright.ops.backends import backend_for, uncompiled
from maskwright.ops.cpu import align as cpu
from maskwright.ops.reference import (
    Taps,
    clipped_taps,
    divided,
    in_chunks,
    table_of,
    weighted_cells,
)

_SPARE_OUTPUTS = 1 << 26
"""Up to this many outputs, pooling every box on every level is quicker than a GPU sync."""


def roi_align(
    input: Tensor,
    boxes: Boxes,
    output_size: Size,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """Pool each box of an (N, C, H, W) map to (K, C, *output_size), as torchvision does.

    Args:
        boxes: (K, 5) rows of image, x1, y1, x2, y2; or a (k, 4) tensor for each image.
        spatial_scale: map cells per unit of the boxes' coordinates.
        sampling_ratio: samples per bin and axis; if not positive, about one for each cell.
        aligned: shift boxes by half a cell, so that cell centres lie at half-integers.
    """
    return pyramid_roi_align(
        [input], boxes, None, output_size, [spatial_scale], sampling_ratio, aligned
    )


def pyramid_roi_align(
    maps: Sequence[Tensor],
    rois: Boxes,
    levels: Tensor | None,
    output_size: Size,
    scales: Sequence[float],
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    """Apply RoIAlign to each box on its own pyramid level, `maps[levels[k]]` for box k.

    With no levels, all boxes use the first map.
    """
    if exporting.under_way():
        return exporting.pyramid_roi_align(
            maps, rois, levels, output_size, scales, sampling_ratio, aligned
        )
    features = [feature_map(level) for level in maps]
    finest = features[0]
    if len(scales) != len(maps) or len({(level.shape[:2], level.dtype) for level in features}) > 1:
        raise ValueError("the maps must agree in images, channels and dtype, and have a scale each")
    bins = pair(output_size, "output_size")
    images, corners = regions(rois, finest)
    if levels is None:
        levels = torch.zeros_like(images)
    if levels.shape != images.shape:
        raise ValueError(f"there are {len(images)} boxes, but levels is {tuple(levels.shape)}")
    corners = corners * constant(scales, corners).index_select(0, levels)[:, None]
    backend = backend_for("roi_align", finest.device, finest.dtype)
    if backend == "triton":
        from maskwright.ops.triton.align import align
    elif backend == "torchvision":
        align = _torchvision
    else:
        align = uncompiled(cpu.align) if backend == "numba" else _reference
        features = [widened(level) for level in features]
    pooled = align(features, levels, images, corners, bins, sampling_ratio, aligned)
    return shaped_like(maps[0], pooled)


def _reference(
    maps: Sequence[Tensor],
    levels: Tensor,
    images: Tensor,
    corners: Tensor,
    bins: tuple[int, int],
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    """Compute RoIAlign over a pyramid in plain PyTorch."""
    table = table_of(maps)
    sizes = constant([level.shape[:1:-1] for level in maps], images)  # width, height
    areas = sizes.prod(1)
    firsts = (areas.cumsum(0) - areas)[levels] * len(maps[0]) + images * areas[levels]
    corners = corners - 0.5 * aligned
    starts, extents = corners[:, :2], corners[:, 2:] - corners[:, :2]
    if not aligned:
        extents = extents.clamp(min=1)
    longest = max(max(level.shape[2:]) for level in maps)

    def max_samples(extents: Tensor) -> int:
        if sampling_ratio > 0 or not len(extents):
            return max(sampling_ratio, 1)
        wanted = math.ceil(float(extents.max()) / min(bins)) + 1
        return max(1, min(wanted, cpu.max_samples_on_map(longest)))

    def pool(firsts: Tensor, sizes: Tensor, starts: Tensor, extents: Tensor) -> Tensor:
        samples = max_samples(extents)
        x, y = (
            _taps(starts[:, axis], extents[:, axis], sizes[:, axis], count, sampling_ratio, samples)
            for axis, count in enumerate(reversed(bins))
        )
        return weighted_cells(
            table,
            firsts[:, None, None, None],
            sizes[:, 0, None, None, None],
            Taps(y.cells[:, :, None], y.weights[:, :, None]),
            Taps(x.cells[:, None], x.weights[:, None]),
        )

    elements = math.prod(bins) * (2 * max_samples(extents)) ** 2 * table.shape[1]
    return in_chunks(pool, elements, firsts, sizes[levels], starts, extents).permute(0, 3, 1, 2)


def _taps(
    start: Tensor, extent: Tensor, size: Tensor, bins: int, sampling_ratio: int, samples: int
) -> Taps:
    """Find the cells and bilinear weights that each bin reads along one axis.

    Both are (K, bins, 2 * samples).
    """
    start, extent, size = (column[:, None, None] for column in (start, extent, size))
    bin_size = divided(extent, bins)
    start = start + torch.arange(bins, device=start.device)[:, None] * bin_size
    index = torch.arange(samples, device=start.device, dtype=start.dtype)
    if sampling_ratio > 0:
        count = torch.full_like(bin_size, sampling_ratio)
    else:
        count = bin_size.ceil()
        index = index + (-1 - start).mul(count / bin_size).floor().sub(1).clamp(min=0)
    positions = start + (index + 0.5) * bin_size / count
    kept = (index < count) & (positions >= -1) & (positions <= size)
    cells, weights = clipped_taps(positions, kept, size.to(start.dtype))
    return Taps(cells, weights / count.clamp(min=1))


def _torchvision(
    maps: Sequence[Tensor],
    levels: Tensor,
    images: Tensor,
    corners: Tensor,
    bins: tuple[int, int],
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    """Compute RoIAlign over a pyramid with torchvision's kernel, a level at a time."""
    import torchvision

    def pool(level: Tensor, rois: Tensor) -> Tensor:
        return torchvision.ops.roi_align(planar(level), rois, bins, 1.0, sampling_ratio, aligned)

    rois = torch.column_stack([images, corners])
    if len(maps) == 1:
        return pool(maps[0], rois)
    on_level = levels == torch.arange(len(maps), device=levels.device)[:, None]
    if on_level.numel() * maps[0].shape[1] * math.prod(bins) <= _SPARE_OUTPUTS:
        # Every level pools every box, but those of other levels lie far off and give zeros.
        own = rois.where(on_level[..., None], constant([0, -FAR, -FAR, -FAR, -FAR], rois))
        return reduce(torch.add, map(pool, maps, own))
    order = levels.argsort(stable=True)
    by_level = rois[order].split(on_level.sum(1).tolist())
    return torch.cat([*map(pool, maps, by_level)]).index_select(0, order.argsort())
