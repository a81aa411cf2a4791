"""Decoding image files, through Pillow and tifffile."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image
from PIL.ImageFile import ImageFile as PillowFile

from maskwright.core.images.errors import UnusableError, check_size, naming

IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff"})
_PILLOW_FORMATS = ("Jpeg", "Png", "Bmp", "WebP", "Gif")
_GREY_MODES = ("1", "L", "LA", "La", "I", "I;16", "I;16B", "I;16L", "F")
_EXIF_KEYS = frozenset({"exif", "Raw profile type exif"})
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


class Header(NamedTuple):
    """What `read_image` would return, and the EXIF orientation that it would undo."""

    width: int
    height: int
    channels: int
    orientation: int


@dataclass(frozen=True)
class ImageFile:
    """An image that stays in its file until it is read."""

    path: Path
    channels: Sequence[int] | None = None

    def read(self) -> NDArray[Any]:
        return read_image(self.path, self.channels)


def read_image(path: Path | str, channels: Sequence[int] | None = None) -> NDArray[Any]:
    """Height x width x channels of uint8, uint16 or float32. Grey has one channel."""
    with naming(str(path)), Path(path).open("rb") as stream:
        return decode(stream, channels)


def from_pil(image: Image.Image) -> NDArray[Any]:
    """The array that `read_image` gives for the same picture."""
    with naming(getattr(image, "filename", "") or "The image"):
        return _finished(_pillow_pixels(image), _orientation(image), None)


def pick_channels(pixels: NDArray[Any], channels: Sequence[int] | None, name: str) -> NDArray[Any]:
    """What `read_image` makes of `channels`, for pixels that are decoded already."""
    with naming(name):
        return _finished(pixels, 1, channels)


def decode(stream: IO[bytes], channels: Sequence[int] | None = None) -> NDArray[Any]:
    """`read_image` for an open file. Call it inside `naming`."""
    if is_tiff(stream):
        tiff = _Tiff(stream, channels)
        return _finished(tiff.pixels(), tiff.orientation, tiff.wanted)
    with open_pillow(stream) as image:
        if image.format == "PNG" and ";16" in str(image.tile[0].args) and image.mode[0] != "I":
            import imagecodecs  # Pillow keeps only the high byte of 16-bit colour.

            stream.seek(0)
            deep = imagecodecs.png_decode(stream.read())
            pixels = deep[..., :3] if deep.shape[2] > 2 else deep[..., [0, 0, 0]]
            return _finished(pixels, _orientation(image), channels)
        orientation = _orientation(image)
        return _finished(_pillow_pixels(image), orientation, channels)


def read_header(stream: IO[bytes], channels: Sequence[int] | None = None) -> Header:
    """Look at an open file without decoding it. Call it inside `naming`."""
    if is_tiff(stream):
        tiff = _Tiff(stream, channels)
        (height, width, count), orientation, channels = tiff.shape, tiff.orientation, tiff.wanted
    else:
        with open_pillow(stream) as image:
            (width, height), orientation = image.size, _orientation(image)
            count = 1 if image.mode in _GREY_MODES else 3
    _check_channels(channels, count)
    if orientation > 4:
        width, height = height, width
    return Header(width, height, len(channels) if channels else count, orientation)


def upright(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    """A view of stored pixels as they are displayed under an EXIF orientation."""
    if orientation > 4:
        pixels = pixels.swapaxes(0, 1)
    down = -1 if orientation in (3, 4, 7, 8) else 1
    across = -1 if orientation in (2, 3, 6, 7) else 1
    return pixels[::down, ::across]


def is_tiff(stream: IO[bytes]) -> bool:
    stream.seek(0)
    start = stream.read(4)
    stream.seek(0)
    return start in _TIFF_STARTS


def open_pillow(stream: IO[bytes]) -> PillowFile:
    """Open an image within our size limit. Call it inside `naming`.

    `Image.open` would apply Pillow's limit, which is below an orthophoto's size and can be lifted
    only for the whole program.
    """
    stream.seek(0)
    start = stream.read(16)
    for kind in _PILLOW_FORMATS:
        import_module(f"PIL.{kind}ImagePlugin")
        factory, accepts = Image.OPEN[kind.upper()]
        if accepts and accepts(start) is True:
            stream.seek(0)
            image = factory(stream, "")
            check_size(image.height, image.width, 1)
            return image
    raise ValueError("it is not a JPEG, PNG, BMP, WebP or TIFF image")


def _check_channels(channels: Sequence[int] | None, count: int) -> None:
    if channels and max(channels) >= count:
        raise UnusableError(
            f"it has no channel {max(channels)}, only {count} counted from 0. Correct --channels"
        )


def _orientation(image: Image.Image) -> int:
    if image.format != "TIFF" and _EXIF_KEYS.isdisjoint(image.info):
        return 1
    # PNG's own getexif decodes the whole picture, in case the tag comes after it.
    try:
        found = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, OSError):
        return 1  # Viewers, too, show a picture with broken EXIF as it is stored.
    return int(found) if found in range(1, 9) else 1


def _pillow_pixels(image: Image.Image) -> NDArray[Any]:
    if image.mode in ("1", "LA", "La"):
        image = image.convert("L")
    elif image.mode in ("P", "PA"):
        image = image.convert("RGBA").convert("RGB")
    elif image.mode not in (*_GREY_MODES, "RGB"):
        image = image.convert("RGB")
    return np.atleast_3d(np.array(image))


def _finished(
    pixels: NDArray[Any], orientation: int, channels: Sequence[int] | None
) -> NDArray[Any]:
    _check_channels(channels, pixels.shape[2])
    if channels:
        pixels = pixels[..., list(channels)]
    if pixels.dtype == bool:
        pixels = pixels * np.uint8(255)
    elif pixels.dtype.kind == "u" and pixels.itemsize <= 2:
        pixels = pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
    else:
        pixels = pixels.astype(np.float32, copy=False)
        # NaN is how float images say "no data"; one of them would make the whole loss NaN.
        if not (finite := np.isfinite(pixels)).all():
            low, high = (pixels[finite].min(), pixels[finite].max()) if finite.any() else (0, 0)
            pixels = np.nan_to_num(pixels, nan=low, neginf=low, posinf=high)
    return np.ascontiguousarray(upright(pixels, orientation))


class _Tiff:
    """The first picture of a TIFF, with its channel axis found."""

    def __init__(self, stream: IO[bytes], channels: Sequence[int] | None) -> None:
        import tifffile

        self._file: Any = tifffile.TiffFile(stream)
        self._series = self._file.series[0]
        self._page: Any = self._series.keyframe
        self._colours = getattr(self._page.photometric, "name", "")
        tag = self._page.tags.valueof("Orientation", 1)
        self.orientation = int(tag) if tag in range(1, 9) else 1
        self._axis = self._channel_axis(chosen=bool(channels))
        axes, shape = self._series.axes, self._series.shape
        count = 1 if self._axis is None else shape[self._axis]
        height, width = (
            side
            for at, side in enumerate(shape)
            if at != self._axis and (side > 1 or axes[at] in "YX")
        )
        check_size(height, width, count)
        self.shape = height, width, 3 if self._colours in ("PALETTE", "SEPARATED") else count
        # Writers tag any fourth channel as alpha, so only 8-bit files are taken at their word.
        has_alpha = any(self._page.extrasamples) and self._series.dtype == np.uint8
        if not channels and has_alpha and self.shape[2] in (2, 4):
            channels = range(count - 1)
        self.wanted = channels

    def _channel_axis(self, chosen: bool) -> int | None:
        axes, shape = self._series.axes, self._series.shape
        extra = [at for at, axis in enumerate(axes) if axis not in "YX" and shape[at] > 1]
        pictures = sum(series.shape == shape for series in self._file.series)
        if len(extra) > 1 or pictures > 1:
            raise UnusableError(
                f"it is a stack ({pictures} of {axes} {shape}), not one picture. "
                "Save each plane, or a projection, as a file of its own"
            )
        if not extra:
            return None
        # A height x width x channels array that was saved with no word about its axes.
        if axes == "QYX" and shape[2] <= 16 < min(shape[:2]):
            return 2
        axis = 2 if axes == "QYX" and 2 * shape[2] < min(shape[:2]) else extra[0]
        if axes[axis] not in "CS" and not chosen:
            planes = shape[axis]
            example = ",".join(map(str, range(min(planes, 8))))
            raise UnusableError(
                f"it is a stack of {planes} planes that are not marked as channels. If they are, "
                f"name them, as in --channels {example}; else save each as a file of its own"
            )
        return axis

    def pixels(self) -> NDArray[Any]:
        values = self._series.asarray()
        if self._axis is not None:
            values = np.moveaxis(values, self._axis, -1)
        values = values.reshape(*self.shape[:2], -1)
        if self._colours == "PALETTE":
            table = self._page.colormap.T
            return (table >> 8 if table.max() > 255 else table).astype(np.uint8)[values[..., 0]]
        if self._colours == "SEPARATED":
            full = np.iinfo(values.dtype).max
            light = (full - values[..., :3]) * (1 - values[..., 3:4].astype(np.float32) / full)
            return light.round().astype(values.dtype)
        if self._colours == "MINISWHITE" and values.dtype.kind in "bu":
            return ~values
        return values
