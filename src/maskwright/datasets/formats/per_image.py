"""The shared loop of formats that have one annotation file for each image."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.paths import stem_of
from maskwright.datasets.records.draft import Draft
from maskwright.datasets.records.values import MALFORMED, explain

T = TypeVar("T")


def each_image(
    folder: Folder,
    files: list[str],
    draft: Draft,
    parse: Callable[[str], T],
    match: Callable[[str], list[str]],
) -> Iterator[tuple[int, T]]:
    """Add each file's image, and yield it with the parsed file. A damaged file loses its image."""
    for file in files:
        try:
            document = parse(file)
        except MALFORMED as error:
            draft.add_damaged(file, explain(error), match(file))
            continue
        yield draft.add_match(match(file), stem_of(file), file, folder.split_of(file)), document
