"""Inspection sets, in which a folder holds the sound parts, and those need no masks."""

import re
from typing import NamedTuple

from maskwright.core.grouping import group_by
from maskwright.datasets.files.folder import Folder, once_a_folder
from maskwright.datasets.files.paths import parent_of
from maskwright.datasets.formats.masks import mask_images
from maskwright.datasets.formats.masks.pairing import Pair, pairs_in, previews_in
from maskwright.datasets.formats.masks.pairing.sorting import telling_folders
from maskwright.datasets.records.draft import UNNAMED, Draft, ImageRecord
from maskwright.datasets.records.findings import Problem

_SOUND = re.compile(
    r"(?i)(?:[a-z]+[-_ ])?(?:good|ok|free|normal|sound|healthy|intact|negative|flawless|undamaged"
    r"|(?:defect|fault|crack)free|(?:non?|without)[-_ ]?(?:defect|fault|crack)(?:s|ive|ed)?)"
    r"(?:[-_ ](?:parts|samples|images))?"
)
_NEGATION = re.compile(r"(?i)(?:not?|non|un|ab|n)[-_ ]")
_SAMPLED_FILES = 16
_MOST_FOLDERS = 32


class SoundParts(NamedTuple):
    """The folders of sound parts, and the images in them that have no mask."""

    homes: frozenset[str] = frozenset()
    images: tuple[str, ...] = ()


@once_a_folder
def sound_parts_in(folder: Folder) -> SoundParts:
    """Find the folders that are named for sound parts, or else the one whose masks are blank."""
    pairs = [pair for pair in pairs_in(folder) if pair.match]
    names = {home: nearest_name(folder, f"{home}/") for home in folder.image_directories}
    named = {home for home, name in names.items() if _is_sound(name)}
    homes = named or _blank_folders(folder, pairs, names)
    if not homes:
        return SoundParts()
    own = [pair.mask for pair in pairs if parent_of(pair.match[0]) in homes]
    # Where the sound images are painted too, the masks show an organ or a part, and no defect.
    sample = mask_images.histograms(own[:_SAMPLED_FILES], folder.root)
    if len(own) == len(pairs) or any(len(file.areas) > 1 for file in sample):
        return SoundParts()
    taken = {file for pair in pairs_in(folder) for file in (pair.mask, *pair.match)}
    images = (image for home in sorted(homes) for image in folder.image_directories[home])
    unmasked = (i for i in images if i not in taken and i not in previews_in(folder))
    return SoundParts(frozenset(homes), tuple(unmasked))


def nearest_name(folder: Folder, *files: str) -> str:
    """The nearest folder above any of these files that says more than a role or a split."""
    return next((name for file in files for name in telling_folders(folder, file)), UNNAMED)


def pool_if_only_sound(folder: Folder, draft: Draft) -> None:
    """Drop the splits, and say so, if the training split has no mask."""
    training = [entry for entry in draft.entries if entry.split == "train"]
    if sound_parts_in(folder).homes and training and all(e.source == e.name for e in training):
        detail = "train holds only sound parts, which teach no defect, so the splits are pooled"
        draft.report(Problem.UNSURE_INTERPRETATION, folder.given, detail)
        for entry in draft.entries:
            entry.split = None


def read_sound_images(folder: Folder, draft: Draft) -> None:
    """Add the images of a folder with no labels, as empty.

    If some lie in folders that are named for sound parts, the others are skipped: they are the
    defective ones.
    """
    images = [image for image in folder.images if folder.was_given(image)]
    homes = {
        home for home in {*map(parent_of, images)} if _is_sound(nearest_name(folder, f"{home}/"))
    }
    for image in images:
        if homes and parent_of(image) not in homes:
            draft.report(Problem.NOT_AMONG_THE_SOUND, image)
        else:
            draft.mark_unlabelled(
                draft.add_image(ImageRecord(image, image, folder.split_of(image))), "empty"
            )


def _is_sound(name: str) -> bool:
    return bool(_SOUND.fullmatch(name)) and not _NEGATION.match(name)


def _blank_folders(folder: Folder, pairs: list[Pair], names_of: dict[str, str]) -> set[str]:
    """Find the one of a few folders whose masks are all blank. Numbered folders are batches."""
    names = {*names_of.values()}
    if not 1 < len(names) <= _MOST_FOLDERS or any(re.search(r"\d", name) for name in names):
        return set()
    homes = group_by(pairs, lambda pair: parent_of(pair.match[0]))

    def are_blank(own: list[Pair]) -> bool:
        files = mask_images.histograms([pair.mask for pair in own], folder.root)
        return all(file.areas.keys() == {0} for file in files)

    blank = {
        home for home, own in homes.items() if own[1:] and are_blank(own[:4]) and are_blank(own)
    }
    return blank if len({names_of[home] for home in blank} - {UNNAMED}) == 1 else set()
