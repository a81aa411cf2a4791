"""SAM 2's image encoder: the Hiera transformer, and the projections that the decoder reads.

Maps are (height, width, channels), of one image.
"""

from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskwright.models.layers.bfloat16 import attention
from maskwright.models.layers.fusing import QuickLinear

_WINDOWS = (8, 4, 14, 7)
_VALUES_AT_ONCE = 1 << 19


class HieraBlock(nn.Module):
    """A Hiera block: attention within windows (0: the whole map), then an MLP.

    A block that widens the channels also halves the resolution.
    """

    def __init__(self, inputs: int, width: int, heads: int, window: int) -> None:
        super().__init__()
        self.heads, self.window = heads, window
        self.norm1, self.norm2 = nn.LayerNorm(inputs, 1e-6), nn.LayerNorm(width, 1e-6)
        self.qkv, self.out = QuickLinear(inputs, 3 * width), QuickLinear(width, width)
        self.shortcut = QuickLinear(inputs, width) if inputs != width else None
        self.mlp = nn.Sequential(
            QuickLinear(width, 4 * width), nn.GELU(), QuickLinear(4 * width, width)
        )

    def forward(self, level: Tensor) -> Tensor:
        # Rows of windows don't see each other, and a band of them stays in the processor's cache.
        window = self.window or len(level)
        rows = window * max(_VALUES_AT_ONCE // (window * level[0].numel()), 1)
        return torch.cat([self._band(band, window) for band in level.split(rows)])

    def _band(self, band: Tensor, window: int) -> Tensor:
        normed = self.norm1(band)
        padded = F.pad(normed, (0, 0, 0, -band.shape[1] % window, 0, -len(band) % window))
        windows = _window_partition(padded, window)
        q, k, v = self.qkv(windows.flatten(0, 1)).chunk(3, 3)
        if self.shortcut is not None:
            band, q = _pooled(self.shortcut(normed)).float(), _pooled(q)
        mixed = attention(
            *(t.flatten(1, 2).unflatten(2, (self.heads, -1)).transpose(1, 2) for t in (q, k, v))
        )
        mixed = mixed.transpose(1, 2).reshape(*windows.shape[:2], *q.shape[1:])
        mixed = mixed.transpose(1, 2).flatten(2, 3).flatten(0, 1)
        band = band + self.out(mixed[: len(band), : band.shape[1]].contiguous())
        return band + self.mlp(self.norm2(band))


class ImageEncoder(nn.Module):
    """SAM 2's image encoder: (S, S, 3) normalised pixels to (S / 16, S / 16, 4 * width).

    A cell holds its own `width` features, then those of its 2 x 2 cells at stride 8, then those of
    its 4 x 4 cells at stride 4. So the decoder can read any set of cells, and never shuffles them.
    """

    def __init__(self, trunk_width: int, stages: list[int], global_blocks: list[int], width: int):
        super().__init__()
        self.patches = nn.Conv2d(3, trunk_width, 7, stride=4, padding=3)
        self.pos_embed = nn.Parameter(torch.zeros(1, trunk_width, 7, 7))
        self.pos_embed_window = nn.Parameter(torch.zeros(1, trunk_width, 8, 8))
        self.blocks = nn.ModuleList()
        for stage, count in enumerate(stages):
            for number in range(count):
                before = max(stage - (number == 0), 0)  # a stage's first block reads the last's map
                window = 0 if len(self.blocks) in global_blocks else _WINDOWS[before]
                inputs, outputs = trunk_width << before, trunk_width << stage
                self.blocks.append(HieraBlock(inputs, outputs, 1 << stage, window))
        self.stage_ends = list(accumulate(stages))
        widths = (width // 8, width // 4, width, width)
        self.lateral = nn.ModuleList(QuickLinear(trunk_width << n, w) for n, w in enumerate(widths))

    def forward(self, image: Tensor) -> Tensor:
        level = self.patches(image[None].permute(0, 3, 1, 2))[0].permute(1, 2, 0)
        level = level + self._positions(len(level))
        maps: list[Tensor] = []
        for number, block in enumerate(self.blocks, 1):
            level = block(level)
            if number in self.stage_ends:
                maps.append(self.lateral[len(maps)](level))
        fine, middle, coarse, top = maps
        coarse = coarse + top.repeat_interleave(2, 0).repeat_interleave(2, 1)
        fine = _window_partition(_window_partition(fine, 2).flatten(2), 2)
        return torch.cat([coarse, _window_partition(middle, 2).flatten(2), fine.flatten(2)], 2)

    def _positions(self, side: int) -> Tensor:
        """Build the position embedding for a map of `side` x `side`.

        It is `pos_embed` enlarged bicubically, an axis at a time, plus `pos_embed_window` tiled.
        """
        with torch.autocast(self.pos_embed.device.type, enabled=False):
            identity = torch.eye(7, device=self.pos_embed.device)[None, None]
            weights = F.interpolate(identity, (side, 7), mode="bicubic")[0, 0]
            smooth = weights @ torch.einsum("yi,cij->yjc", weights, self.pos_embed[0])
        return smooth + self.pos_embed_window[0].permute(1, 2, 0).tile(side // 8, side // 8, 1)


def _window_partition(level: Tensor, side: int) -> Tensor:
    """Split an (h * side, w * side, C) map into (h, w, side, side, C) windows."""
    return level.unflatten(1, (-1, side)).unflatten(0, (-1, side)).transpose(1, 2).contiguous()


def _pooled(level: Tensor) -> Tensor:
    """Max-pool an (..., h, w, C) map by 2 x 2."""
    rows = torch.maximum(level[..., ::2, :, :], level[..., 1::2, :, :])
    return torch.maximum(rows[..., ::2, :], rows[..., 1::2, :])
