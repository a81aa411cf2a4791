"""`--format csv`: objects.csv and counts.csv, or areas.csv, for a spreadsheet."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from maskwright.core.instances import Instances
from maskwright.datasets.formats.writer import short
from maskwright.inference.writers.csv_files import Row, csv_file
from maskwright.inference.writers.result import Job, Result, Write

_OBJECT_COLUMNS = ("object", "class", "score", "x0", "y0", "x1", "y1", "area")
_MONTH = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    "|oct(ober)?|nov(ember)?|dec(ember)?"
)
_NOT_TAKEN_AS_TYPED = re.compile(
    r"\s*[-=+@'].*|[\t\r].*|\s*(true|false)\s*"  # Formulas, our own mark, and truth values.
    r"|(?!(0|[1-9][0-9]{0,10})\Z)"  # A plain whole number is shown as it is.
    rf"(?=\D*\d)([-+\d\s.,:/%$€£¥()]|(?<=[\d.])e(?=[-+]?\d)|[ap]m|{_MONTH})+",
    re.IGNORECASE | re.DOTALL,
)


def as_text(name: str) -> str:
    """With an apostrophe before it, if a spreadsheet would make it a formula, number or date."""
    return f"'{name}" if _NOT_TAKEN_AS_TYPED.fullmatch(name) else name


@contextmanager
def objects(job: Job) -> Iterator[Write]:
    classes = [as_text(name) for name in job.card.classes]
    with (
        _table(job, "objects.csv", (*_OBJECT_COLUMNS, "centroid_x", "centroid_y")) as add_objects,
        _table(job, "counts.csv", (*classes, "total")) as add_counts,
    ):

        def write(result: Result) -> None:
            found = result.found
            rows = (
                (row + 1, classes[label], f"{found.scores[row]:.5f}", *_measures(found, row))
                for row, label in enumerate(found.labels)
            )
            add_objects(result, rows)
            add_counts(result, [(*np.bincount(found.labels, minlength=len(classes)), len(found))])

        yield write


@contextmanager
def areas(job: Job) -> Iterator[Write]:
    classes = [as_text(name) for name in job.card.classes]
    with _table(job, "areas.csv", ("class", "area", "fraction")) as add:

        def write(result: Result) -> None:
            # Counting widens its input to 64 bits, which a whole large image has no room for.
            bands = np.array_split(result.found, result.found.size // (1 << 22) + 1)
            pixels = np.sum([np.bincount(band.ravel(), None, len(classes)) for band in bands], 0)
            fractions = (f"{area / result.found.size:.6f}" for area in pixels)
            add(result, zip(classes, pixels, fractions, strict=True))

        yield write


@contextmanager
def _table(job: Job, name: str, columns: Row) -> Iterator[Callable[[Result, Iterable[Row]], None]]:
    """Each row starts with its image and, if any input is a video, its frame and time."""
    when = ("frame", "seconds") if job.has_videos else ()
    # Excel takes a file for UTF-8 only if it starts with a byte order mark.
    with csv_file(job.out / name, ("image", *when, *columns), "utf-8-sig") as add:

        def add_about(result: Result, rows: Iterable[Row]) -> None:
            start = as_text(result.source.name.as_posix()), *map(result.moment.get, when)
            add((*start, *row) for row in rows)

        yield add_about


def _measures(found: Instances, row: int) -> Iterator[float]:
    """The box, then the area and centroid of the mask or, without one, of the box."""
    x0, y0, x1, y1 = found.boxes[row].tolist()
    area, x, y = (x1 - x0) * (y1 - y0), (x0 + x1) / 2, (y0 + y1) / 2
    if found.masks and (mask := found.masks[row]):
        bitmap = mask.bitmap()
        if area := bitmap.area:
            by_column, by_row = bitmap.pixels.sum(0), bitmap.pixels.sum(1)
            x = bitmap.x + 0.5 + by_column @ np.arange(len(by_column)) / area
            y = bitmap.y + 0.5 + by_row @ np.arange(len(by_row)) / area
    return map(short, (x0, y0, x1, y1, area, x, y))
