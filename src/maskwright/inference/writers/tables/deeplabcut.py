"""`deeplabcut/`: each tracked film's keypoints, in the layout of DeepLabCut's analysed videos."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from maskwright.datasets.formats.lines.deeplabcut import PIXEL_CENTRE
from maskwright.inference.writers.result import Job, Result, Write, per_series
from maskwright.inference.writers.tables.csv_files import CsvFile, as_text

logger = logging.getLogger(__name__)
_Poses = dict[int, NDArray[np.float32]]
"""One frame's (K, 3) points by track, the surest object first."""
_COORDS = ("x", "y", "likelihood")
_STRAY_SHARE = 0.05
"""A film shows one animal if no more than this share of its occupied frames hold several."""


def pose_tables(job: Job) -> AbstractContextManager[Write]:
    """Write a table for each film when it ends, since its columns depend on all its tracks."""

    @contextmanager
    def collecting(first: Result) -> Iterator[Write]:
        frames: dict[int, _Poses] = {}

        def write(result: Result) -> None:
            if result.place and not result.place.series.slices:
                points = result.table.objects.keypoints
                poses = zip(result.tracks or (), () if points is None else points, strict=True)
                frames[result.place.time_point] = dict(poses)

        yield write
        if frames and first.place and job.card.skeleton:
            file = job.out / "deeplabcut" / f"{first.place.series.stem}.csv"
            file.parent.mkdir(exist_ok=True)
            _write_table(file, job.card.skeleton.names, frames)

    return per_series(collecting)


def _write_table(file: Path, names: Sequence[str], frames: dict[int, _Poses]) -> None:
    """Write a row for each frame: in the layout for one animal, or with columns for each track."""
    counts = np.array([len(poses) for poses in frames.values()])
    crowded = np.count_nonzero(counts > 1)
    if crowded <= _STRAY_SHARE * np.count_nonzero(counts):
        frames, tracks, levels = _one_animal(frames), [0], ["scorer", "bodyparts", "coords"]
        if crowded:
            logger.info(
                "%s is for one animal. In %d frames there are more, which only objects.csv holds.",
                *(file.name, crowded),
            )
    else:
        tracks = sorted({track for poses in frames.values() for track in poses})
        levels = ["scorer", "individuals", "bodyparts", "coords"]
    columns = [
        {"individuals": f"track{track}", "bodyparts": as_text(name), "coords": coord}
        for track, name, coord in product(tracks, names, _COORDS)
    ]
    head = [[level, *(column.get(level, "maskwright") for column in columns)] for level in levels]
    absent = [""] * (len(names) * len(_COORDS))

    def row(number: int, poses: _Poses) -> list[object]:
        cells = (_cells(poses[track]) if track in poses else absent for track in tracks)
        return [number, *(cell for own in cells for cell in own)]

    with CsvFile(file, head[0]) as table:
        table.add_rows(head[1:])
        table.add_rows(row(*frame) for frame in frames.items())


def _one_animal(frames: dict[int, _Poses]) -> dict[int, _Poses]:
    """Keep one object a frame, as track 0: that of the track before, or else the surest."""
    kept, followed = dict[int, _Poses](), None
    for number, poses in frames.items():
        followed = followed if followed in poses else next(iter(poses), followed)
        kept[number] = {0: poses[followed]} if followed is not None and poses else {}
    return kept


def _cells(points: NDArray[np.float32]) -> list[str]:
    return [
        cell
        for x, y, score in points.tolist()
        for cell in (f"{x - PIXEL_CENTRE:.2f}", f"{y - PIXEL_CENTRE:.2f}", f"{score:.4f}")
    ]
