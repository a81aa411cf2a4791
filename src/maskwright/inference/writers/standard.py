"""What is always written: `predictions.json` for objects, and `labels/` for label maps."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import Image

from maskwright.core.files import uninterrupted, writing_to
from maskwright.core.images import MAX_PIXELS
from maskwright.core.labels.instances import Instances
from maskwright.core.results.file_names import HEAT_MAPS, LABELS, PREDICTIONS, UNCERTAINTY_IMAGES
from maskwright.datasets.formats.challenges.coco_writer import CocoWriter
from maskwright.inference.writers.result import Job, Result, Write, per_input
from maskwright.inference.writers.tiff_files import tiff_stack, write_tiled

_HEAT_COLOURS = (0, 0, 0), (10, 20, 70), (90, 160, 210), (200, 30, 30), (255, 200, 40), (255,) * 3
_WORK_PER_SAVE = 50
"""The file is saved again once predicting has taken this many times as long as saving it did."""


@contextmanager
def predictions_json(job: Job) -> Iterator[Write]:
    """Write all objects to `predictions.json` in COCO's format, and save it now and then on the
    way."""
    file, card = job.out / PREDICTIONS, job.card
    with writing_to(file), CocoWriter(file, card.classes, card.class_ids, card.skeleton) as writer:
        next_save, name = None, None

        @writing_to(file)
        def write(result: Result) -> None:
            nonlocal next_save, name
            if name != (name := result.name):  # A slide comes in several results.
                warning = {"warning": result.warning} if result.warning else {}
                writer.add(name, result.size, Instances(), **result.moment, **warning)
            tracks = {} if result.tracks is None else {"track_id": result.tracks}
            writer.add_more(result.size, result.found, **tracks)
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


def label_images(job: Job) -> AbstractContextManager[Write]:
    """Write each predicted label map to `labels/`, as a PNG of class ids.

    A stack, a slide too large to decode and ids of over 16 bits become TIFFs.
    """
    ends = min(job.card.class_ids), max(job.card.class_ids)
    ids = np.array(job.card.class_ids, np.result_type(*map(np.min_scalar_type, ends)))

    def write(result: Result) -> None:
        width, height = result.size
        fits_png = ids.dtype in ("uint8", "uint16") and width * height <= MAX_PIXELS
        file = _file_for(result, job.out / LABELS, ".png" if fits_png else ".tif")
        with writing_to(file):
            if fits_png:
                Image.fromarray(ids[result.found[:]]).save(file)
            else:
                write_tiled(file, result.found, ids)

    @contextmanager
    def open_for(first: Result) -> Iterator[Write]:
        if first.kind != "stack":
            yield write
            return
        with tiff_stack(first.source.output(job.out / LABELS, ".tif"), first) as add:
            yield lambda result: add(ids[result.found])

    return per_input(open_for)


@contextmanager
def uncertainty_images(job: Job) -> Iterator[Write]:
    """Write each image's or frame's uncertainty as a grey PNG, for `--uncertainty`."""
    folder = job.out / UNCERTAINTY_IMAGES
    yield lambda result: Image.fromarray(result.uncertainty).save(_file_for(result, folder, ".png"))


@contextmanager
def heat_maps(job: Job) -> Iterator[Write]:
    """Write each image's or frame's scores as a PNG, whose palette turns warm at the threshold."""
    stops = np.interp([0, 0.5, 0.99, 1, 1.4, 2], [0, 1, 2], [0, 255 * job.threshold, 255])
    ramps = (np.interp(range(256), stops, each) for each in zip(*_HEAT_COLOURS, strict=True))
    palette = np.column_stack([*ramps]).astype(np.uint8).tobytes()

    def write(result: Result) -> None:
        if result.heat is not None:
            picture = Image.fromarray(result.heat)
            picture.putpalette(palette)
            picture.save(_file_for(result, job.out / HEAT_MAPS, ".png"), compress_level=3)

    yield write


def _file_for(result: Result, folder: Path, suffix: str) -> Path:
    """The path in `folder` for an image's or a frame's file, whose subfolder is made."""
    if not result.frame:
        return result.source.output(folder, suffix)
    file = folder / f"{result.name}{suffix}"
    file.parent.mkdir(parents=True, exist_ok=True)
    return file
