"""An open input of any kind, as a stream of planes."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from maskwright.core.images import ImageReader, Origin, pick_channels
from maskwright.core.preprocessing import Pixels
from maskwright.inference.sources.frames import Frame
from maskwright.inference.sources.inputs import Input
from maskwright.inference.sources.video import VideoReader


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
class Plane:
    """One picture of a source. Both arrays are height x width x channels, or else `Slide`s."""

    pixels: Any
    """Every channel with the file's own values, to measure on."""
    seen: Any
    """What the model reads."""
    origin: Origin
    frame: Frame | None = None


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
    input: Input, channels: Sequence[int] | None, *, whole: bool = False
) -> Iterator[Source]:
    """Open an image, stack, slide or video.

    Args:
        channels: those that the model reads.
        whole: decode a slide as one image, or refuse it if it is past the limit for that.
    """
    if input.is_video:
        with closing(VideoReader(input.path)) as video:
            yield Source("video", {"T": video.expected_frames}, _frames(video, input, channels))
        return
    with ImageReader(input.path, channels) as reader:
        if reader.is_slide and not whole:
            plane = Plane(Slide(reader), Slide(reader, channels), reader.origin())
            yield Source("slide", {}, iter([plane]))
        else:
            size = math.prod(reader.size) * reader.channel_count * reader.dtype.itemsize
            yield Source("stack" if reader.axes else "image", reader.axes, _planes(reader), size)


def _planes(reader: ImageReader) -> Iterator[Plane]:
    for number in range(reader.plane_count):
        origin = reader.origin(number)
        frame = Frame(number, origin.seconds) if reader.axes else None
        shown, intensities = reader.read_plane(number)
        seen = pick_channels(shown, reader.channels, reader.name)
        yield Plane(intensities, seen, origin, frame)


def _frames(video: VideoReader, input: Input, channels: Sequence[int] | None) -> Iterator[Plane]:
    for frame in video:
        seen = pick_channels(frame.pixels, channels, str(input.path))
        step = float(1 / frame.timing.frame_rate)
        origin = Origin(
            file=input.path, plane=frame.number, seconds=frame.seconds, frame_seconds=step
        )
        yield Plane(frame.pixels if frame.values is None else frame.values, seen, origin, frame)
