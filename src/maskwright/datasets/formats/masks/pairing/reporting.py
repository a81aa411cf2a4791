"""Saying what was paired, refusing a pairing that isn't one to one, and advising on the rest.

A command is only advised once the pairing that it asks for has been tried.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import combinations
from statistics import median

from maskwright.core.errors import MaskwrightError
from maskwright.core.grouping import group_by
from maskwright.core.wording import command_line, counted, some
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.paths import fitting, name_of, parent_of, stem_of
from maskwright.datasets.files.roles import tokens_of
from maskwright.datasets.files.sniffing import evenly_sampled
from maskwright.datasets.formats.masks.mask_images import InstanceMasks
from maskwright.datasets.formats.masks.pairing.looks import (
    look_like_fields_of_view,
    look_like_masks,
)
from maskwright.datasets.formats.masks.pairing.sorting import (
    Pair,
    family_of,
    is_last_resort,
    pairs_in,
    pairs_of,
    previews_in,
)
from maskwright.datasets.records.draft import Draft
from maskwright.datasets.records.findings import Problem

_MOST_FOLDERS_TRIED, _SAMPLED_IMAGES = 8, 16
_SAME_REGION = 0.55
_LONG_EXAMPLE = 100


def settled(folder: Folder, pairs: list[Pair], draft: Draft) -> list[Pair]:
    """Report a pairing and return the pairs to read. Raises if it is not one to one."""
    draft.accounted.update(previews_in(folder), (pair.mask for pair in pairs))
    _refuse_rival_images(pairs)
    _refuse_shifted_numbers(folder, pairs)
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


def _refuse_rival_images(pairs: list[Pair]) -> None:
    """Refuse masks that fit images in several folders, or of several stains, equally well."""
    if not (pair := next((pair for pair in pairs if len(pair.match) > 1), None)):
        return
    homes = list(dict.fromkeys(map(parent_of, pair.match)))
    cure = "Move those that the masks don't label to another folder."
    if len(homes) == len(pair.match) and not any(pair.mask.startswith(f"{h}/") for h in homes):
        masks = [os.path.commonpath([p.mask for p in pairs if p.match]).replace("\\", "/")]
        cure = _choice([_command(home, masks) for home in homes])
    raise MaskwrightError(f"{pair.mask} fits several images: {some(pair.match, 4)}. {cure}")


def _refuse_shifted_numbers(folder: Folder, pairs: list[Pair]) -> None:
    """Refuse names that were matched loosely, if both a mask and an image are left over.

    That is how it looks when one is numbered from 0 and the other from 1, and every pair is wrong.
    Names that match exactly are refused only if their numbers are just so.
    """
    if all(pair.match for pair in pairs):
        return
    taken = {image for pair in pairs for image in pair.match}
    taken |= {pair.mask for pair in pairs} | previews_in(folder)
    for own in group_by(pairs, lambda pair: parent_of(pair.mask)).values():
        if not (lost := [pair.mask for pair in own if not pair.match]):
            continue
        homes = sorted({parent_of(pair.match[0]) for pair in own if pair.match})
        beside = (image for home in homes for image in folder.image_directories.get(home, ()))
        if not (spare := [image for image in beside if image not in taken]):
            continue
        ends = {tokens_of(stem_of(file))[-1:] for file in (*lost, *spare)}
        is_one_off = len(lost) == len(spare) == 1 and ends == {("0",), (str(len(own)),)}
        if is_one_off or any(pair.way == "affixes" and pair.match for pair in own):
            raise MaskwrightError(
                f"The masks and the images don't pair one to one: {lost[0]} has no image, and "
                f"{spare[0]} has no mask. If they are numbered differently, rename them. If that "
                "mask's image is gone, move the mask away."
            )


def refuse_fields_of_view(folder: Folder, pairs: list[Pair]) -> None:
    """Refuse masks that only mark each image's field of view, if another folder has masks too."""
    own = sorted({parent_of(pair.mask) for pair in pairs})
    pictures = [image for pair in pairs for image in pair.match]
    taken = {*own, *map(parent_of, pictures)}
    others = {h: files for h, files in folder.image_directories.items() if h not in taken}
    if others and look_like_fields_of_view([pair.mask for pair in pairs]):
        homes = [
            home
            for home, files in list(others.items())[:_MOST_FOLDERS_TRIED]
            if look_like_masks(files) and pairs_of(folder, files, pictures)
        ]
        if homes:
            commands = [_command(folder.root, masks) for masks in (*([h] for h in homes), own)]
            raise MaskwrightError(
                f"The masks in {own[0]} fill the same area of every image, as a field of view "
                f"does, and {some(homes)} has masks too. {_choice(commands)}"
            )


def several_masks(folder: Folder, masks: Sequence[str]) -> MaskwrightError:
    """The refusal of an image with several masks, with a command for each that can be chosen."""
    pairs = [pair for pair in pairs_in(folder) if pair.match]
    sources = {pair.mask: _source_of(folder, pair) for pair in pairs}
    commands = []
    for source in dict.fromkeys(sources.get(mask) for mask in masks):
        homes = {parent_of(mask) for mask in sources if sources[mask] == source}
        others = {parent_of(mask) for mask in sources if sources[mask] != source}
        others |= {parent_of(pair.match[0]) for pair in pairs}
        if homes and (chosen := _covering(homes, others)):
            commands.append(_command(folder.root, chosen))
    if len(commands) < 2:
        patterns = filter(None, (_pattern_for(mask, masks, pairs) for mask in masks))
        commands = [_command(folder.root, [pattern]) for pattern in patterns]
    cure = _choice(commands) if len(commands) > 1 else "Move all but one of them away."
    return MaskwrightError(f"{folder.given} has several masks for one image: {some(masks)}. {cure}")


