"""`deeplabcut/`: each tracked film's keypoints, in the layout of DeepLabCut's analysed videos."""

import logging
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import groupby, product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from maskwright.datasets.formats.lines.deeplabcut import PIXEL_CENTRE
from maskwright.inference.writers.result import Job, Result, Write, per_series
from maskwright.inference.writers.tables.csv_files import CsvFile, as_text

logger = logging.getLogger(__name__)
_Poses = dict[int, NDArray[np.float32]]
"""One frame's (K, 3) points by track, the surest object first."""
_COORDS = ("x", "y", "likelihood")
_STRAY_SHARE = 0.05
"""A film shows one animal if no more than this share of its occupied frames hold several. An
individual that is seen in no more than this share of the frames is probably a false one."""
_FARTHER_THAN_ANY_PIXEL = 1e9


@dataclass
class _Span:
    """A track's class, its first and last frame, and its box's centre in each of the two."""

    class_name: str
    first: int
    start: list[float]
    last: int
    end: list[float]


def pose_tables(job: Job) -> AbstractContextManager[Write]:
    """Write a table for each film when it ends, since its columns depend on all its tracks."""

    @contextmanager
    def collecting(first: Result) -> Iterator[Write]:
        frames: dict[int, _Poses] = {}
        spans: dict[int, _Span] = {}

        def write(result: Result) -> None:
            if not result.place or result.place.series.slices:
                return
            objects, number = result.table.objects, result.place.time_point
            points, tracks = objects.keypoints, result.tracks or ()
            frames[number] = dict(zip(tracks, () if points is None else points, strict=True))
            centres = objects.boxes.reshape(-1, 2, 2).mean(1).tolist()
            for track, label, centre in zip(tracks, objects.labels, centres, strict=True):
                new = _Span(job.card.classes[label], number, centre, number, centre)
                span = spans.setdefault(track, new)
                span.last, span.end = number, centre

        yield write
        if frames and first.place and job.card.skeleton:
            file = job.out / "deeplabcut" / f"{first.place.series.stem}.csv"
            file.parent.mkdir(exist_ok=True)
            _write_table(file, job.card.skeleton.names, frames, spans)

    return per_series(collecting)


def _write_table(
    file: Path, names: Sequence[str], frames: dict[int, _Poses], spans: dict[int, _Span]
) -> None:
    """Write a row for each frame: in the layout for one animal, or with columns for each
    individual."""
    counts = np.array([len(poses) for poses in frames.values()])
    crowded = np.count_nonzero(counts > 1)
    if crowded <= _STRAY_SHARE * np.count_nonzero(counts):
        frames, individuals = _one_animal(frames), {"": [0]}
        levels = ["scorer", "bodyparts", "coords"]
        if crowded:
            logger.info(
                "%s is for one animal. In %d frames there are more, which only objects.csv holds.",
                file.name,
                crowded,
            )
    else:
        individuals = _individuals(spans)
        levels = ["scorer", "individuals", "bodyparts", "coords"]
        if len(individuals) < len(spans):
            logger.warning(
                "%s joins %d tracks into %d individuals by where they end and begin, so animals "
                "may have changed columns there. tracks.csv has those frames.",
                file.name,
                len(spans),
                len(individuals),
            )
    columns = [
        {"individuals": as_text(individual), "bodyparts": as_text(name), "coords": coord}
        for individual, name, coord in product(individuals, names, _COORDS)
    ]
    head = [[level, *(column.get(level, "maskwright") for column in columns)] for level in levels]
    absent = [""] * (len(names) * len(_COORDS))
    owners = {track: name for name, tracks in individuals.items() for track in tracks}

    def row(number: int, poses: _Poses) -> list[object]:
        cells = {owners[track]: _cells(points) for track, points in poses.items()}
        return [number, *(cell for name in individuals for cell in cells.get(name, absent))]

    with CsvFile(file, head[0]) as table:
        table.add_rows(head[1:])
        table.add_rows(row(*frame) for frame in frames.items())


def _individuals(spans: dict[int, _Span]) -> dict[str, list[int]]:
    """Join tracks into as few individuals as were ever tracked at once, and name those.

    A new track continues the nearest one of its class that has ended. Behaviour tools expect a set
    of columns for each animal, however often it was lost.
    """

    def beginning(track: int) -> tuple[int, str]:
        return spans[track].first, spans[track].class_name

    individuals: dict[str, list[int]] = {}
    frames_seen, of_class = Counter[str](), Counter[str]()
    for (frame, class_name), group in groupby(sorted(spans, key=beginning), beginning):
        new, latest = list(group), {name: spans[own[-1]] for name, own in individuals.items()}
        lost = [n for n, s in latest.items() if s.last < frame and s.class_name == class_name]
        gaps = [[math.dist(spans[t].start, latest[name].end) for name in lost] for t in new]
        are_strays = np.array([frames_seen[name] <= _STRAY_SHARE * frame for name in lost])
        pairs = linear_sum_assignment(gaps + _FARTHER_THAN_ANY_PIXEL * are_strays)
        continued = {new[row]: lost[column] for row, column in zip(*pairs, strict=True)}
        for track in new:
            of_class[class_name] += track not in continued
            name = continued.get(track, f"{class_name}_{of_class[class_name]}")
            individuals.setdefault(name, []).append(track)
            frames_seen[name] += spans[track].last - frame + 1
    return individuals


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
