"""PVANet (Kim et al., 2016): a deep, thin backbone of C.ReLU blocks and inception blocks.

Layers have the names of the paper's table: `conv3[0]` is its conv3_1.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from timm.models import FeatureInfo
from torch import Tensor, nn
from torch.nn import functional as F

from maskwright.models.network import initialised

NAME = "pvanet"
_HYPER_CHANNELS = 512


class PVANet(nn.Module):
    """The PVANet backbone. It turns images into maps at strides 2, 4, 8 and so on, as timm's models
    do.

    Args:
        max_stride: the stages that are coarser are left out.
        hyper_feature: for a detector without a pyramid. The last map is then the last three stages
            brought to stride 16 and mixed, whatever `max_stride` is.
    """

    def __init__(self, channels: int, max_stride: int = 32, hyper_feature: bool = False) -> None:
        super().__init__()
        conv4, conv5 = [[64], [64, 128], [24, 48, 48]], [[64], [96, 192], [32, 64, 64]]
        stages: dict[str, list[nn.Module]] = {
            "conv1": [_crelu(channels, 16, 7, stride=2)],
            "conv2": [
                nn.MaxPool2d(3, 2, 1),
                _crelu_block(32, 24, 64, activated=True),
                *(_crelu_block(64, 24, 64) for _ in range(2)),
            ],
            "conv3": [
                _crelu_block(64, 48, 128, 2),
                *(_crelu_block(128, 48, 128) for _ in range(3)),
            ],
            "conv4": [
                _inception_block(128, [[64], [48, 128], [24, 48, 48]], 256, pooled=128),
                *(_inception_block(256, conv4, 256) for _ in range(3)),
            ],
            "conv5": [
                _inception_block(256, conv5, 384, pooled=128),
                *(_inception_block(384, conv5, 384) for _ in range(3)),
                _activation(384),
            ],
        }
        maps = list(zip(stages, (32, 64, 128, 256, 384), (2, 4, 8, 16, 32), strict=True))
        maps = [each for each in maps if hyper_feature or each[2] <= max_stride]
        self.stage_names = [name for name, _, _ in maps]
        for name in self.stage_names:
            self.add_module(name, nn.Sequential(*stages[name]))
        self.convf = None
        if hyper_feature:
            self.convf = _layers(128 + 256 + 384, [_HYPER_CHANNELS])
            maps[-1] = "convf", _HYPER_CHANNELS, 16
        described = [{"module": n, "num_chs": c, "reduction": s} for n, c, s in maps]
        self.feature_info = FeatureInfo(described, tuple(range(len(maps))))

    def forward(self, features: Tensor) -> list[Tensor]:
        maps = []
        for name in self.stage_names:
            maps.append(features := self.get_submodule(name)(features))
        if self.convf is not None:
            finer, middle, coarser = maps[-3:]
            # The paper's deconvolution has the fixed weights of this interpolation.
            upscaled = F.interpolate(coarser, scale_factor=2, mode="bilinear")
            maps[-1] = self.convf(torch.cat([F.max_pool2d(finer, 3, 2, 1), middle, upscaled], 1))
        return maps


class _WithNegation(nn.Module):
    """Concatenates a map with its own negation, which doubles its channels."""

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([features, -features], 1)


class _Residual(nn.Module):
    """A pre-activation residual block whose branches are concatenated and mixed by a 1x1."""

    def __init__(
        self,
        activation: nn.Module,
        branches: Sequence[nn.Module],
        widths: tuple[int, int, int],
        stride: int,
    ) -> None:
        super().__init__()
        inputs, joined, outputs = widths
        self.activation, self.branches = activation, nn.ModuleList(branches)
        # Small at first, so that the deep network starts as a shallow one.
        self.mix = initialised(nn.Conv2d(joined, outputs, 1, bias=False), std=0.2 / joined**0.5)
        self.shortcut: nn.Module = nn.Identity()
        if inputs != outputs:
            projection = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
            self.shortcut = initialised(projection, std=inputs**-0.5)

    def forward(self, features: Tensor) -> Tensor:
        activated = self.activation(features)
        parts = [branch(activated) for branch in self.branches]
        return self.shortcut(features) + self.mix(torch.cat(parts, 1) if parts[1:] else parts[0])


def _crelu(inputs: int, width: int, size: int, stride: int = 1) -> nn.Sequential:
    """Build a C.ReLU layer: a convolution joined with its negation, then batch norm and ReLU."""
    return nn.Sequential(
        _convolution(inputs, width, size, stride), _WithNegation(), *_activation(2 * width)
    )


def _crelu_block(
    inputs: int, width: int, outputs: int, stride: int = 1, activated: bool = False
) -> _Residual:
    branch = nn.Sequential(*_layers(inputs, [width], stride), *_crelu(width, width, 3))
    activation = nn.Identity() if activated else _activation(inputs)
    return _Residual(activation, [branch], (inputs, 2 * width, outputs), stride)


def _inception_block(
    inputs: int, paths: Sequence[Sequence[int]], outputs: int, pooled: int = 0
) -> _Residual:
    """Build a residual inception block.

    `paths` has the widths along each branch. With a `pooled` branch, the block has stride 2.
    """
    stride = 2 if pooled else 1
    branches = [_layers(inputs, widths, stride) for widths in paths]
    if pooled:
        branches.append(nn.Sequential(nn.MaxPool2d(3, 2, 1), *_layers(inputs, [pooled])))
    joined = sum(widths[-1] for widths in paths) + pooled
    return _Residual(_activation(inputs), branches, (inputs, joined, outputs), stride)


def _layers(inputs: int, widths: Sequence[int], stride: int = 1) -> nn.Sequential:
    """Build a strided 1x1 convolution followed by 3x3 ones, each with batch norm and ReLU."""
    layers = nn.Sequential(_convolution(inputs, widths[0], 1, stride), *_activation(widths[0]))
    for before, width in pairwise(widths):
        layers.extend([_convolution(before, width, 3), *_activation(width)])
    return layers


def _convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    return initialised(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False))


def _activation(channels: int) -> nn.Sequential:
    return nn.Sequential(nn.BatchNorm2d(channels), nn.ReLU(inplace=True))
