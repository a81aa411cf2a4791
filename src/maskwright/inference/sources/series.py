"""Films and volumes, and an image's place in one or in its file.

A *series* is one film, one volume, or one film of volumes. It may be a file, a part of a file, or
many numbered files.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

Role = Literal["time", "depth", "series"]


@dataclass(frozen=True)
class Series:
    """A film or a volume.

    Args:
        name: in tables and pages.
        stem: how the names of its files begin. No other series of the run has it.
        time_points: 0 unless it runs in time. A video's are not known ahead, and count as 1.
        slices: 0 unless it has depth.
        interval: the seconds from one time point to the next, by a flag or by its files' names.
        is_folder: it is made of numbered files.
    """

    name: str
    stem: str
    time_points: int
    slices: int
    interval: float | None = None
    is_folder: bool = False


@dataclass(frozen=True)
class Frame:
    """A frame's place in its video or stack: its number from 0, and its seconds if known."""

    number: int
    seconds: float | None


class Place(NamedTuple):
    """An image's time point and slice in its series, from 0, and its seconds from the start."""

    series: Series
    time_point: int
    slice: int
    seconds: float | None


@dataclass(frozen=True)
class Membership:
    """Says where a file's planes lie in their series.

    Args:
        series: one, or one for each position along the axis whose role is "series".
        axes: the role and length of each axis of its stack, outermost first.
        time_point, slice, seconds: by its name, for a numbered file.
    """

    series: tuple[Series, ...]
    axes: tuple[tuple[Role, int], ...] = ()
    time_point: int = 0
    slice: int = 0
    seconds: float | None = None

    def place_of(self, plane: int, seconds: float | None, interval: float | None) -> Place:
        """Locate a plane, given the time and the frame interval that its file states."""
        lengths, at = [length for _, length in self.axes], {"time": 0, "depth": 0, "series": 0}
        indices = [*map(int, np.unravel_index(plane, lengths))] if len(lengths) > 1 else [plane]
        for (role, length), index in zip(self.axes, indices, strict=False):
            at[role] = at[role] * length + index
        series, time_point = self.series[at["series"]], self.time_point + at["time"]
        if self.seconds is not None:
            seconds = self.seconds
        elif step := series.interval or (series.is_folder and interval):
            seconds = round(time_point * step, 6)
        seconds = seconds if series.time_points else None
        return Place(series, time_point, self.slice + at["depth"], seconds)
