"""YOLO's YAML file, or Darknet's lists: the names of the classes, and each split's images."""

import logging
import os
import posixpath
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from maskwright.core.errors import MaskwrightError
from maskwright.core.labels.keypoints import Skeleton
from maskwright.core.wording import some
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.image_finder import ImageFinder
from maskwright.datasets.files.parsing import read_lines, read_yaml
from maskwright.datasets.files.paths import name_of, parent_of, stem_of
from maskwright.datasets.files.roles import split_named
from maskwright.datasets.files.sniffing import peek
from maskwright.datasets.formats.lines.yolo_keypoints import keypoint_settings
from maskwright.datasets.records.dataset import SPLITS
from maskwright.datasets.records.draft import Draft, ImageRecord
from maskwright.datasets.records.fields import Fields
from maskwright.datasets.records.findings import Problem
from maskwright.datasets.records.values import MALFORMED, class_name, explain, is_set

logger = logging.getLogger(__name__)
SETTINGS_FILE = "data.yaml"
_DARKNET_LISTS = ("train.txt", "val.txt", "valid.txt", "test.txt")
_VAL_KEYS = ("val", "valid", "validation")
FIELDS = Fields(
    "the YAML file",
    used="path train val valid validation test names skip_if_label_file_missing "
    "kpt_shape kpt_names flip_idx skeleton",
    harmless="nc download roboflow format channels minival kpt_oks_sigmas",
)


@dataclass
class YoloConfig:
    """A YOLO dataset's YAML file: its path, its values, and its class names by number."""

    file: str = ""
    values: dict[str, Any] = field(default_factory=dict)
    names: dict[int, str] = field(default_factory=dict)

    @classmethod
    def read(cls, file: str) -> "YoloConfig":
        try:
            values = read_yaml(file)
            names = values.get("names") or {}
            if isinstance(names, str):
                raise ValueError("its names are not a list")
            pairs = names.items() if isinstance(names, dict) else enumerate(names)
            return cls(file, values, {int(at): class_name(name) for at, name in pairs})
        except MALFORMED as error:
            raise MaskwrightError(f"{file}: {explain(error)}. Correct it.") from None

    def places(self, split: str) -> list[str]:
        """The folders and list files of a split, where they are on this machine."""
        return [place for entry in self.entries(split) if (place := self.locate(entry))]

    def entries(self, split: str) -> list[str]:
        """The folders and list files of a split, as the YAML file writes them."""
        keys = _VAL_KEYS if split == "val" else [split]
        entries = next(filter(None, map(self.values.get, keys)), None)
        listed = entries if isinstance(entries, list) else [entries]
        return [entry for entry in listed if isinstance(entry, str)]

    def locate(self, entry: str) -> str | None:
        home, base = Path(self.file).parent, self.values.get("path")
        parts = [part for part in re.split(r"[\\/]", entry) if part]
        # A path may be the author's own, or start with "../" as Roboflow's do: try its ends.
        tries = [home.joinpath(*parts[at:]) for at in range(len(parts)) if parts[at] != ".."]
        for written in (f"{base}/{entry}" if isinstance(base, str) else entry, entry):
            if not (written := written.replace("\\", "/")).startswith("//"):
                tries.append(home / written)
        # Links stay as they are, as in the folder's own listing.
        paths = (posixpath.normpath(place.as_posix()) for place in tries)
        return next(filter(os.path.exists, paths), None)


def root_of(file: Path) -> Path:
    """Find the root folder of the dataset that a YAML file describes."""
    settings, top = YoloConfig.read(file.as_posix()), file.parent
    places = [Path(place) for split in SPLITS for place in settings.places(split)]
    members = [member for place in places for member in _members(place)]
    if not members or members[0].is_relative_to(top):
        return top
    above = [p.parent for p in (members[0], *members[0].parents) if p.name == "images"]
    top = above[0] if above else members[0].parent
    return top.parent if split_named(top.name) else top


def _members(place: Path) -> list[Path]:
    """Return a path that shows where a split lies: its folder, or the first image in its list."""
    with suppress(ValueError, LookupError):
        line = read_lines(place.as_posix())[0][1].replace("\\", "/") if place.is_file() else "//"
        image = posixpath.normpath((place.parent / line).as_posix())
        if not line.startswith("//") and os.path.isfile(image):  # noqa: PTH113 (it may be no path)
            return [Path(image)]
    return [place]


