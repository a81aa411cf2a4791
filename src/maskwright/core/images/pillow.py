"""JPEG, PNG, BMP, WebP, GIF, HEIC and AVIF files, through Pillow."""

import logging
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache, lru_cache
from importlib import import_module
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image
from PIL.ImageFile import ImageFile

from maskwright.core.images.arrays import Pixels, ends_in_transparency, normalised, upright
from maskwright.core.images.decoder import Decoder
from maskwright.core.images.errors import check_size, naming
from maskwright.core.images.origin import Origin

logger = logging.getLogger(__name__)
_PLUGINS = ("Jpeg", "Png", "Bmp", "WebP", "Gif")
_GREY_MODES = ("1", "L", "LA", "La", "I", "I;16", "I;16B", "I;16L", "F")
_EXIF_KEYS = frozenset({"exif", "Raw profile type exif"})
_NOTHING_STATED = Origin()
_WARNINGS_LOCK = threading.Lock()  # `catch_warnings` is not safe on several threads at once


@contextmanager
def _parsing_metadata() -> Iterator[None]:
    """Silence Pillow's warnings about damaged EXIF, which name no file and harm no pixel."""
    with _WARNINGS_LOCK, warnings.catch_warnings(action="ignore", category=UserWarning):
        yield


def open_pillow(stream: IO[bytes]) -> ImageFile:
    """Open an image within our size limit. Call it inside `naming`.

    `Image.open` would apply Pillow's limit, which is below an orthophoto's size and can be lifted
    only for the whole program.
    """
    stream.seek(0)
    start = stream.read(16)
    if start[4:8] == b"ftyp":  # The list of brands that follows tells AVIF from HEIC.
        start += stream.read(48)
    stream.seek(0)
    plugin = _plugin_for(start)
    # Opening a PNG parses no EXIF, and the guard would make its threads take turns.
    with nullcontext() if start.startswith(b"\x89PNG") else _parsing_metadata():
        image = plugin(stream, "")
    check_size(image.height, image.width, 1)
    return image


@lru_cache(64)  # The files of a dataset mostly start alike.
def _plugin_for(start: bytes) -> Any:
    """Find the Pillow class that opens a file which starts with these bytes."""
    for plugin in _PLUGINS:
        import_module(f"PIL.{plugin}ImagePlugin")
        factory, accepts = Image.OPEN[plugin.upper()]
        if accepts and accepts(start) is True:
            return factory
    if start[4:8] == b"ftyp" and (b"avif" in start or b"avis" in start):
        return import_module("PIL.AvifImagePlugin").AvifImageFile
    if start[4:8] == b"ftyp":
        return import_module("pi_heif").HeifImageFile
    raise ValueError("it is not a JPEG, PNG, BMP, WebP, HEIC, AVIF or TIFF image")


def from_pil(image: Image.Image) -> Pixels:
    """Convert a Pillow image to the array that `read_image` gives for the same picture."""
    with naming(getattr(image, "filename", "") or "The image"):
        pixels = _decoded(image)[..., : _colour_count(image)]
        return np.ascontiguousarray(upright(normalised(pixels), _orientation(image)))


class PillowImage(Decoder):
    """An open file of one picture. Its alpha is a channel only if `channels` asks for it."""

    def __init__(self, stream: IO[bytes], channels: Sequence[int] | None) -> None:
        self._stream, self._image = stream, open_pillow(stream)
        image = self._image
        self.size, self.orientation, self.axes = image.size, _orientation(image), {}
        self._is_deep = image.format == "PNG" and ";16" in str(image.tile[0].args)
        self.dtype = np.dtype(np.uint16 if self._is_deep else np.uint8)
        self.count = _colour_count(image)
        self.count += image.mode in ("RGBA", "LA") and self.count in (channels or ())

    def values(self, plane: int = 0) -> Pixels:
        with self._image as image:
            if self._is_deep and image.mode[0] != "I":
                import imagecodecs  # Pillow keeps only the high byte of 16-bit colour.

                self._stream.seek(0)
                pixels = imagecodecs.png_decode(self._stream.read())
                pixels = pixels if pixels.shape[2] > 2 else pixels[..., [0, 0, 0, 1]]
            else:
                pixels = _decoded(image)
        if pixels.shape[2] > self.count and _holds_a_band(pixels):
            _warn_of_alpha(self.count)
        return pixels[..., : self.count]

    def origin(self, plane: int = 0) -> Origin:
        return _NOTHING_STATED


def _holds_a_band(pixels: Pixels) -> bool:
    """Whether the alpha channel looks like data, such as depth, and not like transparency."""
    alpha = pixels[::4, ::4, -1]
    is_seldom_opaque = alpha.any() and (alpha == alpha.max()).mean() < 0.1
    return bool(is_seldom_opaque) and not ends_in_transparency(pixels)


@cache  # once, not for every image of every epoch
def _warn_of_alpha(count: int) -> None:
    logger.warning(
        "Some images have an alpha channel that looks like data, such as depth or infrared. It is "
        "left out. To use it, give --channels %s.",
        ",".join(map(str, range(count + 1))),
    )


def _colour_count(image: Image.Image) -> int:
    return 1 if image.mode in _GREY_MODES else 3


def _orientation(image: Image.Image) -> int:
    """Read an image's EXIF orientation; 1 if it has none that is valid."""
    if image.format != "TIFF" and _EXIF_KEYS.isdisjoint(image.info):
        return 1
    # PNG's own getexif decodes the whole picture, in case the tag comes after it.
    try:
        with _parsing_metadata():
            found = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, OSError):
        return 1  # Viewers, too, show a picture with broken EXIF as it is stored.
    return int(found) if found in range(1, 9) else 1


def _decoded(image: Image.Image) -> Pixels:
    """Decode an image to grey or RGB channels, followed by the alpha of LA and RGBA."""
    if image.mode in ("1", "La"):
        image = image.convert("L")
    elif image.mode in ("P", "PA"):
        image = image.convert("RGBA").convert("RGB")
    elif image.mode not in (*_GREY_MODES, "RGB", "RGBA"):
        image = image.convert("RGB")
    return np.atleast_3d(np.array(image))
