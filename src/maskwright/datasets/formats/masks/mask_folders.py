"""One mask image for each object.

They lie in a folder that is named after their image, as `ID/masks/` and `masks/ID/` are, or are
numbered after it, as `masks/ID_1.png` is. A subfolder of `ID/masks/` names its objects' class.
"""

import re
from collections import Counter, defaultdict

from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.paths import name_of, parent_of, stem_of
from maskwright.datasets.files.roles import holds_labels, tokens_of
from maskwright.datasets.formats.masks import mask_images
from maskwright.datasets.formats.masks.pairing import Pair, pairs_in
from maskwright.datasets.formats.masks.pairing.refusals import refuse_versions
from maskwright.datasets.formats.masks.pairing.reporting import checked_pairs
from maskwright.datasets.records.draft import UNNAMED, Draft
from maskwright.datasets.records.findings import Problem


def find(folder: Folder) -> list[str]:
    """List the folder's masks, if each is one object of its image."""
    pairs = pairs_in(folder)
    if not any(map(_is_one_of_many, pairs)):
        return []
    images = [own for own in _by_image(pairs).values() if own[0].match]
    if not images or any(len({pair.family for pair in own}) > 1 for own in images):
        return []
    if several := [own for own in images if len(own) > 1]:
        is_fitting = all(sum(not _is_one_of_many(pair) for pair in own) <= 1 for own in several)
    else:  # Where every image has one object, only the layout tells.
        is_fitting = all(_has_own_folder(pair) for (pair,) in images)
        is_fitting = is_fitting and mask_images.are_binary([p.mask for p in pairs], folder.root)
    return [pair.mask for pair in pairs] if is_fitting else []


def _by_image(pairs: list[Pair]) -> dict[str, list[Pair]]:
    """Group masks by their image or, if that is missing, by the name that they share."""
    groups = defaultdict(list)
    for pair in pairs:
        is_numbered = pair.way not in ("folder", "sample")
        shared = re.sub(r"[-_ .]+\w+\.\w+$", "", pair.mask) if is_numbered else parent_of(pair.mask)
        groups[pair.match[0] if pair.match else shared].append(pair)
    return groups


def _is_one_of_many(pair: Pair) -> bool:
    """Whether a mask is named as one of an image's many: in that image's folder, or numbered."""
    return pair.way in ("folder", "sample") or pair.tag[-1:].isdecimal()


def _has_own_folder(pair: Pair) -> bool:
    """Whether a mask lies in a folder for its image's masks, under a number or an id of its own."""
    is_apart = pair.way == "folder" and parent_of(pair.mask) != parent_of(pair.match[0])
    name, image = tokens_of(pair.tag), tokens_of(stem_of(pair.match[0]))
    added = name[len(image) :] if name[: len(image)] == image else name
    return is_apart and any(token.isdecimal() for token in added)


def read(folder: Folder, files: list[str], draft: Draft) -> None:
    """Add each image, with an object for each of its masks."""
    draft.noun = "mask"
    pairs = checked_pairs(folder, pairs_in(folder), draft)
    files = [pair.mask for pair in pairs]
    cuts = dict(zip(files, mask_images.cut(files, folder.root, "whole", "colours"), strict=True))
    if not draft.options.format:
        _refuse_raters(folder, pairs, cuts)
    detail = "each mask file is one object"
    draft.report(Problem.INTERPRETATION, folder.given, detail)
    for name, own in _by_image(pairs).items():
        image = draft.add_match(own[0].match, name, parent_of(own[0].mask), own[0].split)
        sizes = Counter(cuts[pair.mask].size for pair in own if not cuts[pair.mask].error)
        if sizes:
            draft.entries[image].declared = sizes.most_common(1)[0][0]
            draft.entries[image].painted = True
        for pair in own:
            _add(draft, image, cuts[pair.mask], _class_of(pair))


def _refuse_raters(
    folder: Folder, pairs: list[Pair], cuts: dict[str, mask_images.InstanceMasks]
) -> None:
    """Refuse masks such as `a_rater1.png` and `a_rater2.png` that cover the same pixels.

    Only names that most images have count, since two objects may well coincide in one image.
    """
    images = _by_image(pairs).values()
    counts = Counter(pair.tag for pair in pairs)
    usual = {tag for tag, count in counts.items() if 2 * count > len(images)}
    refuse_versions(
        folder, [[(p.tag, cuts[p.mask]) for p in own if p.tag in usual] for own in images]
    )


def _class_of(pair: Pair) -> str:
    """The name of the mask's folder, if that is a subfolder of the one for its image's masks."""
    home = parent_of(pair.mask)
    own = {tokens_of(name) for image in pair.match for name in image.rpartition(".")[0].split("/")}
    is_class = pair.way in ("folder", "sample") and tokens_of(name_of(home)) not in own
    name = name_of(home).removeprefix(stem_of("".join(pair.match))).strip("-_ ")
    return name if is_class and not holds_labels(name) else UNNAMED


def _add(draft: Draft, image: int, cut: mask_images.InstanceMasks, name: str) -> None:
    """Add a mask as an object of the class `name`, or report why it can't be one."""
    if cut.error or cut.size != draft.entries[image].declared:
        cause = cut.error or f"it is {cut.size[0]} x {cut.size[1]}, unlike the other masks"
        draft.unreadable_objects += 1
        draft.report(Problem.DAMAGED_OBJECT, cut.path, cause)
    else:
        draft.add(image, draft.label(name), name_of(cut.path), raster=cut.pieces[0].mask)
