"""Black-and-white masks whose class is in their path.

An image has a mask for each class (`masks/bolt/a.png`, `masks/a_bolt.png`, `masks/a/bolt.png`), or
images are sorted into a folder for each defect and one of sound parts, as in MVTec AD.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from maskwright.core.errors import MaskwrightError
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.paths import parent_of, stem_of
from maskwright.datasets.files.probing import image_size
from maskwright.datasets.files.roles import is_generic, mask_words
from maskwright.datasets.files.sniffing import evenly_sampled
from maskwright.datasets.formats.masks import label_maps, mask_images
from maskwright.datasets.formats.masks.mask_folders import masks_by_image
from maskwright.datasets.formats.masks.mask_images import InstanceMasks
from maskwright.datasets.formats.masks.pairing import (
    Pair,
    bases_of,
    pairs_in,
    previews_in,
    telling_folders,
)
from maskwright.datasets.records.draft import UNNAMED, Draft, ImageRecord
from maskwright.datasets.records.findings import Problem, some
from maskwright.datasets.records.mask_store import PackedBitmap

_SOUND = re.compile(
    r"(?i)(?:[a-z]+[-_ ])?(?:good|ok|free|normal|sound|healthy|intact|negative|flawless|undamaged"
    r"|(?:defect|fault|crack)free|(?:non?|without)[-_ ]?(?:defect|fault|crack)(?:s|ive|ed)?)"
    r"(?:[-_ ](?:parts|samples|images))?"
)
_NEGATION = re.compile(r"(?i)(?:not?|non|un|ab|n)[-_ ]")
_SAMPLED_FILES = 16
_MOST_FOLDERS = 32


class _Layout(NamedTuple):
    """Each mask with its class, and the images that are sound and so need no mask."""

    masks: list[tuple[Pair, str]]
    sound: tuple[str, ...] = ()
    has_sound_folder: bool = False


def find(folder: Folder) -> list[str]:
    if not (layout := _layout(folder)).masks:
        return []
    masks = [pair.mask for pair, _ in layout.masks]
    # Where the sound images are painted too, the masks show an organ or a part, and no defect.
    blanks = [
        pair.mask for pair, name in layout.masks if layout.has_sound_folder and _is_sound(name)
    ]
    if any(len(f.areas) > 1 for f in mask_images.histograms(blanks[:_SAMPLED_FILES], folder.root)):
        return []
    sample = mask_images.histograms(evenly_sampled(masks, _SAMPLED_FILES), folder.root)
    smears = [file.smear for file in sample]
    has_greys = sum(smear.grey_px for smear in smears) > sum(s.white_px for s in smears) / 5
    is_binary = all(len(file.areas) <= 2 or file.smear.found for file in sample) and not has_greys
    return masks if is_binary else []


def _is_sound(name: str) -> bool:
    return bool(_SOUND.fullmatch(name)) and not _NEGATION.match(name)


def _layout(folder: Folder, is_asked: bool = False) -> _Layout:
    if named := _named_in_own_folders(folder):
        return _Layout(named)
    pairs = [_matched_to_neighbour(folder, pair) for pair in pairs_in(folder)]

    def nearest_folder(*files: str) -> str:
        return next((name for file in files for name in telling_folders(folder, file)), UNNAMED)

    names_of = {home: nearest_folder(f"{home}/") for home in folder.image_directories}
    homes = {home for home, name in names_of.items() if _is_sound(name)}
    homes = homes or _blank_folders(folder, pairs, names_of)
    by_folder = ((pair, nearest_folder(pair.mask, *pair.match)) for pair in pairs)
    if homes and any(parent_of("".join(pair.match[:1])) not in homes for pair in pairs):
        taken = {file for pair in pairs for file in (pair.mask, *pair.match)}
        images = (image for home in sorted(homes) for image in folder.image_directories[home])
        sound = (i for i in images if i not in taken and i not in previews_in(folder))
        return _Layout(list(by_folder), tuple(sound), has_sound_folder=True)

    has_several = len({tuple(pair.match) for pair in pairs if pair.match}) < sum(
        bool(pair.match) for pair in pairs
    )
    sources: list[Callable[[Pair], str]] = [lambda pair: pair.tag]
    if has_several or is_asked:
        sources.insert(0, lambda pair: _own_folder(folder, pair))
    for source in sources:
        masks = [(pair, _class_in(source(pair))) for pair in pairs]
        names = {name for _, name in masks}
        # `annotator1` and `annotator2` are two versions of one mask.
        words = {name if "class" in name.lower() else re.sub(r"\d", "", name) for name in names}
        if len(words) > 1 and "" not in names:
            return _Layout(masks)
    return _Layout(list(by_folder) if is_asked else [])


def _blank_folders(folder: Folder, pairs: list[Pair], names_of: dict[str, str]) -> set[str]:
    """Where one of a few folders has only blank masks. Numbered ones are batches or patients."""
    names = {*names_of.values()}
    if not 1 < len(names) <= _MOST_FOLDERS or any(re.search(r"\d", name) for name in names):
        return set()
    masks = defaultdict(list)
    for pair in filter(lambda pair: pair.match, pairs):
        masks[parent_of(pair.match[0])].append(pair.mask)

    def are_blank(files: list[str]) -> bool:
        return all(file.areas.keys() == {0} for file in mask_images.histograms(files, folder.root))

    blank = {
        home for home, own in masks.items() if own[1:] and are_blank(own[:4]) and are_blank(own)
    }
    return blank if len({names_of[home] for home in blank} - {UNNAMED}) == 1 else set()


def _named_in_own_folders(folder: Folder) -> list[tuple[Pair, str]]:
    """A folder of masks for each image holds classes if the same few words recur in them."""
    found = [(image, mask) for image, masks in masks_by_image(folder).items() for mask in masks]
    names = Counter(_class_in(stem_of(mask)) for _, mask in found)
    are_words = all(len(name) > 2 and not re.search(r"\d", name) for name in names)
    if (
        not are_words
        or not 1 < len(names) < len(found)
        or any(re.search(r"\d", stem_of(m)) for _, m in found)
    ):
        return []
    images = set(folder.images)
    return [
        (
            Pair([image] if image in images else [], mask, folder.split_of(mask)),
            _class_in(stem_of(mask)),
        )
        for image, mask in found
    ]


def _matched_to_neighbour(folder: Folder, pair: Pair) -> Pair:
    """`a_mask_1.png` is a further mask of the image `a` beside it."""
    for base, _ in () if pair.match else bases_of(pair.mask):
        images = folder.images_by_stem.get(base, ())
        beside = [image for image in images if parent_of(image) == parent_of(pair.mask)]
        if beside and not mask_words(stem_of(beside[0])):
            return Pair(beside, pair.mask, pair.split, pair.family)
    return pair


def _own_folder(folder: Folder, pair: Pair) -> str:
    """The nearest telling folder of a mask that its image is not in."""
    shared = {name for image in pair.match for name in telling_folders(folder, image)}
    return next((name for name in telling_folders(folder, pair.mask) if name not in shared), "")


@lru_cache(1024)
def _class_in(text: str) -> str:
    """`bolt` in `bolt_masks` or `1. bolt`."""
    words = re.findall(r"([^\W_]+)([\W_]*)", re.sub(r"^\d+\. ", "", text))
    kept = "".join(word + gap for word, gap in words if word.isdecimal() or not is_generic(word))
    return kept.strip("-_ .")


def read(folder: Folder, files: list[str], draft: Draft) -> None:
    draft.noun = "mask"
    layout = _layout(folder, is_asked=draft.options.format == "class-masks")
    paths = [pair.mask for pair, _ in layout.masks]
    draft.accounted.update(paths)
    cuts = mask_images.cut(paths, folder.root, "whole", "colours")
    by_image = defaultdict(list)
    for (pair, name), cut in zip(layout.masks, cuts, strict=True):
        by_image[tuple(pair.match) or pair.mask].append((pair, name, cut))
    _refuse_versions([[(name, cut) for _, name, cut in own] for own in by_image.values()])
    names = sorted({name for own in by_image.values() for _, name, cut in own if _is_painted(cut)})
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
            painted = [(labels[n], cut.pieces[0].mask) for _, n, cut in own if _is_painted(cut)]
            _add(draft, image, sizes.pop(), painted)
    for path in layout.sound:
        image = draft.add_image(ImageRecord(path, path, folder.split_of(path)))
        _add(draft, image, image_size(path) or (1, 1), [])

    detail = f"each mask is black and white, and its path names its class: {some(names)}"
    if layout.sound:
        detail += f". Sound images with no mask ({len(layout.sound):,}) are all background"
    detail += ". --masks-as components makes objects of the regions" * (not draft.options.masks_as)
    draft.report(Problem.INTERPRETATION, folder.given, detail)
    training = [entry for entry in draft.entries if entry.split == "train"]
    if layout.has_sound_folder and training and all(e.source == e.name for e in training):
        detail = "train holds only sound parts, which teach no defect, so the splits are pooled"
        draft.report(Problem.UNSURE_INTERPRETATION, folder.given, detail)
        for entry in draft.entries:
            entry.split = None


def _is_painted(cut: InstanceMasks) -> bool:
    return bool(cut.pieces) and cut.pieces[0].mask.box[2] > cut.pieces[0].mask.box[0]


def _add(
    draft: Draft, image: int, size: tuple[int, int], layers: list[tuple[int, PackedBitmap]]
) -> None:
    if draft.options.masks_as in (None, "classes"):
        label_maps.paint(draft, image, size, layers)
        return
    for label, mask in layers:
        for part in mask_images.components(mask.bitmap()):
            draft.add(image, label, f"at {part.x}, {part.y}", raster=PackedBitmap.of(part))


def _refuse_versions(images: list[list[tuple[str, InstanceMasks]]]) -> None:
    """Masks that mostly cover the same pixels are two people's or two programs' versions."""
    overlaps = defaultdict(list)
    for own in evenly_sampled(images, _SAMPLED_FILES):
        for (a, first), (b, second) in combinations([o for o in own[:20] if _is_painted(o[1])], 2):
            if a != b:
                iou = first.pieces[0].mask.bitmap().iou(second.pieces[0].mask.bitmap())
                overlaps[a, b].append((iou, first, second))
    for found in overlaps.values():
        if np.median([iou for iou, *_ in found]) > 0.55:
            raise MaskwrightError(
                f"{found[0][1].path} and {found[0][2].path} are several masks for one image, and "
                "mostly the same. Give the path of the folder of masks to use, or move the others "
                "away."
            )
