"""Track statistics: first and last frame, path length, displacement and mean speed."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from maskwright.core.images.pixel_size import PixelSize
from maskwright.measurement.measurer import Columns, Measurements


class Sighting(NamedTuple):
    """A track's centroid in one frame. `step` is the time point, which several slices may share."""

    frame: int
    step: int
    seconds: float
    x: float
    y: float


@dataclass
class _Path:
    """One track so far: its ends, its length in pixels and in real units, and its classes."""

    first: Sighting
    last: Sighting
    length: float = 0
    real_length: float = 0
    classes: Counter[str] = field(default_factory=Counter)


class TrackPaths:
    """Sums up the tracks of one video or stack, frame by frame."""

    def __init__(self, pixel_size: PixelSize | None) -> None:
        self._pixel_size = pixel_size
        self._paths: dict[int, _Path] = {}

    def add(self, table: Measurements, frame: int, step: int, seconds: float | None) -> None:
        rows = table.numbers.tolist(), table.columns["class"], table.centroids.tolist()
        for track, name, (x, y) in zip(*rows, strict=True):
            now = Sighting(frame, step, math.nan if seconds is None else seconds, x, y)
            path = self._paths.setdefault(track, _Path(now, now))
            path.length += _distance(path.last, now)
            path.real_length += _distance(path.last, now, self._pixel_size)
            path.last = now
            path.classes[name] += 1

    def columns(self) -> Columns:
        """Return the columns of tracks.csv, with a row for each track.

        A speed is the path's length over the time from its first sighting to its last.
        """
        paths = [self._paths[track] for track in sorted(self._paths)]
        steps = np.array([path.last.step - path.first.step or math.nan for path in paths])
        seconds = np.array([path.last.seconds - path.first.seconds or math.nan for path in paths])
        columns: dict[str, Any] = {
            "track": sorted(self._paths),
            "class": np.array([path.classes.most_common(1)[0][0] for path in paths], object),
            "first_frame": [path.first.frame for path in paths],
            "last_frame": [path.last.frame for path in paths],
            "frames": [path.classes.total() for path in paths],
        }
        for size in dict.fromkeys([None, self._pixel_size]):
            unit = f"_{size.unit}" if size else ""
            lengths = np.array([path.real_length if size else path.length for path in paths])
            columns[f"path_length{unit}"] = lengths
            columns[f"displacement{unit}"] = [_distance(p.first, p.last, size) for p in paths]
            columns[f"mean_speed{unit}"] = lengths / steps
            if np.isfinite(seconds).any():
                columns[f"mean_speed{unit}_per_s"] = lengths / seconds
        return {name: np.asarray(values) for name, values in columns.items()}


def _distance(a: Sighting, b: Sighting, size: PixelSize | None = None) -> float:
    width, height = (size.width, size.height) if size else (1, 1)
    return math.hypot((b.x - a.x) * width, (b.y - a.y) * height)
