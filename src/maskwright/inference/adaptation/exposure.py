"""Undoing a dimmer lamp, another gain or another bit depth.

An image is left as it is if its levels are those of some training image. Otherwise it is given
the gain that makes them so, if there is one. A frame that holds only noise is never stretched.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from maskwright.core.images.resampling import around, resample
from maskwright.core.preprocessing import BRIGHTNESS_LIMITS, Pixels, Size, Window
from maskwright.inference.adaptation.levels import Levels, levels_of
from maskwright.models.model_file import ModelCard

_ALIKE = 0.2
"""The misfit up to which levels are a training image's: about what colour jitter covers."""
_GAINS = 2 ** np.arange(-20, 20, 1 / 8)
_MOST_NOISE, _MOST_NOISE_ALONE = 0.04, 0.02
"""Of the range of brightness: what a gain may make of an image's noise, and of a blank one's."""
_BIT_DEPTHS = (8, 10, 12, 14, 16)
_DIM = 1 / 3
_MOST_SHRUNK_AS_FLOATS = 16
"""In area. A huge image that is shrunk whole has no room for a copy in floats."""


@dataclass(frozen=True)
class Exposure:
    """The values, by channel, that count as black and as white.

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
        """As an entry of `Preprocessing.ranges`."""
        return [list(self.black), list(self.white)]

    def brightness(self, pixels: Pixels, window: Window, size: Size) -> tuple[Pixels, Window]:
        """Values of about 0 to 1 around a window that will become `size`, and its place there."""
        part, window = around(pixels, size, window)
        if math.prod(part.shape[:2]) > _MOST_SHRUNK_AS_FLOATS * math.prod(size):
            half_way = 2 * size[0], 2 * size[1]
            part, window = resample(part, half_way, window), (0, 0, *half_way)
        black, white = np.array(self.value_range, np.float32)
        values = ((part - black) / (white - black)).clip(*BRIGHTNESS_LIMITS)
        if self.colours:
            grey, steps = values.mean(2), np.linspace(0, 1, len(self.colours))
            planes = [np.interp(grey, steps, each) for each in zip(*self.colours, strict=True)]
            values = np.dstack(planes).astype(np.float32)
        return values, window


class ExposureMeter:
    """Compares one image's levels with those of a model's training images.

    Attributes:
        levels: the image's, in the model's range for its pixel type or else for another type.
        correction: the exposure that suits it, or None if it is right as it is.
        is_in_doubt: the levels look wrong, but only the network can tell: the model has stored
            none to compare them with.
    """

    def __init__(self, card: ModelCard, pixels: Pixels) -> None:
        steps = card.preprocessing
        self._is_known_type = steps.knows(pixels.dtype)
        kind = pixels.dtype if self._is_known_type else np.dtype(min(steps.ranges, default="uint8"))
        self._range = steps.range_of(kind).astype(np.float64)
        self._zero = float(np.mean(-self._range[0] / (self._range[1] - self._range[0])))
        self._full_range = 1 if kind.kind == "f" else np.iinfo(kind).max
        self._is_whole_numbers = pixels.dtype.kind != "f"
        self.levels = levels = levels_of(pixels, self._range)
        self._trained = [Levels(*row) for row in card.appearance.levels] if card.appearance else []
        self.correction = self._matched() if self._trained and not levels.is_blank else None
        if not self._is_known_type and not self.correction:
            self.correction = self._of_bit_depth()
        if card.appearance and card.appearance.colours and _is_grey(pixels) and not levels.is_blank:
            colours = tuple(map(tuple, card.appearance.colours))
            self.correction = replace(self.correction or self._with_gain(1, 0), colours=colours)
        self.is_in_doubt = not (self._trained or levels.is_blank or self._is_usual(self.correction))
        # To a model that learnt from empty images, faint marks on a dark ground are a sound part.
        is_sound = (
            card.reading.get("unlabelled") == "empty" and 0 <= 4 * levels.median < levels.peak < 1
        )
        self.is_in_doubt &= not (card.is_imported or is_sound)
        if self.is_in_doubt and not -0.25 < self.corrected_levels(self.correction).median < 1.25:
            self.correction = next(filter(self._is_usual, self._filling_the_range()), None)

    def corrected_levels(self, exposure: Exposure | None) -> Levels:
        if exposure is None:
            return self.levels
        low, span = self._range[0], np.subtract(exposure.white, exposure.black)
        return self.levels.mapped(exposure.gain, float(np.mean((low - exposure.black) / span)))

    @property
    def is_negative(self) -> bool:
        """Whether inverting the image gives it training's levels, where no mere gain does."""
        if not (self._trained and self._is_known_type):
            return False
        own, trained = self.levels, np.array(self._trained)
        if _misfits(np.array(own[:4]), trained).min() <= _ALIKE:
            return False
        gain = self.correction.gain if self.correction else 1
        medians, contrasts = trained[:, 1], trained[:, 2] - trained[:, 0]

        def is_usual(median: float, contrast: float) -> bool:
            has_median = medians.min() - _ALIKE / 4 < median < medians.max() + _ALIKE / 4
            return bool(has_median and contrasts.min() / 1.25 < contrast < contrasts.max() * 1.15)

        # A gain changes the contrast along with the background, and inverting doesn't.
        contrast = own.bright - own.dark
        gained = (pivot + gain * (own.median - pivot) for pivot in (0, self._zero))
        is_gain = any(is_usual(median, gain * contrast) for median in gained)
        return is_usual(1 - own.median, contrast) and not (
            is_gain or is_usual(own.median, contrast)
        )

    def is_like_a_blank_training_image(self, exposure: Exposure | None) -> bool:
        own = self.corrected_levels(exposure)
        return any(
            each.is_blank and each.is_flat == own.is_flat and abs(each.median - own.median) < _ALIKE
            for each in self._trained
        )

    def alternatives(self) -> list[Exposure | None]:
        """The exposures that are worth showing to the network if it doesn't know the image."""
        if self.levels.is_blank:
            return []
        plain: list[Exposure | None] = [None] * self._is_known_type
        if self._trained:
            return plain
        return list(dict.fromkeys([*plain, *self._filling_the_range()]))

    def _is_usual(self, exposure: Exposure | None) -> bool:
        """Whether the levels fill a good part of the range, as most training images' do."""
        shown = self.corrected_levels(exposure)
        return shown.peak > _DIM and -0.03 < shown.median < 1.25 and shown.bright < 2

    def _filling_the_range(self) -> Iterator[Exposure]:
        """Those that put the peak into the upper half of the range, or the quarter below that."""
        levels = self.levels
        has_offset = abs(self._zero) > _ALIKE
        for pivot in (0.0, self._zero)[: 1 + has_offset]:
            if levels.peak > pivot and pivot < 1:
                gain = 2.0 ** math.floor(math.log2(1.1 * (1 - pivot) / (levels.peak - pivot)))
                for each in (gain, gain / 2)[: 2 - has_offset]:
                    if each != 1 or not self._is_known_type:
                        yield self._with_gain(each, pivot)
        if has_offset or not self._is_known_type:
            yield from (self._stretched(0, peak) for peak in (0.8, 0.4))

    def _matched(self) -> Exposure | None:
        """The simplest change that gives the image a training image's levels."""
        trained = np.array([each for each in self._trained if not each.is_blank] or self._trained)
        own = np.array(self.levels[:4])
        if (as_it_is := _misfits(own, trained).min()) <= _ALIKE:
            return None if self._is_known_type else self._with_gain(1, 0)
        wanted = min(_ALIKE, as_it_is / 2)
        # A gain acts on the file's values; a lamp leaves the camera's offset where it was.
        for pivot in dict.fromkeys((self._zero, 0.0)):
            misfits = _misfits(pivot + _GAINS[:, None] * (own - pivot), trained)
            if (fits := misfits.min(0) <= min(wanted, misfits.min() + _ALIKE / 4)).any():
                gain = float(np.quantile(_GAINS[misfits.argmin(0)[fits]], 0.5, method="lower"))
                # A whole power of two restores the very values where only the bit depth changed.
                whole = round(math.log2(gain))
                if misfits[np.searchsorted(_GAINS, 2.0**whole)].min() <= misfits.min() + _ALIKE / 4:
                    gain = 2.0**whole
                return self._with_gain(gain, pivot)
        # With the usual background, a low contrast means other objects, or none.
        if _ground_misfits(own, trained).min() > _ALIKE:
            stretches = [self._stretched(dark, peak) for dark, peak in trained[:, [0, 3]].tolist()]
            fitting = [
                each
                for each, (dark, median, _, peak, *_) in zip(stretches, trained, strict=True)
                if abs(self._place_of_median - (median - dark) / _size(peak - dark)) < _ALIKE
            ]
            if fitting:
                return sorted(fitting, key=lambda each: each.gain)[len(fitting) // 2]
        return None

    @property
    def _place_of_median(self) -> float:
        """From 0 at the dark level to 1 at the peak. No change of exposure moves it."""
        dark, median, _, peak = self.levels[:4]
        return (median - dark) / max(peak - dark, 1e-12)

    def _of_bit_depth(self) -> Exposure:
        """For a pixel type that training never met: the range of values that it seems to use."""
        peak = (self.levels.peak - self._zero) * float(np.mean(self._range[1] - self._range[0]))
        whites = [1] * (not self._is_whole_numbers) + [255 << (n - 8) for n in _BIT_DEPTHS]
        white = next((each for each in whites if peak < 1.01 * each), peak)
        # NumPy's arithmetic changes only the type; a conversion scales to the type's full range.
        gains = [1.0, self._full_range / white, float(np.mean(self._range[1])) / white]
        peaks = (self._zero + gain * (self.levels.peak - self._zero) for gain in gains)
        gain = next(
            (g for g, shown in zip(gains, peaks, strict=True) if 0.05 < shown < 2), gains[2]
        )
        if self.levels.is_blank and self.levels.noise:
            gain = min(gain, _MOST_NOISE_ALONE / self.levels.noise)
        low, high = self._range / gain
        return Exposure(tuple(low.tolist()), tuple(high.tolist()), gain)

    def _stretched(self, dark: float, peak: float) -> Exposure:
        """The one that brings the image's dark level and its peak to these."""
        gain = max(peak - dark, 1e-6) / max(self.levels.peak - self.levels.dark, 1e-12)
        allowed = self._allowed(gain)
        low, span = self._range[0], self._range[1] - self._range[0]
        black = low + span * (self.levels.dark - dark / allowed)
        white = black + span / allowed
        return Exposure(
            tuple(black.tolist()), tuple(white.tolist()), allowed, allowed < gain / 1.25
        )

    def _with_gain(self, gain: float, pivot: float) -> Exposure:
        """A gain that leaves the brightness `pivot` alone: the model's black, or the file's 0."""
        allowed = self._allowed(gain)
        fixed = 0 if pivot else self._range[0]
        black, white = fixed + (self._range - fixed) / allowed
        return Exposure(
            tuple(black.tolist()), tuple(white.tolist()), allowed, allowed < gain / 1.25
        )

    def _allowed(self, gain: float) -> float:
        """No more than keeps the noise within bounds, since enlarged noise passes for objects."""
        most = max([_MOST_NOISE, *(2 * each.noise for each in self._trained)])
        return min(gain, max(most / max(self.levels.noise, 1e-12), 1))


def _is_grey(pixels: Pixels) -> bool:
    step = max(min(pixels.shape[:2]) // 64, 1)
    return not np.ptp(pixels[::step, ::step], axis=2).any()


def _misfits(own: NDArray[np.float64], trained: NDArray[np.float64]) -> NDArray[np.float64]:
    """(..., trained): how far (..., 4) levels lie from each training image's, as a share of those.

    A speck may be brighter than any object, so the training image's peak may lie anywhere from
    `bright` to `peak`.
    """
    bright, peak = own[..., [2]], own[..., [3]]
    of_white = abs(trained[:, 3] - trained[:, 3].clip(bright, peak)) / _size(trained[:, 3])
    return np.maximum(of_white, _ground_misfits(own, trained))


def _ground_misfits(own: NDArray[np.float64], trained: NDArray[np.float64]) -> NDArray[np.float64]:
    """The same for the background alone. Crowded bright objects may have raised the median."""
    dark, median, peak = trained[:, 0], trained[:, 1], trained[:, 3]
    is_dark_field = median - dark < (peak - dark) / 4
    lowest = np.where(is_dark_field, own[..., [0]], own[..., [1]])
    return abs(median - median.clip(lowest, own[..., [1]])) / _size(abs(median) + abs(peak) / 4)


def _size(levels: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.maximum(abs(levels), 1e-6)
