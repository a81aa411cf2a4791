"""Sorting a folder's images into masks and the pictures that they label, and pairing the two.

The masks are those that `--masks` names; else those whose paths have more words such as "mask"
than their pictures' do; else those that look like masks.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from itertools import filterfalse

from maskwright.core.grouping import group_by
from maskwright.core.images import first_channel_file
from maskwright.datasets.files.folder import Folder, once_a_folder
from maskwright.datasets.files.images.probing import image_size
from maskwright.datasets.files.paths import folded, parent_of, stem_of, suffix_of
from maskwright.datasets.files.roles import is_generic, is_preview, mask_words
from maskwright.datasets.formats.masks.pairing.looks import look_like_masks
from maskwright.datasets.formats.masks.pairing.matching import Match, Matcher, Way

_CLASS_FOLDER = re.compile(
    r"(?:class(?:es)?|categor(?:y|ies)|types?|sem)(?:[-_ ]?(?:maps?|ids?|pngs?))?"
)
_LAST_RESORT = re.compile(r"/man_track\d+\.tiff?$|_Simple Segmentation\.\w+$")
"""The Cell Tracking Challenge's markers, which are dots on cells, and ilastik's predictions."""
_LOSSLESS = (".png", ".tif", ".tiff", ".btf", ".bmp", ".gif")
_MOST_KINDS, _MOST_VARIANTS = 128, 8


@dataclass(frozen=True)
class Pair:
    """A mask and its image; or no image, or several that fit as well.

    Attributes:
        family: the words for a mask in its path. Masks that are named alike have the same.
        way: how its path spells its image's name.
        tag: what its name adds to its image's, as `bolt` in `a_bolt.png`.
    """

    match: list[str]
    mask: str
    split: str | None
    family: str = ""
    way: Way = "name"
    tag: str = ""


@once_a_folder
def pairs_in(folder: Folder) -> list[Pair]:
    """Find the folder's masks, in order, each with its image. Empty if none has one."""
    chosen = set(folder.masks)
    pictures = [file for file in filter(folder.was_given, folder.images) if file not in chosen]
    if chosen and pictures:
        return pairs_of(folder, next(filter(None, _shortlists(folder, folder.masks))), pictures)
    arrays = [
        f for f in folder.files(".npy") if family_of(folder, f) and not f.endswith("_seg.npy")
    ]
    # Arrays come last, since LabelMe and others save them beside the same masks as PNGs.
    shortlists = _shortlists(folder, folder.images)
    tries = [*shortlists, *[[*shortlists[0], *arrays]] * bool(arrays)]
    by_words = (_by_words(folder, files) for files in tries)
    return next(filter(None, by_words), None) or _by_looks(folder, shortlists[0])


def pairs_of(folder: Folder, masks: Sequence[str], images: Sequence[str]) -> list[Pair]:
    """Pair masks that the user chose with the pictures among some images."""
    images = next(filter(None, _shortlists(folder, images)), [])
    weights, families = _weights(_families(folder, images)), _families(folder, masks)
    for most in sorted(set(weights.values())):
        pictures = [image for image in images if weights[image] <= most]
        if pairs := _paired(folder, families, pictures, is_chosen=True):
            return pairs
    return []


@once_a_folder
def previews_in(folder: Folder) -> set[str]:
    """The by-products of labelling, such as overlays, which are neither pictures nor masks."""
    return {file for file in (*folder.images, *folder.masks) if is_preview(folder.relative(file))}


def is_last_resort(file: str) -> bool:
    """Whether a tool names it as a mask that is only worth reading where there is no other."""
    return bool(_LAST_RESORT.search(file))


def family_of(folder: Folder, file: str) -> str:
    """The words for a mask in a file's path, joined by slashes."""
    home, _, name = folder.relative(file).lower().rpartition("/")
    return "/".join([*_words_of(home), *mask_words(stem_of(name))])


def telling_folders(folder: Folder, file: str) -> list[str]:
    """The folders above a file whose names say more than a role or a split, the nearest first."""
    return [name for name in folder.relative(file).split("/")[-2::-1] if not is_generic(name)]


@lru_cache(4096)
def _words_of(home: str) -> list[str]:
    parts = home.split("/")
    words = (["class"] if _CLASS_FOLDER.fullmatch(part) else mask_words(part) for part in parts)
    return [word for part in words for word in part]


