"""Detecting masks that JPEG or anti-aliasing has smeared, and restoring their flat colours."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Colour = tuple[int, ...]
"""Red, green and blue, from 0 to 255."""
_SAME = 20
"""Shades that differ by no more than this in any channel are one colour."""
_DISTINCT = 72
"""JPEG moves no flat part of a region this far from the region's colour."""
_FRINGE_PX = 3
_MOST_COLOURS = 1024
# Distances are in YCbCr and count brightness double, since JPEG blurs it least.
_TO_YCC = np.array([[0.598, 1.174, 0.228], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]], "f4").T


class Smear(NamedTuple):
    """Whether most of a mask's values are only fringes, and its flat grey and white areas."""

    found: bool = False
    grey_px: int = 0
    white_px: int = 0


def smear_of(values: NDArray[Any]) -> Smear:
    """Measure how smeared a mask of (height, width) greys or packed colours is, from its runs."""
    flat, width = values.ravel(), values.shape[1]
    starts = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1])
    lengths, runs = np.diff(starts, append=flat.size), flat[starts]
    middles = starts + lengths // 2
    above, below = (flat[(middles + step).clip(0, flat.size - 1)] for step in (-width, width))
    is_flat = (lengths >= 3) & (above == runs) & (below == runs)
    found, solid = np.unique(runs), np.unique(runs[is_flat])
    is_fringe = ~np.isin(runs, solid)
    # Tiny objects have no flat part either, but they lie alone, and their ids count up.
    is_alone = (np.roll(runs, 1) == 0) & (np.roll(runs, -1) == 0)
    are_few_runs = np.count_nonzero(is_fringe) <= 4 * len(found)
    are_ids = found[-1] < 64 or (found[-1] <= len(found) and (found[-1] < 255 or are_few_runs))
    has_fringes = len(found) - len(solid) > max(len(found) / 2, 2)
    return Smear(
        bool(has_fringes and not are_ids and is_alone[is_fringe].mean() < 0.5),
        int(lengths[is_flat & (runs >= 32) & (runs < 224)].sum()),
        int(lengths[is_flat & (runs >= 224)].sum()),
    )


def distinct_colours(colours: Iterable[Colour], known: Sequence[Colour] = ()) -> list[Colour]:
    """Add to the known colours each of the others that is no shade of one before it."""
    kept = list(known)
    for colour in colours:
        if _distance(colour, kept) > 2 * _SAME:
            kept.append(colour)
    return kept


def snapped_to_palette(rgb: NDArray[np.uint8], palette: Sequence[Colour]) -> NDArray[np.uint8]:
    """Give each pixel of an RGB mask its region's colour, or the palette's nearest to that."""
    from scipy import ndimage

    colours = _flat_colours(rgb)
    labels, errors = _assign(rgb, colours)
    # An object of a few pixels has no flat part to take its colour from.
    blobs, _ = ndimage.label(ndimage.binary_erosion(errors > _DISTINCT, np.ones((2, 2))))
    small = [
        _typical(rgb[window][blobs[window] == number])
        for number, window in enumerate(ndimage.find_objects(blobs)[:_MOST_COLOURS], 1)
        if np.count_nonzero(blobs[window] == number) > 3
    ]
    if len(more := distinct_colours(small, colours)) > len(colours):
        labels, errors = _assign(rgb, colours := more)
    if np.mean(errors <= _SAME / 2) < 0.4:
        raise ValueError("it has no flat colours, like a photograph")
    if palette:
        colours = [min(palette, key=lambda known: _distance(own, [known])) for own in colours]
    return np.array(colours, np.uint8)[labels]


def _distance(colour: Colour, others: Sequence[Colour]) -> int:
    """The largest difference in any channel between a colour and the nearest of the others."""
    return int(np.abs(np.reshape(others, (-1, 3)) - colour).max(1).min(initial=255))


def _typical(pixels: NDArray[np.uint8]) -> Colour:
    """Find the median colour of some pixels, and undo JPEG's drift from greys, 0, 128 and 255."""
    colour = np.median(pixels, 0)
    colour = np.full(3, colour.mean()) if np.ptp(colour) <= 6 else colour
    for level in (0, 128, 255):
        colour[np.abs(colour - level) <= 6] = level
    return tuple(colour.round().astype(int).tolist())


def _flat_colours(rgb: NDArray[np.uint8]) -> list[Colour]:
    """List the colours of an image's flat parts, the commonest first."""
    from scipy import ndimage

    def spread(side: int) -> NDArray[np.uint8]:
        return ndimage.morphological_gradient(rgb, (side, side, 1)).max(2)

    is_flat = spread(3) <= _SAME
    pixels, is_plateau = rgb[is_flat], spread(5)[is_flat] <= 6
    bins = (pixels >> 3).astype(np.int32) @ np.array([1024, 32, 1], np.int32)
    order, counts = np.argsort(bins, kind="stable"), np.bincount(bins, minlength=1)
    ends, plateaus = np.cumsum(counts), np.bincount(bins, is_plateau, 1)
    colours: list[Colour] = []
    for at in np.argsort(-counts)[: min(np.count_nonzero(counts), 4 * _MOST_COLOURS)].tolist():
        colour = _typical(pixels[order[ends[at] - counts[at] : ends[at]][:: counts[at] // 999 + 1]])
        if _distance(colour, colours) > (_SAME if plateaus[at] >= 24 else _DISTINCT):
            colours.append(colour)
    if not 0 < len(colours) <= _MOST_COLOURS:
        raise ValueError("it has no flat colours, like a photograph")
    return colours


def _assign(rgb: NDArray[np.uint8], colours: list[Colour]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Assign each pixel to one of `colours`. Returns the indices, and the distances to them.

    A fringe between red and black is nearest to dark red, so it may only take a colour that has a
    solid part close by.
    """
    from scipy import ndimage, spatial

    table, points = np.array(colours, np.int16), rgb @ _TO_YCC
    centres = np.array(colours, np.float32) @ _TO_YCC
    # Only the first pixel of each run of one shade is looked up.
    shades = rgb.reshape(-1, 3)
    starts = np.flatnonzero(np.r_[True, (shades[1:] != shades[:-1]).any(1)])
    by_run = spatial.KDTree(centres).query(shades[starts] @ _TO_YCC)[1].astype(np.int16)
    nearest = np.repeat(by_run, np.diff(starts, append=len(shades))).reshape(rgb.shape[:2])
    is_solid = ndimage.morphological_gradient(nearest, 3) == 0
    is_solid &= np.abs(rgb - table[nearest]).max(2) <= 2 * _SAME
    labels, least = nearest.copy(), np.where(is_solid, np.float32(-1), np.float32(np.inf))
    rivals = np.zeros(labels.shape, np.int16)
    for at, box in enumerate(ndimage.find_objects((nearest + 1) * is_solid)):
        if box:
            window = tuple(slice(max(s.start - _FRINGE_PX, 0), s.stop + _FRINGE_PX) for s in box)
            solid = is_solid[window] & (nearest[window] == at)
            is_near = ndimage.maximum_filter(solid, 2 * _FRINGE_PX + 1)
            distances = np.square(points[window] - centres[at]).sum(2)
            wins = is_near & (distances < least[window])
            labels[window][wins], least[window][wins] = at, distances[wins]
            rivals[window] += is_near
    # What is far from the only colour around it is a thin object, and no fringe.
    is_thin = (rivals <= 1) & (np.abs(rgb - table[labels]).max(2) > 1.5 * _DISTINCT)
    labels[is_thin] = nearest[is_thin]
    return labels, np.abs(rgb - table[labels]).max(2)
