"""Predictions as datasets to correct and train on: each in its folder, with copies of the images.

An image's files are written aside and then moved in together, and entered in its manifest.
"""

import io
import logging
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from maskwright.core.errors import MaskwrightError
from maskwright.core.files import uninterrupted
from maskwright.core.images import copy_stack
from maskwright.core.images.resampling import Size
from maskwright.core.labels.instances import Instances
from maskwright.core.labels.sample import Sample
from maskwright.core.preprocessing import for_display
from maskwright.core.wording import counted
from maskwright.datasets.files.class_lists import numbered_list
from maskwright.datasets.files.copying import copy_upright
from maskwright.datasets.files.images.label_map_files import as_stored, write_label_map
from maskwright.datasets.files.predicted import marker_of
from maskwright.datasets.formats.challenges.coco_writer import CocoWriter
from maskwright.datasets.formats.challenges.voc import VocWriter
from maskwright.datasets.formats.lines.yolo import YoloWriter
from maskwright.datasets.formats.lines.yolo_config import SETTINGS_FILE, settings_text
from maskwright.datasets.formats.masks.instance_png import InstancePngWriter
from maskwright.datasets.formats.tools.labelme import LabelMeWriter
from maskwright.datasets.formats.writer import Writer
from maskwright.datasets.records.contours import editable_outlines
from maskwright.inference.writers.manifest import OutputManifest
from maskwright.inference.writers.result import Job, Result, Write, per_input
from maskwright.inference.writers.tiff_files import tiff_stack, write_plane

logger = logging.getLogger(__name__)
W = TypeVar("W", bound=Writer)
_Planes = Callable[[Result], dict[str, Any]]
"""The label images of one frame, by the folder that each goes in."""
_COCO_FILE = "annotations.json"
_WHOLE_DATASET = "/"
"""The manifest's key for a file about all images. No stem has a slash."""


class _Folder:
    """One format's dataset folder, with its staging folder and its manifest."""

    def __init__(self, job: Job, format: str) -> None:
        self.job, self.path = job, job.out / format
        self.staging = self.path / ".partial"
        self.manifest = OutputManifest(self.path, job.out / marker_of(format))
        self.earlier = OutputManifest(job.destination / format, job.destination / marker_of(format))

    def name_classes(self, name: str, text: str) -> None:
        """Write the file of class names, and refuse if an earlier run's differs.

        The numbers in files that are there already must keep their meaning.
        """
        file = self.earlier.folder / name
        if file.exists() and file.read_text(encoding="utf-8", errors="replace") != text:
            raise MaskwrightError(
                f"{file} was changed, or is for a model with other classes. Choose another --out."
            )
        self.path.mkdir(exist_ok=True)
        (self.path / name).write_text(text, encoding="utf-8")
        self.manifest.enter({_WHOLE_DATASET: [name]})

    @contextmanager
    def writer(self, kind: type[W], inside: str = "") -> Iterator[W]:
        card = self.job.card
        with kind(self.staging / inside, card.classes, card.class_ids, card.skeleton) as writer:
            yield writer
        for loss, count in (+writer.losses).items():
            logger.info("In %s, %s (%s).", self.earlier.folder, loss, counted(count, "object"))

    @contextmanager
    def filling(
        self, images: str, label: Callable[[str, Result], None], planes: _Planes | None = None
    ) -> Iterator[Write]:
        """Yield a writer that copies each result's image into the folder `images`, and labels it.

        `label` is given the name of the image's copy, and writes its labels under `staging`.

        With `planes`, a stack stays one file, and so do its label images. Else each frame is an
        image of its own.
        """

        def write_image(result: Result) -> None:
            label(_copy_image(result, self.staging / images), result)
            self.manifest.take(result.stem, self.staging)

        @contextmanager
        def open_for(first: Result) -> Iterator[Write]:
            if planes is None or first.kind != "stack":
                yield write_image
                return
            with self._label_stacks(first, planes) as write:
                yield write
            source = first.source
            copy_stack(source.path, self.staging / images / source.stem)
            self.manifest.take(source.stem, self.staging)

        shutil.rmtree(self.staging, ignore_errors=True)
        try:
            (self.staging / images).mkdir(parents=True)
            with per_input(open_for) as write:
                yield write
        finally:
            shutil.rmtree(self.staging, ignore_errors=True)

    @contextmanager
    def _label_stacks(self, first: Result, planes: _Planes) -> Iterator[Write]:
        adders: dict[str, Callable[[Any], None]] = {}

        def write(result: Result) -> None:
            for folder, plane in planes(result).items():
                if folder not in adders:
                    file = self.staging / folder / f"{first.source.stem}.tif"
                    file.parent.mkdir(exist_ok=True)
                    adders[folder] = stacks.enter_context(tiff_stack(file, first))
                adders[folder](plane)

        with ExitStack() as stacks:
            yield write


