"""KITTI's object labels: a line an object, with its box in fields 5 to 8."""

import re

from maskwright.datasets.draft import IGNORE, Draft
from maskwright.datasets.folder import Folder, stem_of
from maskwright.datasets.image_sets import apply_image_sets
from maskwright.datasets.matching import ImageFinders, label_files
from maskwright.datasets.parsing import explain, number, read_lines

_NUMBERS = (14, 15)
"""After the type. Detections add a score."""


def find(folder: Folder) -> list[str]:
    return label_files(folder, "kitti", ".txt")


def read(folder: Folder, files: list[str], draft: Draft) -> None:
    draft.noun = "line"
    finders = ImageFinders(folder)
    for file in files:
        match = finders.beside(file)
        try:
            lines = read_lines(file)
        except ValueError as error:
            draft.add_damaged(file, explain(error), match)
            continue
        image = draft.add_match(match, stem_of(file), file, folder.split_of(file))
        for position, line in lines:
            try:
                name, box = _parse(line)
                draft.add(image, draft.label(IGNORE if name == "DontCare" else name), position, box)
            except ValueError as error:
                draft.reject(image, position, error)
    apply_image_sets(folder, draft, ("",))


def _parse(line: str) -> tuple[str, list[float]]:
    fields = line.split() or [""]
    words = 1
    while len(fields) - words > _NUMBERS[0] and not re.match(r"[-+.\d]", fields[words]):
        words += 1  # As in "traffic light".
    if len(fields) - words not in _NUMBERS:
        raise ValueError(f"it has {len(fields)} fields, not 15")
    return " ".join(fields[:words]), [number(field) for field in fields[words + 3 : words + 7]]
