"""`--format geojson`: a FeatureCollection for each input, in pixels, as QuPath imports it."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from maskwright.inference.writers.result import Job, Result, Write
from maskwright.inference.writers.vectors.outlines import Outline, file_for_each, outlines_of
from maskwright.report.drawing.colours import class_colour


def features(job: Job) -> AbstractContextManager[Write]:
    return file_for_each(job, "geojson", ".geojson", _collection)


@contextmanager
def _collection(path: Path, _: Result) -> Iterator[Write]:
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
        t, z = (0, result.frame.number) if list(result.axes) == ["Z"] else result.time_and_slice
        geometry["plane"] = {"c": -1, "z": z, "t": t}
    properties = {
        "objectType": "detection",
        "name": str(outline.number),
        "classification": {"name": outline.class_name, "color": class_colour(outline.label)},
        "measurements": outline.measurements,
    }
    return {"type": "Feature", "geometry": geometry, "properties": properties}
