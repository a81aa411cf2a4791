"""Recognising a folder's dataset format, and calling that format's reader."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from maskwright.core.errors import MaskwrightError
from maskwright.core.options.dataset_formats import FORMATS
from maskwright.core.wording import counted
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.image_finder import ImageFinders
from maskwright.datasets.files.parsing import read_json, read_xml
from maskwright.datasets.files.paths import suffix_of
from maskwright.datasets.files.predicted import dataset_in
from maskwright.datasets.files.sniffing import peek
from maskwright.datasets.formats.lines.csv_boxes import tables_of_masks
from maskwright.datasets.formats.lines.yolo_config import root_of
from maskwright.datasets.formats.masks.pairing import pairs_in
from maskwright.datasets.formats.masks.pairing.advice import why_unpaired
from maskwright.datasets.formats.masks.sound_parts import read_sound_images
from maskwright.datasets.formats.registry import files_of, module_of, sniffers
from maskwright.datasets.formats.unsupported import unsupported, unsupported_in
from maskwright.datasets.leftovers import (
    count_of,
    other_files,
    report_other_files,
    report_unused_labels,
    settle_other_images,
)
from maskwright.datasets.records.draft import IGNORE, UNNAMED, Draft

_PAIRED_FORMATS = ("class-masks", "mask-folders", "instance-png", "label-maps")


class NoAnnotationsError(MaskwrightError):
    """Raised when a folder has no labels that are recognised, as against ones that are refused."""


class _OnlyImagesError(NoAnnotationsError):
    """Raised when a folder has nothing that might be labels which can't be read."""


def read_folder(path: Path, draft: Draft) -> tuple[str, str]:
    """Read the dataset at a path into the draft. Returns its format and the folder searched."""
    path, options = path.expanduser(), draft.options
    is_yaml = path.suffix.lower() in (".yaml", ".yml") and path.is_file()
    if options.masks:
        folder = Folder(path, sniffers(), masks=options.masks)
    elif is_yaml:
        folder = _yolo_folder(path)
    else:
        folder = Folder(dataset_in(path, options.format), sniffers())
    if (
        not (folder.images or options.masks)
        and len(configs := folder.files(".yaml", ".yml")) == 1
        and not is_yaml
    ):
        with suppress(MaskwrightError):  # The images may lie where the YAML file says.
            folder = _yolo_folder(Path(configs[0]))
    try:
        chosen, files = _recognise(folder, draft)
    except _OnlyImagesError:
        if options.unlabelled != "empty" or options.format or not folder.images:
            raise
        read_sound_images(folder, draft)
        report_other_files(folder, [], draft)
        return "images", folder.given
    # Some formats that are not read resemble one that is.
    if not options.format and (lookalike := unsupported(files[:1])):
        raise MaskwrightError(lookalike.message)
    # Damaged files hold NaN and infinity, which validation finds and reports.
    with np.errstate(all="ignore"):
        format = module_of(chosen).read(folder, files, draft) or chosen
    has_label_maps = format == "label-maps" or any(e.label_map is not None for e in draft.entries)
    if options.masks_as == "classes" and not has_label_maps:
        raise MaskwrightError(
            f"{folder.given} holds objects ({format}) and no label maps. Leave out --masks-as."
        )
    draft.findings += draft.fields.findings(bool(draft.classes.keys() - {"", UNNAMED, IGNORE}))
    if FORMATS[chosen].evidence != "decisive":
        named = [] if options.format else report_unused_labels(folder, chosen, files, draft)
        report_other_files(folder, [*files, *named], draft)
    settle_other_images(folder, draft)
    return format, folder.given


def _yolo_folder(config: Path) -> Folder:
    config = config.parent.resolve() / config.name
    return Folder(root_of(config), sniffers(), config.as_posix())


def _recognise(folder: Folder, draft: Draft) -> tuple[str, list[str]]:
    """Decide which format the folder's labels are in, and list that format's files."""
    options = draft.options
    if options.masks:
        return _recognise_masks(folder, options.format)
    if options.format:
        files = files_of(options.format, folder)
        if not files and not folder.is_file:
            raise _nothing_found(folder, f"{options.format} annotations")
        return options.format, files or [folder.given]

    if decisive := next(_candidates(folder, "decisive"), None):
        return decisive
    found = dict(_candidates(folder, "files", "lines"))
    lines = (name for name in found if FORMATS[name].evidence == "lines")
    # Any table of numbers, such as a log or Cellpose's outlines, looks like lines of labels.
    strays = {name for name in lines if not any(map(ImageFinders(folder).beside, found[name]))}
    if len(strays) < len(found):
        found = {name: files for name, files in found.items() if name not in strays}
    # Mask images beside text annotations are made from them, so the text counts, unless asked.
    wants_masks = options.masks_as and (options.masks_as != "instances" or "voc" not in found)
    is_panoptic = "coco" in found and '"segments_info"' in peek(found["coco"][0])
    has_no_text = found.keys() <= strays
    if has_no_text and not wants_masks and (tables := tables_of_masks(folder)):
        return "csv-boxes", tables  # Only the table has the masks' classes.
    may_be_masks = has_no_text or (wants_masks and not is_panoptic)
    if may_be_masks and (masks := next(_candidates(folder, "masks"), None)):
        return masks
    if has_no_text and (fallback := next(_candidates(folder, "fallback"), None)):
        return fallback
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


def _recognise_masks(folder: Folder, format: str | None) -> tuple[str, list[str]]:
    """Find the format of the masks that `--masks` names, and list them."""
    if format not in (None, *_PAIRED_FORMATS):
        raise MaskwrightError(f"--masks is for mask images, not --format {format}. Leave one out.")
    if not (masks := [pair.mask for pair in pairs_in(folder)]):
        raise MaskwrightError(why_unpaired(folder))
    return format or next(name for name in _PAIRED_FORMATS if files_of(name, folder)), masks


def _candidates(folder: Folder, *evidence: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each format that is known by this kind of evidence and has files here, with those."""
    for name, entry in FORMATS.items():
        if entry.evidence in evidence and (files := files_of(name, folder)):
            yield name, files


def _nothing_found(folder: Folder, what: str) -> MaskwrightError:
    if found := unsupported_in(folder):
        return (MaskwrightError if found.holds_labels else NoAnnotationsError)(found.message)
    for file in folder.files(".json", ".xml")[:20]:
        try:
            (read_json if suffix_of(file) == ".json" else read_xml)(file)
        except ValueError as error:
            return NoAnnotationsError(f"{file}: {error}. Correct it, or export it again.")
    if archives := folder.files(".zip", ".tar", ".gz", ".tgz", ".7z", ".rar"):
        return NoAnnotationsError(f"{archives[0]} is an archive. Unpack it, and give that folder.")
    images = list(filter(folder.was_given, folder.images))
    others = [f", {count_of(files)} (not read)" for files in other_files(folder, ())[:1]]
    cure = (unpaired := why_unpaired(folder)) or (
        "If their masks lie elsewhere, name that folder with --masks. If their label files do, "
        "give the folder that holds both; --help lists the formats under --format. To label them, "
        "run `maskwright label`. If they show sound parts, add --unlabelled empty."
    )
    return (NoAnnotationsError if unpaired else _OnlyImagesError)(
        f"{folder.given} has {counted(len(images), 'image')}{''.join(others)} and no {what}. {cure}"
    )
