"""DOTA: a text file an image, and a line an object: four corners, a class and a difficulty."""

import re

from maskwright.core.labels.instances import Kind
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.sniffing import first_lines
from maskwright.datasets.formats.lines.line_files import pass_over_columns, read_line_files
from maskwright.datasets.records.draft import Draft
from maskwright.datasets.records.values import number

SUFFIXES = (".txt",)
_LINE = re.compile(
    r"((?:[-+]?[.\d][-+.,\de]*+\s+){8})([^-+.\d\s].*?|\S*?[a-df-z]\S*)"
    r"(?:\s+(\d)(?!\S)(.*)|\s+([-+]?\d*[.,]\d.*))?"
)
"""The corners and the class; then the difficulty and the rest, or a rest such as a score."""
_HEADER = re.compile(r"(?i)(?:imagesource|gsd|acquisition dates?)\s*:.*")


def sniff(text: str, path: str) -> bool:
    lines = (line for line in first_lines(text) if "#" not in line and "nan" not in line.split())
    return any(_LINE.fullmatch(line) or _HEADER.fullmatch(line) for line in lines)


def read(folder: Folder, files: list[str], draft: Draft) -> None:
    def add_line(image: int, position: int, line: str) -> None:
        if _HEADER.fullmatch(line):
            return
        if not (fields := _LINE.fullmatch(line[:1024])):
            raise ValueError("it is not eight coordinates, a class and a difficulty")
        corners, name, difficulty, *rest = fields.groups("")
        pass_over_columns(draft, image, 10 + bool(difficulty), "".join(rest).split())
        kind = Kind.NORMAL if difficulty in ("", "0") else Kind.DIFFICULT
        ring = list(map(number, corners.split()))
        draft.add(image, draft.label(name), position, rings=[ring], kind=kind)

    read_line_files(folder, files, draft, add_line)
