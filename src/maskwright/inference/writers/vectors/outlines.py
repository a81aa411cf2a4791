"""What the ImageJ and GeoJSON writers share: objects as polygons, in a file for each input."""

import math
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely

from maskwright.core.files import writing_to
from maskwright.core.labels.instances import masks_of
from maskwright.core.labels.masks import RunLengths
from maskwright.datasets.files.predicted import marker_of
from maskwright.inference.writers.manifest import OutputManifest
from maskwright.inference.writers.result import Job, Result, Write, per_input
from maskwright.measurement.blocks import blocks_of


class Outline(NamedTuple):
    """One object: its number in the picture, its class, its polygons and its measurements."""

    number: int
    label: int
    class_name: str
    shape: Any
    measurements: dict[str, float]


def outlines_of(result: Result) -> Iterator[Outline]:
    """Yield each object's outline, along the edges of the pixels that it owns or else its box."""
    objects, columns = result.table.objects, dict(result.table.columns)
    names = columns.pop("class")
    for row, (mask, box) in enumerate(zip(masks_of(objects), objects.boxes.tolist(), strict=True)):
        is_traced = isinstance(mask, RunLengths)
        shape = _traced(mask, box) if is_traced else shapely.box(*np.round(box, 2))
        if shape.area:
            values = {name: float(column[row]) for name, column in columns.items()}
            known = {name: float(f"{v:.8g}") for name, v in values.items() if math.isfinite(v)}
            number, label = int(result.table.numbers[row]), int(objects.labels[row])
            yield Outline(number, label, names[row], shape, known)


def _traced(mask: Any, box: list[float]) -> Any:
    """The union of the mask's runs, which is a valid geometry even where pixels meet at corners."""
    runs = []
    for block in blocks_of(mask, box):
        ys, xs = np.nonzero(np.diff(block.pixels, prepend=False, append=False))
        ys, xs = ys[::2] + block.y, xs + block.x
        runs += list(shapely.box(xs[::2], ys, xs[1::2], ys + 1))
    return shapely.orient_polygons(shapely.union_all(runs).simplify(0))


@contextmanager
def file_for_each(
    job: Job,
    format: str,
    suffix: str,
    opening: Callable[[Path, Result], AbstractContextManager[Write]],
    part_of: Callable[[Result], str] = lambda _: "",
) -> Iterator[Write]:
    """Yield a writer that gives each input a file, `<format>/<stem><part><suffix>`.

    A file is written aside, and moved in once it is whole.

    Args:
        part_of: for an input that gets several files, what ends the name of a result's.
    """
    folder = job.out / format
    staging, manifest = folder / ".partial", OutputManifest(folder, job.out / marker_of(format))
    used: set[str] = set()

    @contextmanager
    def one_file(first: Result, ending: str) -> Iterator[Write]:
        file = first.source.output(staging, ending)
        if str(file).casefold() in used:  # a video and an image of one stem
            file = file.with_name(first.source.name.name + ending)
        used.add(str(file).casefold())
        name = file.relative_to(staging).as_posix()
        with writing_to(folder / name), opening(file, first) as write:
            yield write
        manifest.take(name, staging)

    @contextmanager
    def one_input(_: Result) -> Iterator[Write]:
        writers: dict[str, Write] = {}

        def write(result: Result) -> None:
            if (part := part_of(result)) not in writers:
                files.close()
                writers[part] = files.enter_context(one_file(result, part + suffix))
            writers[part](result)

        with ExitStack() as files:
            yield write

    shutil.rmtree(staging, ignore_errors=True)
    try:
        with per_input(one_input) as write:
            yield write
    finally:
        shutil.rmtree(staging, ignore_errors=True)
