"""KITTI's object labels: a line an object, with its box in fields 5 to 8."""

import re

from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.image_finder import label_files
from maskwright.datasets.files.sniffing import first_lines
from maskwright.datasets.formats.image_sets import apply_image_sets
from maskwright.datasets.formats.lines.line_files import NUMBERS_LINE, read_line_files
from maskwright.datasets.records.draft import IGNORE, Draft
from maskwright.datasets.records.values import number

SUFFIXES = (".txt",)
_LINE = re.compile(r"(?i)[^\s\d][^:]*?(?:\s+[-+]?(?:[.,]?\d[\d.,]*(?:e[-+]?\d+)?|nan|inf)){14,15}")
_NUMBERS = (14, 15)
"""After the type. Detections add a score."""


def sniff(text: str, path: str) -> bool:
    """A class may be a number too: YOLO leaves such lines only in KITTI's own folder."""
    return any(NUMBERS_LINE.fullmatch(line) or _LINE.fullmatch(line) for line in first_lines(text))


def find(folder: Folder) -> list[str]:
    return label_files(folder, "kitti", ".txt")


def read(folder: Folder, files: list[str], draft: Draft) -> None:
    def add_line(image: int, position: int, line: str) -> None:
        name, box = _parse(line)
        draft.add(image, draft.label(IGNORE if name.lower() == "dontcare" else name), position, box)

    read_line_files(folder, files, draft, add_line)
    apply_image_sets(folder, draft, ("",))


def _parse(line: str) -> tuple[str, list[float]]:
    fields = line.split() or [""]
    words = 1
    while len(fields) - words > _NUMBERS[0] and not re.match(r"[-+.\d]", fields[words]):
        words += 1  # As in "traffic light".
    if len(fields) - words not in _NUMBERS:
        raise ValueError(f"it has {len(fields)} fields, not 15")
    return " ".join(fields[:words]), [number(field) for field in fields[words + 3 : words + 7]]
