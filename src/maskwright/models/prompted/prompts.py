"""SAM's prompt encoder: points, box corners and an earlier mask as the decoder reads them."""

import math

import torch
from torch import Tensor, nn

PADDING, BACKGROUND, FOREGROUND, TOP_LEFT, BOTTOM_RIGHT = range(-1, 4)
"""The labels of points."""


class LayerNorm2d(nn.LayerNorm):
    """Layer norm over the channels of (N, C, H, W) maps."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, 1e-6)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class PromptEncoder(nn.Module):
    """SAM's embeddings of points, box corners and an earlier mask."""

    frequencies: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("frequencies", torch.randn(2, width // 2))
        self.labels = nn.Parameter(torch.randn(5, width))
        self.no_mask = nn.Parameter(torch.zeros(width))
        self.mask = nn.Sequential(
            nn.Conv2d(1, 4, 2, 2),
            LayerNorm2d(4),
            nn.GELU(),
            nn.Conv2d(4, 16, 2, 2),
            LayerNorm2d(16),
            nn.GELU(),
            nn.Conv2d(16, width, 1),
        )

    def positions(self, points: Tensor) -> Tensor:
        """Encode (..., 2) x and y, from 0 to 1, as (..., width) Fourier features."""
        # Not a matrix product, which autocast would round to several pixels.
        x, y = (2 * math.pi * (2 * points - 1)).split(1, -1)
        angles = x * self.frequencies[0] + y * self.frequencies[1]
        return torch.cat([angles.sin(), angles.cos()], -1)

    def tokens(self, points: Tensor, labels: Tensor) -> Tensor:
        """Embed (N, P, 2) labelled points as (N, P + 1, width) tokens, the last one for padding."""
        tokens = self.positions(points) * (labels != PADDING)[..., None]
        tokens = tokens + self.labels[labels - PADDING]
        return torch.cat([tokens, self.labels[:1].expand(len(points), 1, -1)], 1)

    def dense(self, previous: Tensor | None) -> Tensor:
        """Embed earlier (N, 4h, 4w) mask logits as (N, cells, width), to add to the image's cells.

        With no earlier mask, it returns the one learned vector for that.
        """
        if previous is None:
            return self.no_mask
        return self.mask(previous[:, None].clamp(-32, 32)).flatten(2).mT
