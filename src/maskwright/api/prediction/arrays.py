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
def as_files(items: list[Any], takes: int | None) -> Iterator[list[Path]]:
    """Write arrays and PIL images to temporary TIFFs, and yield their paths. `takes` is as for
    `from_array`."""
    if any(isinstance(item, str | os.PathLike) for item in items):
        raise MaskwrightError("The inputs must be all paths or all images held in memory.")
    with TemporaryDirectory(prefix="maskwright-") as folder:
        paths = [Path(folder, f"image_{number:04}.tif") for number in range(len(items))]
        for path, item in zip(paths, items, strict=True):
            is_pil = isinstance(item, Image.Image)
            pixels = from_pil(item) if is_pil else from_array(item, takes, path.stem)
            path.write_bytes(as_tiff(pixels))
        yield paths
