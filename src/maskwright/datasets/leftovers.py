"""Accounting for what a reader left: images with no annotation, unused labels, other files."""

import re
from collections.abc import Iterable

from maskwright.core.grouping import group_by
from maskwright.core.images import first_channel_file
from maskwright.core.options.dataset_formats import FORMATS
from maskwright.core.wording import counted, some
from maskwright.datasets.files.class_lists import CLASS_LIST_NAMES
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.image_finder import ImageFinders
from maskwright.datasets.files.paths import folded, name_of, parent_of, stem_of, suffix_of
from maskwright.datasets.files.roles import holds_labels, is_preview
from maskwright.datasets.formats.masks.pairing import look_like_masks
from maskwright.datasets.formats.masks.pairing.advice import advice_on
from maskwright.datasets.formats.registry import files_of
from maskwright.datasets.formats.unsupported import unsupported
from maskwright.datasets.records.draft import Draft, ImageRecord
from maskwright.datasets.records.findings import Problem

_LABEL_SUFFIXES = (".json", ".xml", ".txt", ".csv")
_MOST_SAMPLED = 20
_DESCRIPTION = re.compile(
    r"(?:readme|licen[cs]e|copying|citation)[^/]*|.*\.(?:md|rst|ya?ml|names|data|cache)"
    r"|(?:train|val|valid|validation|test|trainval)\.txt|(?:meta|key_id_map|notes)\.json"
    r"|thumbs\.db|desktop\.ini"
)
"""The names of files that describe a dataset or list its splits, and that nobody would miss."""
_OTHER_IMAGE_SUFFIX = re.compile(
    r"\.(?:jxl|jp2|j2k|jpe|gif|tga|pcx|p[bgnp]m|exr|psd|xcf"  # pictures
    r"|dng|raw|cr[23]|nef|arw|orf|raf|rw2"  # cameras' raw files
    r"|fits|ndpi|mrxs|scn|vsi|qptiff|bif|lsm|oi[bfr]|ims|zvi|stk|dv|dm[34]|mrc)"
)


def report_unused_labels(folder: Folder, format: str, files: list[str], draft: Draft) -> list[str]:
    """Warn, a folder at a time, of label files that the reader did not take, and return them."""
    used = {*files, *draft.accounted, *(entry.source for entry in draft.entries)}
    unused: dict[str, str] = {}
    finders = ImageFinders(folder)
    for other, entry in FORMATS.items():
        if other != format and entry.evidence in ("files", "lines", "fallback"):
            found = files_of(other, folder)
            if entry.evidence != "lines" or any(map(finders.beside, found)):
                unused |= dict.fromkeys(found, f"--format {other} reads that instead")
    for file in folder.files_in(None, *_LABEL_SUFFIXES):
        home = parent_of(file)
        is_near = holds_labels(home) or home in folder.image_directories
        if is_near and folded(stem_of(file)) in folder.images_by_stem:
            unused.setdefault(file, "it is named after an image, but its format is not known")
        elif suffix_of(file) != ".txt" and holds_labels(stem_of(file)):
            unused.setdefault(file, "it is empty, or its format is not known")
    left = (file for file in unused if file not in used)
    groups = group_by(left, lambda file: (parent_of(file), suffix_of(file), unused[file]))
    for (*_, reason), group in groups.items():
        more = f"with {counted(len(group) - 1, 'more such file')}; " * (len(group) > 1)
        draft.report(Problem.LABELS_NOT_USED, group[0], more + reason)
    return list(unused)


def other_files(folder: Folder, known: Iterable[str]) -> list[list[str]]:
    """The files that are no images, descriptions or `known`, by suffix, the commonest first."""
    files = {*folder.all_files()}.difference(folder.images, folder.image_directories, known)
    others = sorted(file for file in files if not _describes_the_dataset(file))
    return sorted(group_by(others, suffix_of).values(), key=len, reverse=True)


def _describes_the_dataset(file: str) -> bool:
    name = name_of(file).lower()
    return bool(name in CLASS_LIST_NAMES or _DESCRIPTION.fullmatch(name) or "/ImageSets/" in file)


def count_of(files: list[str]) -> str:
    """The number and the suffix of some files, as "3 .psd files"."""
    return counted(len(files), f"{suffix_of(files[0])} file".strip())


def report_other_files(folder: Folder, label_files: list[str], draft: Draft) -> None:
    """Count and name, a suffix at a time, the files that nothing else has read or reported."""
    sources = (entry.source for entry in draft.entries)
    reported = (finding.file for finding in draft.findings)
    lost = {folded(stem_of(entry.name)) for entry in draft.entries if entry.lost}
    lost |= {folded(name_of(entry.name)) for entry in draft.entries if entry.lost}
    for files in other_files(folder, [*label_files, *draft.accounted, *sources, *reported]):
        detail = f"{count_of(files)}: {some(map(folder.relative, files), 3)}"
        if _OTHER_IMAGE_SUFFIX.fullmatch(suffix_of(files[0])) or any(
            folded(stem_of(file)) in lost for file in files
        ):
            draft.report(Problem.UNREAD_IMAGES, folder.root, detail)
        elif (found := unsupported(files[:1])) and found.holds_labels:
            draft.report(Problem.LABELS_NOT_USED, "", f"{count_of(files)}: {found.message}")
        else:
            draft.report(Problem.OTHER_FILES, folder.root, detail)
    for path in filter(folder.was_given, folder.unopened):
        draft.report(Problem.UNOPENED_FILES, path)


def settle_other_images(folder: Folder, draft: Draft) -> None:
    """Count the images that no annotation mentions, and add them as empty if that was asked."""
    entries = draft.entries
    known = draft.accounted | {entry.name for entry in entries}
    left = (i for i in folder.images if i not in known and first_channel_file(i) not in known)
    if not (others := group_by(left, parent_of)):
        return
    homes = {parent_of(entry.name): entry.split for entry in entries if entry.used}
    splits = {None, *homes.values()}
    can_be_empty = not any(entry.label_map is not None for entry in entries)
    for home, images in others.items():
        if home not in homes:
            if not folder.was_given(images[0]) or is_preview(folder.relative(home)):
                continue
            if holds_labels(home) or (
                homes and len(others) <= _MOST_SAMPLED and look_like_masks(images)
            ):
                detail = f"{counted(len(images), 'mask image')}. {advice_on(folder, images)}"
                draft.report(Problem.LABELS_NOT_USED, home, detail)
                continue
        if masks := dict.fromkeys(filter(folder.is_mask_of_another, images)):
            detail = f"{counted(len(masks), 'mask image')}; --masks-as reads those instead"
            draft.report(Problem.LABELS_NOT_USED, next(iter(masks)), detail)
        split = folder.split_of(images[0])
        for image in (image for image in images if image not in masks):
            # A split with no labels at all is a benchmark's hidden test set, not background.
            if can_be_empty and (home in homes or split in splits):
                draft.mark_unlabelled(draft.add_image(ImageRecord(image, image, split)), "skip")
            else:
                draft.report(Problem.UNLABELLED_SKIPPED, image)
