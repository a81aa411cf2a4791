"""`--format csv`: tables of objects or regions, of counts, and of areas by class."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from maskwright.inference.writers.result import Job, Result, Write, per_input
from maskwright.inference.writers.tables.csv_files import Spreadsheet, as_text

_PLACE = ("x0", "y0", "x1", "y1", "area", "centroid_x", "centroid_y")
_BESIDE_CLASSES = {
    *("image", "frame", "seconds", "time_point", "slice", "series"),
    *("total", "highest_score", "warning", "verdict"),
}


@contextmanager
def objects(job: Job) -> Iterator[Write]:
    with Spreadsheet(job.out / "objects.csv", ("object", "class", "score", *_PLACE)) as table:
        yield lambda result: table.add(result, result.table.columns)


@contextmanager
def regions(job: Job) -> Iterator[Write]:
    with Spreadsheet(job.out / "regions.csv", ("region", "class", *_PLACE)) as table:
        yield lambda result: table.add(result, result.table.columns)


@contextmanager
def counts(job: Job) -> Iterator[Write]:
    # A class may be called `total` or `image`, so its column goes by its position.
    classes = job.card.classes
    titles = {str(label): _class_title(name, classes) for label, name in enumerate(classes)}

    @contextmanager
    def counting(_: Result) -> Iterator[Write]:
        sums = np.zeros(len(titles), np.int64)

        def write(result: Result) -> None:
            sums[:] += np.bincount(result.table.objects.labels, minlength=len(sums))
            if result.is_last:
                row = dict(zip(titles, sums, strict=True)) | {"total": sums.sum(), **result.facts}
                row["warning"] = result.warning
                row |= {"verdict": result.verdict} if result.verdict else {}
                table.add(result, {name: [value] for name, value in row.items()})
                sums[:] = 0

        yield write

    with (
        Spreadsheet(job.out / "counts.csv", (*titles, "total", "warning"), titles) as table,
        per_input(counting) as write,
    ):
        yield write


def _class_title(name: str, classes: Sequence[str]) -> str:
    """Head a class's column by its name, with "(class)" added if another column has that name."""
    title = name
    while title in _BESIDE_CLASSES or (title != name and title in classes):
        title += " (class)"
    return as_text(title)


@contextmanager
def areas(job: Job) -> Iterator[Write]:
    def write(result: Result) -> None:
        (width, height), pixels = result.size, np.zeros(len(job.card.classes), np.int64)
        # Counting widens its input to 64 bits, which a whole large image has no room for.
        for y in range(0, height, 2048):
            for x in range(0, width, 2048):
                block = result.found[y : y + 2048, x : x + 2048]
                pixels += np.bincount(block.ravel(), minlength=len(pixels))
        columns = {"class": job.card.classes, "area": pixels, "fraction": pixels / (width * height)}
        if size := result.table.pixel_size:
            columns[f"area_{size.unit}2"] = pixels * size.area
        table.add(result, columns)

    with Spreadsheet(job.out / "areas.csv", ("class", "area", "fraction")) as table:
        yield write
