"""What the names of image files say about which belong together."""

import re
from collections.abc import Sequence
from pathlib import PurePath

import numpy as np
from numpy.typing import NDArray

from maskwright.core.errors import MaskwrightError
from maskwright.datasets.records.dataset import DatasetColumns

_ROBOFLOW_SUFFIX = re.compile(r"(?:_(?:jpe?g|png|bmp|webp|tiff?))?\.rf\.[0-9a-z]+$", re.IGNORECASE)
"""What Roboflow adds to the stem of each augmented copy: cat.jpg becomes cat_jpg.rf.HASH.jpg."""
_SPLIT_WORD = re.compile(r"train(?:ing)?|val(?:idation|id)?|test(?:ing)?", re.IGNORECASE)
_EXTENSION = re.compile(r"\.[a-z][a-z0-9]{1,3}$", re.IGNORECASE)


def folder_and_stem(name: str) -> tuple[str, str]:
    """Split a path into its folder and its stem, without Roboflow's suffix.

    No `Path` is made, which would take far longer.
    """
    folder, _, file = name.replace("\\", "/").rpartition("/")
    stem = _EXTENSION.sub("", file)
    return folder, _ROBOFLOW_SUFFIX.sub("", stem) if ".rf." in stem else stem


def augmented_from(name: str) -> str | None:
    """Return the name of the picture that Roboflow made this file from, or None."""
    return folder_and_stem(name)[1] if ".rf." in name.rpartition("/")[2] else None


def without_split_words(folder: str) -> str:
    return _SPLIT_WORD.sub("", folder)


def group_names(dataset: DatasetColumns, rule: str) -> NDArray[np.str_]:
    """(images,) each image's group, by the rule of `--group-by`.

    A plane or a window goes by the name of its file.
    """
    origins = zip(dataset.stated_origins, dataset.names, strict=True)
    return groups_of([PurePath(origin.file or name) for origin, name in origins], rule)


def groups_of(paths: Sequence[PurePath], rule: str) -> NDArray[np.str_]:
    """(files,) each file's group, by the rule of `--group-by`."""
    if rule == "folder":
        return np.array([path.parent.as_posix() for path in paths], str)
    if rule == "prefix":
        stems = (_ROBOFLOW_SUFFIX.sub("", path.stem).removesuffix(".ome") for path in paths)
        return np.array([re.sub(r"(?<=.)[-_ .][^-_ .]*$", "", stem) for stem in stems], str)
    try:
        pattern = re.compile(rule)
    except re.error as error:
        raise MaskwrightError(
            f"--group-by is folder, prefix or a regular expression, and {rule} is none: {error}."
        ) from None
    names = []
    for path in paths:
        if not (found := pattern.search(path.name) or pattern.search(path.as_posix())):
            raise MaskwrightError(
                f"--group-by {rule} matches nothing in {path}. Give folder, prefix, or a regular "
                "expression for the part of the path that names the specimen, such as 'case\\d+'."
            )
        names.append(found[min(pattern.groups, 1)] or "")
    return np.array(names, str)
