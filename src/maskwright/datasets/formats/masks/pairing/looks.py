"""Telling masks from photographs by their pixels: a mask is made of flat regions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskwright.core.images import ImageError, ImageReader, plane_name
from maskwright.datasets.files.sniffing import evenly_sampled
from maskwright.datasets.formats.masks.mask_images import read_values

_SAMPLED_FILES, _DECISIVE_LEAD = 16, 3
_LARGEST_SAMPLE_PX = 30_000_000


def look_like_masks(files: Sequence[str], may_be_soft: bool = False) -> bool | None:
    """Whether most of a sample of these images are flat regions. None if they are all blank.

    Args:
        may_be_soft: the regions' edges may be blurred widely.
    """
    votes = []
    for file in evenly_sampled(files, _SAMPLED_FILES):
        if (vote := _looks_like_mask(file, may_be_soft)) is not None:
            votes.append(1 if vote else -1)
        if abs(sum(votes)) == _DECISIVE_LEAD:
            break
    return sum(votes) > 0 if votes else None


def look_like_fields_of_view(masks: Sequence[str]) -> bool:
    """Whether a sample of these masks all fill nearly the same area, of over half their image."""
    try:
        sample = [read_values(mask, "nonzero") != 0 for mask in evenly_sampled(masks, 4)]
    except ImageError:
        return False
    if len(sample) < 2 or len({each.shape for each in sample}) > 1:
        return False
    common, either = np.all(sample, 0), np.any(sample, 0)
    return bool(common.mean() > max(0.5, 0.9 * either.mean()))


def _looks_like_mask(file: str, may_be_soft: bool) -> bool | None:
    """Judge one image, or the middle plane of a stack. None for one of a single value."""
    try:
        with ImageReader(file) as reader:
            (width, height), planes = reader.size, reader.plane_count
        if min(width, height) < 2 or width * height > _LARGEST_SAMPLE_PX:
            return False
        sample = plane_name(file, planes // 2) if planes > 1 else file
        return _is_flat(read_values(sample, "colours"), may_be_soft)
    except ImageError:
        return False


def _is_flat(values: NDArray[Any], may_be_soft: bool) -> bool | None:
    """Whether the objects, and not only the background, are mostly of even values."""
    inner = values[1:, 1:]
    is_even = (inner == values[:-1, 1:]) & (inner == values[1:, :-1])
    if is_even.all():
        return None
    if may_be_soft or is_even.mean() < 0.4:
        return bool(is_even.mean() > 0.6)
    found, areas = np.unique(inner[is_even], return_counts=True)
    objects = np.count_nonzero(inner != found[areas.argmax()])
    areas = np.sort(areas)[-2::-1]
    return bool(areas.sum() > 0.6 * objects or areas[:4].sum() > 0.15 * objects)
