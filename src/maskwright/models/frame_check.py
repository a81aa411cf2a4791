"""The check that a frame was lit and in focus, for a model that gives a verdict.

A dead lamp or a smeared lens hides every defect, and so would pass every part. The check needs no
network, and `predict` and an ONNX graph run the same code for it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from maskwright.core.images.arrays import Pixels
from maskwright.core.preprocessing import BRIGHTNESS_LIMITS, Preprocessing
from maskwright.ops import exporting

_FAULTS = "too dark", "too bright", "blank", "more blurred than the training images"
_SAMPLES_ACROSS, _COARSE_STEP = 256, 4
_STRAY_SHARE = 0.02
"""Of the training images, so many at either end may be bad frames themselves."""
_BRIGHTNESS_MARGIN, _CONTRAST_MARGIN, _SHARPNESS_MARGIN = 2.0, 3.0, 1.4
_COARSE_SHARPNESS_MARGIN = 1.25
_BLACK, _WHITE, _FLAT = 0.005, 0.99, 1e-3


@dataclass(frozen=True, kw_only=True)
class FrameLimits:
    """The range of `frame_statistics` within which a frame is trusted.

    The defaults are for a model that has stored none, and refuse only a flat frame.
    """

    darkest: float = BRIGHTNESS_LIMITS[0]
    brightest: float = BRIGHTNESS_LIMITS[1]
    least_contrast: float = _FLAT
    least_sharpness: float = 0.0
    least_coarse_sharpness: float = 0.0
    ample_detail: float = 1e9
    """A frame with more is not blurred. A defect can lower the sharpness, but adds detail."""

    @classmethod
    def around(cls, statistics: Sequence[Tensor]) -> Self:
        """Choose limits that leave a margin around these frames' statistics."""
        if not statistics:
            return cls()
        rows = torch.stack([*statistics]).numpy()
        lowest = np.quantile(rows, _STRAY_SHARE, 0, method="nearest").tolist()
        dark, contrast, sharpness, coarse_sharpness, _ = lowest
        bright = float(np.quantile(rows[:, 0], 1 - _STRAY_SHARE, method="nearest"))
        brightest = _BRIGHTNESS_MARGIN * abs(bright) + _BLACK
        return cls(
            darkest=min(dark / _BRIGHTNESS_MARGIN, dark - _BLACK),
            brightest=min(brightest, _WHITE) if bright < _WHITE - _BLACK else brightest,
            least_contrast=contrast / _CONTRAST_MARGIN if contrast > _FLAT else 0.0,
            least_sharpness=sharpness / _SHARPNESS_MARGIN,
            least_coarse_sharpness=coarse_sharpness / _COARSE_SHARPNESS_MARGIN,
            ample_detail=float(np.quantile(rows[:, 4], 0.25)),
        )

    def faults(self, statistics: Tensor) -> Tensor:
        """Flag whether a frame is too dark, too bright, blank or blurred."""
        brightness, contrast, sharpness, coarse, detail = statistics.unbind()
        is_soft = (sharpness < self.least_sharpness) | (coarse < self.least_coarse_sharpness)
        return torch.stack(
            [
                brightness < self.darkest,
                brightness > self.brightest,
                contrast < self.least_contrast,
                is_soft & (detail < self.ample_detail),
            ]
        )

    def warning(self, pixels: Pixels, steps: Preprocessing) -> str:
        """Name a frame's first fault. Empty if it has none."""
        flags = self.faults(statistics_of(pixels, steps)).tolist()
        return next((fault for fault, flag in zip(_FAULTS, flags, strict=True) if flag), "")


def statistics_of(pixels: Pixels, steps: Preprocessing) -> Tensor:
    """Compute `frame_statistics` for a decoded image."""
    factor = torch.tensor(steps.factor((pixels.shape[1], pixels.shape[0])), device="cpu")
    return frame_statistics(pixels, steps.range_of(pixels.dtype), factor)


def frame_statistics(pixels: Pixels | Tensor, value_range: Pixels, factor: Tensor) -> Tensor:
    """Measure a frame's mean brightness, contrast, sharpness and detail, on a grid of its pixels.

    Sharpness is the energy of fine detail as a share of that of coarser detail, in the direction
    where it is lower, so that motion blur counts too. Where images are soft to begin with, their
    finest detail is noise, so it is measured again at twice the size, over both directions.

    Args:
        pixels: (height, width, channels), as decoded.
        value_range: the values that count as black and as white.
        factor: by which the model scales the image. Detail that it never sees is not measured.
    """
    sides = exporting.lengths(pixels.shape[:2], factor.device).unbind()
    low, high = torch.tensor(value_range, device="cpu")
    fine = (1 / factor).round().long().clamp(min=1)
    rows, columns = (
        torch.arange(0, side, (side + _SAMPLES_ACROSS - 1) // _SAMPLES_ACROSS, device="cpu")  # type: ignore[call-overload]
        for side in sides
    )

    def grey(down: Any = 0, across: Any = 0) -> Tensor:
        ys, xs = (
            torch.minimum((places + shift).clamp(min=0), side - 1)
            for places, shift, side in zip((rows, columns), (down, across), sides, strict=True)
        )
        if isinstance(pixels, Tensor):
            values = pixels.index_select(0, ys).index_select(1, xs)
        else:
            values = torch.from_numpy(pixels[np.ix_(ys.numpy(), xs.numpy())].astype(np.float32))
        values = (values - low) / (high - low)
        return values.masked_fill(values.isnan(), 0).clamp(*BRIGHTNESS_LIMITS).mean(2)

    middle = grey()

    def detail(down: Any, across: Any) -> Tensor:
        return (grey(down, across) + grey(-down, -across) - 2 * middle).square().mean().sqrt()

    def sharpness(step: Tensor) -> Tensor:
        # Without the constant, the rounding of a frame with no detail left would count as sharp.
        down = detail(step, 0) / (detail(_COARSE_STEP * step, 0) + 8 * _FLAT)
        return torch.stack([down, detail(0, step) / (detail(0, _COARSE_STEP * step) + 8 * _FLAT)])

    contrast = (middle - middle.mean()).square().mean().sqrt()
    sharpnesses = sharpness(fine).min(), sharpness(2 * fine).mean()
    amount = (detail(2 * fine, 0) + detail(0, 2 * fine)) / (middle.mean().abs() + _BLACK)
    return torch.stack([middle.mean(), contrast, *sharpnesses, amount])
