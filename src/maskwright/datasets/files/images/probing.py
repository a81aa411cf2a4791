"""Probing images: their size, origin and hashes, and whether they decode."""

import hashlib
import io
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from typing import IO, Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from maskwright.core import images
from maskwright.core.events import track
from maskwright.core.images import Origin
from maskwright.datasets.files.cache import FileCache, in_parallel
from maskwright.datasets.records.draft import ImageRecord
from maskwright.datasets.splitting.perceptual_hash import perceptual_hash

_CHUNK_BYTES = 1 << 14
_CHUNKS = 64
_PNG, _JPEG = b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff"
_UNKNOWN_ORIGIN = Origin()
_ORIGIN_DECODER = msgspec.json.Decoder(Origin)


class ImageInfo(NamedTuple):
    """An image's header and hash.

    Attributes:
        fingerprint: a hash of its content.
        perceptual_hash: in hex, or empty if the image was not decoded.
        origin: without `file` where that is the image's own name, so that images can share one.
        stack_fingerprint: for a plane, that of the file that it lies in.
    """

    width: int
    height: int
    channels: int
    orientation: int
    fingerprint: int
    perceptual_hash: str
    origin: Origin = _UNKNOWN_ORIGIN
    stack_fingerprint: int | None = None

    def to_json(self) -> list[Any]:
        """The list under which the cache stores it. The origin is JSON text, or empty."""
        is_known = self.origin is not _UNKNOWN_ORIGIN and self.origin != _UNKNOWN_ORIGIN
        return [*self[:6], msgspec.json.encode(self.origin).decode() if is_known else ""]

    @classmethod
    def from_json(cls, stored: list[Any]) -> "ImageInfo":
        return cls._make([*stored[:6], _shared_origin(stored[6]), None])


@lru_cache(1024)
def _shared_origin(stored: str) -> Origin:
    """Decode a cached origin, to one record for all the images that state the same."""
    return _ORIGIN_DECODER.decode(stored) if stored else _UNKNOWN_ORIGIN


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
    entries: Sequence[ImageRecord], root: str, channels: Sequence[int] | None, deadline: float
) -> list[ImageInfo | images.ImageError]:
    """Read every image's header and hash, and decode those reached before the `deadline`."""

    of_stack = cache(partial(_of_stack, channels=channels))

    def look(entry: ImageRecord, decodes: bool) -> ImageInfo | images.ImageError:
        try:
            with images.naming(entry.name):
                if isinstance(entry.pixels, EmbeddedImage):
                    return _of_file(io.BytesIO(entry.pixels.content()), channels, decodes)
                if entry.pixels is not None:
                    return _of_array(entry.pixels)._replace(origin=entry.origin or _UNKNOWN_ORIGIN)
                if images.is_instrument_image(entry.name):
                    return _of_instrument_image(entry.name, channels)
                with images.open_file(entry.name) as stream:
                    info = _of_file(stream, channels, decodes)
                stack, plane = images.split_plane_name(entry.name)
                if plane is None:
                    return info
                origins, whole = of_stack(stack)
                return info._replace(origin=origins[plane], stack_fingerprint=whole)
        except images.ImageError as error:
            return error

    def decode_in_time(at: int) -> ImageInfo | images.ImageError | None:
        return look(entries[at], decodes=True) if time.monotonic() < deadline else None

    def keep(at: int, result: ImageInfo | images.ImageError) -> None:
        results[at] = result
        if isinstance(result, ImageInfo) and root and result.stack_fingerprint is None:
            known.put(entries[at].name, result.to_json())

    known = FileCache(root, f"images {channels}")
    stored = (known.get(entry.name) if root else None for entry in entries)
    results: list[Any] = [facts and ImageInfo.from_json(facts) for facts in stored]
    try:
        undecoded = [
            at for at, facts in enumerate(results) if not (facts and facts.perceptual_hash)
        ]
        if time.monotonic() < deadline:
            decoded = in_parallel(decode_in_time, undecoded, "Decoding images")
            for at, result in zip(undecoded, decoded, strict=True):
                if result:
                    keep(at, result)
        # Headers are all Python's work, which threads would only slow down.
        if unseen := [at for at in undecoded if not results[at]]:
            for at in track(unseen, "Reading image sizes", len(unseen)):
                keep(at, look(entries[at], decodes=False))
    finally:
        known.save()
    return results


