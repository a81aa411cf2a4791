"""A stack with a stack of masks: each plane becomes an image with a mask of its own."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from maskwright.core import images
from maskwright.core.errors import MaskwrightError
from maskwright.datasets.files.cache import FileCache
from maskwright.datasets.formats.masks.pairing import Pair


def by_plane(pairs: list[Pair], root: str, channels: Sequence[int] | None) -> list[Pair]:
    """Replace each pair of stacks by the pairs of their planes. Unequal lengths are refused."""
    masks = [
        pair.mask
        for pair in pairs
        if len(pair.match) == 1
        and images.may_be_stack(pair.mask)
        and images.may_be_stack(pair.match[0])
    ]
    if not masks:
        return pairs
    found = FileCache(root, "mask axes").map(_mask_axes, masks, "Looking for stacks")
    axes_of = dict(zip(masks, found, strict=True))
    planes = []
    for pair in pairs:
        theirs = axes_of.get(pair.mask)
        ours = _image_axes(pair.match[0], channels) if theirs else {}
        if not (theirs and ours):
            planes.append(pair)
            continue
        for number, own in enumerate(_mask_planes(pair, ours, theirs)):
            image, mask = (
                images.plane_name(pair.match[0], number),
                images.plane_name(pair.mask, own),
            )
            planes.append(replace(pair, match=[image], mask=mask))
    return planes


def _mask_planes(pair: Pair, image_axes: dict[str, int], mask_axes: dict[str, int]) -> list[int]:
    """For each plane of the image, the number of its mask's plane."""
    counts = [int(np.prod(list(axes.values()))) for axes in (image_axes, mask_axes)]
    if counts[0] != counts[1]:
        raise MaskwrightError(
            f"{pair.match[0]} is a stack of {counts[0]} planes, but {pair.mask} has {counts[1]}. "
            "Save a mask for every plane."
        )
    numbers = np.arange(counts[1]).reshape(list(mask_axes.values()))
    if image_axes == mask_axes:  # The same axes may come in another order.
        numbers = numbers.transpose([list(mask_axes).index(axis) for axis in image_axes])
    return numbers.ravel().tolist()


def _mask_axes(path: str) -> dict[str, Any]:
    """A mask's axes. Writers mark planes as channels unless told otherwise, so those count too."""
    with suppress(images.ImageError), images.naming(path), images.open_image(path) as mask:
        count = getattr(mask, "stored_count", 1)
        return mask.axes or ({"C": count} if count > 1 else {})
    return {}


def _image_axes(path: str, channels: Sequence[int] | None) -> dict[str, int]:
    """An image's axes; none if it is damaged, which validation will report."""
    with suppress(images.ImageError), images.ImageReader(path, channels) as reader:
        return reader.axes
    return {}
