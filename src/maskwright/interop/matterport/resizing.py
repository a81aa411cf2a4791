"""How matterport's Mask R-CNN resizes an image."""

import numpy as np
import torch
from torch import Tensor

from maskwright.core.images.arrays import Pixels
from maskwright.core.images.resampling import Size, Window
from maskwright.interop.resizing import ShorterSideResizing
from maskwright.ops.exporting import lengths

_TRUNCATION_SLACK = 1e-5
"""Of the full range: what is this near below a whole value was only put there by rounding."""


class Resizing(ShorterSideResizing):
    """matterport's resizing: it enlarges by `scale`, or more to reach `shorter_side`, within
    `image_size`.

    It reads black beyond the border, and rounds values down.
    """

    is_kept_in_fine_tuning = True

    def factor(self, size: Size) -> float:
        factor = max(self.scale, (self.shorter_side or 0) / min(size))
        fits = not self.image_size or round(max(size) * factor) <= self.image_size
        return factor if fits else (self.image_size or 0) / max(size)

    def whole(self, length: float) -> int:
        return round(length)

    def finished(self, values: Pixels, pixels: Pixels, window: Window) -> Pixels:
        down, across = (
            _inside(window[1 - axis], window[3 - axis], values.shape[axis], pixels.shape[axis])
            for axis in (0, 1)
        )
        darkest = self.brightness(pixels.min(keepdims=True))
        values = np.maximum(values * np.outer(down, across)[..., None], darkest)
        if pixels.dtype.kind == "f":
            return values
        levels = self.range_of(pixels.dtype)[1]
        return np.floor((values + _TRUNCATION_SLACK) * levels) / levels

    def traced_size(self, size: Tensor, factor: Tensor, shorter: Tensor, longer: Tensor) -> Tensor:
        by_shorter = size.new_tensor([self.shorter_side or 0]) / shorter
        wanted = torch.maximum(size.new_tensor([self.scale]), by_shorter)
        if self.image_size:
            fits = ((longer * wanted).round().long() <= self.image_size).double()
            wanted = fits * wanted + (1 - fits) * factor
        return (size * wanted).round()

    def traced_finished(self, values: Tensor, brightness: Tensor, full: float | None) -> Tensor:
        olds, news = (lengths(each.shape[2:], values.device) for each in (brightness, values))
        shares = []
        for old, new in zip(olds.unbind(), news.unbind(), strict=True):
            places = (torch.arange(new) + 0.5) * (old / new)  # type: ignore[call-overload]
            shares.append((torch.minimum(places, old - places) + 0.5).clamp(max=1))
        values = torch.maximum(values * shares[0][:, None] * shares[1], brightness.min())
        return ((values + _TRUNCATION_SLACK) * full).floor() / full if full else values


def _inside(start: float, end: float, count: int, length: int) -> Pixels:
    """Along one axis, the share of each new pixel's weight that lies on the image."""
    places = start + (np.arange(count) + 0.5) * (end - start) / count
    return (np.minimum(places, length - places) + 0.5).clip(0, 1).astype(np.float32)
