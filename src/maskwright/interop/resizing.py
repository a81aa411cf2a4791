"""Resizing by the shorter side, as the toolkits do whose models are imported."""

import math
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from maskwright.core.images.arrays import Pixels
from maskwright.core.images.resampling import Size, Window
from maskwright.core.preprocessing import Preprocessing


@dataclass(frozen=True, kw_only=True)
class ShorterSideResizing(Preprocessing):
    """Resizes an image's shorter side to `shorter_side`, unless the longer would then exceed
    `image_size`.

    That is torchvision's rule. The `traced_` methods are the same rules for an ONNX graph.
    """

    shorter_side: int | None = None
    rounding: ClassVar[float] = 0
    """What is added to a scaled length before it is rounded down."""
    antialias: ClassVar[bool] = False
    """Without it, a new pixel is read from the four nearest ones alone, and is not rounded."""

    def factor(self, size: Size) -> float:
        return min(super().factor(size), (self.shorter_side or math.inf) / min(size))

    def whole(self, length: float) -> int:
        return int(length + self.rounding)

    def network_input(
        self, pixels: Pixels, size: Size, window: Window | None = None
    ) -> NDArray[np.float32]:
        if self.antialias:
            return super().network_input(pixels, size, window)
        height, width = pixels.shape[:2]
        x0, y0, x1, y1 = window = window or (0, 0, width, height)
        corners = product(_neighbours(y0, y1, size[1], height), _neighbours(x0, x1, size[0], width))
        parts = (
            self.brightness(pixels[np.ix_(rows, columns)]) * np.outer(down, across)[..., None]
            for (rows, down), (columns, across) in corners
        )
        return self.standardised(self.finished(reduce(np.add, parts), pixels, window))

    def finished(self, values: Pixels, pixels: Pixels, window: Window) -> Pixels:
        """Post-process the resized brightness of a window on the pixels, as the toolkit does. By
        default, not at all."""
        return values

    def traced_size(self, size: Tensor, factor: Tensor, shorter: Tensor, longer: Tensor) -> Tensor:
        """Compute the scaled size inside an ONNX graph, from the image's size, our own factor, and
        its two sides."""
        if self.shorter_side:
            factor = torch.minimum(factor, size.new_tensor([self.shorter_side]) / shorter)
        return size * factor + size.new_tensor([self.rounding])

    def traced_finished(self, values: Tensor, brightness: Tensor, full: float | None) -> Tensor:
        """Post-process resized values inside an ONNX graph, as `finished` does.

        `brightness` is the whole image's, and `full` its pixel type's highest value.
        """
        return values


def _neighbours(start: float, end: float, count: int, length: int) -> list[tuple[Pixels, Pixels]]:
    """For bilinear resizing along one axis, find the old pixel on either side of each new one, with
    its weight."""
    places = (start + (np.arange(count) + 0.5) * (end - start) / count - 0.5).clip(0, length - 1)
    before, share = places.astype(int), (places % 1).astype(np.float32)
    return [(before, 1 - share), (np.minimum(before + 1, length - 1), share)]