def refuse_versions(folder: Folder, images: list[list[tuple[str, InstanceMasks]]]) -> None:
    """Refuse masks that mostly cover the same pixels, as two people's do, though their names would
    make classes or objects of them. Each image's masks come with those names."""
    overlaps = defaultdict(list)
    for own in evenly_sampled(images, _SAMPLED_IMAGES):
        painted = [(name, cut) for name, cut in own[:20] if cut.is_painted]
        for (a, first), (b, second) in combinations(painted, 2):
            if a != b:
                iou = first.pieces[0].mask.bitmap().iou(second.pieces[0].mask.bitmap())
                overlaps[a, b].append((iou, first, second))
    for found in overlaps.values():
        if median(iou for iou, *_ in found) > _SAME_REGION:
            raise several_masks(folder, [cut.path for cut in found[0][1:]])


def _pattern_for(mask: str, rivals: Sequence[str], pairs: list[Pair]) -> str:
    """Find a pattern for `--masks` that takes this one of an image's masks, and its like for the
    other images. Empty if there is none."""
    images = {pair.mask: pair.match[0] for pair in pairs}
    top = os.path.commonpath([*map(parent_of, images)]).replace("\\", "/")
    shared = os.path.commonprefix([*rivals])  # noqa: RUF071 (cut at a word)
    start = len(re.sub(r"[^\W_]*$", "", shared))
    gap, ending = mask[max(start - 1, len(top) + 1) : start], mask[start:]
    word = re.sub(r"(?<=[\W_]).*", "", ending)
    patterns = [f"{top}/*{gap}{ending}", f"{top}/{word}*", f"{top}/*{gap}{word}*"]

    def reach(pattern: str) -> int:
        taken = fitting(images, pattern)
        is_one_each = len({images[each] for each in taken}) == len(taken)
        return len(taken) * (is_one_each and mask in taken)

    return best if reach(best := max(patterns, key=reach)) else ""


def _source_of(folder: Folder, pair: Pair) -> frozenset[str]:
    """The words in a mask's folders that its image's lack. One person's masks have the same."""
    own, theirs = (
        set(re.split(r"[\W_]", folder.relative(f"{parent_of(file)}/").lower()))
        for file in (pair.mask, pair.match[0])
    )
    name = tokens_of(name_of(pair.match[0]))
    return frozenset(word for word in own - theirs if word and tokens_of(word) != name)


def _covering(homes: set[str], others: set[str]) -> list[str]:
    """The fewest folders that hold all of `homes` and none of `others`. Empty if there are none."""

    def holds_others(top: str) -> bool:
        return any(f"{other}/".startswith(f"{top}/") for other in others)

    top = os.path.commonpath(list(homes)).replace("\\", "/")
    return (
        [top] if not holds_others(top) else [] if any(map(holds_others, homes)) else sorted(homes)
    )


def advice_on(folder: Folder, masks: Sequence[str]) -> str:
    """Say how to read some mask images of one folder that were not used."""
    home = parent_of(masks[0])
    pictures = [image for image in folder.images if not image.startswith(f"{home}/")]
    if pairs_of(folder, masks, pictures):
        return f"To read those instead: {_command(folder.root, [home])}"
    return "To read those, name each after its image, as a_mask.png for a.jpg"


def why_unpaired(folder: Folder) -> str:
    """Say why a folder's masks pair with no image, and what to do. Empty if it shows no masks."""
    given = list(filter(folder.was_given, folder.images))
    if folder.masks:
        masks = set(folder.masks)
        return _unlike_names(folder.masks, [image for image in given if image not in masks])
    homes = group_by((image for image in given if family_of(folder, image)), parent_of)
    for home, files in list(homes.items())[:_MOST_FOLDERS_TRIED]:
        if look_like_masks(files):
            pictures = [image for image in folder.images if not family_of(folder, image)]
            if not pictures or look_like_masks(pictures):
                return _only_masks(home)
            is_apart = not any(picture.startswith(f"{home}/") for picture in pictures)
            if is_apart and pairs_of(folder, files, pictures):
                return f"If {home} holds their masks, say so: {_command(folder.root, [home])}"
            return _unlike_names(files, pictures)
    is_flat = len({*map(parent_of, given)}) == 1 and look_like_masks(given)
    return _only_masks(parent_of(given[0])) if is_flat else ""


def _only_masks(home: str) -> str:
    return f"These look like masks. Give their images too: {_command('IMAGES', [home])}"


def _unlike_names(masks: Sequence[str], images: Sequence[str]) -> str:
    if not images:
        return "Give the folder of the images as the data, and that of their masks with --masks."
    return (
        f"No mask is named after an image: the masks are such as {masks[0]}, and the images such "
        f"as {images[0]}. Give each mask its image's name or number."
    )


def _choice(commands: Iterable[str]) -> str:
    return "Choose one; the other commands take the same:\n    " + "\n    ".join(commands)


def _command(images: str, masks: Iterable[str]) -> str:
    """The `check` command for these folders."""
    return command_line("check", images, *(word for home in masks for word in ("--masks", home)))
