"""Cutting a large image into overlapping tiles."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from maskwright.core.images.resampling import Size, Window
from maskwright.models.batch import CANVAS_MULTIPLE

FEW_TILES = 9
"""An image of more tiles counts as large: it takes long, and may have blank tiles to skip."""
_LEAST_OVERLAP_SHARE = 7 / 8


@dataclass(frozen=True)
class Tile:
    """One window of sliding-window inference."""

    size: Size
    """Width and height in scaled pixels, as the network sees it."""
    window: Window
    """x0, y0, x1, y1 in the original image's pixels."""
    core: tuple[int, int, int, int]
    """The part that is nearer to this tile's middle than to any other's. Cores don't overlap."""
    place: tuple[int, int]
    """Column and row."""


def cut_into_tiles(original: Size, scaled: Size, side: int, overlap: int) -> list[Tile]:
    """Cut an image into overlapping tiles, row by row. One that is scaled to no more than a tile's
    pixels stays whole."""
    if scaled[0] * scaled[1] <= side * side:
        side = max(scaled)
    columns, rows = (
        _spans(*lengths, side, overlap) for lengths in zip(original, scaled, strict=True)
    )
    return [
        Tile((width, height), (x0, y0, x1, y1), (left, top, right, bottom), (column, row))
        for row, (height, (y0, y1), (top, bottom)) in enumerate(rows)
        for column, (width, (x0, x1), (left, right)) in enumerate(columns)
    ]


def _spans(
    original: int, scaled: int, side: int, overlap: int
) -> list[tuple[int, tuple[float, float], tuple[int, int]]]:
    """Divide one axis among overlapping tiles, and return each one's length, window and core."""
    count = 1 if scaled <= side else math.ceil((scaled - overlap) / (side - overlap))
    length = math.ceil((scaled + (count - 1) * overlap) / count)
    # The network pads a tile to whole cells, so a little of the overlap may save a row of those.
    unpadded = length - length % CANVAS_MULTIPLE
    if count > 1 and count * unpadded - scaled >= (count - 1) * _LEAST_OVERLAP_SHARE * overlap:
        length = unpadded
    starts = np.linspace(0, scaled - length, count).round().tolist()
    windows = [
        (start * original / scaled, (start + length) * original / scaled) for start in starts
    ]
    seams = [round((left[1] + right[0]) / 2) for left, right in pairwise(windows)]
    return list(zip([length] * count, windows, pairwise([0, *seams, original]), strict=True))
