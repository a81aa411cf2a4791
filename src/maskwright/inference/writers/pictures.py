"""`overlays/`: a JPEG of each image or slide, an MP4 of each video, and a TIFF of each stack."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from maskwright.core.files import writing_to
from maskwright.core.preprocessing import Size, for_display
from maskwright.core.result_files import OVERLAYS
from maskwright.inference.sources.video import VideoFrame, VideoWriter
from maskwright.inference.tasks import HANDLING
from maskwright.inference.writers.background import in_background
from maskwright.inference.writers.result import Job, Result, Write, per_input
from maskwright.inference.writers.tiff_files import tiff_stack
from maskwright.report.drawing.overlay import Numbering

_LONGEST_JPEG_SIDE = 65_500
_LEGIBLE_FRAME_SIDE, _OVERVIEW_SIDE = 1024, 4096
_SUFFIXES = {"video": ".mp4", "stack": ".tif"}


def overlays(job: Job) -> AbstractContextManager[Write]:
    openers = {"image": _image, "video": _video, "stack": _stack, "slide": _slide}

    @contextmanager
    def open_for(first: Result) -> Iterator[Write]:
        file = picture_of(job, first)
        with writing_to(file), openers[first.kind](job, file, first) as write:
            yield writing_to(file)(write)

    return in_background(per_input(open_for))


def picture_of(job: Job, result: Result) -> Path:
    return result.source.output(job.out / OVERLAYS, _SUFFIXES.get(result.kind, ".jpg"))


@contextmanager
def _image(job: Job, file: Path, first: Result) -> Iterator[Write]:
    # The pictures of numbered frames have one size, so that they open as a film.
    size = _frame_size(first) if first.place else None
    yield lambda result: _save(_drawn(job, result, result.seen, size), file)


@contextmanager
def _video(job: Job, file: Path, _: Result) -> Iterator[Write]:
    def write(result: Result) -> None:
        assert isinstance(result.frame, VideoFrame)
        picture = _drawn(job, result, result.frame.pixels, result.size)
        film.add(replace(result.frame, pixels=np.asarray(picture)))

    with closing(VideoWriter(file)) as film:
        yield write


@contextmanager
def _stack(job: Job, file: Path, first: Result) -> Iterator[Write]:
    size = _frame_size(first)
    with tiff_stack(file, first) as add:
        yield lambda result: add(np.asarray(_drawn(job, result, result.seen, size)))


@contextmanager
def _slide(job: Job, file: Path, first: Result) -> Iterator[Write]:
    image = for_display(first.seen.thumbnail(_OVERVIEW_SIDE))
    overview = HANDLING[job.card.task].overview(image, first.size, job.card.classes)
    yield lambda result: overview.add(result.found)
    _save(getattr(overview, job.options.style)(), file)


def _frame_size(first: Result) -> Size:
    zoom = max(_LEGIBLE_FRAME_SIDE // max(first.size), 1)
    return first.size[0] * zoom, first.size[1] * zoom


def _drawn(job: Job, result: Result, pixels: Any, frame_size: Size | None = None) -> Image.Image:
    table, draw = result.measurements, getattr(HANDLING[job.card.task], job.options.style)
    numbering = table and Numbering(table.numbers, table.centroids, result.tracks is not None)
    image, classes = for_display(pixels), job.card.classes
    points = {"skeleton": job.card.skeleton} if job.card.skeleton else {}
    return draw(image, result.found, classes, frame_size=frame_size, numbering=numbering, **points)


def _save(picture: Image.Image, file: Path) -> None:
    picture.thumbnail((_LONGEST_JPEG_SIDE, _LONGEST_JPEG_SIDE))
    picture.save(file, quality=92, subsampling=0)
