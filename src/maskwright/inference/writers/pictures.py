"""`overlays/`: a JPEG of each image or slide, an MP4 of each video, and a TIFF of each stack.

A picture that the journal shows to have been drawn of just these results is used again.
"""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import (
    AbstractContextManager,
    ExitStack,
    closing,
    contextmanager,
    nullcontext,
    suppress,
)
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from maskwright.core.files import writing_to
from maskwright.core.images.resampling import Size
from maskwright.core.preprocessing import for_display
from maskwright.core.results.file_names import OVERLAYS
from maskwright.inference.journal.packing import digest_of, packed, unpacked
from maskwright.inference.sources.source import Plane, open_source
from maskwright.inference.sources.video import VideoFrame, VideoWriter
from maskwright.inference.tasks import HANDLING
from maskwright.inference.writers.background import in_background
from maskwright.inference.writers.manifest import file_digest, stays_inside
from maskwright.inference.writers.result import Job, Result, Write, per_input
from maskwright.inference.writers.tiff_files import tiff_stack
from maskwright.report.drawing.overlay import Numbering

_LONGEST_JPEG_SIDE = 65_500
_LEGIBLE_FRAME_SIDE, _OVERVIEW_SIDE = 1024, 4096
_SUFFIXES = {"video": ".mp4", "stack": ".tif"}


class _Marks(NamedTuple):
    """What is drawn on an image or a frame: the prediction, and the fields of its `Numbering`."""

    found: Any
    numbering: Any

    @classmethod
    def of(cls, result: Result) -> "_Marks":
        table, is_tracked = result.measurements, result.tracks is not None
        return cls(result.found, table and (table.numbers, table.centroids, is_tracked))


class _Drawing(NamedTuple):
    """The journal's record of a picture: its name in `overlays/`, its file's digest, and that of
    the marks on each frame. The name is in bytes, since it need not be valid Unicode."""

    name: bytes
    digest: str
    marks: list[bytes]


_Draw = Callable[[Result | Plane, _Marks], None]


def overlays(job: Job) -> AbstractContextManager[Write]:
    @contextmanager
    def open_for(first: Result) -> Iterator[Write]:
        file = first.source.output(job.out / OVERLAYS, _suffix(first))
        opener = _slide if first.kind == "slide" else _picture
        with writing_to(file), opener(job, file, first) as write:
            yield writing_to(file)(write)

    if job.options.style == "none":
        return nullcontext(lambda _: None)
    return in_background(per_input(open_for))


def link_to(job: Job, result: Result) -> str:
    """The path of a result's picture within `--out`. Empty if there are no pictures."""
    name = result.source.output_name(_suffix(result))
    return "" if job.options.style == "none" else f"{OVERLAYS}/{name.as_posix()}"


def draw_ahead(job: Job, result: Result) -> None:
    """Draw a single image into the journal, unless its numbers are to be those of tracks."""
    is_tracked = result.place and not result.place.series.slices
    if job.options.style == "none" or result.kind != "image" or is_tracked or not job.pictures:
        return
    marks, (drawing, earlier) = _Marks.of(result), _earlier(job, result)
    if not (earlier and drawing.marks == [digest_of(marks)]):
        with writing_to(job.pictures):
            file = result.source.output(job.pictures, _suffix(result))
            file.unlink(missing_ok=True)  # It may be a hard link to one of the results.
            with _image(job, file, result) as draw:
                draw(result, marks)
            _record(job, file, result, [digest_of(marks)])


@contextmanager
def _picture(job: Job, file: Path, first: Result) -> Iterator[Write]:
    """Yield the writer of an input's picture, which draws nothing while an earlier one will do.

    The marks that it passes over wait in a temporary file, in case a later frame differs.
    """
    (drawing, earlier), digests, lengths = _earlier(job, first), list[bytes](), list[int]()
    opener = {"image": _image, "video": _video, "stack": _stack}[first.kind]
    draw: _Draw | None = None
    has_failed = False

    def catch_up(draw: _Draw) -> None:
        spool.seek(0)
        with open_source(first.source, job.channels) as source:
            for length, plane in zip(lengths, source, strict=False):
                draw(plane, unpacked(spool.read(length), _Marks))

    def write(result: Result) -> None:
        nonlocal draw, has_failed
        marks, at = _Marks.of(result), len(digests)
        digests.append(digest_of(marks))
        if not draw and earlier and drawing.marks[at : at + 1] == digests[at:]:
            lengths.append(spool.write(packed(marks)) if result.frame else 0)
            return
        failed_before, has_failed = has_failed, True
        if not draw:
            draw = files.enter_context(opener(job, file, first))
            if lengths:
                catch_up(draw)
        draw(result, marks)
        has_failed = failed_before

    with ExitStack() as files:
        if earlier and first.frame:
            spool = files.enter_context(tempfile.TemporaryFile(dir=file.parent))
        yield write
    if has_failed:  # The block still ends well, and half a picture must not be recorded.
        return
    if earlier and not draw:
        _link(earlier, file)
        if drawing.name != (name := _name(first)):
            first.memo.keep(_key(job, first), drawing._replace(name=name))
    elif job.pictures:
        _record(job, file, first, digests)


