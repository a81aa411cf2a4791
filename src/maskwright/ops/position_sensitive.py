"""The poolers of R-FCN and Deformable ConvNets, in which each bin has its own channels.

Of D * g * g input channels, output (d, i, j) reads (d * g + i * g // P) * g + j * g // P. Both
regroup the input into *planes*, each holding just the channels that one bin reads.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from maskwright.ops.arguments import (
    Boxes,
    Size,
    feature_map,
    pair,
    regions,
    rounded,
    shaped_like,
    widened,
)
from maskwright.ops.backends import backend_for, uncompiled
from maskwright.ops.cpu import position_sensitive as cpu
from maskwright.ops.reference import (
    Taps,
    clipped_taps,
    divided,
    in_chunks,
    table_of,
    weighted_cells,
)


def position_sensitive_pool(
    input: Tensor,
    boxes: Boxes,
    output_size: Size,
    spatial_scale: float = 1.0,
    group_size: Size | None = None,
) -> Tensor:
    """Average-pool boxes as R-FCN does, from (N, D * g * g, H, W) to (K, D, *output_size).

    This is the original's rule; torchvision's `ps_roi_pool` gives other numbers. `boxes` and
    `spatial_scale` are as for `roi_align`. `group_size` is g, by default the output size.
    """
    features, bins = feature_map(input), pair(output_size, "output_size")
    groups = bins if group_size is None else pair(group_size, "group_size")
    images, corners = regions(boxes, features)
    planes, bin_planes = _planes(widened(features), groups, bins, classes=1)
    starts, extents = _snapped(corners, spatial_scale)
    y, x = _window_taps(
        _windows(starts[:, 1], extents[:, 1], bins[0], input.shape[2]),
        _windows(starts[:, 0], extents[:, 0], bins[1], input.shape[3]),
        starts.dtype,
    )
    on_cpu = backend_for("position_sensitive_pool", input.device) == "numba"
    means = uncompiled(cpu.window_means) if on_cpu else _window_means
    return shaped_like(input, means(planes, images * groups[0] * groups[1], bin_planes, y, x))


def deform_roi_pool(
    input: Tensor,
    boxes: Boxes,
    offset: Tensor | None,
    output_size: Size,
    spatial_scale: float = 1.0,
    *,
    group_size: Size = 1,
    samples_per_bin: int = 4,
    offset_scale: float = 0.1,
) -> Tensor:
    """Average-pool boxes with movable bins, from (N, D * g * g, H, W) to (K, D, *output_size).

    Args:
        offset: (K, 2L, Q, Q), x before y, for Q x Q parts of the box and L equal shares of the D
            output channels; or None to move nothing.
        group_size: g. With 1 all bins read the same channels; with more, each has its own.
        samples_per_bin: bilinear samples along each axis of a bin.
        offset_scale: the share of its box's side that an offset of 1 moves a bin.
    """
    features, bins = feature_map(input), pair(output_size, "output_size")
    groups = pair(group_size, "group_size")
    images, corners = regions(boxes, features)
    if offset is None:
        offset = corners.new_zeros((len(corners), 2, 1, 1))
    if offset.ndim != 4 or len(offset) != len(corners) or offset.shape[1] % 2:
        raise ValueError(f"offset must be ({len(corners)}, 2L, Q, Q), not {tuple(offset.shape)}")
    if samples_per_bin < 1:
        raise ValueError(f"samples_per_bin must be at least 1, not {samples_per_bin}")
    classes = offset.shape[1] // 2
    planes, bin_planes = _planes(features, groups, bins, classes)

    # From here on, tensors broadcast to (K, P, P, L, xy).
    starts, extents = (pairs[:, None, None, None] for pairs in _snapped(corners, spatial_scale))
    parts = _parts(offset.shape[2:], bins, offset.device)
    shifts = offset.to(corners.dtype).flatten(2).index_select(2, parts.flatten())
    shifts = shifts.view(len(offset), classes, 2, *bins).permute(0, 3, 4, 1, 2)
    counts = (torch.arange(count, device=input.device) for count in reversed(bins))
    places = torch.stack(torch.meshgrid(*counts, indexing="xy"), -1)[:, :, None]
    bin_sizes = torch.stack(
        [divided(extents[..., 0], bins[1]), divided(extents[..., 1], bins[0])], -1
    )
    starts = places * bin_sizes + (starts - 0.5) + shifts * offset_scale * extents
    steps = divided(bin_sizes, samples_per_bin).expand_as(starts)
    shares = images[:, None, None, None] * classes + torch.arange(classes, device=input.device)
    which = shares * groups[0] * groups[1] + bin_planes[..., None]

    backend = backend_for("deform_roi_pool", input.device, input.dtype)
    if backend == "triton":
        from maskwright.ops.triton.deformable import sample_means
    else:
        sample_means = uncompiled(cpu.sample_means) if backend == "numba" else _sample_means
        planes = widened(planes)
    pooled = sample_means(
        planes, which.flatten(), starts.flatten(0, 3), steps.flatten(0, 3), samples_per_bin
    )
    pooled = pooled.reshape(len(corners), *bins, classes * planes.shape[1])
    return shaped_like(input, pooled.permute(0, 3, 1, 2))


def _snapped(corners: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    """Round boxes to whole, inclusive pixels, and return their starts and extents on the map."""
    corners = rounded(corners)
    starts = corners[:, :2] * scale
    return starts, ((corners[:, 2:] + 1) * scale - starts).clamp(min=0.1)


def _parts(grid: tuple[int, ...], bins: tuple[int, int], device: torch.device) -> Tensor:
    """Map each bin of a box to the cell, of another `grid` over that box, in which it starts."""
    y, x = (torch.arange(bins[axis], device=device) * grid[axis] // bins[axis] for axis in (0, 1))
    return y[:, None] * grid[1] + x


def _planes(
    features: Tensor, groups: tuple[int, int], bins: tuple[int, int], classes: int
) -> tuple[Tensor, Tensor]:
    """Regroup the channels into the planes that bins read, and say which plane each bin reads.

    The planes are channels-last (N * L * g * g, D / L, H, W).
    """
    images, channels, height, width = features.shape
    cells = groups[0] * groups[1]
    if not classes or channels % (classes * cells):
        raise ValueError(
            f"the input's {channels} channels must divide among {groups[0]}x{groups[1]} groups"
            + (f" and {classes} offset classes" if classes != 1 else "")
        )
    depth = channels // (classes * cells)
    split = features.permute(0, 2, 3, 1).view(images, height, width, classes, depth, cells)
    planes = split.permute(0, 3, 5, 1, 2, 4).contiguous().flatten(0, 2)
    return planes.permute(0, 3, 1, 2), _parts(groups, bins, features.device)


def _windows(start: Tensor, extent: Tensor, bins: int, size: int) -> tuple[Tensor, Tensor]:
    """Return the first cell that each bin touches on one axis, and how many; both (K, bins, 1)."""
    edges = torch.arange(bins + 1, device=start.device) * divided(extent, bins)[:, None]
    edges = (edges + start[:, None])[..., None]
    first, stop = (
        end.long().clamp(0, size) for end in (edges[:, :-1].floor(), edges[:, 1:].ceil())
    )
    return first, stop - first


def _window_taps(
    y: tuple[Tensor, Tensor], x: tuple[Tensor, Tensor], dtype: torch.dtype
) -> Iterator[Taps]:
    """Yield, for y and then x, the (K, bins, T) taps that average the cells of each bin."""
    # One wait for the host serves both axes.
    longest = torch.stack([y[1].max(), x[1].max()]).tolist() if len(y[1]) else (1, 1)
    for (first, lengths), most in zip((y, x), longest, strict=True):
        steps = torch.arange(max(most, 1), device=first.device)
        cells = (first + steps).where(steps < lengths, -1)
        yield Taps(cells, lengths.clamp(min=1).to(dtype).reciprocal().expand_as(cells))


def _window_means(planes: Tensor, firsts: Tensor, bin_planes: Tensor, y: Taps, x: Taps) -> Tensor:
    table = table_of([planes])
    depth, height, width = planes.shape[1:]

    def means(firsts: Tensor, *taps: Tensor) -> Tensor:
        rows = (firsts[:, None, None] + bin_planes)[..., None] * height * width
        y = Taps(*(part[:, :, None] for part in taps[:2]))
        x = Taps(*(part[:, None] for part in taps[2:]))
        return weighted_cells(table, rows, width, y, x)

    elements = bin_planes.numel() * y.cells.shape[2] * x.cells.shape[2] * depth
    return in_chunks(means, elements, firsts, *y, *x).permute(0, 3, 1, 2)


def _sample_means(
    planes: Tensor, which: Tensor, starts: Tensor, steps: Tensor, samples: int
) -> Tensor:
    """Average each of M grids of bilinear samples, skipping those off the map, to (M, C)."""
    table = table_of([planes])
    depth, height, width = planes.shape[1:]

    def taps(start: Tensor, step: Tensor, size: int) -> Taps:
        positions = start[:, None] + torch.arange(samples, device=start.device) * step[:, None]
        kept = (positions >= -0.5) & (positions <= size - 0.5)
        cells, weights = clipped_taps(positions, kept, size)
        return Taps(cells, weights / kept.sum(1, keepdim=True).clamp(min=1))

    def means(which: Tensor, starts: Tensor, steps: Tensor) -> Tensor:
        y, x = taps(starts[:, 1], steps[:, 1], height), taps(starts[:, 0], steps[:, 0], width)
        return weighted_cells(table, which[:, None] * height * width, width, y, x)

    return in_chunks(means, (2 * samples) ** 2 * depth, which, starts, steps)