def _shortlists(folder: Folder, files: Sequence[str]) -> list[list[str]]:
    """The files to try in turn: without previews and last resorts, with the latter, and all."""
    previews = previews_in(folder)
    usable = [file for file in files if file not in previews]
    lists = [list(filterfalse(_LAST_RESORT.search, usable)), usable, list(files)]
    return list({len(each): each for each in lists}.values())


def _families(folder: Folder, files: Iterable[str]) -> dict[str, str]:
    return {file: family_of(folder, file) for file in files}


def _weights(families: dict[str, str]) -> dict[str, int]:
    """The number of words for a mask in each file's path."""
    return {file: family.count("/") + 1 if family else 0 for file, family in families.items()}


def _named_like_masks(folder: Folder, weights: dict[str, int]) -> list[str]:
    """Find the pictures that have a word for a mask by chance, as `images/face_mask.jpg` has.

    Each has a file of its very name with more such words, and they don't look like masks.
    """
    families = defaultdict(list)
    heaviest = max(weights.values(), default=0)
    for file in (file for file, weight in weights.items() if 0 < weight < heaviest):
        namesakes = folder.images_by_stem.get(folded(stem_of(file)), ())
        if len(namesakes) < _MOST_VARIANTS and any(
            weights.get(n, 0) > weights[file] for n in namesakes
        ):
            families[family_of(folder, file)].append(file)
    return [file for own in families.values() if look_like_masks(own) is False for file in own]


def _by_words(folder: Folder, files: list[str]) -> list[Pair]:
    """Pair the files that have words for a mask in their paths with those that have the fewest.

    What is left is tried again, since some pictures may lie in a folder such as `annotated/`.
    """
    families, images = _families(folder, files), set(folder.images)
    weights, pairs = _weights(families), dict[str, Pair]()
    weights |= dict.fromkeys(_named_like_masks(folder, weights), min(weights.values(), default=0))
    for weight in sorted(set(weights.values()))[:-1]:
        paired = {mask for mask, pair in pairs.items() if pair.match}
        mask_kinds = {(parent_of(mask), weights[mask]) for mask in paired}
        pictures = [
            file
            for file in files
            if weights[file] == weight
            and file in images
            and (parent_of(file), weight) not in mask_kinds
        ]
        masks = {f: families[f] for f in files if weights[f] > weight and f not in paired}
        for pair in _paired(folder, masks, pictures):
            if pair.match or pair.mask not in pairs:
                pairs[pair.mask] = pair
    taken = {image for pair in pairs.values() for image in pair.match}
    return [pairs[mask] for mask in sorted(pairs) if mask not in taken]


def _by_looks(folder: Folder, images: list[str]) -> list[Pair]:
    """Pair the files that look like masks with the others, as `001.png` with `001.bmp`."""
    masks = _flat_files(folder, list(dict.fromkeys([*images, *folder.files(".gif")])))
    pictures = [image for image in images if image not in masks]
    return _paired(folder, _families(folder, sorted(masks)), pictures)


def _paired(
    folder: Folder, masks: dict[str, str], pictures: Sequence[str], is_chosen: bool = False
) -> list[Pair]:
    """Pair masks, given with their families, with pictures.

    A mask with no picture is kept if others of its family have one.
    """
    wanted = (mask for mask in masks if is_chosen or folder.was_given(mask))
    families = group_by(wanted, masks.__getitem__)
    if not (families and pictures):
        return []
    check = None if is_chosen else may_belong_together
    matcher = Matcher(pictures, folder.relative, check, folder.split_of)
    found = {family: matcher.match(own) for family, own in families.items()}
    rivals = {i for own in found.values() for m in own.values() if m.images[1:] for i in m.images}
    # Further channels of an OME set are no rivals. Nor are other masks, which no word marks.
    spare = {file for file in rivals if first_channel_file(file) != file}
    if rivals and (spare := spare or _flat_files(folder, sorted(rivals))) and spare != rivals:
        return _paired(folder, masks, [file for file in pictures if file not in spare], is_chosen)
    pairs, split_of = [], cache(partial(_split_of, folder))
    for family, matches in filter(lambda item: item[1], found.items()):
        homes = set() if family else {(parent_of(mask), suffix_of(mask)) for mask in matches}
        lost = Match([], Counter(match.way for match in matches.values()).most_common(1)[0][0])
        for mask in families[family]:
            if family or lost.way != "name" or (parent_of(mask), suffix_of(mask)) in homes:
                images, way, tag = matches.get(mask, lost)
                own = stem_of(images[0]) if way == "folder" and images else ""
                split = split_of(parent_of(mask), parent_of(images[0] if images else mask), own)
                pairs.append(
                    Pair(images, mask, split, _without_names_words(family, images), way, tag)
                )
    return sorted(pairs, key=lambda pair: pair.mask)


