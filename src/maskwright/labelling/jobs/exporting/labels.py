"""Exporting the confirmed labels: as a dataset, measured, or for Fiji and QuPath."""

from collections import Counter
from pathlib import Path

from maskwright.core import events
from maskwright.core.labels.tasks import TaskSpec
from maskwright.core.options.dataset_formats import FORMATS
from maskwright.core.wording import counted
from maskwright.datasets import Dataset
from maskwright.datasets.converting import PARTLY_LABELLED, stems_of, write_dataset
from maskwright.datasets.files.class_lists import numbered_list
from maskwright.datasets.files.copying import copy_upright
from maskwright.datasets.files.images.label_map_files import write_label_map
from maskwright.datasets.formats.project.locating import image_folder
from maskwright.labelling.jobs.exporting import archive
from maskwright.labelling.jobs.exporting.replaying import WITH_VOID, replay
from maskwright.labelling.jobs.runner import Result
from maskwright.labelling.jobs.snapshot import Snapshot
from maskwright.labelling.project.listing import Listing

MEASURED = ["csv", "imagej", "geojson"]
_LABEL_MAPS = "label-maps"


def label_formats(task: TaskSpec) -> list[str]:
    """List the formats in which a task's labels can be exported."""
    datasets = [name for name, entry in FORMATS.items() if entry.writer and task.has_instances]
    return list(dict.fromkeys([*datasets, *task.mask_formats, *MEASURED]))


def image_files(project: Snapshot) -> list[Path]:
    """Return the paths of all the images that the page lists."""
    root = image_folder(project.folder, project.settings)
    return [root / name for name in Listing(root, project.settings.excluded).names.values()]


def export_labels(project: Snapshot, format: str) -> Result:
    """Export the finished images' labels in one format, and say what was left out."""
    # A class with no object yet keeps its place, or the numbers of the later ones would change.
    dataset, left_out = project.read(keep_unused_classes=True)
    out = archive.begin(project.folder, format)
    losses = Counter[str]()
    if format == _LABEL_MAPS:
        _write_label_maps(dataset, out)
    elif format in FORMATS and FORMATS[format].writer and format not in MEASURED:
        losses = write_dataset(dataset, format, out)
    else:
        losses = replay(dataset, image_files(project), format, out, project.settings.pixel_size)
    written = len(dataset) - losses[PARTLY_LABELLED] - losses[WITH_VOID]
    message = f"Your labels of {counted(written, 'image')}, as {format}.{left_out}"
    for loss, times in (+losses).items():
        message += f" {format} can't hold everything: {loss} ({times:,})."
    return archive.publish(out, message)


def _write_label_maps(dataset: Dataset, out: Path) -> None:
    """Write the images, label PNGs and `classes.txt`. Void is the pixel type's highest value."""
    stems = stems_of(dataset.names, may_nest=False)
    for split in dataset.splits:
        (out / "images" / split).mkdir(parents=True)
        members = dataset.in_split(split).nonzero()[0].tolist()
        for at in events.track(members, f"Writing {split}", len(members)):
            copy_upright(dataset[at], out / "images" / split, stems[at])
            file = out / "labels" / split / f"{stems[at]}.png"
            write_label_map(file, dataset[at].read_label_map(), len(dataset.classes))
    (out / "classes.txt").write_text(numbered_list(dataset.classes), encoding="utf-8")
