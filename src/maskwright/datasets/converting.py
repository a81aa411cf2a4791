"""Writing a whole dataset in another format, with copies of its images."""

from collections import Counter
from pathlib import Path
from typing import Literal, get_args

from maskwright.core.errors import MaskwrightError
from maskwright.core.events import track
from maskwright.datasets.copying import copy_upright, unique_stems
from maskwright.datasets.dataset import Dataset
from maskwright.datasets.formats.coco import CocoWriter
from maskwright.datasets.formats.labelme import LabelMeWriter
from maskwright.datasets.formats.voc import VocWriter
from maskwright.datasets.formats.writer import Writer
from maskwright.datasets.formats.yolo import YoloWriter, settings_text

Target = Literal["coco", "voc", "yolo", "labelme"]


def check_target(to: str, out: Path, source: Path) -> None:
    """Refuse, before anything is read, what could not be written."""
    if to not in get_args(Target):
        raise MaskwrightError(f"--to can't be {to!r}. Choose from: {', '.join(get_args(Target))}.")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise MaskwrightError(f"{out} is not an empty folder. Give a new one with --out.")
    if out.resolve().is_relative_to(source.resolve()):
        raise MaskwrightError(
            f"{out} is inside the dataset, which would then hold everything twice. Give another "
            "folder with --out."
        )


def write_dataset(dataset: Dataset, to: Target, out: Path) -> Counter[str]:
    """Returns how many objects met each thing that the format can't hold."""
    if dataset.task == "label_maps":
        raise MaskwrightError(
            f"These are label maps, and {to} holds objects. --masks-as components makes an object "
            "of each connected region; --masks-as instances makes one of each value."
        )
    losses: Counter[str] = Counter()
    stems = unique_stems(dataset.names)
    for split in dataset.splits:
        writer, image_folder, prefix = _layout(dataset, to, out, split)
        image_folder.mkdir(parents=True, exist_ok=True)
        members = dataset.in_split(split).nonzero()[0].tolist()
        with writer:
            for at in track(members, f"Writing {split}", len(members)):
                sample = dataset[at]
                assert sample.instances is not None
                name = copy_upright(sample, image_folder, stems[at])
                writer.add(prefix + name, sample.size, sample.instances)
        losses += writer.losses
        if to == "voc":
            listing = out / "ImageSets/Main" / f"{split}.txt"
            listing.parent.mkdir(parents=True, exist_ok=True)
            listing.write_text("".join(f"{stems[at]}\n" for at in members), encoding="utf-8")
    if to == "yolo":
        text = settings_text(dataset.classes, {name: f"images/{name}" for name in dataset.splits})
        (out / "data.yaml").write_text(text, encoding="utf-8")
    return losses


def _layout(dataset: Dataset, to: Target, out: Path, split: str) -> tuple[Writer, Path, str]:
    """A split's writer, the folder for its images, and what goes before their names."""
    classes = dataset.classes, dataset.class_ids
    match to:
        case "coco":
            prefix = f"images/{split}/"
            return CocoWriter(out / f"{split}.json", *classes), out / prefix, prefix
        case "voc":
            return VocWriter(out, *classes), out / "JPEGImages", ""
        case "yolo":
            return YoloWriter(out / "labels" / split, *classes), out / "images" / split, ""
        case "labelme":
            return LabelMeWriter(out / split, *classes), out / split, ""
