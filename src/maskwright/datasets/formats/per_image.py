"""The shared loop of formats that have one annotation file for each image."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, TypeVar

from maskwright.core.images import ImageError, ImageReader, may_be_stack, plane_name
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.images.series import series_for
from maskwright.datasets.files.paths import stem_of
from maskwright.datasets.records.draft import Draft, ImageRecord
from maskwright.datasets.records.findings import Problem
from maskwright.datasets.records.values import MALFORMED, explain

T = TypeVar("T")
_PROJECTION = re.compile(
    r"^(?:AVG|MAX|MIN|SUM|STD|MED)_|(?i:(?<![a-z])(?:mip|(?:max|z)?proj(?:ection)?)(?![a-z]))"
)
"""In the name of an image that shows all planes of a stack at once. ImageJ adds the prefixes."""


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
    draft: Draft,
    image: int,
    objects: list[T],
    position_of: Callable[[T], Position | None],
    needs_series: bool = False,
) -> Iterator[tuple[int, list[T]]]:
    """Yield the image with its objects or, for a stack, a new image for each plane that has any.

    Args:
        needs_series: the positions count within one series, so the label file must name it.
    """
    entry = draft.entries[image]
    axes, channels = axes_of(entry, draft)
    if not axes and draft.fields.is_ignored("position"):
        yield image, objects
        return
    try:
        series = series_for(entry.source, entry.name, axes, needs_series) if entry.used else None
        by_plane = _by_plane(entry, objects, position_of, series.axes if series else axes, channels)
    except ValueError as error:
        entry.lost = True
        draft.report_on(image, Problem.DAMAGED_LABEL_FILE, str(error))
        return
    if not axes:
        yield image, objects
        return
    entry.skipped = True
    for plane, own in sorted(by_plane.items()):
        name = plane_name(entry.name, series.planes[plane] if series else plane)
        yield draft.add_image(replace(entry, name=name, skipped=False)), own


def axes_of(entry: ImageRecord, draft: Draft) -> tuple[dict[str, int], int]:
    """The axes along which an image's planes lie, if it is a stack, and its number of channels."""
    if entry.used and may_be_stack(entry.name):
        # Validation reports a damaged image.
        with suppress(ImageError), ImageReader(entry.name, draft.options.channel_numbers) as reader:
            return reader.axes, reader.channel_count
    return {}, 1


def view_of(entry: ImageRecord) -> tuple[int, tuple[int, int]]:
    """An image's EXIF orientation and its upright size; 0 x 0 if it is missing or damaged."""
    if entry.used:
        with suppress(ImageError), ImageReader(entry.name) as reader:
            return reader.orientation, reader.size
    return 1, (0, 0)


def _by_plane(
    entry: ImageRecord,
    objects: list[T],
    position_of: Callable[[T], Position | None],
    axes: dict[str, int],
    channels: int,
) -> dict[int, list[T]]:
    """Sort objects by their plane. Raises ValueError if the image doesn't have those planes."""
    is_projection = bool(_PROJECTION.search(stem_of(entry.name)))
    by_plane = defaultdict(list)
    for each in objects:
        position = position_of(each)
        if position and is_projection and "Z" not in axes:
            position = position._replace(z=0) if axes else None
        by_plane[_plane_at(position, axes, channels)].append(each)
    if not axes and len(by_plane) <= 1:  # It may be one plane that was saved from a stack.
        return {0: objects}
    if not axes:
        raise ValueError(
            "its objects are on several planes, but the image has one. If that is a projection "
            "of them, give --ignore-fields position"
        )
    if not all(0 <= plane < math.prod(axes.values()) for plane in by_plane):
        raise ValueError("some of its objects are on no plane of this stack")
    return by_plane


def _plane_at(position: Position | None, axes: dict[str, int], channels: int) -> int:
    """Convert a position to a plane's number as `ImageReader` counts it; negative for none."""
    if position is None:
        return -1 if axes else 0
    z, t, plane = position
    if plane is not None:
        return 0 if not axes and plane < channels else plane  # ImageJ counts channels as planes.
    if len(axes) < 2 or "Z" not in axes:  # Programs disagree about what a lone axis is.
        return -1 if z and t else z + t
    inner = math.prod(list(axes.values())[list(axes).index("Z") + 1 :])
    return (t // inner * axes["Z"] + z) * inner + t % inner if 0 <= z < axes["Z"] else -1
