"""Writing predictions, or the labels, into the project's `exports`. This runs in a worker."""

import shutil
from collections import Counter
from itertools import count
from pathlib import Path
from urllib.parse import quote

import numpy as np
from PIL import Image

from maskwright.core import events
from maskwright.core.instances import NO_CLASS
from maskwright.core.options.dataset_formats import FORMATS
from maskwright.core.tasks import TaskSpec
from maskwright.datasets import Dataset
from maskwright.datasets.converting import write_dataset
from maskwright.datasets.files.class_lists import numbered_list
from maskwright.datasets.files.copying import copy_upright, unique_stems
from maskwright.datasets.formats.project.stored import Round
from maskwright.datasets.records.findings import counted
from maskwright.labelling.jobs.runner import Link, Result
from maskwright.labelling.jobs.snapshot import Snapshot

EXPORTS = "exports"
_MEASURED = ["csv", "imagej", "geojson"]
_LABEL_MAPS = "label-maps"


def label_formats(task: TaskSpec) -> list[str]:
    datasets = [name for name, entry in FORMATS.items() if entry.writer]
    own = datasets + ["instance-png"] * task.has_masks if task.has_instances else [_LABEL_MAPS]
    return list(dict.fromkeys(own + _MEASURED))


def link_to(project: Path, file: Path) -> Link:
    return Link(file.name, f"files/{quote(file.relative_to(project).as_posix())}")


def export_predictions(
    project: Snapshot, trained: Round, images: list[Path], pixel_size: str | None
) -> Result:
    events.send(events.Progress("Loading PyTorch", 0, 1))
    from maskwright.api.prediction.predict import predict

    out = _new_folder(project.folder, "predictions")
    with project.model_of(trained) as model:
        predict(model, images, out=out, format=_MEASURED, pixel_size=pixel_size)
    message = f"The spreadsheets, pictures, and outlines for Fiji and QuPath are in {out}."
    return message, _tables_in(out, project.folder)


def export_labels(project: Snapshot, format: str, pixel_size: str | None) -> Result:
    (dataset, left_out), out = project.read(), _new_folder(project.folder, format)
    losses, written = Counter[str](), len(dataset)
    if format == _LABEL_MAPS:
        _write_label_maps(dataset, out)
    elif format in FORMATS and FORMATS[format].writer and format not in _MEASURED:
        losses = write_dataset(dataset, format, out)
    else:
        from maskwright.labelling.jobs.replaying import replay

        written = replay(dataset, format, out, pixel_size)
        losses["images that are only partly labelled are left out"] = len(dataset) - written
    message = f"The labels of {counted(written, 'image')} are in {out}.{left_out}"
    for loss, times in (+losses).items():
        message += f" {format} can't hold everything: {loss} ({times:,})."
    archive = Path(shutil.make_archive(str(out), "zip", out))
    return message, [*_tables_in(out, project.folder), link_to(project.folder, archive)]


def _write_label_maps(dataset: Dataset, out: Path) -> None:
    """Void is the highest value of the pixels' type."""
    kind, stems = np.min_scalar_type(len(dataset.classes)), unique_stems(dataset.names)
    for split in dataset.splits:
        for part in ("images", "labels"):
            (out / part / split).mkdir(parents=True)
        members = dataset.in_split(split).nonzero()[0].tolist()
        for at in events.track(members, f"Writing {split}", len(members)):
            values = dataset[at].read_label_map()
            values = np.where(values == NO_CLASS, np.iinfo(kind).max, values.astype(kind))
            copy_upright(dataset[at], out / "images" / split, stems[at])
            Image.fromarray(values).save(out / "labels" / split / f"{stems[at]}.png")
    (out / "classes.txt").write_text(numbered_list(dataset.classes), encoding="utf-8")


def _tables_in(out: Path, project: Path) -> list[Link]:
    return [
        link_to(project, file) for end in ("csv", "html") for file in sorted(out.glob(f"*.{end}"))
    ]


def _new_folder(project: Path, name: str) -> Path:
    """An earlier export stays, since a person may have worked on in its files."""
    folders = (project / EXPORTS / f"{name}-{number}" for number in count(1))
    return next(f for f in folders if not (f.exists() or f.with_suffix(".zip").exists()))
