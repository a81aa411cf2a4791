"""`--format geojson`: a FeatureCollection for each input, in pixels, as QuPath imports it."""

import json
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from maskwright.datasets.files.images.series import Series, series_in
from maskwright.inference.writers.result import Job, Result, Write
from maskwright.inference.writers.vectors.outlines import Outline, file_for_each, outlines_of
from maskwright.report.drawing.colours import class_colour


def features(job: Job) -> AbstractContextManager[Write]:
    """Write a file for each input or, since QuPath opens them apart, for each of its series."""

    @lru_cache(1)
    def series_of(path: Path, *axes: tuple[str, int]) -> list[Series]:
        return [series for series in series_in(str(path), dict(axes)) if series.planes]

    def within_series(result: Result) -> tuple[str, Result]:
        """Place a frame in its series: return its file's ending, and the result renumbered."""
        if result.kind != "stack" or not result.frame:
            return "", result
        every = series_of(result.source.path, *result.axes.items())
        at, number = divmod(result.frame.number, len(every[0].planes))
        name = re.sub(r'[\\/:*?"<>|\0-\x1f]', "_", every[at].name)[:100]
        own = replace(result, frame=replace(result.frame, number=number), axes=every[at].axes)
        return f" - {name}" * (len(every) > 1), own

    @contextmanager
    def collection(path: Path, _: Result) -> Iterator[Write]:
        with _collection(path) as write:
            yield lambda result: write(within_series(result)[1])

    return file_for_each(job, "geojson", ".geojson", collection, lambda r: within_series(r)[0])


@contextmanager
def _collection(path: Path) -> Iterator[Write]:
    separator = "\n"

    def write(result: Result) -> None:
        nonlocal separator
        for outline in outlines_of(result):
            file.write(separator + json.dumps(_feature(outline, result), separators=(",", ":")))
            separator = ",\n"

    with path.open("w", encoding="ascii") as file:
        file.write('{"type":"FeatureCollection","features":[')
        yield write
        file.write("\n]}\n")


def _feature(outline: Outline, result: Result) -> dict[str, Any]:
    geometry = dict(outline.shape.__geo_interface__)
    if result.frame:
        t, z = result.time_and_slice
        geometry["plane"] = {"c": -1, "z": z, "t": t}
    properties = {
        "objectType": "detection",
        "name": str(outline.number),
        "classification": {"name": outline.class_name, "color": class_colour(outline.label)},
        "measurements": outline.measurements,
    }
    return {"type": "Feature", "geometry": geometry, "properties": properties}
