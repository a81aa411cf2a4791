"""Telling the user which masks were paired with which images, and which were left out."""

from maskwright.core.wording import counted, some
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.paths import name_of, parent_of
from maskwright.datasets.formats.masks.pairing.looks import (
    look_like_masks,
)
from maskwright.datasets.formats.masks.pairing.refusals import (
    refuse_rival_images,
    refuse_shifted_numbers,
)
from maskwright.datasets.formats.masks.pairing.sorting import (
    Pair,
    is_last_resort,
    pairs_of,
    previews_in,
)
from maskwright.datasets.records.draft import Draft
from maskwright.datasets.records.findings import Problem

_LONG_EXAMPLE = 100


def checked_pairs(folder: Folder, pairs: list[Pair], draft: Draft) -> list[Pair]:
    """Report a pairing and return the pairs to read. Raises if it is not one to one."""
    draft.accounted.update(previews_in(folder), (pair.mask for pair in pairs))
    refuse_rival_images(pairs)
    refuse_shifted_numbers(folder, pairs)
    if not (matched := [pair for pair in pairs if pair.match]):
        return pairs
    first, last = (
        f"{folder.relative(pair.mask)} with {folder.relative(pair.match[0])}"
        for pair in (matched[0], matched[-1])
    )
    examples = first if first == last or len(first) > _LONG_EXAMPLE else f"{first} and {last}"
    images = counted(len({pair.match[0] for pair in matched}), "image")
    detail = f"{counted(len(matched), 'mask')} paired with {images}, such as {examples}"
    draft.report(Problem.INTERPRETATION, folder.given, detail)
    if unused := [f for f in folder.images if f not in draft.accounted and is_last_resort(f)]:
        draft.accounted.update(unused)
        detail = f"{counted(len(unused), 'image')} of a tool's markers or predictions are no masks"
        draft.report(Problem.INTERPRETATION, unused[0], f"{detail}, and are not used")
    if not folder.masks:
        return pairs
    # A chosen folder may well hold the masks of other images too, such as those of --val.
    used = {pair.mask for pair in matched}
    if others := [m for m in folder.masks if m not in used and m not in previews_in(folder)]:
        draft.accounted.update(others)
        detail = f"{counted(len(others), 'mask')} with no image in {folder.given}: "
        draft.report(Problem.LABELS_NOT_USED, others[0], detail + some(map(name_of, others), 3))
    if passed_over := _passed_over(folder, matched):
        draft.accounted.update(passed_over)
        detail = (
            f"{counted(len(passed_over), 'other mask')} of these images, which --masks leaves out"
        )
        draft.report(Problem.INTERPRETATION, passed_over[0], detail)
    return matched


def _passed_over(folder: Folder, chosen: list[Pair]) -> list[str]:
    """Find the masks that lie among the chosen ones, and that a pattern left out."""
    pictures = [pair.match[0] for pair in chosen]
    known, homes = {*folder.masks, *pictures}, {parent_of(pair.mask) for pair in chosen}
    rest = [file for file in folder.images if parent_of(file) in homes and file not in known]
    masks = [pair.mask for pair in pairs_of(folder, rest, pictures) if pair.match] if rest else []
    return masks if masks and look_like_masks(masks) else []
