"""`ImageReader`: any region of any image, plane or slide, at any size."""

import logging
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from maskwright.core.images.arrays import Pixels, check_channels, pick_channels, upright
from maskwright.core.images.errors import naming
from maskwright.core.images.opening import open_image
from maskwright.core.images.origin import Origin
from maskwright.core.images.resampling import Size, Window, resample

logger = logging.getLogger(__name__)
_PIXELS_AT_ONCE = 1 << 22


@cache  # once, not for every file
def _warn_of_picking(channels: tuple[int, ...]) -> None:
    logger.warning(
        "Some files are stacks whose planes are not marked as channels. They are taken as such, "
        "since the channels %s are asked for. If they are frames, give --channels 0.",
        ",".join(map(str, channels)),
    )


class ImageReader:
    """An open image, stack or slide. Threads may share it. Every failure is an `ImageError`.

    A slide is never decoded whole. Of any other file, the plane that was read last is kept.

    Args:
        channels: those that `read` gives. Default: all but transparency.

    Attributes:
        size: width and height, upright.
        orientation: the EXIF orientation that is undone when it is read.
        channel_count: of the file, before any are picked.
        axes: the length of each axis of a stack, outermost first, as {"T": 5, "Z": 3}.
        time_axis: the axis that may run in time. It is Z for a plain stack of ImageJ's.
        plane_count: the number of planes; 1 unless it is a stack.
    """

    def __init__(self, path: Path | str, channels: Sequence[int] | None = None) -> None:
        self.name, self.channels, self._lock = str(path), channels, threading.RLock()
        with naming(self.name), ExitStack() as files:
            self._image = image = files.enter_context(open_image(path, channels))
            check_channels(channels, image.count)
            self._files = files.pop_all()
        self.size: Size = image.size[::-1] if image.orientation > 4 else image.size
        self.orientation = image.orientation
        self.channel_count, self.dtype = image.count, image.dtype
        self.axes, self.plane_count, self.is_slide = image.axes, image.plane_count, image.is_slide
        self.time_axis = image.time_axis
        if image.picks_from_planes:
            _warn_of_picking(tuple(channels or ()))
        self._last: dict[int, tuple[Pixels, Pixels]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._files.close()
            self._last.clear()

    def origin(self, plane: int = 0) -> Origin:
        """The origin of the image or slide, or of one plane of a stack."""
        with self._lock, naming(self.name):
            return replace(self._image.origin(plane), file=Path(self.name))

    def read(
        self, window: Window | None = None, size: Size | None = None, plane: int = 0
    ) -> Pixels:
        """Read a window of a plane as height x width x channels. It may be a view: don't write.

        Args:
            window: x0, y0, x1, y1 within the image, in its full-size pixels. Default: all of it.
            size: the width and height to bring that to. Default: those that it has.
        """
        return pick_channels(self.read_all(window, size, plane), self.channels, self.name)

    def read_all(
        self, window: Window | None = None, size: Size | None = None, plane: int = 0
    ) -> Pixels:
        """Read a window as `read` does, but with every channel."""
        x0, y0, x1, y1 = window = window or (0, 0, *self.size)
        width, height = size = size or (max(round(x1 - x0), 1), max(round(y1 - y0), 1))
        level_width = self._level_for(window, size)[1][0]
        to_decode = (x1 - x0) * (y1 - y0) * (level_width / self.size[0]) ** 2
        if self.is_slide and to_decode > max(_PIXELS_AT_ONCE, 4 * width * height) and max(size) > 1:
            # With no level to match, halves are shrunk one after the other, to bound the memory.
            axis = int(height > width)
            share = size[axis] // 2
            first, second, sizes = list(window), list(window), [list(size), list(size)]
            middle = window[axis] + (window[axis + 2] - window[axis]) * share / size[axis]
            first[axis + 2] = second[axis] = middle
            sizes[0][axis], sizes[1][axis] = share, size[axis] - share
            halves: Any = zip(map(tuple, (first, second)), map(tuple, sizes), strict=True)
            return np.concatenate([self.read_all(*half) for half in halves], 1 - axis)
        pixels, (left, top, right, bottom) = self.around(window, size, plane)
        if (right - left, bottom - top) == size and left % 1 == top % 1 == 0:
            return pixels[int(top) : int(bottom), int(left) : int(right)]
        return resample(pixels, size, (left, top, right, bottom))

    def around(self, window: Window, size: Size, plane: int = 0) -> tuple[Pixels, Window]:
        """Read the pixels that resampling a window to `size` needs, with the window's place there.

        They come from the smallest level of a pyramid that need not be enlarged.
        """
        if not self.is_slide:
            return self.read_plane(plane)[0], window
        level, level_size = self._level_for(window, size)
        low, high = np.reshape(window, (2, 2)) * np.divide(level_size, self.size)
        reach = np.ceil(np.maximum((high - low) / size, 1))
        first = (np.floor(low) - reach).clip(0, level_size).astype(int)
        last = (np.ceil(high) + reach).clip(0, level_size).astype(int)
        with self._lock, naming(self.name):
            values = self._image.region(level, (*first.tolist(), *last.tolist()))
            pixels = self._image.shown(values)
        return pixels, (*(low - first).tolist(), *(high - first).tolist())

    def _level_for(self, window: Window, size: Size) -> tuple[int, Size]:
        """Choose the smallest level of the pyramid that need not be enlarged, and give its size."""
        levels = self._image.levels if self.is_slide else [self.size]
        needed = 0.95 * self.size[0] * size[0] / (window[2] - window[0])
        level = max((at for at, (width, _) in enumerate(levels) if width >= needed), default=0)
        return level, levels[level]

    def read_plane(self, plane: int = 0) -> tuple[Pixels, Pixels]:
        """Decode a whole plane, and return it both as it is shown and as it is measured."""
        if not 0 <= plane < self.plane_count:
            raise IndexError(f"{self.name} has no plane {plane}")
        with self._lock, naming(self.name):
            if plane not in self._last:
                self._last.clear()
                self._last[plane] = self._decoded(plane)
            return self._last[plane]

    def _decoded(self, plane: int) -> tuple[Pixels, Pixels]:
        image = self._image
        values = upright(image.values(plane), image.orientation)
        shown, intensities = np.ascontiguousarray(image.shown(values)), image.intensities(values)
        return shown, shown if intensities is None else intensities
