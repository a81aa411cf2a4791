"""The table of dataset formats. It holds only names, so that `--help` imports no reader.

To add a format, write one module under `datasets/formats/` and one line here. What the module
must define is in `datasets/formats/registry.py`.
"""

from typing import TYPE_CHECKING, Literal, NamedTuple

from maskwright.core.options.checking import one_of


class DatasetFormat(NamedTuple):
    """Where a format's code is, and how it competes with others that a folder seems to hold.

    Attributes:
        module: its path below `maskwright.datasets.formats`.
        evidence: "decisive" beats all others. "files" that name their format beat "masks", which
            are then taken as made from them. "lines" of numbers do so only if they label an image.
            A "fallback" is read when there is nothing else.
        writer: the path of its `Writer` class from there, if `convert` can write the format.
    """

    module: str
    evidence: Literal["decisive", "files", "lines", "masks", "fallback"] = "files"
    writer: str = ""


# A file that two formats recognise goes to the earlier one.
FORMATS = {
    "project": DatasetFormat("project.reader", "decisive"),
    "coco": DatasetFormat("challenges.coco", writer="challenges.coco_writer.CocoWriter"),
    "voc": DatasetFormat("challenges.voc", writer="challenges.voc.VocWriter"),
    "via": DatasetFormat("tools.via"),
    "labelme": DatasetFormat("tools.labelme", writer="tools.labelme.LabelMeWriter"),
    "supervisely": DatasetFormat("tools.supervisely"),
    "deeplabcut": DatasetFormat("lines.deeplabcut"),
    "dota": DatasetFormat("lines.dota", "lines"),
    "yolo": DatasetFormat("lines.yolo", "lines", writer="lines.yolo.YoloWriter"),
    "kitti": DatasetFormat("lines.kitti", "lines"),
    "cityscapes": DatasetFormat("challenges.cityscapes", "masks"),
    "labelme-folders": DatasetFormat("masks.labelme_folders", "masks"),
    "class-masks": DatasetFormat("masks.class_masks", "masks"),
    "mask-folders": DatasetFormat("masks.mask_folders", "masks"),
    "instance-png": DatasetFormat("masks.mask_pairs", "masks"),
    "label-maps": DatasetFormat("masks.mask_pairs", "masks"),
    "cellpose": DatasetFormat("microscopy.cellpose", "fallback"),
    "cvat": DatasetFormat("tools.cvat", "fallback"),
    "label-studio": DatasetFormat("tools.label_studio", "fallback"),
    "qupath": DatasetFormat("microscopy.qupath", "fallback"),
    "imagej": DatasetFormat("microscopy.imagej", "fallback"),
    "csv-runs": DatasetFormat("lines.csv_runs", "fallback"),
    "csv-boxes": DatasetFormat("lines.csv_boxes", "fallback"),
}

if TYPE_CHECKING:
    Format = str
    Target = str
else:  # The values of --format and of --to.
    Format = one_of(FORMATS)
    Target = one_of([name for name, entry in FORMATS.items() if entry.writer])
