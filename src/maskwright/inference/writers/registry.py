"""The table of output formats. A new one is a file in this folder and a line here.

Writers are named, and imported only when chosen, so that `--help` stays quick.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from maskwright.core.errors import MaskwrightError
from maskwright.core.labels.tasks import LABEL_MAPS, OBJECT_TASKS, TaskSpec
from maskwright.core.options.checking import one_of
from maskwright.core.results.file_names import (
    BODY_STACKS,
    CTC,
    HEAT_MAPS,
    LABELS,
    OVERLAYS,
    PREDICTIONS,
    UNCERTAINTY_IMAGES,
)


class OutputFormat(NamedTuple):
    """One value of `--format`, for the tasks whose predictions it can hold.

    Args:
        writers: each a `module:function` in this folder, an `Output` as `result.py` defines it.
        files: what it writes in `--out`. Default: a folder of its name, whose files the writer
            enters in an `OutputManifest`, so that an image's files are replaced or kept together.
        measured: its results come with measurements, and a slide's come band by band. The others
            are given whole images.
    """

    name: str
    tasks: Sequence[TaskSpec]
    writers: Sequence[str]
    files: Sequence[str] = ()
    measured: bool = False

    @property
    def names(self) -> Sequence[str]:
        return self.files or [self.name]

    @property
    def has_manifest(self) -> bool:
        return not self.files


STANDARD_FILES = (PREDICTIONS, LABELS, OVERLAYS)
_ALL = (*OBJECT_TASKS, LABEL_MAPS)
_MASKED = [task for task in OBJECT_TASKS if task.has_masks]
_SUMMARIES, _SUMMARY_FILES = (
    ("tables.spreadsheet:counts", "tables.page:page"),
    ("counts.csv", "measurements.html"),
)
FORMATS = (
    OutputFormat("coco", OBJECT_TASKS, ["dataset_folders:coco"]),
    OutputFormat("voc", OBJECT_TASKS, ["dataset_folders:voc"]),
    OutputFormat("yolo", OBJECT_TASKS, ["dataset_folders:yolo"]),
    OutputFormat("labelme", OBJECT_TASKS, ["dataset_folders:labelme"]),
    OutputFormat("instance-png", _MASKED, ["dataset_folders:instance_png"]),
    OutputFormat("label-maps", [LABEL_MAPS], ["dataset_folders:label_maps"]),
    OutputFormat("kaggle", _MASKED, ["tables.kaggle:objects"], ["kaggle.csv"]),
    OutputFormat("kaggle", [LABEL_MAPS], ["tables.kaggle:classes"], ["kaggle.csv"]),
    OutputFormat("imagej", _ALL, ["vectors.imagej:roi_sets"], measured=True),
    OutputFormat("geojson", _ALL, ["vectors.geojson:features"], measured=True),
    OutputFormat(
        "csv",
        OBJECT_TASKS,
        ["tables.spreadsheet:objects", *_SUMMARIES],
        ["objects.csv", *_SUMMARY_FILES],
        measured=True,
    ),
    OutputFormat(
        "csv",
        [LABEL_MAPS],
        ["tables.spreadsheet:areas", "tables.spreadsheet:regions", *_SUMMARIES],
        ["areas.csv", "regions.csv", *_SUMMARY_FILES],
        measured=True,
    ),
    # The writer of `TRACKS` writes it.
    OutputFormat(CTC, [*_MASKED, LABEL_MAPS], [], [CTC], measured=True),
)
_SERIES = ["series.writer:films_and_volumes"]
TRACKS = OutputFormat("tracks", _ALL, _SERIES, ["tracks.csv", "growth.csv"], measured=True)
"""Chosen by `--track`."""
POSE_TABLES = OutputFormat(
    "deeplabcut",
    [task for task in OBJECT_TASKS if task.has_keypoints],
    ["tables.deeplabcut:pose_tables"],
    ["deeplabcut"],
    measured=True,
)
"""Chosen by `--track` too."""
BODIES = OutputFormat(BODY_STACKS, _ALL, _SERIES, ["volumes.csv", BODY_STACKS], measured=True)
"""Chosen where an input is taken as a volume."""
GROUPS = OutputFormat("groups", _ALL, ["tables.groups:groups"], ["groups.csv"], measured=True)
"""Chosen where the inputs fall into groups."""
UNCERTAINTY = OutputFormat(
    "uncertainty", [LABEL_MAPS], ["standard:uncertainty_images"], [UNCERTAINTY_IMAGES]
)
"""Chosen by `--uncertainty`."""
HEAT = OutputFormat(HEAT_MAPS, _MASKED, ["standard:heat_maps"], [HEAT_MAPS], measured=True)
"""Chosen by a family's `output_formats`."""
EVERY_FORMAT = (*FORMATS, TRACKS, POSE_TABLES, BODIES, GROUPS, UNCERTAINTY, HEAT)
FORMAT_NAMES = tuple(dict.fromkeys(format.name for format in FORMATS))
if TYPE_CHECKING:
    FormatName = str
else:
    FormatName = one_of(FORMAT_NAMES)


def choose_formats(names: Sequence[str], task: TaskSpec) -> list[OutputFormat]:
    """Look up the named output formats, and refuse one that is unknown or doesn't fit the task."""
    fitting = {format.name: format for format in FORMATS if task in format.tasks}
    for name in names:
        if name not in fitting:
            unfit = f"can't hold this model's output, which is {task.noun}"
            cause = unfit if name in FORMAT_NAMES else "is not known"
            raise MaskwrightError(f"--format {name} {cause}. Choose from: {', '.join(fitting)}.")
    return [format for name, format in fitting.items() if name in names]
