"""Writing a whole dataset in another format, with copies of its images."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from maskwright.core.errors import MaskwrightError
from maskwright.core.events import track
from maskwright.datasets.files.copying import copy_upright, unique_stems
from maskwright.datasets.formats.challenges.coco import CocoWriter
from maskwright.datasets.formats.challenges.voc import VocWriter
from maskwright.datasets.formats.lines.yolo import YoloWriter
from maskwright.datasets.formats.lines.yolo_config import SETTINGS_FILE, settings_text
from maskwright.datasets.formats.tools.labelme import LabelMeWriter
from maskwright.datasets.formats.writer import Writer
from maskwright.datasets.records.dataset import Dataset

Target = Literal["coco", "voc", "yolo", "labelme"]
_Stems = dict[str, list[str]]


class _Layout(NamedTuple):
    writer: type[Writer]
    labels: str
    """The writer's path."""
    images: str
    names_folder: bool = False
    """The labels give an image's folder with its name."""
    lists: Callable[[Sequence[str], _Stems], dict[str, str]] = lambda classes, splits: {}
    """From the classes and each split's stems, the text of each file about the whole dataset."""


def _image_sets(_: Sequence[str], splits: _Stems) -> dict[str, str]:
    return {f"ImageSets/Main/{name}.txt": "\n".join([*own, ""]) for name, own in splits.items()}


def _yolo_settings(classes: Sequence[str], splits: _Stems) -> dict[str, str]:
    return {SETTINGS_FILE: settings_text(classes, {name: f"images/{name}" for name in splits})}


_LAYOUTS: dict[Target, _Layout] = {
    "coco": _Layout(CocoWriter, "{split}.json", "images/{split}", names_folder=True),
    "voc": _Layout(VocWriter, "", "JPEGImages", lists=_image_sets),
    "yolo": _Layout(YoloWriter, "labels/{split}", "images/{split}", lists=_yolo_settings),
    "labelme": _Layout(LabelMeWriter, "{split}", "{split}"),
}


def check_target(to: str, out: Path, source: Path) -> None:
    """Refuse, before anything is read, what could not be written."""
    if to not in _LAYOUTS:
        raise MaskwrightError(f"--to can't be {to!r}. Choose from: {', '.join(_LAYOUTS)}.")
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
    layout, stems = _LAYOUTS[to], unique_stems(dataset.names)
    listed = {}
    for split in dataset.splits:
        labels, images = (place.format(split=split) for place in (layout.labels, layout.images))
        (out / images).mkdir(parents=True, exist_ok=True)
        members = dataset.in_split(split).nonzero()[0].tolist()
        with layout.writer(out / labels, dataset.classes, dataset.class_ids) as writer:
            for at in track(members, f"Writing {split}", len(members)):
                sample = dataset[at]
                assert sample.instances is not None
                name = copy_upright(sample, out / images, stems[at])
                writer.add(f"{images}/" * layout.names_folder + name, sample.size, sample.instances)
        losses += writer.losses
        listed[split] = [stems[at] for at in members]
    for name, text in layout.lists(dataset.classes, listed).items():
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_text(text, encoding="utf-8")
    return losses
