"""Lists of class names, from a file or from `--classes`."""

import os
import re
from collections.abc import Sequence

from maskwright.core.errors import MaskwrightError
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.parsing import read_lines, read_table
from maskwright.datasets.files.paths import name_of, suffix_of
from maskwright.datasets.files.roles import split_named
from maskwright.datasets.records.draft import ClassList
from maskwright.datasets.records.values import class_name, number

CLASS_LIST_NAMES = (
    "classes.txt",
    "obj.names",
    "classes.names",
    "_darknet.labels",
    "class_names.txt",
    "label_names.txt",
    "codes.txt",
    "labels.txt",
    "labelmap.txt",
    "label_colors.txt",
    "class_dict.csv",
    "_classes.csv",
    "classes.csv",
)
_COLUMNS = {
    "name": ("name", "class_name", "class_names", "class", "label", "category"),
    "id": ("id", "class_id", "pixel_value", "value", "index"),
    "r": ("r", "red"),
    "g": ("g", "green"),
    "b": ("b", "blue"),
}


def given_classes(words: list[str]) -> ClassList:
    """Parse the value of `--classes`: class names, or the path of a file of them."""
    if len(words) == 1 and os.path.isfile(words[0]):  # noqa: PTH113 (a name may be no valid path)
        return read_class_list(words[0])
    if len(words) == 1 and suffix_of(words[0]) in (".txt", ".csv", ".names"):
        raise MaskwrightError(f"--classes names the file {words[0]}, which does not exist.")
    return ClassList("--classes", [class_name(word) for word in words])


def numbered_list(names: Sequence[str]) -> str:
    """Format class names as a `classes.txt`, each after its number so that none passes for one."""
    return "".join(f"{at} {' '.join(name.splitlines())}\n" for at, name in enumerate(names))


def class_list_near(folder: Folder, file: str) -> ClassList | None:
    """Read the list of class names that lies nearest to a label file, if there is one."""
    # A folder that is one split of a dataset has its names a level up.
    is_part = split_named(name_of(folder.root)) is not None
    found = folder.nearby(file, CLASS_LIST_NAMES, above_root=int(is_part))
    darknet = folder.files(".names", anywhere=True)
    found = found or (darknet[0] if len(darknet) == 1 else None)
    return read_class_list(found) if found else None


def read_class_list(file: str) -> ClassList:
    """Read a file with a class name on each line, bare or with its id, its colour or both."""
    try:
        if suffix_of(file) == ".csv" and (table := list(read_table(file, _COLUMNS["name"]))):
            return _from_table(file, table)
        lines = [line for _, line in read_lines(file)]
    except ValueError as error:
        raise MaskwrightError(f"{file}: {error}. Correct it.") from None
    if not lines:
        raise MaskwrightError(f"{file} names no classes. Write one name a line, or delete it.")
    colour = r"(?P<r>\d{1,9})[\s,;]+(?P<g>\d{1,9})[\s,;]+(?P<b>\d{1,9})"
    layouts = (
        rf"(?P<id>\d{{1,9}})[\s,;:]+(?P<name>\D.*?)[\s,;:]+{colour}",
        rf"(?P<name>.+?)[\s,;:]+{colour}(?::.*)?",
        rf"{colour}[\s,;:]+(?P<name>.+)",
        r"(?P<id>\d{1,9})[\s,;:]+(?P<name>.+)",
        r"(?P<name>.+?)\s*[,;:\t]\s*(?P<id>\d{1,9})",
    )
    for layout in layouts:
        rows = [found.groupdict() for line in lines if (found := re.fullmatch(layout, line[:500]))]
        if len(rows) < len(lines):
            continue
        numbers = [int(row["id"]) for row in rows if "id" in row]
        # "10 cents" and "50 cents" are names; real ids start low and don't repeat.
        if not numbers or (min(numbers) <= 1 and len(set(numbers)) == len(numbers)):
            return _from_rows(file, rows)
    if suffix_of(file) == ".csv" and any(re.search("[,;\t]", line) for line in lines):
        raise MaskwrightError(
            f"{file} needs a first line that names its columns: name,r,g,b or id,name."
        )
    first = "_".join(lines[0].strip('"').lower().split())
    if suffix_of(file) == ".csv" and first in (*_COLUMNS["name"], *_COLUMNS["id"]):
        raise MaskwrightError(
            f"{file} starts with {lines[0]}, which may be a header or the first class. If it is a "
            "header, delete that line; if not, rename the file to classes.txt."
        )
    return ClassList(file, [class_name(line) for line in lines])


def _from_table(file: str, table: list[tuple[int, dict[str, str]]]) -> ClassList:
    headers = {
        field: header
        for field, spellings in _COLUMNS.items()
        for header in spellings[::-1]
        if header in table[0][1]
    }
    rows = []
    for line, cells in table:
        rows.append({field: cells.get(header, "") for field, header in headers.items()})
        for field, text in rows[-1].items():
            if not re.fullmatch(".+" if field == "name" else r"\d{1,9}([.,]0*)?", text, re.DOTALL):
                raise ValueError(f"line {line} has {text!r:.40} for {headers[field]}")
    return _from_rows(file, rows)


def _from_rows(file: str, rows: list[dict[str, str]]) -> ClassList:
    def column(field: str) -> list[int]:
        return [int(number(row[field])) for row in rows if field in row]

    colours = [r << 16 | g << 8 | b for r, g, b in zip(*map(column, "rgb"), strict=False)]
    names = [class_name(row["name"].strip('"')) for row in rows]
    return ClassList(file, names, column("id") or None, colours or None)
