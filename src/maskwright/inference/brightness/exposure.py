"""`Exposure`: a linear change of an image's brightness; and the changes that an image allows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from maskwright.core.images.arrays import Pixels
from maskwright.core.images.resampling import Size, Window, around, resample
from maskwright.core.preprocessing import BRIGHTNESS_LIMITS, Preprocessing
from maskwright.inference.brightness.levels import Levels, levels_of

ALIKE = 0.2
"""The misfit up to which levels are a training image's: about what colour jitter covers."""
_MOST_NOISE, _MOST_NOISE_ALONE = 0.04, 0.02
"""Of the range of brightness: what a gain may make of an image's noise, and of a blank one's."""
_BIT_DEPTHS = (8, 10, 12, 14, 16)
_MOST_HOT = 0.01
"""A larger share of pixels at the limit belongs to something in the scene."""
_MOST_SHRUNK_AS_FLOATS = 16
"""In area. A huge image that is shrunk whole has no room for a copy in floats."""


@dataclass(frozen=True)
class Exposure:
    """A correction of brightness, given by the values in each channel that count as black and as
    white.

    Args:
        gain: how many times this raises the image's contrast.
        is_held_back: the image needs more gain than its noise allows.
        colours: for a grey image and a model of colour ones, `Appearance.colours`.
    """

    black: tuple[float, ...]
    white: tuple[float, ...]
    gain: float
    is_held_back: bool = False
    colours: tuple[tuple[float, ...], ...] = ()

    @property
    def value_range(self) -> list[list[float]]:
        """The black and white values, in the form of an entry of `Preprocessing.ranges`."""
        return [list(self.black), list(self.white)]

    def brightness(self, pixels: Pixels, window: Window, size: Size) -> tuple[Pixels, Window]:
        """Apply the exposure to the pixels around a window that will be resized to `size`.

        Returns values of about 0 to 1, and the window's place in them.
        """
        part, window = around(pixels, size, window)
        if math.prod(part.shape[:2]) > _MOST_SHRUNK_AS_FLOATS * math.prod(size):
            half_way = 2 * size[0], 2 * size[1]
            part, window = resample(part, half_way, window), (0, 0, *half_way)
        black, white = np.array(self.value_range, np.float32)
        values = ((part - black) / (white - black)).clip(*BRIGHTNESS_LIMITS)
        _remove_hot_pixels(values)
        if self.colours:
            grey, steps = values.mean(2), np.linspace(0, 1, len(self.colours))
            planes = [np.interp(grey, steps, each) for each in zip(*self.colours, strict=True)]
            values = np.dstack(planes).astype(np.float32)
        return values, window


def _remove_hot_pixels(values: Pixels) -> None:
    """Give each lone pixel that a gain has driven to the limit its brightest neighbour's value.

    Otherwise it outshines all that training showed, and is taken for a small object.
    """
    ys, xs, channels = np.nonzero(values >= BRIGHTNESS_LIMITS[1])
    if not 0 < len(ys) <= _MOST_HOT * values.size:
        return
    padded = np.pad(values, ((1, 1), (1, 1), (0, 0)), "reflect")
    ring = [padded[ys + y, xs + x, channels] for y, x in np.ndindex(3, 3) if (y, x) != (1, 1)]
    is_lone = (brightest := np.max(ring, 0)) <= 1
    values[ys[is_lone], xs[is_lone], channels[is_lone]] = brightest[is_lone]


