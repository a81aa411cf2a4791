"""Recognising a folder's dataset format, and calling that format's reader."""

import re
from collections.abc import Iterator
from pathlib import Path

from maskwright.core.dataset_formats import FORMATS
from maskwright.core.errors import MaskwrightError
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.image_finder import ImageFinders
from maskwright.datasets.files.parsing import read_json, read_xml
from maskwright.datasets.files.paths import parent_of, suffix_of
from maskwright.datasets.files.predicted import dataset_in
from maskwright.datasets.files.roles import holds_labels
from maskwright.datasets.files.sniffing import peek
from maskwright.datasets.formats.lines.yolo_config import root_of
from maskwright.datasets.formats.registry import module_of, sniffers
from maskwright.datasets.records.draft import Draft, ImageRecord
from maskwright.datasets.records.findings import Problem, counted

_UNREAD = {"CVAT": r"<annotations>\s*<version>", "Label Studio": r'"(result|annotation_id)"\s*:'}


def read_folder(path: Path, draft: Draft) -> tuple[str, str]:
    """Fill in the draft. Returns the format's name, and the folder that was searched."""
    path = path.expanduser()
    if path.suffix.lower() in (".yaml", ".yml") and path.is_file():
        path = path.parent.resolve() / path.name
        folder = Folder(root_of(path), sniffers(), path.as_posix())
    else:
        folder = Folder(dataset_in(path, draft.options.format), sniffers())
    format, files = _recognise(folder, draft)
    format = module_of(format).read(folder, files, draft) or format
    if draft.options.masks_as == "classes" and format != "label-maps":
        raise MaskwrightError(
            f"{folder.given} holds objects ({format}) and no label maps. Leave out --masks-as."
        )
    _settle_unlabelled(folder, draft)
    return format, folder.given


def _recognise(folder: Folder, draft: Draft) -> tuple[str, list[str]]:
    options = draft.options
    if options.format:
        files = module_of(options.format).find(folder)
        if not files and not folder.is_file:
            raise _nothing_found(folder, f"{options.format} annotations")
        return options.format, files or [folder.given]

    for decisive in _candidates(folder, "decisive"):
        return decisive
    found = dict(_candidates(folder, "files", "lines"))
    lines = (name for name in found if FORMATS[name].evidence == "lines")
    # Any table of numbers, such as a log or Cellpose's outlines, looks like lines of labels.
    strays = {name for name in lines if not any(map(ImageFinders(folder).beside, found[name]))}
    if len(strays) < len(found):
        found = {name: files for name, files in found.items() if name not in strays}
    # Mask images beside text annotations are made from them, so the text counts, unless asked.
    wants_masks = options.masks_as and (options.masks_as != "instances" or "voc" not in found)
    if found.keys() <= strays or wants_masks:
        for masks in _candidates(folder, "masks"):
            return masks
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


def _candidates(folder: Folder, *evidence: str) -> Iterator[tuple[str, list[str]]]:
    for name, entry in FORMATS.items():
        if entry.evidence in evidence and (files := module_of(name).find(folder)):
            yield name, files


def _nothing_found(folder: Folder, what: str) -> MaskwrightError:
    for file in folder.files_in(None, ".json", ".xml"):
        for tool in (tool for tool, mark in _UNREAD.items() if re.search(mark, peek(file))):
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
            draft.mark_unlabelled(draft.add_image(ImageRecord(image, image, split)), "skip")
        else:
            draft.report(Problem.UNLABELLED_SKIPPED, image)
