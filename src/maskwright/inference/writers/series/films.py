"""A film's rows in `tracks.csv` and `growth.csv`, and its summary for the page."""

import math
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from maskwright.core.labels.instances import masks_of
from maskwright.core.preprocessing import for_display
from maskwright.core.results.summaries import MOST_SHOWN, FilmSummary, Paths, Population
from maskwright.inference.tracking.detections import Array
from maskwright.inference.tracking.paths import Moment, TrackPaths
from maskwright.inference.volumes.bodies import painted
from maskwright.inference.volumes.sums import volume_name
from maskwright.inference.writers.result import Job, Result
from maskwright.inference.writers.series.ctc import CtcWriter
from maskwright.inference.writers.tables.csv_files import Spreadsheet
from maskwright.measurement.growth import fit_growth
from maskwright.measurement.measurer import Columns
from maskwright.report.pages.page import inline

_PICTURE_SIDE = 1200


class FilmFrame(NamedTuple):
    """The N tracked objects or bodies of one time point.

    Args:
        points: (N, 2 or 3) centroids, as `TrackPaths` takes them.
        columns: their columns in objects.csv or volumes.csv.
        planes: paints its plane, or each of its slices, with every object's row + 1.
        seen: a picture of it, to draw the paths on.
    """

    when: Moment
    ids: Array
    parents: Mapping[int, int]
    points: Array
    columns: Mapping[str, Array]
    planes: Callable[[], Iterator[Array]]
    seen: Any


def frame_of(result: Result) -> FilmFrame:
    """Take a tracked result as a film's frame."""

    def planes() -> Iterator[Array]:
        masks = enumerate(masks_of(table.objects))
        yield painted({row: mask.bitmap() for row, mask in masks if mask}, result.size)

    assert result.place
    table, place = result.table, result.place
    seconds = math.nan if place.seconds is None else place.seconds
    when = Moment(int(result.moment["frame"]), place.time_point, seconds)
    tracks = table.numbers, result.parents
    return FilmFrame(when, *tracks, table.centroids, table.columns, planes, result.seen)


class FilmWriter:
    """Sums up one film frame by frame, and writes its rows at the end."""

    def __init__(self, job: Job, first: Result) -> None:
        assert first.place
        self._job, self._series, self._group = job, first.place.series, first.source.group
        size = first.table.pixel_size
        if self._series.slices:
            self._amount_name, size = volume_name(size), size if size and size.depth else None
        else:
            self._amount_name = f"area_{size.unit}2" if size else "area"
        self._unit, self._paths = size.unit if size else None, TrackPaths(size)
        self._moments, self._last_seen = array("d"), first.seen
        # By class: a frame's position, its count and its amount, for each frame that has any.
        self._courses: dict[str, array[float]] = defaultdict(lambda: array("d"))
        self._ctc = CtcWriter(job.out, self._series, first.size) if "ctc" in job.formats else None

    def add(self, frame: FilmFrame) -> None:
        self._paths.add(frame.when, frame.ids, frame.parents, frame.columns, frame.points)
        classes, position = np.asarray(frame.columns["class"]), len(self._moments) // 3
        amounts = frame.columns.get(self._amount_name, np.full(len(classes), math.nan))
        for name in set(classes.tolist()):
            own = amounts[classes == name]
            self._courses[name].extend([position, len(own), own.sum()])
        self._moments.extend(frame.when)
        self._last_seen = frame.seen
        if self._ctc:
            self._ctc.add(frame.when.time_point, frame.ids, frame.parents, frame.planes())

    def finish(self, tracks: Spreadsheet, growth: Spreadsheet) -> None:
        if self._ctc:
            self._ctc.finish()
        frames, time_points, seconds = np.reshape(self._moments, (-1, 3)).T
        is_timed = bool(np.isfinite(seconds).all())
        times = seconds if is_timed else time_points
        is_shown = len(self._job.findings.films) < MOST_SHOWN
        columns = self._paths.columns()
        film = FilmSummary(
            self._series.name,
            self._group,
            frames,
            times,
            is_timed,
            populations=[
                _population(name, times, self._courses[name], columns)
                for name in sorted(self._courses) or [""]
            ],
            amount_name=self._amount_name,
            tracks=columns,
            unit=self._unit,
            paths=self._drawn_paths() if is_shown else None,
        )
        self._job.findings.films.append(film)
        tracks.add_for(film.name, film.tracks)
        for population in film.populations:
            row = _growth_row(film, population)
            growth.add_for(film.name, {name: [value] for name, value in row.items()})

    def _drawn_paths(self) -> Paths:
        picture = Image.fromarray(for_display(np.asarray(self._last_seen)))
        size = picture.size
        picture.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
        return Paths(inline(picture), size, self._paths.lines())


def _population(name: str, times: Array, course: Sequence[float], tracks: Columns) -> Population:
    """Fill in one class's counts and amounts for every frame, and fit its growth."""
    counts, amounts = np.zeros((2, len(times)))
    positions, *seen = np.reshape(course, (-1, 3)).T
    counts[positions.astype(int)], amounts[positions.astype(int)] = seen
    own = {key: column[tracks["class"] == name] for key, column in tracks.items()}
    fits = fit_growth(times, counts), fit_growth(times, amounts)
    return Population(name, counts, amounts, *fits, own)


def _growth_row(film: FilmSummary, own: Population) -> dict[str, float | str]:
    """A class's row in growth.csv. Times are in hours where they are known, and else in frames."""
    row: dict[str, float | str] = {
        "class": own.name,
        "frames": len(film.times),
        "first_count": own.counts[0],
        "last_count": own.counts[-1],
        "tracks": len(own.tracks["track"]),
        "divisions": own.divisions,
    }
    unit, per = ("_h", 3600) if film.is_timed else ("", 1)
    amount = film.amount_name.partition("_")[0]
    for prefix, fit in (("", own.count_growth), (f"{amount}_", own.amount_growth)):
        times = fit.doubling_times if fit else [math.nan] * 3
        for end, time in zip(("", "_low", "_high"), times, strict=True):
            row[f"{prefix}doubling_time{end}{unit}"] = time / per
    return row
