"""Telling which tiles of a slide or a large image are blank, and need no network."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import NamedTuple, TypeVar

import numpy as np

from maskwright.core.images.arrays import Pixels
from maskwright.core.images.resampling import Size, Window, resample
from maskwright.core.preprocessing import Preprocessing
from maskwright.inference.streams import Streams

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_MOST_CONTRAST = 0.06
"""Of the range of brightness: 15 of 255 levels. A tile that varies more is always predicted."""
_NOISE_SPREAD = 1.5
"""How much the contrast of pure noise differs from one tile to the next."""
_LEAST_NOISE = 0.012
"""Three of 255 levels, which compression alone can make of a flat tile."""
_WITNESSES = 4
_SMOOTHING = 4
"""Noise is averaged over squares of this side, in scaled pixels; well below any object's."""


class Look(NamedTuple):
    """A tile's colour, in coarse steps, and how far its brightness varies, from 0 to 1."""

    colour: tuple[int, ...]
    contrast: float

    @classmethod
    def of(cls, pixels: Pixels, window: Window, size: Size, steps: Preprocessing) -> "Look":
        """Measure the colour and contrast of a window on `pixels`, which the network would see at
        `size`."""
        width, height = (max(side // _SMOOTHING, 1) for side in size)
        small = resample(pixels, (width, height), window)
        by_channel = np.ascontiguousarray(small.reshape(-1, small.shape[2]).T)
        low, high = steps.brightness(np.stack([by_channel.min(1), by_channel.max(1)]))
        colour = ((low + high) / _MOST_CONTRAST).round().astype(int)
        return cls(tuple(colour.tolist()), float((high - low).max()))


class _BlankTiles:
    """Learns which flat tiles the network finds nothing on, so that others like them can be
    skipped.

    No colour is taken for glass, and no contrast for too faint. A tile is blank only if it varies
    no more than the noise of the flattest tiles of its colour, and the network has found nothing
    on several of those, one of which varied at least as much. So dust is always looked at.
    """

    def __init__(self) -> None:
        self._contrasts: dict[tuple[int, ...], list[float]] = {}
        self._labels: dict[tuple[int, ...], int] = {}

    def class_of(self, look: Look) -> int | None:
        """Return the one class of a tile that can be skipped as blank (0 for a detector), or else
        None."""
        empty = self._contrasts.get(look.colour, [])
        if len(empty) < _WITNESSES:
            return None
        noise = max(_NOISE_SPREAD * min(empty), _LEAST_NOISE)
        return self._labels[look.colour] if look.contrast <= min(noise, max(empty)) else None

    def note_empty(self, look: Look, label: int) -> None:
        """Record that the network gave all of a tile this one class."""
        if look.contrast <= _MOST_CONTRAST and self._labels.setdefault(look.colour, label) == label:
            self._contrasts.setdefault(look.colour, []).append(look.contrast)


def unless_blank(
    tiles: Iterable[Item],
    count: int,
    streams: Streams,
    look_at: Callable[[Item], Look],
    predict: Callable[[Item], tuple[Answer, int | None]],
) -> Iterator[tuple[Item, Answer | int]]:
    """Yield each of about `count` tiles with its answer or, if it is skipped, with its one class.

    Args:
        predict: gives a tile's answer, and the one class on it if it is empty (0 for a detector).
    """
    blank = _BlankTiles()

    def begin(tile: Item) -> tuple[Item, Look, Callable[[], tuple[Answer, int | None]]]:
        look, predicted = look_at(tile), cache(partial(predict, tile))
        if blank.class_of(look) is None:
            predicted()
        return tile, look, predicted

    for begun in streams.ahead(begin, tiles, count):
        tile, look, predicted = begun()
        # Decided in turn, so that what is skipped doesn't depend on the number of streams.
        if (label := blank.class_of(look)) is not None:
            yield tile, label
            continue
        answer, label = predicted()
        if label is not None:
            blank.note_empty(look, label)
        yield tile, answer


def skipped_note(name: str, skipped: int, count: int) -> str:
    """Say how many of an image's or a slide's tiles were skipped, and why."""
    return (
        f"{name}: {skipped:,} of {count:,} tiles were skipped as blank: they hold only noise, and "
        "the model found nothing on others like them."
    )
