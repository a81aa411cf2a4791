"""Resizing and normalising decoded pixels into a network's input."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import product
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from maskwright.core.errors import MaskwrightError
from maskwright.core.images.arrays import Pixels as Pixels
from maskwright.core.images.arrays import pixel_type
from maskwright.core.images.resampling import Size as Size
from maskwright.core.images.resampling import Window as Window
from maskwright.core.images.resampling import resample as resample

IMAGENET_MEAN, IMAGENET_STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
BRIGHTNESS_LIMITS = (-1, 4)
TRUNCATION_SLACK = 1e-5
"""Of the full range: what is this near below a whole value was only put there by rounding."""
_ROWS_AT_ONCE = 256
_ROUNDINGS: dict[str | None, Callable[[float], int]] = {
    "matterport": round,
    "detectron2": lambda length: int(length + 0.5),
}


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """A model's resizing and normalisation. Decided on the training set, and stored with it."""

    image_size: int | None = None
    """The longer side that every image is brought to; or else every image is scaled by `scale`."""
    scale: float = 1.0
    typical_side: float | None = None
    """The median longer side of the training images, which with `image_size` scales a slide."""
    pixel_metres: list[float] | None = None
    """The width and height of a training image's pixel. An image that states another pixel size
    is resampled to this one, besides any other scaling."""
    shorter_side: int | None = None
    """torchvision's rule: the shorter side is brought to this unless the longer would then exceed
    `image_size`, and lengths are rounded down."""
    antialias: bool = True
    """Without it, a new pixel is read from the four nearest ones alone, and is not rounded."""
    toolkit: Literal["matterport", "detectron2"] | None = None
    """Whose resizing an imported model needs. detectron2's is torchvision's, but rounds halves up.
    matterport's enlarges by `scale`, or more to reach `shorter_side`, within `image_size`; it reads
    black beyond the border, and rounds values down."""
    ranges: dict[str, list[list[float]]] = field(default_factory=dict)
    """For each pixel type met in training, the values by channel that become 0, and 1."""
    mean: list[float] = field(default_factory=IMAGENET_MEAN.copy)
    std: list[float] = field(default_factory=IMAGENET_STD.copy)

    def factor(self, size: Size) -> float:
        if self.toolkit == "matterport":
            factor = max(self.scale, (self.shorter_side or 0) / min(size))
            fits = not self.image_size or round(max(size) * factor) <= self.image_size
            return factor if fits else (self.image_size or 0) / max(size)
        factor = self.image_size / max(size) if self.image_size else self.scale
        return min(factor, self.shorter_side / min(size)) if self.shorter_side else factor

    def scaled(self, size: Size, zoom: float = 1.0) -> Size:
        factor = self.factor(size) * zoom
        whole = _ROUNDINGS.get(self.toolkit, math.floor if self.shorter_side else round)
        return max(whole(size[0] * factor), 1), max(whole(size[1] * factor), 1)

    def nominal_sizes(
        self, sizes: NDArray[np.int64], pixel_metres: NDArray[np.float64]
    ) -> NDArray[np.int64]:
        """(N, 2) image sizes, counted in pixels as large as the training images' own.

        Args:
            pixel_metres: (N, 2) the images' pixel sizes, or NaN where they are unknown.
        """
        if not self.pixel_metres:
            return sizes
        ratios = np.nan_to_num(pixel_metres / self.pixel_metres, nan=1)
        return np.maximum((sizes * ratios).round(), 1).astype(np.int64)

    def network_input(
        self, pixels: Pixels, size: Size, window: Window | None = None
    ) -> NDArray[np.float32]:
        """The image, or a window on it, as the network is shown it in prediction."""
        if self.antialias:
            return self.standardised(self.brightness(resample(pixels, size, window)))
        height, width = pixels.shape[:2]
        x0, y0, x1, y1 = window or (0, 0, width, height)
        corners = product(_neighbours(y0, y1, size[1], height), _neighbours(x0, x1, size[0], width))
        parts = (
            self.brightness(pixels[np.ix_(rows, columns)]) * np.outer(down, across)[..., None]
            for (rows, down), (columns, across) in corners
        )
        values = reduce(np.add, parts)
        if self.toolkit == "matterport":
            inside = np.outer(_inside(y0, y1, size[1], height), _inside(x0, x1, size[0], width))
            darkest = self.brightness(pixels.min(keepdims=True))
            values = np.maximum(values * inside[..., None], darkest)
            if pixels.dtype.kind != "f":
                levels = self.range_of(pixels.dtype)[1]
                values = np.floor((values + TRUNCATION_SLACK) * levels) / levels
        return self.standardised(values)

    def require_channels(self, pixels: Pixels, name: str) -> None:
        have, need = pixels.shape[2], len(self.mean)
        if have != need and (have, need) != (1, 3):
            raise MaskwrightError(
                f"{name} has {have} channels, but the model takes {need}; "
                "pick the right ones with --channels."
            )

    def fit_channels(self, pixels: Pixels, name: str) -> Pixels:
        """The channels that the model takes: all of them, but for the alpha of eight-bit RGBA."""
        if pixels.dtype == np.uint8 and (pixels.shape[2], len(self.mean)) == (4, 3):
            return np.ascontiguousarray(pixels[..., :3])
        self.require_channels(pixels, name)
        return pixels

    def knows(self, kind: np.dtype[Any]) -> bool:
        """Whether training met pixels of this type."""
        return self._stored_range(kind) is not None

    def _stored_range(self, kind: np.dtype[Any]) -> list[list[float]] | None:
        # A model may name a type that it met in memory, such as float64, which is read as float32.
        alike = (span for name, span in self.ranges.items() if pixel_type(np.dtype(name)) == kind)
        return self.ranges.get(kind.name) or next(alike, None)

    def range_of(self, kind: np.dtype[Any]) -> NDArray[np.float32]:
        """The values by channel that become 0, and those that become 1."""
        full = np.iinfo(kind).max if kind.kind in "iu" else 1
        return np.array(self._stored_range(kind) or [[0], [full]], np.float32)

    def brightness(self, pixels: Pixels) -> NDArray[np.float32]:
        """Values of about 0 to 1, by a rule that doesn't depend on the image."""
        low, high = self.range_of(pixels.dtype)
        values = _rescaled(pixels, low, high - low)
        # A hot or undefined pixel must not swamp the network.
        return (
            values if pixels.dtype == np.uint8 else np.nan_to_num(values).clip(*BRIGHTNESS_LIMITS)
        )

    def standardised(self, brightness: NDArray[np.float32]) -> NDArray[np.float32]:
        """Grey is repeated over the channels."""
        mean, std = np.array([self.mean, self.std], np.float32)
        return _rescaled(brightness, mean, std)


