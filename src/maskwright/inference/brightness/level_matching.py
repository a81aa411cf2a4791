"""Comparing an image's grey levels with the `known` ones of a model's training images."""

import math

import numpy as np
from numpy.typing import NDArray

from maskwright.inference.brightness.exposure import ALIKE, Corrections, Exposure
from maskwright.inference.brightness.levels import Levels

_GAINS = 2 ** np.arange(-20, 20, 1 / 8)


def matching_exposure(image: Corrections, known: list[Levels]) -> Exposure | None:
    """Find the simplest exposure that gives the image a training image's levels.

    None if it has them already, or if no exposure does.
    """
    trained = np.array([each for each in known if not each.is_blank] or known)
    own = np.array(image.levels[:4])
    if (as_it_is := _misfits(own, trained).min()) <= ALIKE:
        return None if image.is_known_type else image.with_gain(1, 0)
    wanted = min(ALIKE, as_it_is / 2)
    # A gain acts on the file's values; a lamp leaves the camera's offset where it was.
    for pivot in dict.fromkeys((image.zero, 0.0)):
        misfits = _misfits(pivot + _GAINS[:, None] * (own - pivot), trained)
        if (fits := misfits.min(0) <= min(wanted, misfits.min() + ALIKE / 4)).any():
            gain = float(np.quantile(_GAINS[misfits.argmin(0)[fits]], 0.5, method="lower"))
            # A whole power of two restores the very values where only the bit depth changed.
            whole = round(math.log2(gain))
            if misfits[np.searchsorted(_GAINS, 2.0**whole)].min() <= misfits.min() + ALIKE / 4:
                gain = 2.0**whole
            return image.with_gain(gain, pivot)
    # With the usual background, a low contrast means other objects, or none.
    if _ground_misfits(own, trained).min() > ALIKE:
        # The median's place between the dark level and the peak, which no exposure changes.
        place = (own[1] - own[0]) / max(own[3] - own[0], 1e-12)
        stretches = [image.stretched(dark, peak) for dark, peak in trained[:, [0, 3]].tolist()]
        fitting = [
            each
            for each, (dark, median, _, peak, *_) in zip(stretches, trained, strict=True)
            if abs(place - (median - dark) / _size(peak - dark)) < ALIKE
        ]
        if fitting:
            return sorted(fitting, key=lambda each: each.gain)[len(fitting) // 2]
    return None


def looks_inverted(image: Corrections, known: list[Levels], gain: float) -> bool:
    """Whether inverting the image gives it training's levels, where this gain doesn't."""
    if not (known and image.is_known_type):
        return False
    own, trained = image.levels, np.array(known)
    if _misfits(np.array(own[:4]), trained).min() <= ALIKE:
        return False
    medians, contrasts = trained[:, 1], trained[:, 2] - trained[:, 0]

    def is_usual(median: float, contrast: float) -> bool:
        has_median = medians.min() - ALIKE / 4 < median < medians.max() + ALIKE / 4
        return bool(has_median and contrasts.min() / 1.25 < contrast < contrasts.max() * 1.15)

    # A gain changes the contrast along with the background, and inverting doesn't.
    contrast = own.bright - own.dark
    gained = (pivot + gain * (own.median - pivot) for pivot in (0, image.zero))
    is_gain = any(is_usual(median, gain * contrast) for median in gained)
    return is_usual(1 - own.median, contrast) and not (is_gain or is_usual(own.median, contrast))


def _misfits(own: NDArray[np.float64], trained: NDArray[np.float64]) -> NDArray[np.float64]:
    """Measure how far (..., 4) levels lie from each training image's, relative to those, as (...,
    trained).

    A speck may be brighter than any object, so the training image's peak may lie anywhere from
    `bright` to `peak`.
    """
    bright, peak = own[..., [2]], own[..., [3]]
    of_white = abs(trained[:, 3] - trained[:, 3].clip(bright, peak)) / _size(trained[:, 3])
    return np.maximum(of_white, _ground_misfits(own, trained))


def _ground_misfits(own: NDArray[np.float64], trained: NDArray[np.float64]) -> NDArray[np.float64]:
    """Measure how far the background's level lies from each training image's, relative to that.

    Crowded bright objects may have raised the median.
    """
    dark, median, peak = trained[:, 0], trained[:, 1], trained[:, 3]
    is_dark_field = median - dark < (peak - dark) / 4
    lowest = np.where(is_dark_field, own[..., [0]], own[..., [1]])
    return abs(median - median.clip(lowest, own[..., [1]])) / _size(abs(median) + abs(peak) / 4)


def _size(levels: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.maximum(abs(levels), 1e-6)
