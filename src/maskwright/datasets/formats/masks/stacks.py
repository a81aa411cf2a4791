"""A stack with a stack of masks: each plane becomes an image with a mask of its own."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from maskwright.core import images
from maskwright.core.images.tiff import TiffImage
from maskwright.datasets.files.cache import FileCache
from maskwright.datasets.files.paths import suffix_of
from maskwright.datasets.formats.masks.pairing import Pair


def by_plane(pairs: list[Pair], root: str, channels: Sequence[int] | None) -> list[Pair]:
    """Stacks of unequal lengths stay whole, and are refused when they are read."""
    tiffs = [
        pair.mask
        for pair in pairs
        if len(pair.match) == 1
        and {*map(suffix_of, (pair.mask, *pair.match))} <= images.TIFF_SUFFIXES
    ]
    if not tiffs:
        return pairs
    counted = FileCache(root, "planes").map(_mask_planes, tiffs, "Looking for stacks")
    counts = {mask: found["planes"] for mask, found in zip(tiffs, counted, strict=True)}
    planes = []
    for pair in pairs:
        count = counts.get(pair.mask, 1)
        if count == 1 or count != _image_planes(pair.match[0], channels):
            planes.append(pair)
            continue
        for number in range(count):
            image, mask = (images.plane_name(file, number) for file in (*pair.match, pair.mask))
            planes.append(replace(pair, match=[image], mask=mask))
    return planes


def _mask_planes(path: str) -> dict[str, int]:
    """Writers mark planes as channels unless told otherwise, so those count too."""
    with suppress(images.ImageError), images.naming(path), images.open_file(path) as stream:
        mask = TiffImage(stream, None)
        return {"planes": math.prod(mask.axes.values()) if mask.axes else mask.stored_count}
    return {"planes": 1}


def _image_planes(path: str, channels: Sequence[int] | None) -> int:
    with suppress(images.ImageError), images.ImageReader(path, channels) as reader:
        return reader.plane_count
    return 1