def _rescaled(pixels: Pixels, zero: Pixels, unit: Pixels) -> Pixels:
    """(pixels - zero) / unit, by channel. NumPy is slow along an axis as short as the channels'."""
    if pixels.ndim != 3 or 1 in (pixels.shape[2], len(zero)):
        return (pixels.astype(np.float32) - zero) / unit
    values, across = pixels.astype(np.float32, order="C"), (pixels.shape[1], 1)
    values -= np.tile(zero, across)
    values /= np.tile(unit, across)
    return values


def for_display(pixels: Pixels) -> NDArray[np.uint8]:
    """Eight-bit RGB to look at. Deeper images are stretched, which no model ever sees."""
    pixels = np.atleast_3d(pixels)[..., :3]
    if pixels.dtype != np.uint8:
        low, high = extremes(pixels, (0.1, 99.9)).astype(np.float32)
        span = np.where(high > low, high - low, 1)
        deep, pixels = pixels, np.empty(pixels.shape, np.uint8)
        for top in range(0, len(deep), _ROWS_AT_ONCE):  # a huge image has no room for float copies
            band = slice(top, top + _ROWS_AT_ONCE)
            pixels[band] = np.nan_to_num((deep[band] - low) / span).clip(0, 1) * 255
    return pixels if pixels.shape[2] == 3 else pixels[..., [0, -1, 0]]


def _neighbours(start: float, end: float, count: int, length: int) -> list[tuple[Pixels, Pixels]]:
    """Along one axis, the old pixel on either side of each new one, with its weight."""
    places = (start + (np.arange(count) + 0.5) * (end - start) / count - 0.5).clip(0, length - 1)
    before, share = places.astype(int), (places % 1).astype(np.float32)
    return [(before, 1 - share), (np.minimum(before + 1, length - 1), share)]


def _inside(start: float, end: float, count: int, length: int) -> Pixels:
    """Along one axis, the share of each new pixel's weight that lies on the image."""
    places = start + (np.arange(count) + 0.5) * (end - start) / count
    return (np.minimum(places, length - places) + 0.5).clip(0, 1).astype(np.float32)


def extremes(pixels: Pixels, percentiles: Sequence[float]) -> Pixels:
    """(percentiles, channels), from about a million pixels."""
    step = max(math.isqrt(pixels.shape[0] * pixels.shape[1]) // 1000, 1)
    finite = np.nan_to_num(pixels[::step, ::step], posinf=0, neginf=0)
    return np.percentile(finite, percentiles, axis=(0, 1))