class Tones(NamedTuple):
    """All that an image's exposure is chosen by: its pixel type, its levels as `Corrections` has
    them, and whether it is grey."""

    dtype: str
    levels: Levels
    is_grey: bool

    @classmethod
    def of(cls, steps: Preprocessing, pixels: Pixels) -> "Tones":
        value_range = steps.range_of(_range_type(steps, pixels.dtype)).astype(np.float64)
        step = max(min(pixels.shape[:2]) // 64, 1)
        is_grey = not np.ptp(pixels[::step, ::step], axis=2).any()
        return cls(pixels.dtype.name, levels_of(pixels, value_range), is_grey)


def _range_type(steps: Preprocessing, dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The pixel type whose range the model applies to pixels of this type."""
    return dtype if steps.knows(dtype) else np.dtype(min(steps.ranges, default="uint8"))


class Corrections:
    """Makes exposures for one image, with no more gain than its noise allows.

    Attributes:
        levels: the image's, in the model's range for its pixel type or else for another type.
        zero: the brightness that the file's value 0 has in that range.
    """

    def __init__(self, steps: Preprocessing, tones: Tones, trained: list[Levels]) -> None:
        dtype = np.dtype(tones.dtype)
        self.is_known_type, kind = steps.knows(dtype), _range_type(steps, dtype)
        self._range = steps.range_of(kind).astype(np.float64)
        self.zero = float(np.mean(-self._range[0] / (self._range[1] - self._range[0])))
        self._full_range = 1 if kind.kind == "f" else np.iinfo(kind).max
        self._is_whole_numbers = dtype.kind != "f"
        self.levels = tones.levels
        # Enlarged noise passes for objects.
        most_noise = max([_MOST_NOISE, *(2 * each.noise for each in trained)])
        self._most_gain = max(most_noise / max(self.levels.noise, 1e-12), 1)

    def levels_after(self, exposure: Exposure | None) -> Levels:
        """The levels that the image has once the exposure is applied."""
        if exposure is None:
            return self.levels
        low, span = self._range[0], np.subtract(exposure.white, exposure.black)
        return self.levels.mapped(exposure.gain, float(np.mean((low - exposure.black) / span)))

    def filling_the_range(self) -> Iterator[Exposure]:
        """Yield the exposures that put the image's peak in the upper half of the range, or in the
        quarter below."""
        levels = self.levels
        has_offset = abs(self.zero) > ALIKE
        for pivot in (0.0, self.zero)[: 1 + has_offset]:
            if levels.peak > pivot and pivot < 1:
                gain = 2.0 ** math.floor(math.log2(1.1 * (1 - pivot) / (levels.peak - pivot)))
                for each in (gain, gain / 2)[: 2 - has_offset]:
                    if each != 1 or not self.is_known_type:
                        yield self.with_gain(each, pivot)
        if has_offset or not self.is_known_type:
            yield from (self.stretched(0, peak) for peak in (0.8, 0.4))

    def of_bit_depth(self) -> Exposure:
        """Guess an exposure from the bit depth that the image seems to use, for a pixel type that
        training never met."""
        peak = (self.levels.peak - self.zero) * float(np.mean(self._range[1] - self._range[0]))
        whites = [1] * (not self._is_whole_numbers) + [255 << (n - 8) for n in _BIT_DEPTHS]
        white = next((each for each in whites if peak < 1.01 * each), peak)
        # NumPy's arithmetic changes only the type; a conversion scales to the type's full range.
        gains = [1.0, self._full_range / white, float(np.mean(self._range[1])) / white]
        peaks = (self.zero + gain * (self.levels.peak - self.zero) for gain in gains)
        gain = next(
            (g for g, shown in zip(gains, peaks, strict=True) if 0.05 < shown < 2), gains[2]
        )
        if self.levels.is_blank and self.levels.noise:
            gain = min(gain, _MOST_NOISE_ALONE / self.levels.noise)
        low, high = self._range / gain
        return Exposure(tuple(low.tolist()), tuple(high.tolist()), gain)

    def stretched(self, dark: float, peak: float) -> Exposure:
        """The exposure that brings the image's dark level and its peak to these brightnesses."""
        wanted = max(peak - dark, 1e-6) / max(self.levels.peak - self.levels.dark, 1e-12)
        gain, span = min(wanted, self._most_gain), self._range[1] - self._range[0]
        black = self._range[0] + span * (self.levels.dark - dark / gain)
        white = black + span / gain
        return Exposure(tuple(black.tolist()), tuple(white.tolist()), gain, gain < wanted / 1.25)

    def with_gain(self, wanted: float, pivot: float) -> Exposure:
        """The exposure that applies a gain about `pivot`: the model's black, or the file's 0."""
        gain, fixed = min(wanted, self._most_gain), 0 if pivot else self._range[0]
        black, white = fixed + (self._range - fixed) / gain
        return Exposure(tuple(black.tolist()), tuple(white.tolist()), gain, gain < wanted / 1.25)
