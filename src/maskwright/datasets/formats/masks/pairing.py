"""Finding which images are masks, and the picture that each belongs to."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskwright.core.images import ImageError
from maskwright.datasets.files.folder import Folder, once_a_folder
from maskwright.datasets.files.paths import folded, name_of, parent_of, stem_of, suffix_of
from maskwright.datasets.files.probing import image_size
from maskwright.datasets.files.roles import is_generic, is_preview, mask_words, without_roles
from maskwright.datasets.files.sniffing import evenly_sampled
from maskwright.datasets.formats.masks.mask_images import is_jpeg, read_values

_TOOL_MARKS = re.compile(
    r"(?i:\.(?:ome|jpe?g|png|tiff?|bmp))(?![^\W_])|_cp(?=_masks$)|_(?:L|sat|raw|rgb)$"
)
"""What tools add to the name of one of a pair: `a.jpg.png`, `a_cp_masks.png`, `a_sat.jpg`."""
_CLASS_FOLDER = re.compile(
    r"(?:class(?:es)?|categor(?:y|ies)|types?|sem)(?:[-_ ]?(?:maps?|ids?|pngs?))?"
)
_SAMPLED_FILES = 16
_MOST_KINDS = 64
_LARGEST_SAMPLE_PX = 30_000_000


@dataclass(frozen=True)
class Pair:
    """A mask and its candidate images. Masks named alike (`masks/`, `*_mask`) share a `family`."""

    match: list[str]
    mask: str
    split: str | None
    family: str = ""
    tag: str = ""
    """What the mask's name adds to its image's, as in `a_bolt.png`."""


@once_a_folder
def pairs_in(folder: Folder) -> list[Pair]:
    """By the words in their paths or, failing that, by their names and their content."""
    images = [file for file in folder.images if file not in previews_in(folder)]
    return (
        _by_words(folder, images)
        or (len(images) < len(folder.images) and _by_words(folder, folder.images))
        or _by_content(folder, images)
    )


@once_a_folder
def previews_in(folder: Folder) -> set[str]:
    return {file for file in folder.images if is_preview(folder.relative(file))}


def _family(folder: Folder, file: str) -> str:
    home, _, name = folder.relative(file).lower().rpartition("/")
    name = stem_of(name)
    is_colour_map = name.endswith("_l")  # CamVid's
    return "/".join([*_words_of(home), *mask_words(name), *["label"] * is_colour_map])


@lru_cache(4096)
def _words_of(home: str) -> list[str]:
    parts = home.split("/")
    words = (["class"] if _CLASS_FOLDER.fullmatch(part) else mask_words(part) for part in parts)
    return [word for part in words for word in part]


def telling_folders(folder: Folder, file: str) -> list[str]:
    """The folders above a file whose names say more than a role or a split, the nearest first."""
    return [name for name in folder.relative(file).split("/")[-2::-1] if not is_generic(name)]


def _in_like_folders(folder: Folder, mask: str, match: list[str]) -> list[str]:
    """Of several candidates, `test/crack/0.png` is the one for `ground_truth/crack/0_mask.png`."""
    if len(match) < 2:
        return match
    own = telling_folders(folder, mask)
    return [picture for picture in match if telling_folders(folder, picture) == own] or match


def _by_words(folder: Folder, images: list[str]) -> list[Pair]:
    """Of files that share a name but for words like "mask", those with such words are masks."""

    def key(file: str) -> str:
        return without_roles(_TOOL_MARKS.sub("", stem_of(file)))

    namesakes = defaultdict(list)
    families = {file: _family(folder, file) for file in images}
    for file in images:
        namesakes[key(file)].append(file)
    pairs, unpaired = [], []
    for files in namesakes.values():
        weights = {file: len(families[file].split("/")) if families[file] else 0 for file in files}
        lightest = min(weights.values())
        pictures = [file for file in files if weights[file] == lightest]
        by_place = defaultdict(list)
        for picture in pictures:
            by_place[folder.place_of(picture)].append(picture)
        unpaired += pictures
        for mask in (file for file in files if weights[file] > lightest):
            split = folder.split_of(mask)
            match = by_place.get(folder.place_of(mask)) or [
                picture
                for picture in pictures
                if folder.split_of(picture) in (split, None) or not split
            ]
            match = _in_like_folders(folder, mask, match)
            # Words like "image" and marks like "_" were set aside, but can tell two apart.
            closest = [p for p in match if folded(stem_of(p)) in folded(stem_of(mask))]
            match = closest if len(match) > 1 and closest else match
            split = split or folder.split_of_match(match)
            # A word that is in the image's own name, as in `face_mask.jpg`, says nothing.
            is_namesake = [stem_of(picture) for picture in match] == [stem_of(mask)]
            own = _family(folder, parent_of(mask) + "/") if is_namesake else families[mask]
            pairs.append(Pair(match, mask, split, own))
    if not (paired := {pair.family for pair in pairs if pair.match}):
        return []
    taken = {image for pair in pairs for image in pair.match}
    orphans = (file for file in unpaired if families[file] in paired and file not in taken)
    pairs += [Pair([], file, folder.split_of(file), families[file]) for file in orphans]
    return sorted((p for p in pairs if folder.was_given(p.mask)), key=lambda pair: pair.mask)


def bases_of(file: str) -> Iterator[tuple[str, str]]:
    """Each way to cut a name into an image's folded stem and a tag, the shortest tag first."""
    stem = stem_of(file)
    yield folded(stem), ""
    for gap in reversed(list(re.finditer(r"[-_ .]", stem))):
        yield folded(stem[: gap.start()]), stem[gap.end() :]


