"""Masks that are stored inside annotation files: as run lengths, or as an embedded PNG."""

import io
from collections.abc import Sequence

import numpy as np

from maskwright.core import images
from maskwright.core.labels.masks import Bitmap, RunLengths


def from_runs(counts: Sequence[int], width: int, height: int, by_rows: bool) -> Bitmap:
    """Decode runs of background and object in turn to a mask. What they leave is background."""
    if not (width > 0 and 0 < width * height <= images.MAX_PIXELS):
        raise ValueError(f"its mask's size, {width} x {height}, is past the limits")
    if min(counts, default=0) < 0 or sum(counts) > width * height:
        raise ValueError(f"its runs do not fit in {width} x {height} pixels")
    runs = np.array(counts, np.int64)
    if not by_rows:
        return RunLengths(runs, height, width).bitmap()
    transposed = RunLengths(runs, width, height).bitmap()
    return Bitmap(transposed.pixels.T, transposed.y, transposed.x)


def from_png(content: bytes) -> Bitmap:
    """Decode a PNG to a mask of its opaque pixels or, if all are opaque, its bright ones."""
    try:
        with images.naming("its mask"), images.open_pillow(io.BytesIO(content)) as image:
            is_clear = image.has_transparency_data
            layers = np.asarray(image.convert("RGBA" if is_clear else "RGB"))
    except images.ImageError as error:
        raise ValueError(f"its mask is damaged: {error.cause}") from None
    has_alpha = is_clear and (layers[..., 3].min() < 255 or not layers[..., :3].any())
    values = layers[..., 3] if has_alpha else layers[..., :3].max(2)
    return Bitmap(values > values.max() // 2).trimmed()


def moved(bitmap: Bitmap, x: float, y: float) -> Bitmap:
    """Shift a mask by x and y, rounded to whole pixels."""
    if not max(abs(x), abs(y)) < images.MAX_PIXELS:
        raise ValueError(f"its mask's corner, ({x:g}, {y:g}), is past the limits")
    return Bitmap(bitmap.pixels, bitmap.x + round(x), bitmap.y + round(y))
