"""An image's grey levels, its noise, and whether it shows anything but noise."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from maskwright.core.images.arrays import Pixels

_SAMPLES = 1 << 16
_PERCENTILES = (2, 50, 99.5, 99.98)
_REACH = 2
"""In pixels. Compression and demosaicing spread noise to the next pixel, but hardly to this one."""
_RING = _REACH * np.array([(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x]).T[..., None]
_TAIL = 1 / 2000
_SHADING_DEGREE = 4
_BLOCK = 6
_LEAST_STRUCTURE = 0.3
_FLAT, _FLOAT_STEP = 1e-4, 1e-6


class Levels(NamedTuple):
    """Statistics of an image's brightness, which is the mean over its channels.

    Args:
        dark: the 2nd percentile.
        median: usually the background.
        bright: the 99.5th percentile, which a speck of dirt doesn't move.
        peak: the brightest but for hot pixels, which even one small object reaches.
        noise: the deviation of fine grain.
        structure: how far the surroundings of the most extreme pixels share their deviation from
            the shading, or how patchy the grain is. It is near 0 for noise, at any gain.
    """

    dark: float
    median: float
    bright: float
    peak: float
    noise: float
    structure: float

    @property
    def is_blank(self) -> bool:
        """Whether the image shows nothing but noise."""
        return self.structure < _LEAST_STRUCTURE

    @property
    def is_flat(self) -> bool:
        """Whether it lacks even noise, as a black or saturated frame does."""
        return self.is_blank and self.noise < _FLAT

    def mapped(self, gain: float, offset: float = 0.0) -> "Levels":
        """Return the levels that the image has after its brightness is multiplied by `gain` and
        `offset` is added."""
        dark, median, bright, peak = (gain * level + offset for level in self[:4])
        return Levels(dark, median, bright, peak, gain * self.noise, self.structure)


def levels_of(pixels: Pixels, value_range: NDArray[np.floating]) -> Levels:
    """Measure an image's grey levels, noise and structure, from an even sample of its pixels.

    `value_range` has the values that count as 0 and as 1.
    """
    height, width, channels = pixels.shape
    step = math.isqrt(height * width // _SAMPLES) | 1  # odd, so as not to fall in with a pattern
    values = pixels[::step, ::step]
    ends = np.broadcast_to(value_range, (2, max(channels, value_range.shape[1])))[:, :channels]
    low, high = ends.astype(np.float64)
    weights = 1 / ((high - low) * channels)

    def brightness(some: Pixels) -> NDArray[np.float64]:
        return (some.reshape(-1, channels) @ weights).reshape(some.shape[:-1]) - low @ weights

    sample = brightness(values)
    dark, median, bright, peak = np.percentile(sample, _PERCENTILES).tolist()
    beside = brightness(pixels[:: 2 * step, 1 :: 2 * step])
    grain = abs(beside - sample[::2, ::2][:, : beside.shape[1]])
    noise = 0.89 * float(grain.mean()) if grain.size else 0.0  # exact for normal noise

    # Rounding and compression leave a flat frame with patches that differ by a level or two.
    level = float(weights.min()) * channels  # A constant channel's range is a single level.
    if pixels.dtype.kind == "f":
        level = _FLOAT_STEP * abs(median + float(low @ weights))
    structure = _patchiness(grain) if noise > level / 4 else 0.0
    shading = _shading(sample)
    heights, count = (sample - shading).ravel(), max(int(_TAIL * sample.size), min(8, sample.size))
    order = np.argpartition(heights, [count - 1, -count])
    for tail in (order[:count], order[-count:]):
        if abs(own := float(heights[tail].mean())) > 2 * level:
            rows, columns = (step * place for place in np.divmod(tail, sample.shape[1]))
            ring = (rows + _RING[0]).clip(0, height - 1), (columns + _RING[1]).clip(0, width - 1)
            shares = (brightness(pixels[ring]) - shading.ravel()[tail]) / own
            # The likest half of the ring, since an object may be thin or end beside the pixel.
            likest = np.sort(shares, 0)[len(shares) // 2 :].mean()
            structure = max(structure, float(likest - 0.75 * noise / abs(own)))  # less chance
    return Levels(dark, median, bright, peak, noise, structure)


def _shading(sample: NDArray[np.float64]) -> NDArray[np.float64]:
    """Estimate uneven lighting, as the polynomial surface that fits the brightness best."""
    down, across = (
        np.linalg.qr(np.vander(np.linspace(-1, 1, side), min(_SHADING_DEGREE + 1, side)))[0]
        for side in sample.shape
    )
    return down @ (down.T @ sample @ across) @ across.T


def _patchiness(grain: NDArray[np.float64]) -> float:
    """How much the grain varies from region to region, as a fine texture does and noise doesn't."""
    rows, columns = (side // _BLOCK for side in grain.shape)
    if min(rows, columns) < 4 or not grain.any():
        return 0.0
    whole = grain[: rows * _BLOCK, : columns * _BLOCK]
    blocks = whole.reshape(rows, _BLOCK, columns, _BLOCK).mean((1, 3)) / grain.mean() - 1
    # Chance makes blocks differ too, but doesn't make neighbours differ alike.
    shared = (blocks[1:] * blocks[:-1]).mean() + (blocks[:, 1:] * blocks[:, :-1]).mean()
    return math.sqrt(max(shared, 0))
