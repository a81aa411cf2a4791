"""Decoding a file that holds one picture, or looking at its header."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from maskwright.core.images.arrays import Pixels, check_channels, pick_channels, upright
from maskwright.core.images.errors import UnusableError, naming
from maskwright.core.images.origin import Origin
from maskwright.core.images.pillow import PillowImage
from maskwright.core.images.planes import open_file
from maskwright.core.images.reader import ImageReader
from maskwright.core.images.tiff import Corners, TiffImage, is_tiff

TIFF_SUFFIXES = frozenset({".tif", ".tiff", ".btf", ".svs"})
IMAGE_SUFFIXES = TIFF_SUFFIXES | {
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".bmp",
    ".webp",
    ".heic",
    ".heif",
}
_NOTHING_STATED = Origin()


class Header(NamedTuple):
    """The shape that `read_image` would return, and the EXIF orientation that it would undo.

    `origin` holds only what the tags state: the scale in space and in time.
    """

    width: int
    height: int
    channels: int
    orientation: int
    origin: Origin


@dataclass(frozen=True)
class ImageFile:
    """An image that stays in its file until it is read."""

    path: Path
    channels: Sequence[int] | None = None

    def read(self) -> Pixels:
        return read_image(self.path, self.channels)


@dataclass(frozen=True)
class ImageWindow(ImageFile):
    """A part of a slide, from x0, y0 to x1, y1, that stays in its file until it is read."""

    window: Corners | None = None

    def read(self) -> Pixels:
        with ImageReader(self.path, self.channels) as slide:
            return np.ascontiguousarray(slide.read(self.window))


def read_image(path: Path | str, channels: Sequence[int] | None = None) -> Pixels:
    """Height x width x channels of uint8, uint16 or float32. Grey has one channel."""
    with naming(str(path)), open_file(path) as stream:
        return decode(stream, channels)


def decode(stream: IO[bytes], channels: Sequence[int] | None = None) -> Pixels:
    """`read_image` for an open file. Call it inside `naming`."""
    return _pixels(_one_picture(stream, channels), channels)


def _pixels(image: TiffImage | PillowImage, channels: Sequence[int] | None) -> Pixels:
    pixels = image.shown(image.values()) if isinstance(image, TiffImage) else image.pixels()
    return np.ascontiguousarray(upright(pick_channels(pixels, channels, ""), image.orientation))


def glance(stream: IO[bytes], channels: Sequence[int] | None = None) -> tuple[Header, Pixels]:
    """`read_header` and `decode` in one pass; of a slide, only the middle of its smallest level."""
    image = _one_picture(stream, channels)
    header = _header(image, channels)
    if isinstance(image, TiffImage) and image.is_slide:
        return header, pick_channels(image.shown(image.glimpse()), channels, "")
    return header, _pixels(image, channels)


def read_header(stream: IO[bytes], channels: Sequence[int] | None = None) -> Header:
    """Look at an open file without decoding it. Call it inside `naming`."""
    return _header(_one_picture(stream, channels), channels)


def _header(image: TiffImage | PillowImage, channels: Sequence[int] | None) -> Header:
    width, height = image.size[::-1] if image.orientation > 4 else image.size
    count = len(channels) if channels else image.count
    origin = image.origin if isinstance(image, TiffImage) else _NOTHING_STATED
    return Header(width, height, count, image.orientation, origin)


def pixel_type_of(path: Path) -> np.dtype[Any]:
    """The type of what `read_image` would return, from the header."""
    with naming(str(path)), open_file(path) as stream:
        return (TiffImage if is_tiff(stream) else PillowImage)(stream, None).dtype


def _one_picture(stream: IO[bytes], channels: Sequence[int] | None) -> TiffImage | PillowImage:
    image: TiffImage | PillowImage
    if not is_tiff(stream):
        image = PillowImage(stream, channels)
    elif axes := (image := TiffImage(stream, channels, one_picture=True)).axes:
        planes = math.prod(axes.values())
        cure = "Give it a stack of masks with as many, or save each plane as a file of its own"
        if len(axes) == 1 and image.count == 1:
            example = ",".join(map(str, range(min(planes, 8))))
            cure += f". If they are channels, name them, as in --channels {example}"
        raise UnusableError(f"it is a stack of {planes} planes ({''.join(axes)}). {cure}")
    check_channels(channels, image.count)
    return image
