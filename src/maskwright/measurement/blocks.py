"""Working on masks and images of any size, a block at a time."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from maskwright.core.masks import Bitmap, RunLengths

LARGEST_WHOLE_MASK = 1 << 25
"""In pixels of its box. A larger mask is never decoded at once."""
_STRIP_WIDTH, _BLOCK_HEIGHT = 1024, 4096
_CELL = 512


class Raster(Protocol):
    """An array, or a slide that is read by region: `raster[y0:y1, x0:x1]`."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, region: tuple[slice, slice], /) -> NDArray[Any]: ...


def fits_whole(box: Sequence[float]) -> bool:
    return (box[2] - box[0]) * (box[3] - box[1]) <= LARGEST_WHOLE_MASK


def blocks_of(mask: RunLengths, box: Sequence[float]) -> Iterator[Bitmap]:
    """The mask, whose pixels lie in `box`, as one bitmap or else as several. None is empty."""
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
    """The pixels that have an owner. Only the cells of a grid that hold some take memory."""

    def __init__(self) -> None:
        self._cells: dict[tuple[int, int], NDArray[np.bool_]] = {}

    def free_part(self, mask: Bitmap) -> Bitmap:
        free = Bitmap(mask.pixels.copy(), mask.x, mask.y)
        for taken, pixels in self._under(free):
            pixels &= ~taken
        return free.trimmed()

    def take(self, mask: Bitmap) -> None:
        for taken, pixels in self._under(mask):
            taken |= pixels

    def forget_above(self, y: float) -> None:
        self._cells = {at: cell for at, cell in self._cells.items() if at[1] + _CELL > y}

    def _under(self, mask: Bitmap) -> Iterator[tuple[NDArray[np.bool_], NDArray[np.bool_]]]:
        """Views of each cell and of the mask, on the rectangle that they share."""
        x0, y0, x1, y1 = mask.box
        lefts, tops = range(x0 - x0 % _CELL, x1, _CELL), range(y0 - y0 % _CELL, y1, _CELL)
        for x, y in product(lefts, tops):
            if (x, y) not in self._cells:
                self._cells[x, y] = np.zeros((_CELL, _CELL), bool)
            part = mask.within(x, y, x + _CELL, y + _CELL)
            yield Bitmap(self._cells[x, y], x, y).within(*part.box).pixels, part.pixels
