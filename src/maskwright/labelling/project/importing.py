"""Starting a project from a dataset's labels, which are copied and never changed."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from maskwright.core import events
from maskwright.core.errors import MaskwrightError
from maskwright.core.labels.instances import NO_CLASS, Instances, Kind, masks_of
from maskwright.core.labels.sample import Sample
from maskwright.core.options.read_options import ReadOptions
from maskwright.datasets.discovery import NoAnnotationsError, read_folder
from maskwright.datasets.formats.project.stored import (
    LABELS,
    MAX_MASK_PIXELS,
    BoxMask,
    ImageLabels,
    LabelClass,
    LabelledObject,
    Mark,
    ProjectSettings,
    Split,
)
from maskwright.datasets.reading import inspect
from maskwright.datasets.records.dataset import DatasetColumns
from maskwright.datasets.records.draft import Draft
from maskwright.datasets.records.findings import Outcome, Problem, grouped
from maskwright.datasets.records.inspection import Inspection
from maskwright.labelling.project.areas import areas_of
from maskwright.labelling.project.classes import background_among
from maskwright.labelling.project.keypoints import stored_points, with_keypoints_of
from maskwright.labelling.project.listing import images_below
from maskwright.labelling.project.store import label_file
from maskwright.report.drawing.colours import class_colour, css

logger = logging.getLogger(__name__)
_KEPT_APART: tuple[Split, ...] = ("val", "test")


def labelled_dataset(path: Path, options: ReadOptions) -> Inspection | None:
    """Read a dataset and log its problems. Return None for a folder with no annotations."""
    inspection = inspect([path], options, decode_seconds=0, keep_unused_classes=True)
    if not (inspection.formats or options.masks) and path.is_dir() and _has_no_annotations(path):
        return None
    inspection.usable()
    logger.info("%s", inspection.summary())
    for group in grouped(inspection.findings):
        if group.problem.outcome is not Outcome.NOTE:
            group.log()
        elif group.problem is Problem.UNLABELLED_SKIPPED:
            logger.info(
                "Images with no annotation (%d) are still to be labelled. If they show no "
                "objects, finish them in the page, or start anew with --unlabelled empty.",
                len(group.findings),
            )
    return inspection


def _has_no_annotations(folder: Path) -> bool:
    """Whether no reader finds annotations in a folder."""
    try:
        read_folder(folder, Draft(ReadOptions()))
    except MaskwrightError as error:
        return isinstance(error, NoAnnotationsError)
    return False


def import_dataset(
    inspection: Inspection, given: Path, out: Path, settings: ProjectSettings, model: Path | None
) -> tuple[ProjectSettings, Path]:
    """Write each image's labels as finished, and return the settings and the image folder."""
    dataset = inspection.usable()
    files, planes = zip(*(_place(dataset, at, given) for at in range(len(dataset))), strict=True)
    root = given if given.is_dir() else given.parent
    if not all(file.is_relative_to(root) for file in files):
        root = Path(os.path.commonpath([file.parent for file in files]))
    names = [file.relative_to(root).as_posix() for file in files]
    classes = [
        LabelClass(number, name, css(class_colour(at)))
        for at, (number, name) in enumerate(zip(dataset.class_ids, dataset.classes, strict=True))
    ]
    settings = replace(
        settings,
        task=dataset.task,
        classes=classes,
        background=background_among(classes) if dataset.spec.has_background else None,
        excluded=_excluded(inspection, root, names),
    )
    settings = with_keypoints_of(dataset, settings)
    splits = _splits(dataset, model)
    (out / LABELS).mkdir()
    for at in events.track(range(len(dataset)), "Copying the labels", len(dataset)):
        sample = dataset[at]
        found = _READ[dataset.spec.targets](sample, settings)
        objects = [LabelledObject(f"i{n}", origin="imported", **f) for n, f in enumerate(found)]
        whole = [Mark("imported", (0, 0, *sample.size))]
        labels = ImageLabels(names[at], sample.size, 0, objects, whole, [], planes[at])
        stored = msgspec.json.encode(replace(labels, split=splits.get(at), imported=True))
        label_file(out, labels.key).write_bytes(stored + b"\n")
    return settings, root