def _without_names_words(family: str, images: list[str]) -> str:
    """Take from a mask's family the words that only repeat its image's name, as in `face_mask`."""
    words = family.split("/")
    for word in mask_words(stem_of(images[0]).lower()) if images else ():
        if word in words[1:]:
            del words[len(words) - 1 - words[::-1].index(word)]
    return "/".join(words)


def _split_of(folder: Folder, mask_home: str, image_home: str, image_stem: str) -> str | None:
    """The split that a pair's folders name. One that is named after the image names none."""
    homes = (
        [name for name in h.split("/") if name != image_stem or not name]
        for h in (mask_home, image_home)
    )
    return next(filter(None, (folder.split_of("/".join(home) + "/") for home in homes)), None)


def may_belong_together(image: str, mask: str) -> bool:
    """Whether two files have the same size, if turned, and the first is no mask itself."""
    sizes = [sorted(size) for size in (image_size(image), image_size(mask)) if size]
    return sizes[:1] == sizes[-1:] and not look_like_masks([image])


def _flat_files(folder: Folder, files: list[str]) -> set[str]:
    """Find the files that look like masks, by a sample of each kind. Blank kinds go with them."""
    kinds = sorted(_kinds(folder, files), key=len, reverse=True)[:_MOST_KINDS]
    # Decoding photographs is slow, and a JPEG is seldom a mask unless its name is another's.
    kinds = [k for k in kinds if suffix_of(k[0]) in _LOSSLESS or _namesakes(folder, k[0])]
    if sum(map(len, kinds)) == len(files) and len(kinds) < 2:
        return set()
    looks = [look_like_masks(kind) for kind in kinds]
    if not any(looks):  # A namesake beside a picture is likely a mask, even with very soft edges.
        for at, (file, *_) in enumerate(kinds):
            beside = (f for f in _namesakes(folder, file) if parent_of(f) == parent_of(file))
            if looks[at] is False and suffix_of(file) in _LOSSLESS and any(beside):
                looks[at] = look_like_masks(kinds[at], may_be_soft=True)
    flat = (kind for kind, look in zip(kinds, looks, strict=True) if look is not False)
    return {file for kind in flat for file in kind} if any(looks) else set()


def _namesakes(folder: Folder, file: str) -> list[str]:
    """The other images whose name is this file's, or is that without its last word."""
    stems = {folded(stem_of(file)), re.sub(r"[-_ .][^-_ .]*$", "", folded(stem_of(file)))}
    return [other for s in stems for other in folder.images_by_stem.get(s, ()) if other != file]


def _kinds(folder: Folder, files: list[str]) -> list[list[str]]:
    """Group files by what many of their paths share: folders, suffix, and first and last word."""
    folders = {home: folder.relative(f"{home}/").split("/") for home in set(map(parent_of, files))}
    for coarser in (lambda name: re.sub(r"\d", "", name), lambda _: ""):
        variants = Counter(
            depth for depth, _ in {p for f in folders.values() for p in enumerate(f)}
        )
        for names in folders.values():  # Where there are many, they name samples and not kinds.
            names[:] = [
                coarser(n) if variants[d] > _MOST_VARIANTS else n for d, n in enumerate(names)
            ]
    places = group_by(files, lambda file: (*folders[parent_of(file)], suffix_of(file)))
    kinds = defaultdict(list)
    for place, own in places.items():
        words = [re.findall(r"\d+|[^\W\d_]+", folded(stem_of(file))) or [""] for file in own]
        ends = [[(0, w[0] * w[0].isalpha()), (1, w[-1])] for w in words]
        counts = Counter(end for both in ends for end in both)
        least = max(len(own) / _MOST_VARIANTS, 2) if len(own) > 2 else 1
        for file, both in zip(own, ends, strict=True):
            kinds[place, *(end for end in both if counts[end] >= least)].append(file)
    return list(kinds.values())
