"""Writing TIFFs that Fiji and QuPath open: stacks a frame at a time, and slide-sized label maps."""

import tempfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskwright.core.files import replacing, writing_to
from maskwright.inference.writers.result import Result

_TILE = 512


@contextmanager
def tiff_stack(
    path: Path, first: Result, lengths: Mapping[str, int] | None = None
) -> Iterator[Callable[[NDArray[Any]], None]]:
    """Yield a function that takes grey or RGB frames, and write them as one TIFF with the axes of
    `first`'s stack, or with these `lengths`.

    Frames wait in a temporary file, since their number and the type that holds them all go first.
    """
    frames: list[tuple[int, np.dtype[Any], tuple[int, ...]]] = []

    def add(frame: NDArray[Any]) -> None:
        with writing_to(path):
            frames.append(
                (spool.write(zlib.compress(frame.tobytes(), 1)), frame.dtype, frame.shape)
            )

    def stored(widest: np.dtype[Any]) -> Iterator[NDArray[Any]]:
        spool.seek(0)
        for length, dtype, shape in frames:
            values = np.frombuffer(zlib.decompress(spool.read(length)), dtype)
            yield values.reshape(shape).astype(widest, copy=False)

    with writing_to(path), tempfile.TemporaryFile(dir=path.parent) as spool:
        yield add
        if not frames:
            return
        dtype, shape = np.result_type(*{frame[1] for frame in frames}), frames[0][2]
        axes, is_rgb = dict(lengths or first.axes), len(shape) == 3
        if np.prod(list(axes.values())) != len(frames):  # It was interrupted.
            axes = {"I": len(frames)}
        if axes.keys().isdisjoint("TZ") and len(axes) == 1:
            axes = {"Z": len(frames)}  # as ImageJ itself takes a plain run of pages
        size = first.measurements and not is_rgb and first.measurements.pixel_size
        notes: dict[str, Any] = {"unit": size.unit} if size else {}
        if size and size.depth and "Z" in axes:
            notes["spacing"] = size.depth
        step = (first.place and first.place.series.interval) or first.origin.frame_seconds
        if step and "T" in axes:
            notes["finterval"] = step
        fits_imagej = dtype.itemsize <= 2 or dtype == np.float32
        is_small = spool.tell() < 1 << 31
        with replacing(path) as scratch:
            write_compressed(
                scratch,
                stored(dtype),
                shape=(*axes.values(), *shape),
                dtype=dtype,
                imagej="".join(axes) in ("T", "Z", "TZ") and fits_imagej and is_small,
                bigtiff=not is_small,
                photometric="rgb" if is_rgb else "minisblack",
                resolution=(1 / size.width, 1 / size.height) if size else None,
                resolutionunit="none",
                metadata={"axes": "".join(axes) + "YXS"[: len(shape)]} | notes,
            )


def write_tiled(path: Path, label_map: Any, ids: NDArray[Any]) -> None:
    """Write a huge label map as a tiled TIFF of class ids, a tile at a time."""
    height, width = label_map.shape
    bands = (label_map[y : y + _TILE, 0:width] for y in range(0, height, _TILE))
    tiles = (ids[band[:, x : x + _TILE]] for band in bands for x in range(0, width, _TILE))
    with replacing(path) as scratch:
        write_compressed(
            scratch,
            tiles,
            shape=(height, width),
            dtype=ids.dtype,
            tile=(_TILE, _TILE),
            bigtiff=True,
            maxworkers=1,
        )


def write_plane(path: Path, pixels: NDArray[Any]) -> None:
    """Write one (height, width, channels) plane as a TIFF, with its own values and all its
    channels."""
    if pixels.dtype == np.uint8 and pixels.shape[2] == 3:
        write_compressed(path, pixels, photometric="rgb")
    else:
        write_compressed(
            path, np.moveaxis(pixels, 2, 0), photometric="minisblack", metadata={"axes": "CYX"}
        )


def write_compressed(path: Path, pixels: Any, **layout: Any) -> None:
    import tifffile

    tifffile.imwrite(path, pixels, compression="zlib", compressionargs={"level": 1}, **layout)
