"""The neck: a feature pyramid network (FPN), or a single map, of one width at fixed strides."""

import math
from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from maskwright.models.architecture import NeckConfig
from maskwright.models.backbones.backbone import Backbone

_EXTRA_STRIDE = 16
"""Finer levels get the extra map through the top-down path."""


class Neck(nn.Module):
    """A feature pyramid network; or, without a pyramid, one map through at most a 1x1
    convolution."""

    def __init__(self, config: NeckConfig, backbone: Backbone) -> None:
        super().__init__()
        self.strides = config.strides
        self.sources = [nearest_stride(backbone.strides, stride) for stride in config.strides]
        inputs = [backbone.channels[source] for source in self.sources]
        width = self.channels = config.width or inputs[0]
        self.lateral = nn.ModuleList(
            _convolution(channels, width, 1) if config.width else nn.Identity()
            for channels in inputs
        )
        self.smooth = nn.ModuleList(
            _convolution(width, width, 3) if config.pyramid else nn.Identity() for _ in inputs
        )

    def forward(
        self, maps: Sequence[Tensor], height: int, width: int, extra: Tensor | None = None
    ) -> list[Tensor]:
        """Merge the backbone's maps into the levels, finest first.

        `extra` is a map of the neck's width, at any stride, to add to the coarsest levels.
        """
        levels: list[Tensor] = []
        coarser = None
        for level in reversed(range(len(self.strides))):
            stride = self.strides[level]
            size = ((height + stride - 1) // stride, (width + stride - 1) // stride)
            merged = self.lateral[level](maps[self.sources[level]])
            if merged.shape[2:] != size:  # a transformer's one stride, or unpadded convolutions
                merged = F.interpolate(merged, size, mode="bilinear")
            if extra is not None and (coarser is None or stride >= _EXTRA_STRIDE):
                merged = merged + F.interpolate(extra, size, mode="bilinear")
            if coarser is not None:
                merged += F.interpolate(coarser, size, mode="nearest")
            levels.insert(0, self.smooth[level](merged))
            coarser = merged
        return levels


def nearest_stride(strides: Sequence[int], wanted: int) -> int:
    """Find the position of the stride closest to `wanted`. Of equals, the deepest wins."""
    return min(reversed(range(len(strides))), key=lambda i: abs(math.log(strides[i] / wanted)))


def _convolution(inputs: int, outputs: int, size: int) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, size, padding=size // 2)
    nn.init.kaiming_uniform_(layer.weight, a=1)
    return layer
