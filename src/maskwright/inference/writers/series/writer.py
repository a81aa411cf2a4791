"""One writer for `--track`, `--volume` and `--format ctc`, since a film may be one of volumes."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial

from maskwright.inference.tracking.paths import TrackPaths
from maskwright.inference.writers.registry import BODIES, TRACKS
from maskwright.inference.writers.result import Job, Result, Write, per_series
from maskwright.inference.writers.series.films import FilmWriter, frame_of
from maskwright.inference.writers.series.volumes import VolumeWriter
from maskwright.inference.writers.tables.csv_files import Spreadsheet


@contextmanager
def films_and_volumes(job: Job) -> Iterator[Write]:
    @contextmanager
    def open_for(first: Result) -> Iterator[Write]:
        assert first.place
        series, film = first.place.series, None
        if series.time_points and TRACKS.name in job.formats:
            film = FilmWriter(job, first)
        with ExitStack() as files:
            if series.slices:
                yield files.enter_context(VolumeWriter(job, first, film).writing(volumes))
            else:
                yield lambda result: film.add(frame_of(result)) if film else None
        if film:
            film.finish(tracks(), growth())

    @cache
    def table(name: str, *columns: str) -> Spreadsheet:
        """Open a table at its first use, so that a killed run leaves no empty one behind."""
        return stack.enter_context(Spreadsheet(job.out / name, columns))

    tracks = partial(table, "tracks.csv", *TrackPaths(None).columns())
    growth = partial(table, "growth.csv", "class", "frames")
    volumes = partial(table, "volumes.csv", "body", "class", "volume")
    with ExitStack() as stack:
        with per_series(open_for) as write:
            yield write
        for opened in [tracks, growth] * (TRACKS.name in job.formats):
            opened()
        if BODIES.name in job.formats:
            volumes()
