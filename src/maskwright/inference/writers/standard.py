"""What is always written: `predictions.json` for objects, and `labels/` for label maps."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
from PIL import Image

from maskwright.core.files import uninterrupted
from maskwright.datasets.files.predicted import LABELS, PREDICTIONS
from maskwright.datasets.formats.challenges.coco import CocoWriter
from maskwright.inference.writers.result import Job, Result, Write

_WORK_PER_SAVE = 50
"""The file is saved again once predicting has taken this many times as long as saving it did."""


@contextmanager
def coco(job: Job) -> Iterator[Write]:
    with CocoWriter(job.out / PREDICTIONS, job.card.classes, job.card.class_ids) as writer:
        next_save = None

        def write(result: Result) -> None:
            nonlocal next_save
            writer.add(result.name, result.size, result.found, **result.moment)
            start = time.monotonic()
            if next_save is None or start >= next_save:
                with suppress(PermissionError):  # Windows, while another program reads the file.
                    writer.save()
                next_save = start + _WORK_PER_SAVE * (time.monotonic() - start)

        try:
            yield write
        except BaseException:
            if next_save is not None:
                with uninterrupted():
                    writer.save()
            raise


@contextmanager
def png(job: Job) -> Iterator[Write]:
    ids = np.array(job.card.class_ids, np.uint8 if max(job.card.class_ids) < 256 else np.uint16)

    def write(result: Result) -> None:
        if result.frame:
            file = job.out / LABELS / f"{result.name}.png"
            file.parent.mkdir(parents=True, exist_ok=True)
        else:
            file = result.source.output(job.out / LABELS, ".png")
        Image.fromarray(ids[result.found]).save(file)

    yield write
