"""`Decoder`: what every image format supplies to the readers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from maskwright.core.images.arrays import Pixels, normalised
from maskwright.core.images.origin import Corners, Origin
from maskwright.core.images.pixel_size import PixelSize, UnusableScaleError
from maskwright.core.images.resampling import Size

_GLIMPSE_RADIUS = 1024


class Decoder(ABC):
    """An open image, stack or slide in one format. Not for several threads at once.

    A series is a set of planes with one scale and one clock. Only a TIFF's decoder has several.

    Attributes:
        size: width and height, as stored.
        dtype, count: the type and the number of channels of what `shown` returns.
        orientation: the EXIF orientation that sets the stored pixels upright.
        axes: the length of each axis of a stack, outermost first: T for time, Z for depth, I for
            pictures that the file doesn't relate.
        time_axis: the axis along which `times` run.
        is_slide: it is too large to decode whole, and `region` reads its parts.
        is_rgb: its channels are the red, green and blue of a colour picture.
        picks_from_planes: `--channels` made channels of what would else be planes.
        palette: (values, 3) eight-bit colours, if the values are shown through such a table.
    """

    size: Size
    dtype: np.dtype[Any]
    count: int
    axes: dict[str, int]
    orientation = 1
    time_axis = "T"
    is_slide = is_rgb = picks_from_planes = False
    palette: Pixels | None = None

    @property
    def plane_count(self) -> int:
        return math.prod(self.axes.values())

    @property
    def levels(self) -> list[Size]:
        """The width and height of each level of a slide's pyramid, largest first."""
        return [self.size]

    @abstractmethod
    def values(self, plane: int = 0) -> Pixels:
        """Decode one plane to height x width x channels, with the file's own values."""

    def region(self, level: int, corners: Corners) -> Pixels:
        """Decode a slide's values from x0, y0 to x1, y1, in the pixels of that level."""
        raise NotImplementedError

    def shown(self, values: Pixels) -> Pixels:
        """Turn decoded values into the picture that a model and a person see."""
        return normalised(values)

    def intensities(self, values: Pixels) -> Pixels | None:
        """Turn decoded values into those to measure. None means the ones that are shown."""
        return None

    def glimpse(self) -> Pixels:
        """Decode a part that is quick to read: the first plane, or the middle of a small level."""
        if not self.is_slide:
            return self.values()
        width, height = self.levels[-1]
        x, y = (max(side // 2 - _GLIMPSE_RADIUS, 0) for side in (width, height))
        return self.region(len(self.levels) - 1, (x, y, width - x, height - y))

    def series_of(self, plane: int) -> int:
        """The number of the series that holds a plane."""
        return 0

    def pixel_size(self, series: int) -> PixelSize | None:
        """The pixel size that the file states. Raises UnusableScaleError if it can't be used."""
        return None

    def channel_names(self, series: int) -> Sequence[str]:
        """The name that the file gives each channel, or nothing."""
        return ()

    def times(self, series: int) -> Sequence[float]:
        """When each time point was taken, in seconds from any start, or nothing."""
        return ()

    def evenly_timed(self, interval_seconds: float | None) -> Sequence[float]:
        """Work out the time of each time point, for a file that states only the interval."""
        if not (interval_seconds and 0 < interval_seconds < math.inf):
            return ()
        return [at * interval_seconds for at in range(max(self.axes.get(self.time_axis, 1), 2))]

    def place_of(self, plane: int) -> dict[str, int]:
        """A plane's index along each of the `axes`."""
        indices = np.unravel_index(plane, tuple(self.axes.values())) if self.axes else ()
        return {letter: int(index) for letter, index in zip(self.axes, indices, strict=True)}

    def origin(self, plane: int = 0) -> Origin:
        """What the file states of a plane: its axes, channel names, pixel size and time."""
        if (series := self.series_of(plane)) not in self._stated:
            self._stated[series] = self._read_metadata(series)
        origin, times = self._stated[series]
        if not self.axes:
            return origin
        point = self.place_of(plane).get(self.time_axis, len(times))
        seconds = round(times[point] - times[0], 6) if point < len(times) else None
        return replace(origin, plane=plane, seconds=seconds)

    @cached_property
    def _stated(self) -> dict[int, tuple[Origin, Sequence[float]]]:
        """By series, the origin that its planes share and its times, once they are read."""
        return {}

    def _read_metadata(self, series: int) -> tuple[Origin, Sequence[float]]:
        try:
            size, problem = self.pixel_size(series), ""
        except UnusableScaleError as error:
            size, problem = None, str(error)
        names, times = tuple(self.channel_names(series)), self.times(series)
        step = round(float(np.median(np.diff(times))), 9) if len(times) > 1 else 0
        origin = Origin(
            axes=tuple(self.axes.items()),
            channel_names=names if len(names) == self.count and any(names) else (),
            pixel_size=size,
            scale_problem=problem,
            frame_seconds=step if step > 0 else None,
        )
        return origin, times if step > 0 else ()
