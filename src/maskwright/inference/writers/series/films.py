"""A film's rows in `tracks.csv` and `growth.csv`, and its summary for the page."""

import math
from array import array
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from maskwright.core.instances import masks_of
from maskwright.core.preprocessing import for_display
from maskwright.core.summaries import MOST_SHOWN, FilmSummary, Paths
from maskwright.inference.tracking.detections import Array
from maskwright.inference.tracking.paths import Moment, TrackPaths
from maskwright.inference.volumes.bodies import painted
from maskwright.inference.volumes.sums import volume_name
from maskwright.inference.writers.result import Job, Result
from maskwright.inference.writers.series.ctc import CtcWriter
from maskwright.inference.writers.tables.csv_files import Spreadsheet
from maskwright.measurement.growth import fit_growth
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
        self._course, self._last_seen = array("d"), first.seen
        self._ctc = CtcWriter(job.out, self._series, first.size) if "ctc" in job.formats else None

    def add(self, frame: FilmFrame) -> None:
        self._paths.add(frame.when, frame.ids, frame.parents, frame.columns["class"], frame.points)
        amounts = frame.columns.get(self._amount_name, np.array(math.nan))
        self._course.extend([*frame.when, len(frame.ids), amounts.sum()])
        self._last_seen = frame.seen
        if self._ctc:
            self._ctc.add(frame.when.time_point, frame.ids, frame.parents, frame.planes())

    def finish(self, tracks: Spreadsheet, growth: Spreadsheet) -> None:
        if self._ctc:
            self._ctc.finish()
        frames, time_points, seconds, counts, amounts = np.reshape(self._course, (-1, 5)).T
        is_timed = bool(np.isfinite(seconds).all())
        times = seconds if is_timed else time_points
        is_shown = len(self._job.findings.films) < MOST_SHOWN
        film = FilmSummary(
            *(self._series.name, self._group, frames, times, is_timed, counts, amounts),
            amount_name=self._amount_name,
            count_growth=fit_growth(times, counts),
            amount_growth=fit_growth(times, amounts),
            tracks=self._paths.columns(),
            unit=self._unit,
            paths=self._drawn_paths() if is_shown else None,
        )
        self._job.findings.films.append(film)
        tracks.add_for(film.name, film.tracks)
        growth.add_for(film.name, {name: [value] for name, value in _growth_row(film).items()})

    def _drawn_paths(self) -> Paths:
        picture = Image.fromarray(for_display(self._last_seen))
        size = picture.size
        picture.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
        return Paths(inline(picture), size, self._paths.lines())


def _growth_row(film: FilmSummary) -> dict[str, float]:
    """A film's row in growth.csv. Times are in hours where they are known, and else in frames."""
    row = {
        "frames": len(film.times),
        "first_count": film.counts[0],
        "last_count": film.counts[-1],
        "tracks": len(film.tracks["track"]),
        "divisions": film.divisions,
    }
    unit, per = ("_h", 3600) if film.is_timed else ("", 1)
    amount = film.amount_name.partition("_")[0]
    for prefix, fit in (("", film.count_growth), (f"{amount}_", film.amount_growth)):
        times = fit.doubling_times if fit else [math.nan] * 3
        for end, time in zip(("", "_low", "_high"), times, strict=True):
            row[f"{prefix}doubling_time{end}{unit}"] = time / per
    return row
