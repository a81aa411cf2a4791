"""An image or a slide to be adapted to, and the few views of it that the network is tried on."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import NDArray

from maskwright.core.images import Origin
from maskwright.core.images.arrays import Pixels
from maskwright.core.images.resampling import Size, Window
from maskwright.inference.memo import NO_MEMO, Memo
from maskwright.inference.sources.source import Slide

_PATCH, _PATCHES_ACROSS = 192, 8
"""A slide is known by a grid of patches, since a thumbnail may take as long as reading it all."""
_CELLS_ACROSS, _SAMPLES_IN_CELL = 32, 16
_WHOLE_UP_TO = 1.6
"""An image of up to so many views is shown whole."""


@dataclass(frozen=True)
class Picture:
    """An image or a slide, from which the search takes samples and views.

    Args:
        seen: the channels that the model reads, as an array or a `Slide`.
        checked: gives the pixels that the network takes of a part of a slide.
        memo: keeps what is measured on it, so that a resumed run needn't decode it.
    """

    seen: Pixels | Slide
    origin: Origin
    name: str
    checked: Callable[[Pixels, str], Pixels]
    memo: Memo = NO_MEMO

    @property
    def size(self) -> Size:
        return self.seen.shape[1], self.seen.shape[0]

    @property
    def is_slide(self) -> bool:
        return isinstance(self.seen, Slide)

    @cached_property
    def sample(self) -> Pixels:
        """The pixels to measure levels on: the image, or a slide's patches one below the other."""
        if not isinstance(self.seen, Slide):
            return self.checked(np.asarray(self.seen), self.name)
        width, height = np.minimum(self.size, _PATCH).tolist()
        patches = [self.seen[y : y + height, x : x + width] for x, y in self._patch_corners]
        return self.checked(np.concatenate(patches), self.name)

    def views(self, scaled: Size, side: int) -> Iterator[tuple[Pixels, Window, Size]]:
        """Yield square views of the image at the size `scaled`, those with most detail first.

        Each is pixels, a window on them, and the size to bring that to. They hardly overlap.
        """
        is_whole = math.prod(scaled) <= _WHOLE_UP_TO * side**2
        size = scaled if is_whole else (min(scaled[0], side), min(scaled[1], side))
        extent = np.multiply(size, self.size) / scaled
        taken = np.empty((0, 2))
        for centre in np.zeros((1, 2)) if is_whole else self._centres:
            corner = (centre - extent / 2).clip(0, np.maximum(self.size - extent, 0))
            if (abs(taken - corner) >= extent / 2).any(1).all():
                taken = np.vstack([taken, corner])
                x0, y0, x1, y1 = np.r_[corner, np.minimum(corner + extent, self.size)].tolist()
                yield (*self._around((x0, y0, x1, y1), size), size)

    def _around(self, window: Window, size: Size) -> tuple[Pixels, Window]:
        if not isinstance(self.seen, Slide):
            return self.sample, window
        pixels, window = self.seen.reader.around(window, size)
        return self.checked(self.seen.picked(pixels), self.name), window

    @cached_property
    def _patch_corners(self) -> list[tuple[int, int]]:
        middles = (np.arange(_PATCHES_ACROSS) + 0.5) / _PATCHES_ACROSS
        xs, ys = ((middles * max(side - _PATCH, 0)).astype(int).tolist() for side in self.size)
        return list(product(xs, ys))

    @cached_property
    def _centres(self) -> NDArray[np.float64]:
        """(N, 2) candidate centres for views, those with the most detail around them first."""
        if self.is_slide:
            centres = np.add(self._patch_corners, _PATCH / 2)
            detail = self.sample.reshape(len(centres), -1, self.sample.shape[2]).std(1).sum(1)
        else:
            count = _CELLS_ACROSS * _SAMPLES_IN_CELL
            xs, ys = (((np.arange(count) + 0.5) * side / count).astype(int) for side in self.size)
            grey = self.sample[np.ix_(ys, xs)].sum(2, np.float32)
            detail = grey.reshape((_CELLS_ACROSS, _SAMPLES_IN_CELL) * 2).std((1, 3)).ravel()
            middle = slice(_SAMPLES_IN_CELL // 2, None, _SAMPLES_IN_CELL)
            centres = np.array([(x, y) for y, x in product(ys[middle], xs[middle])], float)
        return centres[np.argsort(-detail, kind="stable")]
