"""Nikon's ND2 files, through `nd2`. Each stage position is a series."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import nd2
import numpy as np

from maskwright.core.images.arrays import Pixels
from maskwright.core.images.instruments.series import Series, SeriesImage
from maskwright.core.images.pixel_size import PixelSize, stated_size


@contextmanager
def series_in(path: Path) -> Iterator[list[Series]]:
    """Open an ND2 file, and list its stage positions as series."""
    with nd2.ND2File(path) as file:
        loops: Any = (loop for loop in file.experiment if loop.type == "XYPosLoop")
        names = {
            at: point.name for loop in loops for at, point in enumerate(loop.parameters.points)
        }
        yield [
            Series(names.get(at) or f"Position {at + 1}", partial(Nd2Image, file, at))
            for at in range(file.sizes.get("P", 1))
        ]


class Nd2Image(SeriesImage):
    """One stage position of an open ND2 file."""

    def __init__(self, file: Any, position: int) -> None:
        self._file, self._position, sizes = file, position, file.sizes
        self._loops = {axis: length for axis, length in sizes.items() if axis not in "CYXS"}
        self._frame_shape = tuple(sizes.get(axis, 1) for axis in "CYXS")
        channels, height, width, samples = self._frame_shape
        lengths = {**sizes, "I": sizes.get("U", 1)}  # U is a loop of an unknown kind.
        super().__init__((width, height), channels * samples, file.dtype, lengths)
        self.is_rgb = (channels, samples) == (1, 3)

    def values(self, plane: int = 0) -> Pixels:
        frame = self._file.read_frame(self._frame_number(self.place_of(plane)))
        # A colour camera's samples are blue, green, red. The copy outlives the mapped file.
        pixels = np.moveaxis(frame.reshape(self._frame_shape), 0, 2)[..., ::-1].copy()
        return pixels.reshape(*self.size[::-1], self.count)

    def pixel_size(self, series: int) -> PixelSize | None:
        width, height, depth = self._file.voxel_size()
        if width == height == 1:  # what the library gives where there is no calibration
            return None
        deep = depth if "Z" in self.axes else None
        return stated_size((width, "um"), (height, "um"), "the ND2 file", (deep, "um"))

    def channel_names(self, series: int) -> Sequence[str]:
        return [each.channel.name for each in getattr(self._file.metadata, "channels", None) or ()]

    def times(self, series: int) -> Sequence[float]:
        if self._file.is_legacy or "T" not in self.axes:
            return ()
        firsts = (self._frame_number({"T": point}) for point in range(self.axes["T"]))
        stamps = [self._file.frame_metadata(at).channels[0].time.relativeTimeMs for at in firsts]
        return [stamp / 1000 for stamp in stamps] if all(map(math.isfinite, stamps)) else ()

    def _frame_number(self, place: dict[str, int]) -> int:
        """The number under which the file stores the plane at this place."""
        place = {**place, "P": self._position, "U": place.get("I", 0)}
        indices = [place.get(axis, 0) for axis in self._loops]
        return int(np.ravel_multi_index(indices, tuple(self._loops.values()))) if indices else 0
