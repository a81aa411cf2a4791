"""SAM's embedding of an image, and the masks that it returns for prompts."""

import math
from dataclasses import dataclass

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor
from torch.nn import functional as F

from maskwright.core.labels.masks import Bitmap

PixelWindow = tuple[int, int, int, int]
"""x0, y0, x1, y1 in whole pixels of the image."""

_PIXELS_AT_ONCE = 1 << 22


@dataclass(frozen=True, eq=False)
class Embedding:
    """SAM's features of a window on an image, which was stretched to a square."""

    cells: Tensor
    """(side / 16, side / 16, channels). Each cell carries the finer features that lie in it."""
    window: PixelWindow

    def to_bytes(self) -> bytes:
        """Serialise the embedding, quantised to one byte a value, which doesn't harm the masks."""
        cells = self.cells.float().cpu()
        low = cells.amin((0, 1))
        step = (cells.amax((0, 1)) - low).clamp(min=1e-6) / 255
        levels = ((cells - low) / step).round().to(torch.uint8)
        parts = {"levels": levels, "low": low, "step": step, "window": torch.tensor(self.window)}
        return safetensors.torch.save(parts)

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Embedding":
        """Read an embedding that `to_bytes` wrote. Raises ValueError if it is damaged."""
        try:
            parts = safetensors.torch.load(stored)
            x0, y0, x1, y1 = parts["window"].tolist()
            return cls(parts["levels"] * parts["step"] + parts["low"], (x0, y0, x1, y1))
        except (SafetensorError, KeyError) as error:
            raise ValueError(f"not a whole embedding ({error})") from error

    def unit(self, points: Tensor) -> Tensor:
        """Convert (..., 2) x and y from the image's pixels to fractions of the window."""
        low, high = points.new_tensor(self.window).view(2, 2)
        return (points - low) / (high - low)


@dataclass(frozen=True, eq=False)
class Outlines:
    """SAM's masks for N prompts, as low-resolution logits with their estimated IoUs."""

    logits: Tensor
    """(N, side / 4, side / 4) over `window`; positive within the object."""
    iou: Tensor
    """(N,) SAM's own estimate of each mask's IoU with its object."""
    window: PixelWindow

    def bitmap(self, index: int) -> Bitmap:
        """Upsample one prompt's logits to a mask in the image's pixels; 0 x 0 if it is empty."""
        logits, (x0, y0, x1, y1) = self.logits[index], self.window
        rows, columns = ((logits > 0).any(axis).nonzero().flatten().tolist() for axis in (1, 0))
        if not rows:
            return paint(logits, self.window, (x0, y0, x0, y0))
        across, down = (x1 - x0) / logits.shape[1], (y1 - y0) / logits.shape[0]
        extent = (
            max(x0 + math.floor((columns[0] - 1) * across), x0),
            max(y0 + math.floor((rows[0] - 1) * down), y0),
            min(x0 + math.ceil((columns[-1] + 2) * across), x1),
            min(y0 + math.ceil((rows[-1] + 2) * down), y1),
        )
        return paint(logits, self.window, extent)


def paint(logits: Tensor, region: tuple[float, ...], extent: PixelWindow) -> Bitmap:
    """Stretch (h, w) logits over `region`, and threshold the part in `extent` into a bitmap."""
    x0, y0, x1, y1 = extent
    pixels = torch.zeros(y1 - y0, x1 - x0, dtype=torch.bool)
    if pixels.numel():
        logits = logits.float().cpu()
        down = _bilinear(y0, y1, region[1], region[3], logits.shape[0])
        stretched = logits @ _bilinear(x0, x1, region[0], region[2], logits.shape[1]).T
        band = max(_PIXELS_AT_ONCE // (x1 - x0), 1)
        for rows, weights in zip(pixels.split(band), down.split(band), strict=True):
            torch.gt(weights @ stretched, 0, out=rows)
    return Bitmap(pixels.numpy(), x0, y0).trimmed()


def _bilinear(first: int, end: int, low: float, high: float, count: int) -> Tensor:
    """Build the (pixels, count) matrix that interpolates `count` cells linearly to pixels.

    The cells span `low` to `high`, and the pixels run from `first` to `end`.
    """
    centres = torch.arange(end - first) + (first + 0.5 - low)
    places = (centres * count / (high - low) - 0.5).clamp(0, count - 1)
    return F.relu(1 - (places[:, None] - torch.arange(count)).abs())
