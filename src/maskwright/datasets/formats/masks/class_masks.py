"""Black-and-white masks whose class is in their path.

An image has a mask for each class (`masks/bolt/a.png`, `masks/a_bolt.png`, `masks/a/bolt.png`), or
images are sorted into a folder for each defect and one of sound parts, as in MVTec AD.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import lru_cache

from maskwright.core.wording import some
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.images.probing import image_size
from maskwright.datasets.files.paths import stem_of
from maskwright.datasets.files.roles import is_generic
from maskwright.datasets.formats.masks import label_maps, mask_images
from maskwright.datasets.formats.masks.pairing import Pair, pairs_in
from maskwright.datasets.formats.masks.pairing.refusals import refuse_versions
from maskwright.datasets.formats.masks.pairing.reporting import checked_pairs
from maskwright.datasets.formats.masks.pairing.sorting import telling_folders
from maskwright.datasets.formats.masks.sound_parts import (
    nearest_name,
    pool_if_only_sound,
    sound_parts_in,
)
from maskwright.datasets.records.draft import Draft, ImageRecord
from maskwright.datasets.records.findings import Problem
from maskwright.datasets.records.mask_store import PackedBitmap


def find(folder: Folder) -> list[str]:
    """List the folder's masks, if they are black and white and their paths name classes."""
    masks = list(_classes(folder))
    return masks if masks and mask_images.are_binary(masks, folder.root) else []


def _classes(folder: Folder, is_asked: bool = False) -> dict[str, str]:
    """The class that each mask's path names. Empty if the paths name none, unless `is_asked`."""
    pairs = pairs_in(folder)
    matched = [pair for pair in pairs if pair.match]
    if not matched:
        return {}
    sources: list[Callable[[Pair], str]] = []
    if sound_parts_in(folder).homes:
        is_asked = True
    elif matched[0].way in ("folder", "sample"):
        # In a folder for each image, the names are classes if the same few words recur.
        names = Counter(_class_in(pair.tag) for pair in matched)
        are_words = all(len(name) > 2 and not re.search(r"\d", name) for name in names)
        if are_words and len(names) < len(matched):
            sources.append(lambda pair: stem_of(pair.mask))
    else:
        has_several = len({pair.match[0] for pair in matched}) < len(matched)
        if has_several or is_asked:
            sources.append(lambda pair: _own_folder(folder, pair))
        sources.append(lambda pair: pair.tag)
    for source in sources:
        names = Counter(_class_in(source(pair)) for pair in matched)
        # `annotator1` and `annotator2` are two versions of one mask.
        words = {name if "class" in name.lower() else re.sub(r"\d", "", name) for name in names}
        if len(words) > 1 and "" not in names:
            return {pair.mask: _class_in(source(pair)) for pair in pairs}
    return {p.mask: nearest_name(folder, p.mask, *p.match) for p in pairs} if is_asked else {}


def _own_folder(folder: Folder, pair: Pair) -> str:
    """The nearest folder above a mask that says more than a role, and that its image is not in."""
    shared = {name for image in pair.match for name in telling_folders(folder, image)}
    return next((name for name in telling_folders(folder, pair.mask) if name not in shared), "")


@lru_cache(1024)
def _class_in(text: str) -> str:
    """Take the class from a file's or folder's name, as `bolt` from `bolt_masks` or `1. bolt`."""
    words = re.findall(r"([^\W_]+)([\W_]*)", re.sub(r"^\d+\. ", "", text))
    kept = "".join(word + gap for word, gap in words if word.isdecimal() or not is_generic(word))
    return kept.strip("-_ .")


def read(folder: Folder, files: list[str], draft: Draft) -> None:
    """Add each image with the label map, or the objects, that its masks make together."""
    draft.noun = "mask"
    classes = _classes(folder, is_asked=draft.options.format == "class-masks")
    pairs, sound = checked_pairs(folder, pairs_in(folder), draft), sound_parts_in(folder).images
    cuts = mask_images.cut([pair.mask for pair in pairs], folder.root, "whole", "colours")
    by_image = defaultdict(list)
    for pair, cut in zip(pairs, cuts, strict=True):
        by_image[tuple(pair.match) or pair.mask].append((pair, classes[pair.mask], cut))
    refuse_versions(folder, [[(name, cut) for _, name, cut in own] for own in by_image.values()])
    names = sorted(
        {
            name
            for own in by_image.values()
            for pair, name, cut in own
            if pair.match and cut.is_painted
        }
    )
    labels = {name: draft.label(name, number) for number, name in enumerate(names, 1)}

    for own in by_image.values():
        first = own[0][0]
        image = draft.add_match(first.match, stem_of(first.mask), first.mask, first.split)
        if not all([mask_images.accept(draft, image, cut) for *_, cut in own]):  # noqa: C419
            continue
        if len(sizes := {cut.size for *_, cut in own}) > 1:
            draft.entries[image].lost = True
            draft.report_on(image, Problem.WRONG_MASK_SIZE, "its masks differ in size")
        else:
            painted = [
                (labels[n], cut.pieces[0].mask)
                for _, n, cut in own
                if n in labels and cut.is_painted
            ]
            _add(draft, image, sizes.pop(), painted)
    for path in sound:
        image = draft.add_image(ImageRecord(path, path, folder.split_of(path)))
        _add(draft, image, image_size(path) or (1, 1), [])

    detail = f"each mask is black and white, and its path names its class: {some(names)}"
    if sound:
        detail += f". Sound images with no mask ({len(sound):,}) are all background"
    detail += ". --masks-as components makes objects of the regions" * (not draft.options.masks_as)
    draft.report(Problem.INTERPRETATION, folder.given, detail)
    pool_if_only_sound(folder, draft)


def _add(
    draft: Draft, image: int, size: tuple[int, int], layers: list[tuple[int, PackedBitmap]]
) -> None:
    """Give an image its (label, mask) layers: as a label map, or split into connected objects."""
    if draft.options.masks_as in (None, "classes"):
        label_maps.paint(draft, image, size, layers)
        return
    for label, mask in layers:
        for part in mask_images.components(mask.bitmap()):
            draft.add(image, label, f"at {part.x}, {part.y}", raster=PackedBitmap.of(part))
