"""The shared loop of formats that have one annotation file for each image."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, TypeVar

from maskwright.core.images import TIFF_SUFFIXES, ImageError, ImageReader, plane_name
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.paths import stem_of, suffix_of
from maskwright.datasets.records.draft import Draft
from maskwright.datasets.records.findings import Problem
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


class Position(NamedTuple):
    """An object's place in a stack, from 0: by depth and time, or by the count of all planes."""

    z: int = 0
    t: int = 0
    plane: int | None = None


def each_plane(
    draft: Draft, image: int, objects: list[T], position_of: Callable[[T], Position | None]
) -> Iterator[tuple[int, list[T]]]:
    """The image with its objects or, for a stack, a new image for each plane that has any."""
    entry, positions = draft.entries[image], [position_of(each) for each in objects]
    axes, channels = {}, 1
    if entry.used and suffix_of(entry.name) in TIFF_SUFFIXES:
        # Validation reports a damaged image.
        with suppress(ImageError), ImageReader(entry.name, draft.options.channel_numbers) as reader:
            axes, channels = reader.axes, reader.channel_count
    by_frame = defaultdict(list)
    for each, position in zip(objects, positions, strict=True):
        by_frame[_frame(position, axes, channels)].append(each)
    if not axes and len(by_frame) <= 1:  # It may be one plane that was saved from a stack.
        yield image, objects
    elif not axes or not all(0 <= frame < math.prod(axes.values()) for frame in by_frame):
        entry.lost = True
        detail = "its objects are on several planes, but the image has one"
        detail = "some of its objects are on no plane of this stack" if axes else detail
        draft.report_on(image, Problem.DAMAGED_LABEL_FILE, detail)
    else:
        entry.skipped = True
        for frame, own in sorted(by_frame.items()):
            plane = replace(entry, name=plane_name(entry.name, frame), skipped=False)
            yield draft.add_image(plane), own


def _frame(position: Position | None, axes: dict[str, int], channels: int) -> int:
    """The number of a plane as `ImageReader` counts it; negative for none."""
    if position is None:
        return -1 if axes else 0
    z, t, plane = position
    if plane is not None:
        return 0 if not axes and plane < channels else plane  # ImageJ counts channels as planes.
    if len(axes) < 2 or "Z" not in axes:  # Programs disagree about what a lone axis is.
        return -1 if z and t else z + t
    inner = math.prod(list(axes.values())[list(axes).index("Z") + 1 :])
    return (t // inner * axes["Z"] + z) * inner + t % inner if 0 <= z < axes["Z"] else -1
