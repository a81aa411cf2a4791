"""Lists of class names, from a file or from `--classes`."""

import os
import re
from dataclasses import dataclass

from maskwright.core.errors import MaskwrightError
from maskwright.datasets.folder import (
    Folder,
    name_of,
    split_named,
    suffix_of,
)
from maskwright.datasets.parsing import class_name, read_lines

_NAME_FILES = (
    "classes.txt",
    "obj.names",
    "classes.names",
    "class_names.txt",
    "labels.txt",
    "labelmap.txt",
    "label_colors.txt",
    "class_dict.csv",
    "_classes.csv",
    "classes.csv",
)


@dataclass(frozen=True)
class ClassList:
    """Class names, from `source`.

    Attributes:
        numbers: each name's id, if the list gives them.
        colours: each name's colour as 0xRRGGBB, if the list gives them.
    """

    source: str
    names: list[str]
    numbers: list[int] | None = None
    colours: list[int] | None = None

    @property
    def by_number(self) -> dict[int, str]:
        return dict(zip(self.numbers or range(len(self.names)), self.names, strict=True))


def given_classes(words: list[str]) -> ClassList:
    """What `--classes` holds: names, or the path of a file of them."""
    if len(words) == 1 and os.path.isfile(words[0]):  # noqa: PTH113 (a name may be no valid path)
        return read_class_list(words[0])
    if len(words) == 1 and suffix_of(words[0]) in (".txt", ".csv", ".names"):
        raise MaskwrightError(f"--classes names the file {words[0]}, which does not exist.")
    return ClassList("--classes", [class_name(word) for word in words])


def class_file_near(folder: Folder, file: str) -> str | None:
    # A folder that is one split of a dataset has its names a level up.
    is_part = split_named(name_of(folder.root)) is not None
    return folder.nearby(file, _NAME_FILES, above_root=int(is_part))


def read_class_list(file: str) -> ClassList:
    """A name a line, bare or with its id, its colour or both, in the layouts that tools write."""
    try:
        lines = [line for _, line in read_lines(file)]
    except ValueError as error:
        raise MaskwrightError(f"{file}: {error}.") from None
    if suffix_of(file) == ".csv" and lines and not re.search(r"\d", lines[0]):
        lines = lines[1:] if re.search("[,;\t]", lines[0]) else lines
    if not lines:
        raise MaskwrightError(f"{file} names no classes. Write one name a line, or delete it.")
    colour = r"(?P<r>\d+)[\s,;]+(?P<g>\d+)[\s,;]+(?P<b>\d+)"
    layouts = (
        rf"(?P<id>\d+)[\s,;:]+(?P<name>\D.*?)[\s,;:]+{colour}",
        rf"(?P<name>.+?)[\s,;:]+{colour}(?::.*)?",
        rf"{colour}[\s,;:]+(?P<name>.+)",
        r"(?P<id>\d+)[\s,;:]+(?P<name>.+)",
        r"(?P<name>.+?)\s*[,;:\t]\s*(?P<id>\d+)",
    )
    for layout in layouts:
        rows = [found.groupdict() for line in lines if (found := re.fullmatch(layout, line[:500]))]
        if len(rows) < len(lines):
            continue
        numbers = [int(row["id"]) for row in rows if "id" in row]
        # "10 cents" and "50 cents" are names; real ids start low and don't repeat.
        if numbers and (min(numbers) > 1 or len(set(numbers)) < len(numbers)):
            continue
        colours = [int(c["r"]) << 16 | int(c["g"]) << 8 | int(c["b"]) for c in rows if "r" in c]
        names = [class_name(row["name"].strip('"')) for row in rows]
        return ClassList(file, names, numbers or None, colours or None)
    return ClassList(file, [class_name(line) for line in lines])
