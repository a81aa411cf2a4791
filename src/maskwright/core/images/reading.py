"""Decoding a file that holds one picture, or looking at its header."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from maskwright.core.images.arrays import Pixels, check_channels, pick_channels, upright
from maskwright.core.images.decoder import Decoder
from maskwright.core.images.errors import UnusableError, naming
from maskwright.core.images.opening import open_image
from maskwright.core.images.origin import Corners, Origin
from maskwright.core.images.reader import ImageReader
from maskwright.core.images.tiff import TiffImage

Source = Path | str | IO[bytes]
"""An image's name, or its open file."""


class Header(NamedTuple):
    """The shape that `read_image` would return, and the EXIF orientation that it would undo.

    `origin` holds only what the file states of itself, such as its pixel size.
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
    """Decode a file to upright height x width x channels of uint8, uint16 or float32."""
    with naming(str(path)):
        return decode(path, channels)


def decode(source: Source, channels: Sequence[int] | None = None) -> Pixels:
    """Decode an image as `read_image` does, also from an open file. Call it inside `naming`."""
    with open_image(source, channels, one_picture=True) as image:
        _require_one_picture(image, channels)
        return _pixels(image, channels)


def _pixels(image: Decoder, channels: Sequence[int] | None) -> Pixels:
    pixels = pick_channels(image.shown(image.values()), channels, "")
    return np.ascontiguousarray(upright(pixels, image.orientation))


def glance(source: Source, channels: Sequence[int] | None = None) -> tuple[Header, Pixels]:
    """Read the header and the pixels in one pass; of a slide, the middle of its smallest level."""
    with open_image(source, channels, one_picture=True) as image:
        _require_one_picture(image, channels)
        header = _header(image, channels)
        if image.is_slide:
            return header, pick_channels(image.shown(image.glimpse()), channels, "")
        return header, _pixels(image, channels)


def read_header(source: Source, channels: Sequence[int] | None = None) -> Header:
    """Read an image's size, channels and origin without decoding it. Call it inside `naming`."""
    with open_image(source, channels, one_picture=True) as image:
        _require_one_picture(image, channels)
        return _header(image, channels)


def _header(image: Decoder, channels: Sequence[int] | None) -> Header:
    width, height = image.size[::-1] if image.orientation > 4 else image.size
    count = len(channels) if channels else image.count
    return Header(width, height, count, image.orientation, image.origin())


def pixel_type_of(path: Path) -> np.dtype[Any]:
    """Find from a file's header the type of what `read_image` would return."""
    with naming(str(path)), open_image(path) as image:
        return image.dtype


def _require_one_picture(image: Decoder, channels: Sequence[int] | None) -> None:
    """Refuse an image that is a stack, or that lacks one of the `channels`."""
    if axes := image.axes:
        planes = image.plane_count
        cure = "Give it a stack of masks with as many, or save each plane as a file of its own"
        if len(axes) == 1 and image.count == 1 and isinstance(image, TiffImage):
            example = ",".join(map(str, range(min(planes, 8))))
            cure += f". If they are channels, name them, as in --channels {example}"
        raise UnusableError(f"it is a stack of {planes} planes ({''.join(axes)}). {cure}")
    check_channels(channels, image.count)
