"""RoIAlign on the CPU: the bilinear weights of each bin, for `separable` to apply."""

from collections.abc import Sequence

import numpy as np
from numba.extending import register_jitable
from torch import Tensor

from maskwright.ops.cpu.compiler import Array, array, kernel
from maskwright.ops.cpu.separable import Stencils, add_tap, blank_taps, pool


def align(
    maps: Sequence[Tensor],
    levels: Tensor,
    images: Tensor,
    corners: Tensor,
    bins: tuple[int, int],
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    """Compute RoIAlign over a pyramid on the CPU."""
    # A copy, because the backward pass must not see what the caller does to `levels` meanwhile.
    boxes, level_of = array(corners), array(levels).astype(np.int64)
    sizes = np.array([level.shape[:1:-1] for level in maps], np.int64)  # width, height
    if sampling_ratio > 0:
        most = 2 * sampling_ratio
    else:
        longest_bin = (boxes[:, 2:] - boxes[:, :2]).max(initial=1) / min(bins)
        most = int(min(sizes.max(), longest_bin + 4))
    taps = blank_taps(len(boxes), sum(bins), most, boxes.dtype)
    _find_taps(boxes, level_of, sizes, bins[0], int(sampling_ratio), bool(aligned), *taps)
    return pool(maps, Stencils(level_of, array(images), np.zeros(bins, np.int64), *taps))


@register_jitable
def max_samples_on_map(size: int) -> int:
    """Return the most adaptive samples of one bin that can lie on a map of `size` cells.

    They lie over half a cell apart, which bounds the work for a vast box.
    """
    return 2 * size + 6


@kernel
def _find_taps(
    corners: Array,
    levels: Array,
    sizes: Array,
    bins_y: int,
    sampling_ratio: int,
    aligned: bool,
    counts: Array,
    cells: Array,
    weights: Array,
) -> None:
    """Fill in the cells and bilinear weights that each bin reads along each axis."""
    real = weights.dtype.type  # Rounding as torchvision does keeps borderline samples the same.
    shift = real(0.5 if aligned else 0.0)
    for box in range(len(corners)):
        for axis in range(counts.shape[1]):
            if axis < bins_y:
                side, index, bins = 1, axis, bins_y
            else:
                side, index, bins = 0, axis - bins_y, counts.shape[1] - bins_y
            size = sizes[levels[box], side]
            start = corners[box, side] - shift
            extent = corners[box, side + 2] - shift - start
            if not aligned and extent < 1:
                extent = real(1)
            bin_size = extent / real(bins)
            start += real(index) * bin_size
            count, first, visits = real(sampling_ratio), real(0), sampling_ratio
            if sampling_ratio <= 0:
                count, visits = np.ceil(bin_size), max_samples_on_map(size)
                before = np.floor((real(-1) - start) * (count / bin_size)) - real(1)
                if before > 0:
                    first = before
            for visit in range(visits):
                sample = first + real(visit)
                if not sample < count:
                    break
                position = start + (sample + real(0.5)) * bin_size / count
                if not (size > 0 and -1 <= position <= size):
                    continue
                cell = int(position)
                if position <= 0:
                    cell, fraction = 0, real(0)
                elif cell >= size - 1:
                    cell, fraction = size - 1, real(0)
                else:
                    fraction = position - real(cell)
                add_tap(counts, cells, weights, box, axis, cell, (real(1) - fraction) / count)
                if fraction > 0:
                    add_tap(counts, cells, weights, box, axis, cell + 1, fraction / count)
