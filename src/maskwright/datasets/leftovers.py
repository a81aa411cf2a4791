"""Accounting for what a reader left: images with no annotation, and labels that were not used."""

from collections import defaultdict

from maskwright.core.options.dataset_formats import FORMATS
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.image_finder import ImageFinders
from maskwright.datasets.files.paths import folded, parent_of, stem_of, suffix_of
from maskwright.datasets.files.roles import holds_labels, is_preview
from maskwright.datasets.formats.masks.pairing import look_like_masks
from maskwright.datasets.formats.registry import module_of
from maskwright.datasets.records.draft import Draft, ImageRecord
from maskwright.datasets.records.findings import Problem, counted

_LABEL_SUFFIXES = (".json", ".xml", ".txt", ".csv")
_MOST_SAMPLED = 20


def report_unused_labels(folder: Folder, format: str, files: list[str], draft: Draft) -> None:
    """Warn, a folder at a time, of label files that the format's reader did not take."""
    used = {*files, *draft.accounted, *(entry.source for entry in draft.entries)}
    unused: dict[str, str] = {}
    finders = ImageFinders(folder)
    for other, entry in FORMATS.items():
        if other != format and entry.evidence in ("files", "lines", "fallback"):
            found = module_of(other).find(folder)
            if entry.evidence != "lines" or any(map(finders.beside, found)):
                unused |= dict.fromkeys(found, f"--format {other} reads that instead")
    for file in folder.files_in(None, *_LABEL_SUFFIXES):
        home = parent_of(file)
        is_near = holds_labels(home) or home in folder.image_directories
        if is_near and folded(stem_of(file)) in folder.images_by_stem:
            unused.setdefault(file, "it is named after an image, but its format is not known")
        elif suffix_of(file) != ".txt" and holds_labels(stem_of(file)):
            unused.setdefault(file, "it is empty, or its format is not known")
    groups = defaultdict(list)
    for file, reason in unused.items():
        if file not in used:
            groups[parent_of(file), suffix_of(file), reason].append(file)
    for (*_, reason), group in groups.items():
        more = f"with {counted(len(group) - 1, 'more such file')}; " * (len(group) > 1)
        draft.report(Problem.LABELS_NOT_USED, group[0], more + reason)


def settle_other_images(folder: Folder, draft: Draft) -> None:
    """Count the images that no annotation mentions, and add them as empty if that was asked."""
    entries = draft.entries
    known = draft.accounted | {entry.name for entry in entries}
    others = defaultdict(list)
    for image in folder.images:
        if image not in known:
            others[parent_of(image)].append(image)
    if not others:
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
                detail = f"{counted(len(images), 'mask image')}. To read those, name each "
                detail += "after its image, and give this folder"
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