@contextmanager
def coco(job: Job) -> Iterator[Write]:
    folder, card = _Folder(job, "coco"), job.card
    if changed := folder.earlier.changed(_WHOLE_DATASET, {_COCO_FILE}):
        raise MaskwrightError(
            f"{changed} was changed after it was written, so it won't be overwritten. Choose "
            "another --out, or delete it."
        )
    has_images = False

    def label(name: str, result: Result) -> None:
        nonlocal has_images
        writer.add(f"images/{name}", result.size, _as_labels(result.found), **result.moment)
        has_images = True

    with (
        folder.filling("images", label) as write,
        CocoWriter(folder.path / _COCO_FILE, card.classes, card.class_ids, card.skeleton) as writer,
    ):
        try:
            yield write
        finally:
            if has_images:
                with uninterrupted():
                    writer.save()
                    folder.manifest.enter({_WHOLE_DATASET: [_COCO_FILE]})


@contextmanager
def voc(job: Job) -> Iterator[Write]:
    def label(name: str, result: Result) -> None:
        found = _as_labels(result.found)
        # VOC's own tools read corners as whole numbers.
        low = np.minimum(found.boxes[:, :2].round(), np.subtract(result.size, 1))
        found.boxes[:] = np.hstack([low, np.maximum(found.boxes[:, 2:].round(), low + 1)])
        writer.add(name, result.size, found)

    folder = _Folder(job, "voc")
    with folder.writer(VocWriter) as writer, folder.filling("JPEGImages", label) as write:
        yield write


@contextmanager
def yolo(job: Job) -> Iterator[Write]:
    folder = _Folder(job, "yolo")
    settings = settings_text(job.card.classes, {"train": "images"}, job.card.skeleton)
    folder.name_classes(SETTINGS_FILE, settings)
    with (
        folder.writer(YoloWriter, "labels") as writer,
        folder.filling("images", _by(writer)) as write,
    ):
        yield write


@contextmanager
def labelme(job: Job) -> Iterator[Write]:
    def label(name: str, result: Result) -> None:
        found = _as_labels(result.found)
        if found.masks:
            found.masks = [mask and editable_outlines(mask.bitmap()) for mask in found.masks]
        # LabelMe shows a deep image nearly black, and many TIFFs not at all.
        preview = io.BytesIO()
        if result.seen.dtype != np.uint8 or name.lower().endswith((".tif", ".tiff", ".avif")):
            Image.fromarray(for_display(result.seen)).save(preview, "PNG", compress_level=1)
        writer.add(name, result.size, found, preview.getvalue())

    folder = _Folder(job, "labelme")
    with folder.writer(LabelMeWriter) as writer, folder.filling("", label) as write:
        yield write


@contextmanager
def instance_png(job: Job) -> Iterator[Write]:
    folder = _Folder(job, "instance-png")
    folder.name_classes("classes.txt", numbered_list(["_background_", *job.card.classes]))

    def numbered(result: Result) -> tuple[Size, Instances, Sequence[int]]:
        """Return a result's size, its objects, and the numbers that the pictures and tables give
        them."""
        return result.size, result.found, result.tracks or range(1, len(result.found) + 1)

    with (
        folder.writer(InstancePngWriter) as writer,
        folder.filling(
            "images",
            lambda name, result: writer.add(name, *numbered(result)),
            lambda result: writer.label_images(*numbered(result)),
        ) as write,
    ):
        yield write


@contextmanager
def label_maps(job: Job) -> Iterator[Write]:
    folder = _Folder(job, "label-maps")
    folder.name_classes("classes.txt", numbered_list(job.card.classes))

    def planes(result: Result) -> dict[str, Any]:
        return {"semantic": as_stored(result.found, len(job.card.classes))}

    def label(_: str, result: Result) -> None:
        file = folder.staging / "semantic" / f"{result.stem}.png"
        write_label_map(file, result.found, len(job.card.classes))

    with folder.filling("images", label, planes) as write:
        yield write


def _by(writer: Writer) -> Callable[[str, Result], None]:
    return lambda name, result: writer.add(name, result.size, _as_labels(result.found))


def _as_labels(found: Instances) -> Instances:
    """Tidy predictions into labels: each box is fitted to its mask, and empty masks are dropped."""
    if found.masks is None:
        return found[:]
    bitmaps = {row: mask.bitmap().trimmed() for row, mask in enumerate(found.masks) if mask}
    bitmaps = {row: bitmap for row, bitmap in bitmaps.items() if bitmap.area}
    labels = found[list(bitmaps)]
    labels.boxes[:] = np.reshape([bitmap.box for bitmap in bitmaps.values()], (-1, 4))
    return labels


def _copy_image(result: Result, folder: Path) -> str:
    if not result.frame:
        sample = Sample(result.pixels, name=str(result.source.path))
        return copy_upright(sample, folder, result.stem)
    if result.kind == "stack" or result.pixels.dtype != np.uint8:
        write_plane(folder / f"{result.stem}.tif", result.pixels)
        return f"{result.stem}.tif"
    name = f"{result.stem}.jpg"
    Image.fromarray(result.pixels).save(folder / name, quality=95, subsampling=0)
    return name
