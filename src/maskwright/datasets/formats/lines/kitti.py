"""KITTI's object labels: a line an object, with its box in fields 5 to 8."""

import re

from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.sniffing import first_lines
from maskwright.datasets.formats.image_sets import apply_image_sets
from maskwright.datasets.formats.lines.line_files import (
    NUMBERS_LINE,
    pass_over_columns,
    read_line_files,
)
from maskwright.datasets.records.draft import IGNORE, Draft
from maskwright.datasets.records.values import number

SUFFIXES = (".txt",)
_LINE = re.compile(
    r"(?i)[^\s\d][^:]*?(?:\s+[-+]?(?:[.,]?\d[\d.,]*+(?:e[-+]?\d+)?|nan|inf)){14}(?:\s.*)?"
)
_NUMBERS = 14
"""After the type: truncation, occlusion, viewing angle, the box, and seven for the box in 3D."""


def sniff(text: str, path: str) -> bool:
    """Whether the text has KITTI's lines. One that starts with a number counts if YOLO left it."""
    return any(NUMBERS_LINE.fullmatch(line) or _LINE.fullmatch(line) for line in first_lines(text))


def read(folder: Folder, files: list[str], draft: Draft) -> None:
    def add_line(image: int, position: int, line: str) -> None:
        name, box, extras = _parse(line)
        pass_over_columns(draft, image, 2 + _NUMBERS, extras)
        draft.add(image, draft.label(IGNORE if name.lower() == "dontcare" else name), position, box)

    read_line_files(folder, files, draft, add_line)
    apply_image_sets(folder, draft, ("",))


def _parse(line: str) -> tuple[str, list[float], list[str]]:
    """Split a line into its class, its box, and any fields after KITTI's own, such as a score."""
    fields = line.split() or [""]
    words = 1
    while len(fields) - words > _NUMBERS and not re.match(r"[-+.\d]", fields[words]):
        words += 1  # As in "traffic light".
    numbers, extras = fields[words : words + _NUMBERS], fields[words + _NUMBERS :]
    # A class that ends in a number would shift the box, and the occlusion is always whole.
    if len(numbers) < _NUMBERS or (len(extras) > 1 and not number(numbers[1]).is_integer()):
        raise ValueError(f"it has {len(fields)} fields, not 15")
    return " ".join(fields[:words]), list(map(number, numbers[3:7])), extras
