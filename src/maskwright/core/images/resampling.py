"""Resizing pixels of any type and any number of channels."""

import math

import numpy as np
from PIL import Image

from maskwright.core.images.arrays import Pixels

Window = tuple[float, float, float, float]
"""x0, y0, x1, y1 in continuous pixels."""
Size = tuple[int, int]
"""Width and height."""


def around(pixels: Pixels, size: Size, window: Window) -> tuple[Pixels, Window]:
    """Cut out the pixels that resampling a window to `size` reads, with its place in them."""
    x0, y0, x1, y1 = window
    x1, y1 = min(x1, pixels.shape[1]), min(y1, pixels.shape[0])
    reach = math.ceil(max((x1 - x0) / size[0], (y1 - y0) / size[1], 1))
    left, top = max(int(x0) - reach, 0), max(int(y0) - reach, 0)
    part = pixels[top : math.ceil(y1) + reach, left : math.ceil(x1) + reach]
    return part, (x0 - left, y0 - top, x1 - left, y1 - top)


def resample(pixels: Pixels, size: Size, window: Window | None = None) -> Pixels:
    """Resize an image, or a window on it: bilinear, antialiased, and keeping its type."""
    height, width, channels = pixels.shape
    part, box = around(pixels, size, window or (0, 0, width, height))

    def resized(planes: Pixels) -> Pixels:
        return np.asarray(Image.fromarray(planes).resize(size, Image.Resampling.BILINEAR, box))

    if pixels.dtype == np.uint8 and channels == 3:
        return resized(part)
    result = np.dstack([resized(part[..., c].astype(np.float32)) for c in range(channels)])
    return (result if pixels.dtype.kind == "f" else result.round()).astype(pixels.dtype)
