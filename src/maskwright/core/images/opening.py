"""Opening an image by its name, which may lead into a file.

`cells.tif/000003` is the fourth plane of the stack `cells.tif`, and `day1.lif/Series002.lif` is
one of the series in `day1.lif`.
"""

import io
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path
from typing import IO

from maskwright.core.images.arrays import upright
from maskwright.core.images.decoder import Decoder
from maskwright.core.images.errors import naming
from maskwright.core.images.instruments.containers import (
    INSTRUMENT_SUFFIXES,
    container_of,
    is_instrument_image,
    open_series,
)
from maskwright.core.images.pillow import PillowImage
from maskwright.core.images.tiff import TiffImage, is_tiff
from maskwright.core.images.tiff_copies import as_tiff, write_imagej_tiff

TIFF_SUFFIXES = frozenset({".tif", ".tiff", ".btf", ".svs"})
_PHOTO_SUFFIXES = ".jpg .jpeg .jfif .png .bmp .webp .heic .heif .hif .avif"
IMAGE_SUFFIXES = TIFF_SUFFIXES | INSTRUMENT_SUFFIXES | set(_PHOTO_SUFFIXES.split())
_PLANE_NUMBER = re.compile(r"[/\\]\d{6}")
_BUFFER_BYTES = 1 << 14


def may_be_stack(name: str) -> bool:
    """Whether an image's format can hold a stack or a slide."""
    return name[name.rfind(".") :].lower() in TIFF_SUFFIXES or is_instrument_image(name)


def plane_name(stack: str, number: int) -> str:
    return f"{stack}/{number:06}"


def split_plane_name(name: str) -> tuple[str, int | None]:
    """Split a plane's name into its stack's name and its number. Any other name gets None."""
    stack, ending = name[:-7], name[-7:]
    is_plane = (
        _PLANE_NUMBER.fullmatch(ending) and may_be_stack(stack) and container_of(stack).exists()
    )
    return (stack, int(ending[1:])) if is_plane else (name, None)


def stored_at(name: Path | str) -> Path:
    """The file, or the Zarr folder, that holds an image, a series or a plane."""
    return container_of(split_plane_name(str(name))[0])


def open_image(
    source: Path | str | IO[bytes], channels: Sequence[int] | None = None, one_picture: bool = False
) -> AbstractContextManager[Decoder]:
    """Open an image by its name, or from a stream that stays open. Call it inside `naming`.

    Args:
        one_picture: no stack is expected, so `channels` may pick from a TIFF's unmarked planes.
    """
    if isinstance(source, Path | str):
        is_instruments = is_instrument_image(str(source))
        return (
            open_series(str(source)) if is_instruments else _opened(source, channels, one_picture)
        )
    if is_tiff(source):
        return closing(TiffImage(source, channels, one_picture))
    return nullcontext(PillowImage(source, channels))


@contextmanager
def _opened(
    name: Path | str, channels: Sequence[int] | None, one_picture: bool
) -> Iterator[Decoder]:
    with open_file(name) as stream, open_image(stream, channels, one_picture) as image:
        yield image


def open_file(path: Path | str) -> IO[bytes]:
    """Open an image's bytes in a common format. Call it inside `naming`.

    A plane, and an image in an instrument's own format, come as a TIFF of their own.
    """
    name, number = split_plane_name(str(path))
    if is_instrument_image(name):
        with open_series(name) as image:
            write_imagej_tiff(copy := io.BytesIO(), image, number)
        copy.seek(0)
        return copy
    if number is None:
        return open(path, "rb", buffering=_BUFFER_BYTES)  # noqa: PTH123
    with open_image(name) as stack:
        # Some writers mark the planes of a stack of masks as channels.
        values = stack.values(number) if stack.axes else stack.values()[..., [number]]
        pixels = stack.shown(values) if stack.palette is None else values
        return io.BytesIO(as_tiff(upright(pixels, stack.orientation), stack.palette))


def copy_stack(name: Path, target_stem: Path) -> None:
    """Copy a stack to a path that lacks only its suffix. An instrument's file becomes a TIFF."""
    if not is_instrument_image(str(name)):
        shutil.copyfile(name, f"{target_stem}{name.suffix}")
        return
    with naming(str(name)), open_series(str(name)) as image:
        write_imagej_tiff(Path(f"{target_stem}.tif"), image)
