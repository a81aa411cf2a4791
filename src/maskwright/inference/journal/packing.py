"""Values as MessagePack, with arrays, masks and `Instances` restored exactly, and no pickle."""

import hashlib
from dataclasses import fields, is_dataclass
from typing import Any

import imagecodecs
import numpy as np
from msgspec import msgpack

from maskwright.core.labels.instances import Instances
from maskwright.core.labels.masks import Bitmap, RunLengths

_ARRAY, _LARGE_ARRAY, _BITMAP, _RUN_LENGTHS, _INSTANCES = range(5)
_LARGE_BYTES = 1 << 16
"""A larger array is compressed at once, so that no second copy of it is made."""


def packed(value: object) -> bytes:
    """Encode numbers, text, bytes, arrays, masks and `Instances`, and containers of them."""
    return msgpack.encode(_plain(value, int))


def unpacked(data: bytes | memoryview, kind: Any = Any) -> Any:
    """Decode a value of this type. Arrays, masks and `Instances` must be typed `Any` in it."""
    return msgpack.Decoder(kind, ext_hook=_restored).decode(data)


def digest_of(value: object) -> bytes:
    """Hash a value to 16 bytes. Equal numbers hash alike, whatever their type."""
    return hashlib.sha256(msgpack.encode(_plain(value, float))).digest()[:16]


def compressed(data: Any) -> bytes:
    return bytes(imagecodecs.zstd_encode(data, 1))


def decompressed(data: bytes) -> bytearray:
    return imagecodecs.zstd_decode(data, out=bytearray)  # type: ignore[arg-type, return-value]


def _plain(value: Any, whole: type) -> Any:
    """Convert a value to MessagePack's own types, with whole numbers as `whole`."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, float | bool | str | bytes):
        return value
    if isinstance(value, int):
        return whole(value)
    if isinstance(value, list | tuple):
        return [_plain(each, whole) for each in value]
    if isinstance(value, dict):
        return {name: _plain(each, whole) for name, each in value.items()}
    if isinstance(value, np.ndarray):
        is_large, values = value.nbytes > _LARGE_BYTES, np.ascontiguousarray(value)
        content = compressed(values.reshape(-1).view(np.uint8)) if is_large else values.tobytes()
        return _extension((_ARRAY, _LARGE_ARRAY)[is_large], value.dtype.str, value.shape, content)
    if isinstance(value, Bitmap):
        return _extension(_BITMAP, np.packbits(value.pixels), value.pixels.shape, value.x, value.y)
    if isinstance(value, RunLengths):
        return _extension(_RUN_LENGTHS, value.counts, value.height, value.width)
    if isinstance(value, Instances):
        return _extension(_INSTANCES, {f.name: getattr(value, f.name) for f in fields(Instances)})
    if is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name), whole) for field in fields(value)}
    raise TypeError(f"{type(value).__name__} can't be packed")


def _extension(code: int, *parts: object) -> msgpack.Ext:
    return msgpack.Ext(code, packed(parts))


def _restored(code: int, data: memoryview) -> Any:
    parts = unpacked(data)
    if code == _BITMAP:
        bits, (height, width), x, y = parts
        return Bitmap(
            np.unpackbits(bits, count=height * width).view(bool).reshape(height, width), x, y
        )
    if code == _RUN_LENGTHS:
        return RunLengths(*parts)
    if code == _INSTANCES:
        return Instances(**parts[0])
    dtype, shape, content = parts
    content = decompressed(content) if code == _LARGE_ARRAY else bytearray(content)
    return np.frombuffer(content, dtype).reshape(shape)
