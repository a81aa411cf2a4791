"""Resizing and normalising decoded pixels into a network's input."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from maskwright.core.errors import MaskwrightError
from maskwright.core.images.arrays import Pixels, pixel_type
from maskwright.core.images.resampling import Size, Window, resample

IMAGENET_MEAN, IMAGENET_STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
BRIGHTNESS_LIMITS = (-1, 4)
_ROWS_AT_ONCE = 256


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
    ranges: dict[str, list[list[float]]] = field(default_factory=dict)
    """For each pixel type met in training, the values by channel that become 0, and 1."""
    mean: list[float] = field(default_factory=IMAGENET_MEAN.copy)
    std: list[float] = field(default_factory=IMAGENET_STD.copy)
    is_kept_in_fine_tuning: ClassVar[bool] = False
    """Whether fine-tuning keeps this scale, because the model's anchors were chosen for it."""

    def factor(self, size: Size) -> float:
        """The factor by which an image of this size is scaled."""
        return self.image_size / max(size) if self.image_size else self.scale

    def scaled(self, size: Size, zoom: float = 1.0) -> Size:
        """The size at which the network sees an image of this size, times `zoom`."""
        factor = self.factor(size) * zoom
        return max(self.whole(size[0] * factor), 1), max(self.whole(size[1] * factor), 1)

    def whole(self, length: float) -> int:
        """Round a scaled length to whole pixels."""
        return round(length)

    def nominal_sizes(
        self, sizes: NDArray[np.int64], pixel_metres: NDArray[np.float64]
    ) -> NDArray[np.int64]:
        """Convert (N, 2) image sizes to what they would be at the training images' pixel size.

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
        """Resize and normalise an image, or a window on it, for the network."""
        return self.standardised(self.brightness(resample(pixels, size, window)))

    def require_channels(self, pixels: Pixels, name: str) -> None:
        """Refuse an image whose number of channels the model can't take."""
        have, need = pixels.shape[2], len(self.mean)
        if have != need and (have, need) != (1, 3):
            raise MaskwrightError(
                f"{name} has {have} channels, but the model takes {need}; "
                "pick the right ones with --channels."
            )

    def fit_channels(self, pixels: Pixels, name: str) -> Pixels:
        """Drop the alpha of eight-bit RGBA, and refuse an image with the wrong number of
        channels."""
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
        """For a pixel type, the values by channel that are mapped to 0, and those mapped to 1."""
        full = np.iinfo(kind).max if kind.kind in "iu" else 1
        return np.array(self._stored_range(kind) or [[0], [full]], np.float32)

    def brightness(self, pixels: Pixels) -> NDArray[np.float32]:
        """Map the pixels to about 0 to 1, by the stored range and not by the image's own."""
        low, high = self.range_of(pixels.dtype)
        values = _rescaled(pixels, low, high - low)
        # A hot or undefined pixel must not swamp the network.
        return (
            values if pixels.dtype == np.uint8 else np.nan_to_num(values).clip(*BRIGHTNESS_LIMITS)
        )

    def standardised(self, brightness: NDArray[np.float32]) -> NDArray[np.float32]:
        """Subtract the mean and divide by the deviation. Grey is repeated over the channels."""
        mean, std = np.array([self.mean, self.std], np.float32)
        return _rescaled(brightness, mean, std)


def _rescaled(pixels: Pixels, zero: Pixels, unit: Pixels) -> Pixels:
    """Compute (pixels - zero) / unit by channel, along whole rows, since NumPy is slow on a short
    axis."""
    if pixels.ndim != 3 or 1 in (pixels.shape[2], len(zero)):
        return (pixels.astype(np.float32) - zero) / unit
    values, across = pixels.astype(np.float32, order="C"), (pixels.shape[1], 1)
    values -= np.tile(zero, across)
    values /= np.tile(unit, across)
    return values


def for_display(pixels: Pixels) -> NDArray[np.uint8]:
    """Convert any image to eight-bit RGB for viewing. Deeper images are contrast-stretched."""
    pixels = np.atleast_3d(pixels)[..., :3]
    if pixels.dtype != np.uint8:
        low, high = extremes(pixels, (0.1, 99.9)).astype(np.float32)
        span = np.where(high > low, high - low, 1)
        deep, pixels = pixels, np.empty(pixels.shape, np.uint8)
        for top in range(0, len(deep), _ROWS_AT_ONCE):  # a huge image has no room for float copies
            band = slice(top, top + _ROWS_AT_ONCE)
            pixels[band] = np.nan_to_num((deep[band] - low) / span).clip(0, 1) * 255
    return pixels if pixels.shape[2] == 3 else pixels[..., [0, -1, 0]]


def extremes(pixels: Pixels, percentiles: Sequence[float]) -> Pixels:
    """Estimate each channel's percentiles from about a million pixels, as (percentiles,
    channels)."""
    step = max(math.isqrt(pixels.shape[0] * pixels.shape[1]) // 1000, 1)
    finite = np.nan_to_num(pixels[::step, ::step], posinf=0, neginf=0)
    return np.percentile(finite, percentiles, axis=(0, 1))
