"""What a run has found out about whole films, volumes and groups, for its tables and its page."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray

MOST_SHOWN = 12
"""The page shows so many films, and so many volumes. The tables have all."""
_TIME_UNITS = (("h", 3600), ("min", 60), ("s", 1))


class Growth(NamedTuple):
    """An exponential fit: `start` * exp(`rate` * time), and the 95% interval of the rate."""

    start: float
    rate: float
    lowest_rate: float
    highest_rate: float

    @property
    def doubling_times(self) -> tuple[float, float, float]:
        """The doubling time and the ends of its interval; NaN unless growth is beyond doubt."""
        if self.lowest_rate <= 1e-12 * abs(self.highest_rate) or self.rate <= 0:
            return math.nan, math.nan, math.nan
        doubling = math.log(2)
        return doubling / self.rate, doubling / self.highest_rate, doubling / self.lowest_rate


class Paths(NamedTuple):
    """A frame as a data URL, its width and height, and each track's (points, 2) path on it."""

    picture: str
    size: tuple[int, int]
    lines: dict[int, NDArray[Any]]


@dataclass(frozen=True)
class Population:
    """One class's objects in a film, over time.

    Args:
        counts: in each frame.
        amounts: each frame's total of the film's column `amount_name`.
        tracks: its rows of tracks.csv, as columns.
    """

    name: str
    counts: NDArray[Any]
    amounts: NDArray[Any]
    count_growth: Growth | None
    amount_growth: Growth | None
    tracks: dict[str, NDArray[Any]]

    @property
    def divisions(self) -> int:
        return int((self.tracks["parent"] > 0).sum()) // 2


@dataclass(frozen=True)
class FilmSummary:
    """A film's objects over time, and its tracks.

    Args:
        frames: the number of each frame, as `tracks` has them.
        times: of each frame, in seconds if `is_timed`, and else in frames.
        populations: one for each class that was found, or a single empty one.
        amount_name: the column that measures an object's size, such as area_um2.
        tracks: the columns of tracks.csv.
        unit: of length, if the pixel size is known.
    """

    name: str
    group: str
    frames: NDArray[Any]
    times: NDArray[Any]
    is_timed: bool
    populations: list[Population]
    amount_name: str
    tracks: dict[str, NDArray[Any]]
    unit: str | None
    paths: Paths | None

    @property
    def time_unit(self) -> tuple[str, int]:
        """The unit that suits the film's length, and what `times` are divided by to be in it."""
        if not self.is_timed:
            return "frames", 1
        return next((u for u in _TIME_UNITS if self.times[-1] >= 3 * u[1]), _TIME_UNITS[-1])

    @property
    def speed_name(self) -> str:
        """The column of speeds that is in real units, as far as those are known."""
        return "mean_speed" + (f"_{self.unit}" if self.unit else "") + "_per_s" * self.is_timed


class ThreeViews(NamedTuple):
    """A body's number and volume, why it is shown, and its XY, XZ and ZY cuts as data URLs."""

    body: int
    volume: float
    reason: str
    pictures: list[str]


@dataclass(frozen=True)
class VolumeSummary:
    """The bodies of a volume, or of the first time point of a film of volumes.

    Args:
        classes: each body's, by name.
        volumes: the column `volume_name`, such as volume_um3.
        specks: how many doubtful bodies of one slice were left out.
        outlier_count: of which the farthest are among the `views`.
    """

    name: str
    group: str
    classes: NDArray[Any]
    volumes: NDArray[Any]
    volume_name: str
    on_edge: NDArray[Any]
    is_film: bool
    specks: int
    outlier_count: int
    views: list[ThreeViews]


@dataclass
class Findings:
    """Filled by the writers of a run as each film or volume ends, and read by its page.

    Args:
        groups: the columns of groups.csv.
        replicates: by measure and group, its value in each image, film or volume.
    """

    films: list[FilmSummary] = field(default_factory=list)
    volumes: list[VolumeSummary] = field(default_factory=list)
    groups: dict[str, list[Any]] = field(default_factory=dict)
    replicates: dict[str, dict[str, list[float]]] = field(default_factory=dict)