def _by_content(folder: Folder, images: list[str]) -> list[Pair]:
    """Such as `001.png` beside `001.bmp`, or `labels/a_P.png`. Files named alike are one kind."""
    arrays = [f for f in folder.files(".npy") if _family(folder, f) and not f.endswith("_seg.npy")]
    kinds, relatives = defaultdict(list), {}
    for file in dict.fromkeys([*images, *folder.files(".gif"), *arrays]):
        for base, tag in bases_of(file):
            if others := [other for other in folder.images_by_stem.get(base, ()) if other != file]:
                beside = [other for other in others if parent_of(other) == parent_of(file)]
                home = "" if beside else name_of(parent_of(file))
                kinds[home, re.sub(r"\d+", "0", tag), suffix_of(file)].append(file)
                relatives[file] = beside or others, tag
                break
    masks = set()
    for files in sorted(kinds.values(), key=len, reverse=True)[:_MOST_KINDS]:
        is_named = len(_family(folder, files[0])) > len(_family(folder, relatives[files[0]][0][0]))
        if is_named or look_like_masks(files):
            masks.update(files)
    if not masks:  # A namesake beside a picture is likely a mask, even if its edges are very soft.
        twins = (files for (home, tag, _), files in kinds.items() if not home and not tag)
        soft = (files for files in twins if not is_jpeg(files[0]) and look_like_masks(files, True))
        masks = {file for files in soft for file in files}
    pairs = []
    for mask in sorted(filter(folder.was_given, masks)):
        others, tag = relatives[mask]
        split, match = folder.split_of(mask), [other for other in others if other not in masks]
        match = [other for other in match if not split or folder.split_of(other) in (split, None)]
        match = _in_like_folders(folder, mask, match)
        split = split or folder.split_of_match(match)
        pairs.append(Pair(match, mask, split, _family(folder, mask), tag))
    return pairs if any(pair.match for pair in pairs) else []


def look_like_masks(files: list[str], may_be_soft: bool = False) -> bool:
    """Whether most of a sample of these images is flat regions. Blank ones say nothing."""
    votes = []
    for file in evenly_sampled(files, _SAMPLED_FILES):
        size = image_size(file)
        if size and min(size) > 1 and size[0] * size[1] <= _LARGEST_SAMPLE_PX:
            with suppress(ImageError):
                votes += _is_flat(read_values(file, "colours"), may_be_soft)
    return sum(votes) > len(votes) / 2


def _is_flat(values: NDArray[Any], may_be_soft: bool) -> list[bool]:
    """One verdict, or none for an image of one value."""
    inner = values[1:, 1:]
    is_even = (inner == values[:-1, 1:]) & (inner == values[1:, :-1])
    found, areas = np.unique(inner[is_even], return_counts=True)
    if is_even.all() or is_even.mean() < 0.4:
        return [] if is_even.all() else [False]
    if may_be_soft:
        return [bool(is_even.mean() > 0.6)]
    # A photograph's background may be flat too, but its objects are not.
    objects = np.count_nonzero(inner != found[areas.argmax()])
    areas = np.sort(areas)[-2::-1]
    return [bool(areas.sum() > 0.6 * objects or areas[:4].sum() > 0.15 * objects)]