def settings_in(folder: Folder) -> YoloConfig:
    """Find and read the YAML file that names a YOLO dataset's classes and splits."""
    if folder.settings_file:
        return YoloConfig.read(folder.settings_file)
    files = folder.files(".yaml", ".yml", anywhere=True)
    # A folder that is one split of a dataset has its settings further up.
    for above in Path(folder.root).parents[:2] if split_named(name_of(folder.root)) else ():
        files = files or sorted(file.as_posix() for file in above.glob("*.y*ml"))
    describes = re.compile(r"""(?m)(^|[{,])\s*["']?(names|nc|train)["']?\s*:""")
    found = [YoloConfig.read(file) for file in files if describes.search(peek(file))]
    found = [settings for settings in found if settings.names] or found
    if len({(parent_of(each.file), tuple(each.names.items())) for each in found}) > 1:
        raise MaskwrightError(
            f"{folder.given} holds several YOLO datasets: {some(each.file for each in found)}. "
            "Give the path of one of these files."
        )
    return found[0] if found else _darknet_settings(folder)


def _darknet_settings(folder: Folder) -> YoloConfig:
    """Make settings from Darknet's `train.txt` and its like, which list each split's images."""
    lists = [file for file in folder.files_in(None, ".txt") if name_of(file) in _DARKNET_LISTS]
    values = {split_named(stem_of(file)) or "": name_of(file) for file in lists}
    if "train" not in values or len(values) < 2 or len(set(map(parent_of, lists))) > 1:
        return YoloConfig()
    return YoloConfig(f"{parent_of(lists[0])}/train.txt", values)


def apply_splits(folder: Folder, settings: YoloConfig, draft: Draft) -> None:
    """Assign the YAML file's splits, and add the images with no label file as background."""
    listed = _listed_splits(folder, settings, draft)
    described = set(listed.values())

    def split_of(image: str) -> tuple[str | None, bool]:
        place = image
        while place and place not in listed:
            place = parent_of(place)
        own = folder.split_of(image)
        return listed.get(place, own), bool(place) or (own or "train") not in described

    homes = set()
    for entry in draft.entries:
        if entry.used:
            entry.split, is_listed = split_of(entry.name)
            homes.add(parent_of(entry.name))
            if not is_listed:
                entry.skipped = True
                draft.report(Problem.FILE_PASSED_OVER, entry.source, f"not in {settings.file}")
    labelled = {entry.name for entry in draft.entries}
    convention = "skip" if is_set(settings.values.get("skip_if_label_file_missing")) else "empty"
    for image in folder.images if not folder.is_file else ():
        if image not in labelled and parent_of(image) in homes:
            split, is_listed = split_of(image)
            if is_listed and not folder.is_mask_of_another(image):
                draft.mark_unlabelled(draft.add_image(ImageRecord(image, image, split)), convention)


def _listed_splits(folder: Folder, settings: YoloConfig, draft: Draft) -> dict[str, str]:
    """The split of each folder or image that the YAML file names."""
    listed: dict[str, str] = {}
    for split in SPLITS:
        if split == "val" and settings.entries("val") == settings.entries("train"):
            continue  # The way to say that there is none, to trainers that demand one.
        for entry in settings.entries(split):
            if not (place := settings.locate(entry)):
                # Exports name a test folder even when they have none.
                if split != "test":
                    draft.report(Problem.MISSING_SPLIT, settings.file, f"{split}: {entry:.200}")
                continue
            members = [place]
            if Path(place).is_file():
                with draft.reading_file(place):
                    names = [line for _, line in read_lines(place)]
                    matches = ImageFinder(folder, place, split).all_named(names)
                    members = [match[0] for match in matches if len(match) == 1]
            for member in members:
                if listed.setdefault(member, split) == "train" != split:
                    detail = f"{member} is in train and in {split}, and is used for training only"
                    draft.report(Problem.LEAKED_IMAGE, settings.file, detail)
    return listed


def settings_text(
    classes: Sequence[str], image_folders: dict[str, str], skeleton: Skeleton | None = None
) -> str:
    """Format a YOLO dataset's YAML file, given the classes and the folder of each split."""
    if "train" in image_folders and "val" not in image_folders:
        image_folders = image_folders | {"val": image_folders["train"]}
        logger.info(
            "YOLO's trainers need a val split, so %s gives them the training images for it. Their "
            "scores on those will be too high.",
            SETTINGS_FILE,
        )
    settings = {**image_folders, "nc": len(classes), "names": list(classes)}
    text = yaml.safe_dump(settings, allow_unicode=True, sort_keys=False)
    if skeleton:
        points = keypoint_settings(skeleton, len(classes))
        text += yaml.safe_dump(points, allow_unicode=True, sort_keys=False, default_flow_style=None)
    return text
