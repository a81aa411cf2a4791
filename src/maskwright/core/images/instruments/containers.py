"""The table of instruments' formats, and the names of the series in their files.

A file with one series is one image. A file with several is like a folder of them:
`day1.lif/Series002.lif`.

To add a format, write a module with a context manager `series_in(path)`, which opens the file and
gives a list of `Series`, and add a line to `_FORMATS`.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from maskwright.core.images.decoder import Decoder
from maskwright.core.images.errors import ImageError, UnusableError, naming
from maskwright.core.images.instruments.series import Series


class _Format(NamedTuple):
    """A format's module in this package, the library that it needs, and whether it has series."""

    module: str
    library: str
    has_series: bool = True


_DICOM = _Format("dicom", "pydicom", has_series=False)
_FORMATS = {
    ".nd2": _Format("nikon", "nd2"),
    ".czi": _Format("zeiss", "czifile"),
    ".lif": _Format("leica", "liffile"),
    ".zarr": _Format("ome_zarr", "zarr"),
    ".dcm": _DICOM,
    ".dicom": _DICOM,
    ".ima": _DICOM,
}
INSTRUMENT_SUFFIXES = frozenset(_FORMATS)
_WORD_SUFFIX = re.compile(r"\.\d*[^\W\d]\w*$|DICOMDIR$")
_UNSAFE_IN_NAMES = re.compile(r'[\\/:*?"<>|\x00-\x1f]')


def _suffix(name: str) -> str:
    return name[name.rfind(".") :].lower()


def _format_of(name: str) -> _Format | None:
    """The format that a name's suffix gives. Scanners name DICOM files with none, or by a UID."""
    if (found := _FORMATS.get(_suffix(name))) or _WORD_SUFFIX.search(name, max(len(name) - 16, 0)):
        return found
    with suppress(OSError, ValueError), Path(name).open("rb") as file:
        return _DICOM if file.read(132)[128:] == b"DICM" else None
    return None


def is_instrument_image(name: str) -> bool:
    """Whether a name is that of an ND2, CZI, LIF, DICOM or OME-Zarr image, or of its series."""
    return _format_of(name) is not None


def is_zarr(folder: str) -> bool:
    """Whether a folder is a Zarr store, and so is an image and not a folder of files."""
    marks = ("zarr.json", ".zgroup", ".zarray")
    return _suffix(folder) == ".zarr" and any(Path(folder, mark).is_file() for mark in marks)


def container_of(name: str) -> Path:
    """The file or Zarr store that holds a named series. For any other name, its own path."""
    path = Path(name)
    is_inside = _suffix(name) in _FORMATS and _suffix(path.parent.name) == _suffix(name)
    return path.parent if is_inside and not path.exists() and path.parent.exists() else path


def images_in(file: str) -> list[str]:
    """The names of the images in a file: its own, or one for each of several series.

    A file that can't be opened is listed under its own name, so that reading it gives the cause.
    """
    if (format := _FORMATS.get(_suffix(file))) and format.has_series:
        with suppress(OSError, ImageError):
            status = os.stat(file)  # noqa: PTH116
            names = _series_names(file, status.st_size, status.st_mtime_ns)
            return [f"{file}/{name}" if name else file for name in names]
    return [file]


@lru_cache(4096)  # The labelling app lists its folder again and again.
def _series_names(file: str, *_stamp: int) -> tuple[str, ...]:
    with naming(file), _named_series(Path(file)) as series:
        return tuple(series)


@contextmanager
def open_series(name: str) -> Iterator[Decoder]:
    """Open an instrument's image, or one series of its file. Call it inside `naming`."""
    file = container_of(name)
    with _named_series(file) as series:
        wanted = "" if file == Path(name) else Path(name).name
        if wanted not in series:
            cause = f"{file.name} has no such series" if wanted else f"it has {len(series)} series"
            raise UnusableError(f"{cause}. Name one, as in {file / next(iter(series))}")
        yield series[wanted].decoder()


@contextmanager
def _named_series(file: Path) -> Iterator[dict[str, Series]]:
    """Open a file, and give each series a name that is unique and can be that of a file."""
    format = _format_of(str(file)) or _DICOM
    if not find_spec(format.library):
        raise UnusableError(
            f'reading it needs {format.library}. Run: pip install "maskwright[instruments]"'
        )
    file.stat()  # so that a missing file is called missing, whatever the library would say
    with import_module(f"{__package__}.{format.module}").series_in(file) as found:
        if not found:
            raise UnusableError("it holds no picture. Move it out of the folder")
        named, taken = {}, set()
        for number, series in enumerate(found, 1):
            name = _UNSAFE_IN_NAMES.sub("_", series.name).strip(". ")[:120]
            while name.casefold() in taken:
                name = f"{name} #{number}".strip()
            taken.add(name.casefold())
            named[name + file.suffix if name and len(found) > 1 else ""] = series
        yield named
