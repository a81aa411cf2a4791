"""What a TIFF's pages mean: which are pictures or pyramid levels, and which axes are what."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from maskwright.core.images.arrays import has_channels_last
from maskwright.core.images.errors import UnusableError

_UNNAMED = "QI"
"""tifffile's letters for an axis that the file doesn't describe."""
_PLAIN_KINDS = ("generic", "uniform", "shaped", "imagej", "ome")
"""In a scanner's own format, such as SVS, all but the first series are labels and thumbnails."""
_EXTRAS = ("label", "macro", "overview", "thumbnail")


class Axes(NamedTuple):
    """The positions of a tifffile series' axes, by their meaning. Any other has length 1."""

    y: int
    x: int
    channels: tuple[int, ...]
    planes: tuple[int, ...]


def axes_of(series: Any, channels: Sequence[int] | None, one_picture: bool) -> Axes:
    """Sort a series' axes into rows, columns, channels and planes, by the file's own letters.

    Planes that are not marked as channels often are, so `channels` may pick from them: always if
    `one_picture` is expected, and else if it names any but the first and they are not times.
    """
    letters, shape = series.axes, series.shape
    y, x = letters.index("Y"), letters.index("X")
    extra = [at for at in range(len(shape)) if at not in (y, x) and shape[at] > 1]
    marked = [at for at in extra if letters[at] in "CS"]
    if not marked and letters.endswith("QYX") and y - 1 in extra and has_channels_last(shape):
        y, x, extra = y - 1, y, [x if at == y - 1 else at for at in extra]
        marked = [extra[-1]] if shape[extra[-1]] <= 16 else []
    if not marked and sum(letters[at] in _UNNAMED for at in extra) > 1:
        marked = extra[-1:]
    elif not marked and len(extra) == 1 and channels:
        marked = extra if one_picture or (max(channels) and letters[extra[0]] != "T") else []
    return Axes(y, x, tuple(marked), tuple(at for at in extra if at not in marked))


def pictures_in(file: Any) -> list[Any]:
    """List a file's series without thumbnails and pyramid levels. Refuses unlike shapes."""
    pages = sum(series.size // series.keyframe.size for series in file.series)
    if file.is_imagej and pages < (stated := (file.imagej_metadata or {}).get("images", 1)):
        raise ValueError(f"it is cut short, with {pages} of its {stated} planes")
    if file.series[0].kind not in _PLAIN_KINDS:
        return file.series[:1]
    # tifffile takes any page of half the size for a level of a pyramid.
    found = [level for series in file.series for level in series.levels]
    largest = max(found, key=lambda series: math.prod(_sides(series)))
    pictures = [s for s in found if s is largest or not _is_extra(s, largest)]
    for other in pictures:
        if (other.shape, other.dtype) != (largest.shape, largest.dtype):
            raise UnusableError(
                f"it holds pictures of different sizes or types, such as {largest.dtype} "
                f"{largest.shape} and {other.dtype} {other.shape}. Save each as a file of its own"
            )
    return pictures


def levels_of(picture: Any, file: Any) -> list[Any]:
    """List a picture and its smaller copies, largest first."""
    copies = [*picture.levels[1:], *(s for s in file.series if _is_unmarked_level(s, picture))]
    alike = [s for s in copies if (s.axes, s.dtype) == (picture.axes, picture.dtype)]
    return [picture, *sorted(alike, key=lambda series: -series.size)]


def _sides(series: Any) -> tuple[int, int]:
    return series.keyframe.imagewidth, series.keyframe.imagelength


def _shrinkage(series: Any, picture: Any) -> float:
    """How many times narrower a series is than `picture`; 0 if its aspect ratio differs."""
    (width, height), (full_width, full_height) = _sides(series), _sides(picture)
    same_shape = abs(width * full_height - height * full_width) <= full_width + full_height
    return full_width / width if same_shape else 0


def _is_unmarked_level(series: Any, picture: Any) -> bool:
    """Whether a series is a smaller tiled copy of `picture` that no tag links to it."""
    tiled = series.keyframe.is_tiled and picture.keyframe.is_tiled
    return tiled and _shrinkage(series, picture) > 1.5


def _is_extra(series: Any, picture: Any) -> bool:
    """Whether a series is only a thumbnail, a label, a mask or a pyramid level of `picture`."""
    page = series.keyframe
    is_marked = (
        page.is_reduced or page.is_subifd or page.is_mask or series.name.lower().startswith(_EXTRAS)
    )
    is_thumbnail = _shrinkage(series, picture) >= 4 or (
        picture.keyframe.is_tiled and 64 * page.size <= picture.keyframe.size
    )
    return is_marked or is_thumbnail or _is_unmarked_level(series, picture)
