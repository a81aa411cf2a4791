"""A frozen backbone that describes every patch of an image of any size."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskwright.families.anomaly.config import Config, LevelConfig
from maskwright.models.architecture import Dinov2Config
from maskwright.models.backbones import dinov2
from maskwright.models.backbones.backbone import Backbone
from maskwright.models.network import State
from maskwright.ops import exporting

_OVERLAP = 2
"""Between windows, in patches."""
_STRIDE = 16


def patch_side(backbone: str) -> int:
    """The side of a patch for this backbone, in scaled pixels."""
    return dinov2.PATCH if backbone == dinov2.TIMM_NAME else _STRIDE


class PatchEncoder(nn.Module):
    """Encodes a (1, C, H, W) image as (rows, columns, features), with the taps side by side."""

    def __init__(self, config: Config, pretrained: State | None) -> None:
        super().__init__()
        self.patch, channels = patch_side(config.backbone.name), config.backbone.channels
        self.body: dinov2.FrozenDinov2 | Backbone
        if config.backbone.name == dinov2.TIMM_NAME:
            taps = sorted({tap for level in config.levels for tap in level.taps})
            self.body = dinov2.FrozenDinov2(Dinov2Config(taps=taps, patches=2))
            if pretrained:
                own = self.body.body.state_dict()
                self.body.body.load_state_dict({name: pretrained[name] for name in own})
            # Further channels take turns to share red, green and blue.
            shares = (torch.arange(3)[:, None] % channels == torch.arange(channels) % 3).float()
            self.to_rgb = nn.Buffer(shares / shares.sum(1, keepdim=True), persistent=False)
        else:
            self.body = Backbone(config.backbone, pretrained)
        self.requires_grad_(False)

    def widths(self, level: LevelConfig) -> list[int]:
        """The number of features of each of a level's taps."""
        if isinstance(self.body, Backbone):
            return [self.body.channels[at] for at, _ in self._stages()]
        return [self.body.config.width] * len(level.taps)

    def forward(self, image: Tensor, level: LevelConfig) -> Tensor:
        """Stretch the image to whole patches at the level's zoom, and encode it in windows."""
        sides = exporting.lengths(image.shape[2:], image.device)
        grid = (sides * (level.zoom / self.patch) + 0.5001).floor().long().clamp(min=2)
        image = exporting.resized(image, grid * self.patch)
        (ys, own_rows), (xs, own_columns) = (self._spans(n, level.window) for n in grid.unbind())
        cut = image[0].index_select(1, ys.flatten()).index_select(2, xs.flatten())
        channels = int(image.shape[1])
        windows = cut.reshape(channels, *ys.shape, *xs.shape).permute(1, 3, 0, 2, 4)
        windows = windows.reshape(-1, channels, ys.shape[1], xs.shape[1])
        [encoded] = exporting.in_pieces(
            lambda some: [self._encoded(some, level.taps)], 1, windows, may_be_empty=False
        )
        _, height, width, depth = encoded.shape
        mosaic = encoded.reshape(ys.shape[0], xs.shape[0], height, width, depth).transpose(1, 2)
        mosaic = mosaic.reshape(ys.shape[0] * height, xs.shape[0] * width, depth)
        return mosaic.index_select(0, own_rows).index_select(1, own_columns)

    def _spans(self, patches: Any, most: int) -> tuple[Tensor, Tensor]:
        """Divide one axis among overlapping windows of equal length.

        Returns the (windows, length) pixels of each. And, with the windows laid end to end, each
        patch's place in the one whose middle is nearest.
        """
        device, step = patches.device, most - _OVERLAP
        count: Any = ((patches - _OVERLAP + step - 1) // step).clamp(min=1)
        length: Any = (patches + (count - 1) * _OVERLAP + count - 1) // count
        starts = torch.arange(count, device=device) * (patches - length) // (count - 1).clamp(min=1)
        pixels = starts[:, None] * self.patch + torch.arange(length * self.patch, device=device)
        places = torch.arange(patches, device=device)
        owners = (2 * (places[:, None] - starts) + 1 - length).float().abs().argmin(1)
        return pixels, owners * length + places - starts[owners]

    def _encoded(self, windows: Tensor, taps: Sequence[int]) -> Tensor:
        if isinstance(self.body, Backbone):
            maps = self.body(windows)
            pooled = [F.avg_pool2d(maps[at], _STRIDE // stride) for at, stride in self._stages()]
            return torch.cat(pooled, 1).float().permute(0, 2, 3, 1)
        if self.to_rgb.shape[1] != 3:
            windows = F.conv2d(windows, self.to_rgb[..., None, None])
        return self.body.encoded(windows, taps).permute(0, 2, 3, 1)

    def _stages(self) -> list[tuple[int, int]]:
        """The position and the stride of the maps that are read of another backbone."""
        assert isinstance(self.body, Backbone)
        return [(at, s) for at, s in enumerate(self.body.strides) if s <= _STRIDE][-2:]
