"""Refusing a pairing that is not one to one, with a command for each way to choose."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from statistics import median

from maskwright.core.errors import MaskwrightError
from maskwright.core.grouping import group_by
from maskwright.core.wording import some
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.paths import fitting, name_of, parent_of, stem_of
from maskwright.datasets.files.roles import tokens_of
from maskwright.datasets.files.sniffing import evenly_sampled
from maskwright.datasets.formats.masks.mask_images import InstanceMasks
from maskwright.datasets.formats.masks.pairing.advice import (
    MOST_FOLDERS_TRIED,
    check_command,
    choice_of,
)
from maskwright.datasets.formats.masks.pairing.looks import (
    look_like_fields_of_view,
    look_like_masks,
)
from maskwright.datasets.formats.masks.pairing.sorting import (
    Pair,
    pairs_in,
    pairs_of,
    previews_in,
)

_SAMPLED_IMAGES = 16
_SAME_REGION = 0.55


def refuse_rival_images(pairs: list[Pair]) -> None:
    """Refuse masks that fit images in several folders, or of several stains, equally well."""
    if not (pair := next((pair for pair in pairs if len(pair.match) > 1), None)):
        return
    homes = list(dict.fromkeys(map(parent_of, pair.match)))
    cure = "Move those that the masks don't label to another folder."
    if len(homes) == len(pair.match) and not any(pair.mask.startswith(f"{h}/") for h in homes):
        masks = [os.path.commonpath([p.mask for p in pairs if p.match]).replace("\\", "/")]
        cure = choice_of([check_command(home, masks) for home in homes])
    raise MaskwrightError(f"{pair.mask} fits several images: {some(pair.match, 4)}. {cure}")


def refuse_shifted_numbers(folder: Folder, pairs: list[Pair]) -> None:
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
            for home, files in list(others.items())[:MOST_FOLDERS_TRIED]
            if look_like_masks(files) and pairs_of(folder, files, pictures)
        ]
        if homes:
            commands = [check_command(folder.root, masks) for masks in (*([h] for h in homes), own)]
            raise MaskwrightError(
                f"The masks in {own[0]} fill the same area of every image, as a field of view "
                f"does, and {some(homes)} has masks too. {choice_of(commands)}"
            )


def refuse_versions(folder: Folder, images: list[list[tuple[str, InstanceMasks]]]) -> None:
    """Refuse masks that mostly cover the same pixels, as those of two annotators do.

    Args:
        images: each image's masks, with the class or object that each one's name stands for.
    """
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
            commands.append(check_command(folder.root, chosen))
    if len(commands) < 2:
        patterns = filter(None, (_pattern_for(mask, masks, pairs) for mask in masks))
        commands = [check_command(folder.root, [pattern]) for pattern in patterns]
    cure = choice_of(commands) if len(commands) > 1 else "Move all but one of them away."
    return MaskwrightError(f"{folder.given} has several masks for one image: {some(masks)}. {cure}")


def _pattern_for(mask: str, rivals: Sequence[str], pairs: list[Pair]) -> str:
    """Find a `--masks` pattern that picks this kind of mask for every image. Empty if none does."""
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
