"""Working on masks and images of any size, a block at a time."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from maskwright.core.labels.masks import Bitmap, RunLengths

LARGEST_WHOLE_MASK = 1 << 25
"""The largest box, in pixels, whose mask is decoded in one piece."""
_STRIP_WIDTH, _BLOCK_HEIGHT = 1024, 4096
_CELL = 512


class Raster(Protocol):
    """An array, or a slide that is read by region: `raster[y0:y1, x0:x1]`."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, region: tuple[slice, slice], /) -> NDArray[Any]: ...


def fits_whole(box: Sequence[float]) -> bool:
    """Whether a mask in this box is small enough to decode in one piece."""
    return (box[2] - box[0]) * (box[3] - box[1]) <= LARGEST_WHOLE_MASK


def blocks_of(mask: RunLengths, box: Sequence[float]) -> Iterator[Bitmap]:
    """Decode a mask that lies in `box` into non-empty bitmaps: one, or several if it is huge."""
    if fits_whole(box):
        yield from [mask.bitmap()] if mask.area else ()
        return
    edges, (x0, y0, x1, y1) = np.cumsum(mask.counts), map(int, box)
    for left in range(x0, x1, _STRIP_WIDTH):
        inside = edges.clip(left * mask.height, (left + _STRIP_WIDTH) * mask.height)
        strip = RunLengths(np.diff(inside, prepend=0), mask.height, mask.width).bitmap()
        for top in range(y0, y1, _BLOCK_HEIGHT):
            if (block := strip.within(x0, top, x1, top + _BLOCK_HEIGHT).trimmed()).area:
                yield block


class TakenPixels:
    """Tracks which pixels belong to an object already, in a sparse grid of blocks."""

    def __init__(self) -> None:
        self._cells: dict[tuple[int, int], NDArray[np.bool_]] = {}

    def free_part(self, mask: Bitmap) -> Bitmap:
        """Return the mask without the pixels that are taken."""
        free = Bitmap(mask.pixels.copy(), mask.x, mask.y)
        for taken, pixels in self._overlapped_blocks(free):
            pixels &= ~taken
        return free.trimmed()

    def take(self, mask: Bitmap) -> None:
        """Mark the mask's pixels as taken."""
        for taken, pixels in self._overlapped_blocks(mask):
            taken |= pixels

    def forget_above(self, y: float) -> None:
        """Free the blocks that lie wholly above row `y`."""
        self._cells = {at: cell for at, cell in self._cells.items() if at[1] + _CELL > y}

    def _overlapped_blocks(
        self, mask: Bitmap
    ) -> Iterator[tuple[NDArray[np.bool_], NDArray[np.bool_]]]:
        """Yield views of each block that the mask overlaps, and of the mask's part in it."""
        x0, y0, x1, y1 = mask.box
        lefts, tops = range(x0 - x0 % _CELL, x1, _CELL), range(y0 - y0 % _CELL, y1, _CELL)
        for x, y in product(lefts, tops):
            if (x, y) not in self._cells:
                self._cells[x, y] = np.zeros((_CELL, _CELL), bool)
            part = mask.within(x, y, x + _CELL, y + _CELL)
            yield Bitmap(self._cells[x, y], x, y).within(*part.box).pixels, part.pixels
