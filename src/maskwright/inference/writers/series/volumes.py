"""A volume's rows in `volumes.csv`, its label stack in `bodies/`, and its summary for the page."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from maskwright.core.files import writing_to
from maskwright.core.labels.tasks import TASKS
from maskwright.core.results.file_names import BODY_STACKS
from maskwright.core.results.summaries import MOST_SHOWN, VolumeSummary
from maskwright.core.wording import counted
from maskwright.inference.tracking.detections import Array
from maskwright.inference.tracking.paths import Moment
from maskwright.inference.tracking.tracker import Tracker
from maskwright.inference.volumes.bodies import Bodies, Volume
from maskwright.inference.volumes.outlines import Outlines, OutlineSpool
from maskwright.inference.volumes.sums import stretch_of, volume_name
from maskwright.inference.writers.result import Job, Result, Write
from maskwright.inference.writers.series.films import FilmFrame, FilmWriter
from maskwright.inference.writers.series.three_views import chosen_bodies, three_views
from maskwright.inference.writers.tables.csv_files import Spreadsheet
from maskwright.inference.writers.tiff_files import tiff_stack
from maskwright.measurement.area import Area

logger = logging.getLogger(__name__)


class _TimePoint(NamedTuple):
    """A finished volume: when it was taken, its bodies, the rows of those that are kept, and
    the number of specks among the others."""

    when: Moment
    bodies: Bodies
    rows: Array
    specks: int


class VolumeWriter:
    """Joins the slices of one volume, or of each time point of a film of them, into bodies.

    With a `film`, the bodies are tracked, and each has its track's number.
    """

    def __init__(self, job: Job, first: Result, film: FilmWriter | None) -> None:
        assert first.place
        self._job, self._first, self._film, self._series = job, first, film, first.place.series
        self._size, self._pixel_size = first.size, first.table.pixel_size
        self._are_regions = not TASKS[job.card.task].has_instances
        least = Area.parse(job.options.min_area or 0)
        self._least_area = least.in_pixels(self._pixel_size, self._series.name)
        self._open: dict[int, tuple[Volume, Moment, float]] = {}
        self._files: dict[int, tuple[Path, int]] = {}
        self._tracker, self._seen = Tracker[_TimePoint](), first.seen
        self._count = self._painted = 0

    @contextmanager
    def writing(self, table: Callable[[], Spreadsheet]) -> Iterator[Write]:
        """Yield the function that takes the slices. However many came, they end as bodies."""
        series, file = self._series, self._job.out / BODY_STACKS / f"{self._series.stem}.tif"
        axes = {"T": series.time_points} if series.time_points else {}
        with writing_to(file):
            file.parent.mkdir(exist_ok=True)
            spool = OutlineSpool(file.parent)
        with closing(spool), tiff_stack(file, self._first, axes | {"Z": series.slices}) as add:
            emit = partial(self._emit, table, add)
            yield writing_to(file)(partial(self._add, spool, emit))
            for time_point in sorted(self._open):
                self._finish(time_point, emit)
            for frame in self._tracker.finish():
                emit(*frame)

    def _add(self, spool: OutlineSpool, emit: Callable[..., None], result: Result) -> None:
        assert result.place
        _, time_point, z, seconds = result.place
        if time_point not in self._open:
            size = (*self._size, self._series.slices)
            when = Moment(time_point, time_point, math.nan if seconds is None else seconds)
            volume = Volume(spool, time_point, size, self._are_regions)
            self._open[time_point] = volume, when, result.time_in_steps
        label_map = result.found if self._are_regions else None
        outlines = Outlines.of_table(result.table, result.pixels, label_map, result.uncertainty)
        self._open[time_point][0].add(z, outlines)
        if self._first.place and time_point == self._first.place.time_point:
            self._files[z] = result.source.path, result.frame.number if result.frame else 0
        if z == self._series.slices // 2:
            self._seen = result.seen
        if z == self._series.slices - 1:
            for finished in sorted(one for one in self._open if one <= time_point):
                self._finish(finished, emit)

    def _finish(self, time_point: int, emit: Callable[..., None]) -> None:
        """Make a time point's bodies, and number them or hand them to the tracker."""
        volume, when, time = self._open.pop(time_point)
        bodies = volume.finish(len(self._job.card.classes))
        specks = bodies.sums.specks() & (self._job.options.min_score is None)
        is_kept = (bodies.sums.peak >= max(self._least_area, 1)) & ~specks
        rows = np.flatnonzero(is_kept & ~(bodies.on_edge & self._job.options.exclude_edges))
        finished = _TimePoint(when, bodies, rows, int(specks.sum()))
        if self._film:
            found = bodies.sums.detections(rows, bodies.on_edge, self._pixel_size)
            for frame in self._tracker.add(found, time, finished):
                emit(*frame)
        else:
            emit(finished, self._count + 1 + np.arange(len(rows)), {})
            self._count += len(rows)

    def _emit(
        self,
        table: Callable[[], Spreadsheet],
        add_plane: Callable[[Array], None],
        finished: _TimePoint,
        numbers: Array,
        parents: Mapping[int, int],
    ) -> None:
        """Write a time point's rows and slices."""
        when, bodies, rows, _ = finished
        every = bodies.sums.columns(self._job.card.classes, bodies.on_edge, self._pixel_size)
        columns: dict[str, Any] = {"body": numbers} | {n: v[rows] for n, v in every.items()}
        if self._series.time_points:
            columns["time_point"] = np.full(len(rows), when.time_point)
            if not math.isnan(when.seconds):
                columns["seconds"] = np.full(len(rows), when.seconds)
        table().add_for(self._series.name, columns | ({"track": numbers} if self._film else {}))

        def planes(values: Array) -> Iterator[Array]:
            by_row = np.zeros(len(bodies.on_edge) + 1, values.dtype)
            by_row[rows + 1] = values
            return (by_row[plane] for plane in bodies.planes(self._size))

        is_first = not self._painted
        for _ in range((when.time_point - self._painted) * self._series.slices):
            add_plane(np.zeros(self._size[::-1], np.uint16))
        # ImageJ has no whole numbers of 32 bits.
        for plane in planes(numbers.astype("uint16" if numbers.max(initial=0) < 1 << 16 else "f4")):
            add_plane(plane)
        self._painted = when.time_point + 1
        if is_first:
            self._summarise(finished, columns)
        if self._film:
            points = bodies.sums.centroids[rows] * (1, 1, stretch_of(self._pixel_size)[2])
            painter = partial(planes, np.arange(len(rows)) + 1)
            self._film.add(FilmFrame(when, numbers, parents, points, columns, painter, self._seen))

    def _summarise(self, finished: _TimePoint, columns: Mapping[str, Array]) -> None:
        name, findings = volume_name(self._pixel_size), self._job.findings
        volumes, classes, on_edge = columns[name], columns["class"], columns["touches_edge"]
        reasons, outlier_count = chosen_bodies(volumes, classes, on_edge)
        shown = {
            int(finished.rows[at]): (int(columns["body"][at]), float(volumes[at]), reason)
            for at, reason in (reasons.items() if len(findings.volumes) < MOST_SHOWN else ())
        }
        size = (*self._size, self._series.slices)
        stretch, channels = stretch_of(self._pixel_size), self._job.channels
        views = three_views(finished.bodies, shown, self._files, channels, size, stretch)
        about = self._series.name, self._first.source.group, classes
        if finished.specks and len(findings.volumes) < MOST_SHOWN:
            logger.info(
                "Left out of %s: %s that the model is unsure of, each in a single slice. Any "
                "--min-score keeps them.",
                self._series.name,
                counted(finished.specks, "speck"),
            )
        is_film = bool(self._series.time_points)
        findings.volumes.append(
            VolumeSummary(
                *about, volumes, name, on_edge, is_film, finished.specks, outlier_count, views
            )
        )
