"""An open input of any kind, as a stream of planes."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np

from maskwright.core.images import ImageReader, Origin, pick_channels
from maskwright.core.images.arrays import Pixels
from maskwright.inference.memo import NO_MEMO, Memo
from maskwright.inference.sources.inputs import Input
from maskwright.inference.sources.series import Frame
from maskwright.inference.sources.video import VideoFrame, VideoReader


@dataclass(frozen=True)
class Slide:
    """Stands in for a slide's height x width x channels array, and reads the slices asked for."""

    reader: ImageReader
    channels: Sequence[int] | None = None

    @property
    def shape(self) -> tuple[int, int, int]:
        width, height = self.reader.size
        return height, width, len(self.channels or range(self.reader.channel_count))

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.reader.dtype

    def __getitem__(self, region: tuple[slice, slice]) -> Pixels:
        (y0, y1, _), (x0, x1, _) = map(slice.indices, region, self.shape)
        if y1 <= y0 or x1 <= x0:
            return np.empty((max(y1 - y0, 0), max(x1 - x0, 0), self.shape[2]), self.dtype)
        return self.picked(self.reader.read_all((x0, y0, x1, y1)))

    def thumbnail(self, longest_side: int) -> Pixels:
        """Read the whole slide, shrunk so that no side is longer than this."""
        factor = min(longest_side / max(self.reader.size), 1)
        width, height = (max(round(side * factor), 1) for side in self.reader.size)
        return self.picked(self.reader.read_all(size=(width, height)))

    def picked(self, pixels: Pixels) -> Pixels:
        """Take the chosen channels of pixels that were read from it."""
        return pick_channels(pixels, self.channels, self.reader.name)


@dataclass(frozen=True)
class Undecoded:
    """Stands in for the array of an image that the journal knows, and decodes it only if its pixels
    are asked for."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    decoded: Callable[[], Pixels]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __array__(self, *_: object, **__: object) -> Pixels:
        return self.decoded()

    def __getitem__(self, region: Any) -> Pixels:
        return self.decoded()[region]


@dataclass(frozen=True)
class Plane:
    """One picture of a source. Both arrays are height x width x channels, or else stand-ins."""

    pixels: Any
    """Every channel with the file's own values, to measure on."""
    seen: Any
    """What the model reads."""
    origin: Origin
    frame: Frame | None = None
    memo: Memo = NO_MEMO


@dataclass(frozen=True)
class Source:
    """An open input. Iterating over it decodes one plane after the other."""

    kind: Literal["image", "video", "stack", "slide"]
    axes: dict[str, int]
    """The length of each axis of planes, outermost first. A video's is an estimate."""
    planes: Iterator[Plane]
    plane_bytes: int = 0
    """Of an image, or of one plane of a stack, once it is decoded."""

    def __iter__(self) -> Iterator[Plane]:
        return self.planes


@contextmanager
def open_source(
    input: Input,
    channels: Sequence[int] | None,
    *,
    whole: bool = False,
    memo: Memo = NO_MEMO,
    wanted: Callable[[int], bool] = lambda _: True,
) -> Iterator[Source]:
    """Open an image, stack, slide or video.

    Args:
        channels: those that the model reads.
        whole: decode a slide as one image, or refuse it if it is past the limit for that.
            A single image is then never left `Undecoded`.
        memo: that of a single image.
        wanted: tells by its number whether to give a frame. It is asked in their order.
    """
    if input.is_video:
        with closing(VideoReader(input.path)) as video:
            frames = (frame for frame in video if wanted(frame.number))
            yield Source("video", {"T": video.expected_frames}, _frames(frames, input, channels))
        return
    with ImageReader(input.path, channels) as reader:
        if reader.is_slide and not whole:
            plane = Plane(Slide(reader), Slide(reader, channels), reader.origin())
            yield Source("slide", {}, iter([plane]))
        else:
            size = math.prod(reader.size) * reader.channel_count * reader.dtype.itemsize
            if reader.axes:
                yield Source("stack", reader.axes, _planes(reader, wanted), size)
            else:
                yield Source("image", {}, _image(reader, memo, is_lazy=not whole), size)


def _planes(reader: ImageReader, wanted: Callable[[int], bool]) -> Iterator[Plane]:
    for number in filter(wanted, range(reader.plane_count)):
        origin = reader.origin(number)
        yield Plane(*_arrays(reader, number), origin, Frame(number, origin.seconds))


def _image(reader: ImageReader, memo: Memo, *, is_lazy: bool) -> Iterator[Plane]:
    """Yield a single image, which is left undecoded if its memo has the arrays' layouts."""

    @cache
    def decoded() -> tuple[Pixels, Pixels]:
        with ImageReader(reader.name, reader.channels) as again:
            return _arrays(again, 0)

    arrays: Sequence[Any]
    layouts = memo.recall("layouts", list[tuple[tuple[int, ...], str]])
    if layouts and is_lazy:
        loaders = (lambda: decoded()[0]), (lambda: decoded()[1])
        pairs = zip(layouts, loaders, strict=True)
        arrays = [Undecoded(shape, np.dtype(kind), load) for (shape, kind), load in pairs]
    else:
        arrays = _arrays(reader, 0)
    if not layouts:
        memo.keep("layouts", [(array.shape, array.dtype.str) for array in arrays])
    yield Plane(arrays[0], arrays[1], reader.origin(), memo=memo)


def _arrays(reader: ImageReader, number: int) -> tuple[Pixels, Pixels]:
    """Decode a plane's `pixels` and `seen`."""
    shown, intensities = reader.read_plane(number)
    return intensities, pick_channels(shown, reader.channels, reader.name)


def _frames(
    video: Iterable[VideoFrame], input: Input, channels: Sequence[int] | None
) -> Iterator[Plane]:
    for frame in video:
        seen = pick_channels(frame.pixels, channels, str(input.path))
        step = float(1 / frame.timing.frame_rate)
        origin = Origin(
            file=input.path, plane=frame.number, seconds=frame.seconds, frame_seconds=step
        )
        yield Plane(frame.pixels if frame.values is None else frame.values, seen, origin, frame)
