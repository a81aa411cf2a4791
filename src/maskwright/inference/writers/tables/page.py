"""`measurements.html`, the page that `--format csv` writes beside its tables."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
from PIL import Image

from maskwright.core.files import writing_to
from maskwright.core.labels.instances import Instances, masks_of
from maskwright.core.labels.transform import Transform
from maskwright.core.preprocessing import for_display
from maskwright.inference.writers.pictures import link_to
from maskwright.inference.writers.result import Job, Result, Write
from maskwright.report.drawing.overlay import draw_instances
from maskwright.report.pages.measurement_page import MeasurementPage, Picture

_CLOSE_UP_SIDE, _WIDEST_CLOSE_UP = 192, 2048


@contextmanager
def page(job: Job) -> Iterator[Write]:
    file, summary = job.out / "measurements.html", MeasurementPage(job.card.classes)

    choices: Sequence[str] = ()

    def write(result: Result) -> None:
        nonlocal choices
        choices = result.notes
        moment, table = result.moment, result.table
        picture = Picture(
            result.source.name.as_posix(),
            link_to(job, result),
            moment.get("frame"),
            moment.get("seconds"),
            result.warning,
        )
        unit = table.pixel_size.unit if table.pixel_size else None
        close_up = partial(_close_up, result)
        summary.add(picture, table.objects.labels, table.numbers, table.columns, unit, close_up)
        if result.verdict:
            summary.add_verdict(picture, result.verdict, table.columns, close_up)

    try:
        yield write
    finally:
        with writing_to(file):
            summary.write(file, [*choices, *job.notes], job.findings)


def _close_up(result: Result, row: int) -> Image.Image | None:
    """Draw one object, outlined, with its surroundings. None if that would be a large part of a
    slide."""
    box, mask = result.table.objects.boxes[row], masks_of(result.table.objects)[row]
    span = max(2 * (box[2:] - box[:2]).max(), 40)
    if span > _WIDEST_CLOSE_UP:
        return None
    extent = np.minimum(result.size, span).astype(int)
    corner = ((box[:2] + box[2:] - extent) / 2).clip(0, result.size - extent).astype(int)
    x0, y0, x1, y1 = np.r_[corner, corner + extent].tolist()
    one = Instances(box, masks=[mask]).transformed(Transform(shift=-corner))
    width, height = np.ceil(extent * _CLOSE_UP_SIDE / extent.max()).astype(int).tolist()
    image = for_display(result.seen[y0:y1, x0:x1])
    return draw_instances(image, one, [""], frame_size=(width, height))
