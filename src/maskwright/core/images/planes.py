"""Planes of a stack as if they were files: `cells.tif/000003` is the fourth of `cells.tif`."""

import io
import re
from pathlib import Path
from typing import IO

import numpy as np

from maskwright.core.images.arrays import Pixels, upright
from maskwright.core.images.tiff import TiffImage

_PLANE_NAME = re.compile(r"(.+\.(?:tiff?|btf))[/\\](\d{6})", re.IGNORECASE)
_BUFFER_BYTES = 1 << 14


def plane_name(stack: str, number: int) -> str:
    return f"{stack}/{number:06}"


def split_plane_name(name: str) -> tuple[str, int | None]:
    """The file that a name lies in, and the plane's number if it is that of a plane."""
    named = _PLANE_NAME.fullmatch(name)
    return (named[1], int(named[2])) if named and Path(named[1]).is_file() else (name, None)


def open_file(path: Path | str) -> IO[bytes]:
    """Open an image file, or a plane as a TIFF of its own. Call it inside `naming`."""
    file, number = split_plane_name(str(path))
    if number is None:
        return open(path, "rb", buffering=_BUFFER_BYTES)  # noqa: PTH123
    with Path(file).open("rb") as stream:
        stack = TiffImage(stream, None)
        # Some writers mark the planes of a stack of masks as channels.
        values = stack.values(number) if stack.axes else stack.values()[..., [number]]
        palette = stack.palette
        pixels = upright(stack.shown(values) if palette is None else values, stack.orientation)
    return io.BytesIO(as_tiff(pixels, palette))


def as_tiff(pixels: Pixels, palette: Pixels | None = None) -> bytes:
    """A TIFF file that is read back as these pixels, or through this (values, 3) palette."""
    import tifffile

    file, count = io.BytesIO(), pixels.shape[2]
    if count == 1:
        table = None if palette is None else palette.T * np.uint16(257)
        tifffile.imwrite(file, pixels[..., 0], colormap=table)
    else:
        colours = "rgb" if count == 3 else "minisblack"
        tifffile.imwrite(file, pixels, photometric=colours, planarconfig="contig")
    return file.getvalue()