def _splits(dataset: DatasetColumns, model: Path | None) -> dict[int, Split]:
    """Map image positions to splits: the dataset's own, or else those that the model had."""
    members: list[tuple[Split, NDArray[np.bool_]]] = []
    if model:
        from maskwright.models.model_file import load_card

        card = load_card(model)
        members.append(("val", dataset.among(card.held_out)))
        members.append(("train", dataset.among(card.trained_on)))
    members += [(split, dataset.in_split(split)) for split in _KEPT_APART]
    return {at: split for split, rows in members for at in rows.nonzero()[0].tolist()}


def _place(dataset: DatasetColumns, at: int, given: Path) -> tuple[Path, int | None]:
    """Return an image's file, and its plane if the file is a stack."""
    if (origin := dataset.origin(at)).file:
        return origin.file, origin.plane
    raise MaskwrightError(
        f"{dataset.names[at]} is stored inside its annotation file. Write the images out first: "
        f"maskwright convert {given} --to coco --out DIR"
    )


def _objects(sample: Sample, settings: ProjectSettings) -> Iterator[dict[str, Any]]:
    """Yield the fields of a `LabelledObject` for each of a sample's objects."""
    objects, ids = sample.instances or Instances(), [each.id for each in settings.keypoints]
    points = np.zeros((len(objects), 0, 3)) if objects.keypoints is None else objects.keypoints
    for at, mask in enumerate(masks_of(objects)):
        if mask and np.prod(objects.boxes[at, 2:] - objects.boxes[at, :2]) > MAX_MASK_PIXELS:
            raise MaskwrightError(
                f"Object {at + 1} of {sample.name} spans over {MAX_MASK_PIXELS:,} pixels. If it "
                "only outlines the tissue, leave its class out of --classes."
            )
        bitmap = mask and mask.bitmap().within(0, 0, *sample.size).trimmed()
        label = int(objects.labels[at])
        yield {
            "box": tuple(round(edge, 4) for edge in objects.boxes[at].tolist()),
            "class_id": None if label == NO_CLASS else settings.classes[label].id,
            "mask": BoxMask.of(bitmap) if bitmap and bitmap.area else None,
            "kind": Kind(objects.kinds[at]).name.lower(),
            "truncated": objects.truncated is not None and bool(objects.truncated[at]),
            "points": stored_points(points[at], ids, sample.size),
        }


def _areas(sample: Sample, settings: ProjectSettings) -> Iterator[dict[str, Any]]:
    """Yield the fields of a `LabelledObject` for each connected area of a sample's label map.

    With a background class, void pixels need an object. Without one, unpainted pixels are void.
    """
    ids = [*(each.id for each in settings.classes), None]
    unpainted = NO_CLASS if settings.background is None else ids.index(settings.background)
    for label, bitmap in areas_of(sample.read_label_map(), unpainted):
        kind = "dont_care" if label == NO_CLASS else "normal"
        yield {"box": bitmap.box, "class_id": ids[label], "mask": BoxMask.of(bitmap), "kind": kind}


_READ = {"instances": _objects, "label_map": _areas}


def _excluded(inspection: Inspection, root: Path, names: list[str]) -> list[str]:
    """List the pictures that are labels and not images, by their folder if it holds only those."""
    left_out = (Problem.UNLABELLED_SKIPPED, Problem.DAMAGED_LABEL_FILE, Problem.WRONG_MASK_SIZE)
    paths = {Path(f.image or f.file) for f in inspection.findings if f.problem in left_out}
    wanted = {*names, *(p.relative_to(root).as_posix() for p in paths if p.is_relative_to(root))}
    homes = {parent for name in wanted for parent in PurePosixPath(name).parents}
    others = [PurePosixPath(name) for name in images_below(root) if name not in wanted]
    return sorted({str(path if path.parent in homes else path.parent) for path in others})
