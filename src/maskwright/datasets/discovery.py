"""Recognising a dataset's format, and having it read."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from maskwright.core.errors import MaskwrightError
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.image_finder import ImageFinders
from maskwright.datasets.files.parsing import read_json, read_xml
from maskwright.datasets.files.paths import holds_labels, parent_of, suffix_of
from maskwright.datasets.files.predicted import dataset_in
from maskwright.datasets.files.sniffing import FOREIGN_FORMATS
from maskwright.datasets.formats.challenges import coco, voc
from maskwright.datasets.formats.lines import kitti, yolo
from maskwright.datasets.formats.lines.yolo_config import folder_of
from maskwright.datasets.formats.masks import mask_folders, mask_pairs
from maskwright.datasets.formats.tools import labelme, via
from maskwright.datasets.records.draft import Draft, Entry
from maskwright.datasets.records.findings import Problem, counted


class Reader(NamedTuple):
    """`find` gives the annotation files. `read` may return a more exact name for the format."""

    find: Callable[[Folder], list[str]]
    read: Callable[[Folder, list[str], Draft], str | None]


_TEXT_READERS = {
    "coco": Reader(coco.find, coco.read),
    "voc": Reader(voc.find, voc.read),
    "via": Reader(via.find, via.read),
    "labelme": Reader(labelme.find, labelme.read),
    "yolo": Reader(yolo.find, yolo.read),
    "kitti": Reader(kitti.find, kitti.read),
}
_PAIRS = Reader(mask_pairs.find, mask_pairs.read)
_MASK_READERS = {
    "mask-folders": Reader(mask_folders.find, mask_folders.read),
    "instance-png": _PAIRS,
    "label-maps": _PAIRS,
}


def read_folder(path: Path, draft: Draft) -> tuple[str, str]:
    """Fill in the draft. Returns the format's name, and the folder that was searched."""
    path = path.expanduser()
    is_yaml = path.suffix.lower() in (".yaml", ".yml") and path.is_file()
    folder = folder_of(path) if is_yaml else Folder(dataset_in(path, draft.options.format))
    format, files = _recognise(folder, draft)
    reader = (_TEXT_READERS | _MASK_READERS)[format]
    format = reader.read(folder, files, draft) or format
    if draft.options.masks_as == "classes" and format != "label-maps":
        raise MaskwrightError(
            f"{folder.given} holds objects ({format}) and no label maps. Leave out --masks-as."
        )
    _settle_unlabelled(folder, draft)
    return format, folder.given


def _recognise(folder: Folder, draft: Draft) -> tuple[str, list[str]]:
    options = draft.options
    if options.format:
        files = (_TEXT_READERS | _MASK_READERS)[options.format].find(folder)
        if not files and not folder.is_file:
            raise _nothing_found(folder, f"{options.format} annotations")
        return options.format, files or [folder.given]

    found = {name: files for name, r in _TEXT_READERS.items() if (files := r.find(folder))}
    strays = [name for name in ("yolo", "kitti") if _label_no_image(folder, found.get(name))]
    if len(strays) < len(found):
        found = {name: files for name, files in found.items() if name not in strays}
    # Mask images beside text annotations are made from them, so the text counts, unless asked.
    wants_masks = options.masks_as and (options.masks_as != "instances" or "voc" not in found)
    if found.keys() <= {*strays} or wants_masks:
        for name in ("mask-folders", "label-maps"):
            if files := _MASK_READERS[name].find(folder):
                return name, files
    if len(found) > 1:
        formats = " and ".join(f"{name} ({files[0]})" for name, files in found.items())
        flags = " or ".join(f"--format {name}" for name in found)
        raise MaskwrightError(
            f"{folder.given} has annotations in {formats}. Choose with {flags}, or give the "
            "folder of each dataset by itself."
        )
    if not found:
        raise _nothing_found(folder, "annotations that are recognised")
    return found.popitem()


def _label_no_image(folder: Folder, files: list[str] | None) -> bool:
    """Any table of numbers, such as a log or Cellpose's outlines, looks like lines of labels."""
    finders = ImageFinders(folder)
    return files is not None and not any(map(finders.beside, files))


def _nothing_found(folder: Folder, what: str) -> MaskwrightError:
    for file, tool in folder.formats.items():
        if tool in FOREIGN_FORMATS:
            return MaskwrightError(
                f"{file} is in {tool}'s own format, which is not read. Export it as COCO instead."
            )
    for file in folder.files(".json", ".xml")[:20]:
        try:
            (read_json if suffix_of(file) == ".json" else read_xml)(file)
        except ValueError as error:
            return MaskwrightError(f"{file}: {error}. Correct it, or export it again.")
    if archives := folder.files(".zip", ".tar", ".gz", ".tgz", ".7z", ".rar"):
        return MaskwrightError(f"{archives[0]} is an archive. Unpack it, and give that folder.")
    images = list(filter(folder.was_given, folder.images))
    return MaskwrightError(
        f"{folder.given} has {counted(len(images), 'image')} and no {what}. Give the folder that "
        "holds both the images and their labels: COCO, Pascal VOC, VIA, LabelMe, YOLO or KITTI "
        "files, or masks named after their images, as masks/a.png or a_mask.png for a.jpg."
    )


def _settle_unlabelled(folder: Folder, draft: Draft) -> None:
    """Count the images that no annotation mentions, and add them as empty if that was asked."""
    entries = draft.entries
    known = draft.accounted | {entry.name for entry in entries}
    if not (others := [image for image in folder.images if image not in known]):
        return
    homes = {parent_of(entry.name): entry.split for entry in entries if entry.used}
    splits = {None, *homes.values()}
    can_be_empty = not any(entry.label_map is not None for entry in entries)
    for image in others:
        home = parent_of(image)
        if home not in homes and (holds_labels(home) or not folder.was_given(image)):
            continue
        split = folder.split_of(image)
        # A split with no labels at all is a benchmark's hidden test set, not background.
        if can_be_empty and (home in homes or split in splits):
            draft.mark_unlabelled(draft.add_image(Entry(image, image, split)), "skip")
        else:
            draft.report(Problem.UNLABELLED_SKIPPED, image)
