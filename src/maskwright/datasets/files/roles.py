"""What the words in a path say of a file: whether it holds labels, and in which split it is."""

import re
from collections.abc import Callable
from functools import lru_cache

from maskwright.datasets.files.paths import folded, name_of

_MASK_WORDS = (
    r"segmentation(?:class|object)?|annotations?|annot|labels?|masks?|instances?|semantic"
    r"|ground.?truths?|trimaps?|targets?|(?<![a-z])(?:gts?|segs?|inst|anns?|lbls?)(?![a-z])"
)
_MASK_WORD = re.compile(_MASK_WORDS)
_ROLE_WORD = re.compile(
    rf"{_MASK_WORDS}|(?:jpeg|png)?images?|imgs?|pictures?|photos?|xmls?|jsons?|txts?|[\W_]"
)
_INNER_SUFFIX = re.compile(r"\.(?:ome|jpe?g|png|tiff?|bmp|nd2|czi|lif|zarr|dcm)(?![^\W_])")
_TOKEN = re.compile(r"[^\d ]+|[^\D0]\d*|0(?!\d)")
_PREVIEW = re.compile(
    r"visuali[sz]ation|(?<![a-z])(?:viz|overlays?|previews?)(?![a-z])|(?:mask|label)s?_vis(?![a-z])"
    r"|_(?:flows|outlines|cp_output|dp|probabilities|uncertainty)\.[a-z]+$"
)
_SPLIT_WORD = re.compile(
    r"(?<![a-z])(?:(train)(?:ing|val)?|(?:mini)?(val)(?:id|idation)?|(test)(?:ing)?)"
    r"(?:annot|set|images?|labels?|masks?|data)?(?![a-z])"
)


def mask_words(text: str) -> list[str]:
    """Find the words in a path, such as "mask" or "gt", that say that it holds labels."""
    return _MASK_WORD.findall(text.lower())


def is_preview(path: str) -> bool:
    """Whether a path names a by-product of labelling, such as an overlay or Cellpose's flows."""
    return bool(_PREVIEW.search(path.lower()))


@lru_cache(4096)
def without_roles(text: str) -> str:
    """Remove words such as "images" and "mask" from a path, so that an image's equals its label's.

    Both `img_7` and `mask_7` give `7`.
    """
    parts = re.sub(r"(?<=\d)[-_. ]+(?=\d)", "x", folded(text)).split("/")  # 1_11 is not 11_1.
    return "/".join(filter(None, (_ROLE_WORD.sub("", part) for part in parts)))


@lru_cache(4096)
def tokens_of(name: str) -> tuple[str, ...]:
    """Split a name into its words and numbers, less those for roles and any leading zeros.

    Both `img_A07.ome` and `a7_mask` give ("a", "7").
    """
    plain = _ROLE_WORD.sub(" ", _INNER_SUFFIX.sub(" ", folded(name)))
    return tuple(_TOKEN.findall(plain))


@lru_cache(4096)
def holds_labels(directory: str) -> bool:
    """Whether a folder's name says only that it holds labels, as `train_masks` does."""
    name = name_of(directory)
    return is_generic(name) and bool(mask_words(name))


@lru_cache(4096)
def is_generic(name: str) -> bool:
    """Whether a name tells only of a role or a split, as `images` and `val2017` do."""
    return not _SPLIT_WORD.sub("", without_roles(name)).strip("0123456789")


@lru_cache(4096)
def split_named(text: str) -> str | None:
    """Return "train", "val" or "test" by the last such word in a path, or None."""
    found = _SPLIT_WORD.findall(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", text).lower())
    return "".join(found[-1]) if found else None


def without_trainval(files: list[str], split_of: Callable[[str], str | None]) -> list[str]:
    """Drop the `trainval` files, if there are files for both train and val, which they repeat."""
    parts = [file for file in files if "trainval" not in name_of(file)]
    return parts if {"train", "val"} <= set(map(split_of, parts)) else files
