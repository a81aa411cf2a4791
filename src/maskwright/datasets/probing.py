"""What each image really is: its size, its fingerprint, and whether it decodes."""

import hashlib
import io
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from maskwright.core import images
from maskwright.datasets.cache import FileCache, in_parallel
from maskwright.datasets.draft import Entry

_CHUNK_BYTES = 1 << 14
_CHUNKS = 16
_THUMBNAIL_SIDE = 8


class Facts(NamedTuple):
    """`thumbnail` is 8 x 8 greys in hexadecimal, and empty if the image was not decoded."""

    width: int
    height: int
    channels: int
    orientation: int
    fingerprint: int
    thumbnail: str


class EmbeddedImage(ABC):
    """An image file that is stored inside an annotation file."""

    name: str
    channels: Sequence[int] | None

    @abstractmethod
    def content(self) -> bytes: ...

    def read(self) -> NDArray[Any]:
        with images.naming(self.name):
            return images.decode(io.BytesIO(self.content()), self.channels)


def probe(
    entries: Sequence[Entry], root: str, channels: Sequence[int] | None, deadline: float
) -> list[Facts | images.ImageError]:
    """Look at every image, and decode those reached before `deadline` (a monotonic time)."""

    def look(at: int) -> Facts | images.ImageError:
        entry, decodes = entries[at], time.monotonic() < deadline
        if (known := results[at]) and not decodes:
            return known
        try:
            with images.naming(entry.name):
                if isinstance(entry.pixels, EmbeddedImage):
                    return _of_file(io.BytesIO(entry.pixels.content()), channels, decodes)
                if entry.pixels is not None:
                    return _of_array(entry.pixels)
                with Path(entry.name).open("rb") as stream:
                    return _of_file(stream, channels, decodes)
        except images.ImageError as error:
            return error

    cache = FileCache(root, f"images {channels}")
    stored = (cache.get(entry.name) if root else None for entry in entries)
    results: list[Any] = [facts and Facts(*facts) for facts in stored]
    decodes_any = time.monotonic() < deadline
    pending = [at for at, f in enumerate(results) if not f or (decodes_any and not f.thumbnail)]
    try:
        for at, result in zip(pending, in_parallel(look, pending, "Checking images"), strict=True):
            results[at] = result
            if isinstance(result, Facts):
                cache.put(entries[at].name, result)
    finally:
        cache.save()
    return results


def _of_file(stream: IO[bytes], channels: Sequence[int] | None, decodes: bool) -> Facts:
    header = images.read_header(stream, channels)
    thumbnail = _thumbnail(images.decode(stream, channels)) if decodes else ""
    length = stream.seek(0, io.SEEK_END)
    digest = hashlib.blake2b(str(length).encode(), digest_size=8)
    # A small file is read whole, a large one at evenly spaced places.
    for start in range(0, length, max(length // _CHUNKS, _CHUNK_BYTES)):
        stream.seek(start)
        digest.update(stream.read(_CHUNK_BYTES))
    return Facts(*header, int.from_bytes(digest.digest()), thumbnail)


def _of_array(source: Any) -> Facts:
    pixels = np.atleast_3d(source if isinstance(source, np.ndarray) else source.read())
    if pixels.ndim != 3 or not pixels.size or pixels.dtype.kind not in "buif":
        raise ValueError(f"it is {pixels.dtype} {pixels.shape}, not height x width x channels")
    if not np.isfinite(pixels).all():
        raise ValueError("some of its pixels are not finite")
    digest = hashlib.blake2b(pixels.tobytes(), digest_size=8).digest()
    height, width, channels = pixels.shape
    return Facts(width, height, channels, 1, int.from_bytes(digest), _thumbnail(pixels))


def _thumbnail(pixels: NDArray[Any]) -> str:
    step = max(min(pixels.shape[:2]) // 256, 1)
    grey = Image.fromarray(pixels[::step, ::step, pixels.shape[2] // 2].astype(np.float32))
    small = np.asarray(grey.resize((_THUMBNAIL_SIDE,) * 2, Image.Resampling.BOX))
    small = (small - small.min()) / max(float(np.ptp(small)), 1e-12)
    return (small * 255).round().astype(np.uint8).tobytes().hex()
