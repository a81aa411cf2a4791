"""Images held in memory as inputs of the `predict` verb, whose writers expect files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from PIL import Image

from maskwright.core.errors import MaskwrightError
from maskwright.core.images import as_tiff, from_array, from_pil


def as_list(inputs: Any) -> list[Any]:
    is_one = isinstance(inputs, str | os.PathLike | Image.Image) or hasattr(inputs, "shape")
    return [inputs] if is_one else list(inputs)


@contextmanager
def as_files(items: list[Any], takes: int | None, axes: int = 0) -> Iterator[list[Path]]:
    """Write arrays and PIL images to temporary TIFFs, and yield their paths.

    Args:
        takes: as for `from_array`.
        axes: 1 for a film or a volume, and 2 for a film of volumes. A lone array holds all of it.
    """
    if any(isinstance(item, str | os.PathLike) for item in items):
        raise MaskwrightError("The inputs must be all paths or all images held in memory.")
    if axes and len(items) == 1 and _is_stack(items[0], axes):
        items = items[0]
    if axes == 2 and not all(isinstance(item, list) or _is_stack(item, 1) for item in items):
        raise MaskwrightError("With track and volume, give time x depth x height x width.")
    named = ((f"image_{number:04}", item) for number, item in enumerate(items))
    if axes == 2:
        named = (
            (f"image_t{t:04}_z{z:04}", item)
            for t, volume in enumerate(items)
            for z, item in enumerate(volume)
        )
    with TemporaryDirectory(prefix="maskwright-") as scratch:
        (folder := Path(scratch, "images")).mkdir()
        paths = []
        for stem, item in named:
            is_pil = isinstance(item, Image.Image)
            pixels = from_pil(item) if is_pil else from_array(item, takes, stem)
            paths.append(folder / f"{stem}.tif")
            paths[-1].write_bytes(as_tiff(pixels))
        yield paths


def _is_stack(item: Any, axes: int) -> bool:
    """Whether an array has so many axes before those of an image."""
    shape: list[int] = list(getattr(item, "shape", ()))
    return len(shape) > axes + 2 or (len(shape) == axes + 2 and shape[-1] > 4)