def _earlier(job: Job, first: Result) -> tuple[_Drawing, Path | None]:
    """Look up an input's last picture, and find its file if that is still as it was drawn."""
    drawing = first.memo.recall(_key(job, first), _Drawing) or _Drawing(b"", "", [])
    if (name := os.fsdecode(drawing.name)) and stays_inside(name) and job.pictures:
        for file in (job.pictures / name, job.destination / OVERLAYS / name):
            with suppress(OSError):
                if file_digest(file) == drawing.digest:
                    return drawing, file
    return drawing, None


def _record(job: Job, file: Path, first: Result, marks: list[bytes]) -> None:
    first.memo.keep(_key(job, first), _Drawing(_name(first), file_digest(file), marks))


def _name(result: Result) -> bytes:
    return os.fsencode(result.source.output_name(_suffix(result)).as_posix())


def _key(job: Job, first: Result) -> object:
    interval = first.place and first.place.series.interval
    return "picture", job.options.style, bool(first.place), interval


def _link(earlier: Path, file: Path) -> None:
    try:
        os.link(earlier, file)
    except OSError:  # Some file systems have no hard links.
        with suppress(shutil.SameFileError):
            shutil.copyfile(earlier, file)


def _suffix(result: Result) -> str:
    return _SUFFIXES.get(result.kind, ".jpg")


@contextmanager
def _image(job: Job, file: Path, first: Result) -> Iterator[_Draw]:
    # The pictures of numbered frames have one size, so that they open as a film.
    size = _frame_size(first) if first.place else None
    yield lambda plane, marks: _save(_drawn(job, marks, plane.seen, size), file)


@contextmanager
def _video(job: Job, file: Path, first: Result) -> Iterator[_Draw]:
    def draw(plane: Result | Plane, marks: _Marks) -> None:
        assert isinstance(plane.frame, VideoFrame)
        picture = _drawn(job, marks, plane.frame.pixels, first.size)
        film.add(replace(plane.frame, pixels=np.asarray(picture)))

    with closing(VideoWriter(file)) as film:
        yield draw


@contextmanager
def _stack(job: Job, file: Path, first: Result) -> Iterator[_Draw]:
    size = _frame_size(first)
    with tiff_stack(file, first) as add:
        yield lambda plane, marks: add(np.asarray(_drawn(job, marks, plane.seen, size)))


@contextmanager
def _slide(job: Job, file: Path, first: Result) -> Iterator[Write]:
    image = for_display(first.seen.thumbnail(_OVERVIEW_SIDE))
    overview = HANDLING[job.card.task].overview(image, first.size, job.card.classes)
    yield lambda result: overview.add(result.found)
    _save(getattr(overview, job.options.style)(), file)


def _frame_size(first: Result) -> Size:
    zoom = max(_LEGIBLE_FRAME_SIDE // max(first.size), 1)
    return first.size[0] * zoom, first.size[1] * zoom


def _drawn(job: Job, marks: _Marks, pixels: Any, frame_size: Size | None = None) -> Image.Image:
    draw = getattr(HANDLING[job.card.task], job.options.style)
    numbering = marks.numbering and Numbering(*marks.numbering)
    image, classes = for_display(np.asarray(pixels)), job.card.classes
    points = {"skeleton": job.card.skeleton} if job.card.skeleton else {}
    return draw(image, marks.found, classes, frame_size=frame_size, numbering=numbering, **points)


def _save(picture: Image.Image, file: Path) -> None:
    picture.thumbnail((_LONGEST_JPEG_SIDE, _LONGEST_JPEG_SIDE))
    picture.save(file, quality=92, subsampling=0)
