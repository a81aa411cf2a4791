"""Reading, checking and converting datasets. Only `masks_from_boxes` imports torch."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from maskwright.api.masks_from_boxes import BoxOutliner, lacks_masks
from maskwright.core.files import Location, as_paths
from maskwright.core.labels.instances import Kind
from maskwright.core.options.dataset_formats import Target
from maskwright.core.options.read_options import ReadOptions
from maskwright.datasets import Dataset, in_windows, read_checked
from maskwright.datasets.converting import check_target, write_dataset
from maskwright.datasets.files.folder import PROJECT_FILE
from maskwright.datasets.reading import inspect
from maskwright.datasets.records.dataset import DatasetColumns
from maskwright.datasets.records.findings import EXAMPLES, grouped
from maskwright.datasets.records.inspection import Inspection, visibility_counts
from maskwright.report.pages import dataset_page
from maskwright.report.pages.page import require_page_name

logger = logging.getLogger(__name__)

_PICTURES = 12


def read_dataset(data: Location | Sequence[Location], **reading: Any) -> Dataset:
    """Read and check a dataset. Raises MaskwrightError if it is refused.

    Args:
        data: a folder or an annotation file. Several merge by class name.
        reading: `format`, `classes`, `class_map`, `class_attribute`, `ignore_label`,
            `ignore_fields`, `cells_as`, `unlabelled`, `channels`, `masks` and `masks_as`,
            as on the command line.
    """
    return read_checked(as_paths(data), ReadOptions.of(reading))


def check(
    data: Location | Sequence[Location], report: Location | None = None, **reading: Any
) -> Inspection:
    """Read a dataset and return all that was found. A refusal is a finding, and makes `ok` false.

    Args:
        report: an HTML file to write, with labels drawn on some of the images.
        reading: the options of `read_dataset`.
    """
    paths = as_paths(data)
    if report is not None:
        require_page_name(Path(report))
    inspection = inspect(paths, ReadOptions.of(reading))
    if report is not None:
        _write_report(inspection, ", ".join(path.resolve().name for path in paths), Path(report))
        logger.info("Wrote %s", report)
    return inspection


def convert(
    data: Location | Sequence[Location],
    *,
    to: Target,
    out: Location,
    masks_from_boxes: bool = False,
    **reading: Any,
) -> None:
    """Write a dataset as it was understood, with repairs applied and images copied.

    Args:
        to: "coco", "voc", "yolo" or "labelme". What it can't hold is logged as a warning.
        out: a new or empty folder.
        masks_from_boxes: give each object that has only a box a mask from SAM 2.1, marked as
            model-labelled. The weights are downloaded once.
        reading: the options of `read_dataset`.
    """
    for path in (paths := as_paths(data)):
        check_target(to, Path(out), path)
    # A project's class may have no object yet, and the later classes must keep their numbers.
    is_project = any(p.name == PROJECT_FILE or (p / PROJECT_FILE).is_file() for p in paths)
    dataset = read_checked(paths, ReadOptions.of(reading), keep_unused_classes=is_project)
    outliner = BoxOutliner() if masks_from_boxes and lacks_masks(dataset) else None
    for loss, count in write_dataset(dataset, to, Path(out), outliner).items():
        logger.warning("%s can't hold everything: %s (%s).", to, loss, f"{count:,}")
    if outliner:
        outliner.write_note(Path(out))
    elif masks_from_boxes:
        logger.info("Every object has a mask already, so SAM made none.")
    if reading.get("channels"):
        logger.warning("The images are copied with all their channels: give --channels again.")
    logger.info("Wrote %s", out)


def _write_report(inspection: Inspection, title: str, path: Path) -> None:
    notices = [
        dataset_page.Notice(
            group.problem.outcome.value,
            group.headline,
            [str(finding) for finding in group.findings[: 4 * EXAMPLES]],
            len(group.findings),
        )
        for group in reversed(grouped(inspection.findings))
    ]
    contents = None
    if (data := inspection.dataset) is not None:
        shown = in_windows(data)
        boxes = data.boxes[data.kinds == Kind.NORMAL]
        contents = dataset_page.Contents(
            classes=data.classes,
            unit=data.spec.unit,
            counts={name: data.split(name).class_counts().tolist() for name in data.splits},
            object_sides=np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1)),
            objects_per_image=np.diff(data.offsets),
            samples=[shown[at] for at in _telling_images(inspection, shown)],
            skeleton=data.skeleton,
            point_counts=visibility_counts(data).tolist(),
        )
    dataset_page.write(path, title, inspection.summary(), notices, contents)


def _telling_images(inspection: Inspection, data: DatasetColumns) -> list[int]:
    """Pick the images for the dataset report: one with each problem, one with each class, then an
    even spread."""
    positions = {name: at for at, name in enumerate(data.names)}
    picked = []
    for group in reversed(grouped(inspection.findings)):
        picked += [positions[f.image] for f in group.findings if f.image in positions][:1]
    presence = data.class_presence()
    for label in np.argsort(presence.sum(0)):
        if len(picked) < _PICTURES * 2 / 3 and not presence[picked, label].any():
            picked += presence[:, label].nonzero()[0][:1].tolist()
    picked += np.linspace(0, len(data) - 1, _PICTURES).round().astype(int).tolist()
    return list(dict.fromkeys(picked))[:_PICTURES]