def _of_file(stream: IO[bytes], channels: Sequence[int] | None, decodes: bool) -> ImageInfo:
    """Probe an open image file, decoding it for its perceptual hash if `decodes`."""
    if decodes:
        header, pixels = images.glance(stream, channels)
        looks = perceptual_hash(pixels).hex()
    else:
        header, looks = images.read_header(stream, channels), ""
    return ImageInfo(*header[:4], _fingerprint(stream), looks, header.origin)


def _of_instrument_image(name: str, channels: Sequence[int] | None) -> ImageInfo:
    """Probe a series or a Zarr store. Neither has bytes of its own, so its pixels are hashed."""
    header, pixels = images.glance(name, channels)
    hashed = _of_array(images.glance(name)[1] if channels else pixels)
    looks = perceptual_hash(pixels).hex()
    return ImageInfo(*header[:4], hashed.fingerprint, looks, header.origin)


def _of_stack(name: str, channels: Sequence[int] | None) -> tuple[list[Origin], int]:
    """The origin of each plane of a stack, and the fingerprint of the whole."""
    with images.ImageReader(name, channels) as reader:
        origins = [reader.origin(plane) for plane in range(reader.plane_count)]
        if images.is_instrument_image(name):
            planes = [reader.read_all(plane=at) for at in (0, len(origins) // 2, len(origins) - 1)]
            return origins, _of_array(np.concatenate(planes)).fingerprint
    with images.open_file(name) as stream:
        return origins, _fingerprint(stream)


def _fingerprint(stream: IO[bytes]) -> int:
    """Hash a file's length and its bytes, or a sample of them if it is large."""
    stream.seek(0)
    start, length = stream.read(_CHUNK_BYTES), stream.seek(0, io.SEEK_END)
    # Any change to a compressed picture shows in its length or at its ends. Other files are
    # read whole or, if they are large, at evenly spaced places.
    places = range(_CHUNK_BYTES, length, max(length // _CHUNKS, _CHUNK_BYTES))
    if places and start.startswith((_PNG, _JPEG)):
        places = range(max(length - _CHUNK_BYTES, _CHUNK_BYTES), length, _CHUNK_BYTES)
    digest = hashlib.blake2b(b"%d%b" % (length, start), digest_size=8)
    for place in places:
        stream.seek(place)
        digest.update(stream.read(_CHUNK_BYTES))
    return int.from_bytes(digest.digest())


def _of_array(source: Any) -> ImageInfo:
    """Probe an image that is held in memory, or that reads itself."""
    pixels = np.atleast_3d(source if isinstance(source, np.ndarray) else source.read())
    if pixels.ndim != 3 or not pixels.size or pixels.dtype.kind not in "buif":
        raise ValueError(f"it is {pixels.dtype} {pixels.shape}, not height x width x channels")
    if not np.isfinite(pixels).all():
        raise ValueError("some of its pixels are not finite")
    digest = hashlib.blake2b(pixels.tobytes(), digest_size=8).digest()
    height, width, channels = pixels.shape
    looks = perceptual_hash(pixels).hex()
    return ImageInfo(width, height, channels, 1, int.from_bytes(digest), looks)


def image_size(path: str) -> tuple[int, int] | None:
    """Read an image's upright (width, height). None if it is damaged, which validation reports."""
    with suppress(images.ImageError), images.ImageReader(path) as reader:
        return reader.size
    return None
