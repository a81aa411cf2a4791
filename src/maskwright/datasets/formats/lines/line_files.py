"""The shared reader of formats with a text file an image and a line an object."""

import re
from collections.abc import Callable, Sequence

from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.image_finder import ImageFinders
from maskwright.datasets.files.parsing import read_lines
from maskwright.datasets.formats.per_image import each_image
from maskwright.datasets.records.draft import Draft
from maskwright.datasets.records.findings import Problem
from maskwright.datasets.records.values import MALFORMED

NUMBERS_LINE = re.compile(r"-?\d+(?:\.0*(?:e\+0+)?)?(?:[\s,;]+[-+]?[.\d][-+.\de]*+){4}.*")
"""A class's number and four or more further numbers."""


def pass_over_columns(draft: Draft, image: int, first: int, values: Sequence[object]) -> None:
    """Note the values at the end of a line that are not read. `first` is their column, from 1."""
    for column, value in enumerate(values, first):
        draft.fields.pass_over("a line", f"column {column}", value, draft.entries[image].source)


def read_line_files(
    folder: Folder, files: list[str], draft: Draft, add_line: Callable[[int, int, str], None]
) -> None:
    """Read each image's text file, and call `add_line(image, line number, line)` for each line.

    A line for which that raises one of `MALFORMED` is reported and left out.
    """
    draft.noun = "line"
    for image, lines in each_image(folder, files, draft, read_lines, ImageFinders(folder).beside):
        unreadable_before = draft.unreadable_objects
        for position, line in lines:
            try:
                add_line(image, position, line)
            except MALFORMED as error:
                draft.reject(image, position, error)
        if lines and draft.unreadable_objects - unreadable_before == len(lines):
            draft.entries[image].lost = True
            file = draft.entries[image].source
            draft.report(Problem.DAMAGED_LABEL_FILE, file, "none of its lines can be read")
