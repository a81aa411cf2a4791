"""Track statistics: first and last frame, path length, speed, parent, generation and cycle."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from maskwright.core.images.pixel_size import PixelSize
from maskwright.inference.tracking.detections import Array
from maskwright.inference.tracking.odometer import Odometer
from maskwright.measurement.measurer import Columns

_MOST_POINTS = 64


class Moment(NamedTuple):
    """When a frame was taken: its number in the tables, its time point, and its seconds or NaN."""

    frame: int
    time_point: int
    seconds: float


@dataclass(slots=True)
class _Path:
    """One track so far.

    Args:
        odometers: one in pixels, and one in real units if those are known.
        points: every `stride`-th of its positions.
        divided: the first frame of its daughters.
    """

    first: Moment
    last: Moment
    odometers: list[Odometer]
    parent: int | None
    generation: int
    classes: Counter[str] = field(default_factory=Counter)
    points: list[Sequence[float]] = field(default_factory=list)
    stride: int = 1
    divided: Moment | None = None

    @property
    def end(self) -> Sequence[float]:
        """Its last x and y, in pixels."""
        return self.odometers[0].end[:2]


class TrackPaths:
    """Sums up the tracks of one film, frame by frame, in memory that grows only with the tracks."""

    def __init__(self, pixel_size: PixelSize | None) -> None:
        # For each kind of column, the end of its name and a pixel's sides in its unit.
        self._units = {"": np.ones(3)}
        if size := pixel_size:
            self._units[f"_{size.unit}"] = np.array([size.width, size.height, size.width])
        self._paths: dict[int, _Path] = {}

    def add(
        self,
        when: Moment,
        ids: Array,
        parents: Mapping[int, int],
        columns: Mapping[str, Array],
        points: Array,
    ) -> None:
        """Add a frame's objects.

        Args:
            columns: theirs in objects.csv or volumes.csv.
            points: x and y in pixels, and any z in pixel widths.
        """
        by_unit = (_centres_and_sizes(points, columns, sides) for sides in self._units.values())
        for track, name, *sightings in zip(ids.tolist(), columns["class"], *by_unit, strict=True):
            if path := self._paths.get(track):
                for odometer, sighting in zip(path.odometers, sightings, strict=True):
                    odometer.add(*sighting)
            else:
                generation, parent = 0, parents.get(track)
                if parent:
                    self._paths[parent].divided = when
                    generation = self._paths[parent].generation + 1
                odometers = [Odometer(*sighting) for sighting in sightings]
                path = self._paths[track] = _Path(when, when, odometers, parent, generation)
            path.last = when
            if path.classes.total() % path.stride == 0:
                path.points.append(path.end)
            if len(path.points) > _MOST_POINTS:
                path.points, path.stride = path.points[::2], 2 * path.stride
            path.classes[name] += 1

    def lines(self) -> dict[int, Array]:
        """Return each track's thinned path in x and y, starting from its mother's end."""
        return {
            track: np.array([*([self._paths[p.parent].end] if p.parent else []), *p.points, p.end])
            for track, p in self._paths.items()
        }

    def columns(self) -> Columns:
        """Return the columns of tracks.csv, with a row for each track.

        A speed is the path's length over the time from its first sighting to its last. A cycle
        runs from a daughter's first frame to that of her own daughters.
        """
        paths = [self._paths[track] for track in sorted(self._paths)]
        first, last = (
            np.reshape([getattr(p, end) for p in paths], (-1, 3)) for end in ("first", "last")
        )
        _, steps, seconds = np.where(last > first, last - first, np.nan).T
        is_timed = np.isfinite(first[:, 2]).any()
        columns: dict[str, Any] = {
            "track": sorted(self._paths),
            "class": np.array([path.classes.most_common(1)[0][0] for path in paths], object),
            "first_frame": [path.first.frame for path in paths],
            "last_frame": [path.last.frame for path in paths],
            "frames": [path.classes.total() for path in paths],
        }
        for at, unit in enumerate(self._units):
            lengths = np.array([path.odometers[at].length for path in paths])
            columns[f"path_length{unit}"] = lengths
            columns[f"displacement{unit}"] = [path.odometers[at].displacement for path in paths]
            columns[f"mean_speed{unit}"] = lengths / steps
            if is_timed:
                columns[f"mean_speed{unit}_per_s"] = lengths / seconds
        ends = [path.divided if path.parent and path.divided else [math.nan] * 3 for path in paths]
        cycles = np.reshape(ends, (-1, 3)) - first
        columns["parent"] = [path.parent or math.nan for path in paths]
        columns["generation"] = [path.generation for path in paths]
        columns["cycle_length"] = cycles[:, 1]
        if is_timed:
            columns["cycle_length_h"] = cycles[:, 2] / 3600
        return {name: np.asarray(values) for name, values in columns.items()}


def _centres_and_sizes(
    points: Array, columns: Mapping[str, Array], sides: Array
) -> Iterator[tuple[list[float], float]]:
    """Give each object's centre and the root of its area or volume, for pixels of these sides."""
    axes = points.shape[1]
    amounts = columns["area" if axes == 2 else "volume"] * sides[:axes].prod()
    return zip((points * sides[:axes]).tolist(), (amounts ** (1 / axes)).tolist(), strict=True)
