"""Image files as arrays: upright, height x width x channels, with the file's own values."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.ImageFile import ImageFile as PillowFile

from maskwright.core.errors import MaskwrightError

IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff"})
MAX_PIXELS = 500_000_000
MAX_CHANNELS = 512
_MAX_SAMPLES = 4 * MAX_PIXELS
_PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "GIF")
_GREY_MODES = ("1", "L", "LA", "La", "I", "I;16", "I;16B", "I;16L", "F")
_EXIF_KEYS = frozenset({"exif", "Raw profile type exif"})
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

# Pillow's own limit is below an orthophoto's size. Ours is checked before any decoding.
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", "(Possibly c|C)orrupt EXIF", UserWarning)
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class ImageError(MaskwrightError):
    """An image that can't be read. `damaged` is false if it is sound, but needs a decision."""

    def __init__(self, name: str, cause: str, damaged: bool = True) -> None:
        super().__init__(name, cause, damaged)
        self.name, self.cause, self.damaged = name, cause, damaged

    def __str__(self) -> str:
        cure = " Replace it with a good copy, or remove it." if self.damaged else ""
        return f"{self.name}: {self.cause}.{cure}"


class _UnusableError(Exception):
    """Becomes an ImageError once the file's name is known."""


class Header(NamedTuple):
    """What `read_image` would return, and the EXIF orientation that it would undo."""

    width: int
    height: int
    channels: int
    orientation: int


@dataclass(frozen=True)
class ImageFile:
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


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Turn whatever a decoder raises in this block into an ImageError about `name`."""
    try:
        yield
    except MaskwrightError:
        raise
    except _UnusableError as error:
        raise ImageError(name, str(error), damaged=False) from None
    except Image.DecompressionBombError:
        raise ImageError(name, _too_large("it"), damaged=False) from None
    except UnidentifiedImageError:
        raise ImageError(name, "it is not a JPEG, PNG, BMP, WebP or TIFF image") from None
    except Exception as error:  # Decoders raise nearly every type on damaged bytes.
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise ImageError(name, f"it can't be read ({cause})") from error


def decode(stream: IO[bytes], channels: Sequence[int] | None = None) -> NDArray[Any]:
    """`read_image` for an open file. Call it inside `naming`."""
    if is_tiff(stream):
        with _Tiff(stream, channels) as tiff:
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
        with _Tiff(stream, channels) as tiff:
            height, width, count = tiff.shape
            orientation, channels = tiff.orientation, tiff.wanted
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
    """Open an image within the size limit. Call it inside `naming`."""
    image = Image.open(stream, formats=_PILLOW_FORMATS)
    _check_size(image.height, image.width, 1)
    return image


def _too_large(what: str) -> str:
    return (
        f"{what} is past the limit of {MAX_PIXELS:,} pixels, {MAX_CHANNELS} channels and "
        f"{_MAX_SAMPLES:,} values an image. Cut it into tiles, or scale it down"
    )


def _check_size(height: int, width: int, count: int) -> None:
    if height * width > MAX_PIXELS or count > MAX_CHANNELS or height * width * count > _MAX_SAMPLES:
        raise _UnusableError(_too_large(f"at {width} x {height} it"))


def _check_channels(channels: Sequence[int] | None, count: int) -> None:
    if channels and max(channels) >= count:
        raise _UnusableError(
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
        _check_size(height, width, count)
        self.shape = height, width, 3 if self._colours in ("PALETTE", "SEPARATED") else count
        # Writers tag any fourth channel as alpha, so only 8-bit files are taken at their word.
        has_alpha = any(self._page.extrasamples) and self._series.dtype == np.uint8
        if not channels and has_alpha and self.shape[2] in (2, 4):
            channels = range(count - 1)
        self.wanted = channels

    def __enter__(self) -> "_Tiff":
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def _channel_axis(self, chosen: bool) -> int | None:
        axes, shape = self._series.axes, self._series.shape
        extra = [at for at, axis in enumerate(axes) if axis not in "YX" and shape[at] > 1]
        pictures = sum(series.shape == shape for series in self._file.series)
        if len(extra) > 1 or pictures > 1:
            raise _UnusableError(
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
            raise _UnusableError(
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
