"""ResNet-18 and ResNet-34 with frozen norms, for opening a stored model without importing timm.

They have the names and the results of timm's, after `fuse`. timm imports torchvision, and that
PyTorch's compiler, which together take as long as PyTorch itself.
"""

from dataclasses import dataclass

from torch import Tensor, nn

from maskwright.models.architecture import BackboneConfig
from maskwright.models.layers.fusing import AbsorbedNorm, FusedConv2d, QuickMaxPool2d

_BLOCKS = {"resnet18": (2, 2, 2, 2), "resnet34": (3, 4, 6, 3)}
_WIDTH = 64


@dataclass(frozen=True)
class FeatureInfo:
    """Describes a backbone's maps, with the methods of timm's class of this name."""

    names: list[str]
    widths: list[int]

    def module_name(self) -> list[str]:
        return self.names

    def channels(self) -> list[int]:
        return self.widths

    def reduction(self) -> list[int]:
        return [4 << n for n in range(len(self.names))]


def is_plain_resnet(config: BackboneConfig) -> bool:
    """Whether `ResNet` is the backbone of this config."""
    is_unchanged = config.frozen_norm and not config.dilated and config.deformable == "none"
    return config.name.partition(".")[0] in _BLOCKS and is_unchanged and config.max_stride >= 4


class ResNet(nn.Module):
    """A ResNet of basic blocks. It returns the map of each stage, from stride 4 to the config's
    coarsest."""

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__()
        self.conv1, self.bn1 = _normed(config.channels, _WIDTH, 7, 2)
        self.maxpool = QuickMaxPool2d(3, 2, 1)
        names, widths = list[str](), [_WIDTH]
        for stage, count in enumerate(_BLOCKS[config.name.partition(".")[0]]):
            if 4 << stage <= config.max_stride:
                width = _WIDTH << stage
                later = (_BasicBlock(width, width) for _ in range(count - 1))
                names.append(f"layer{stage + 1}")
                self.add_module(names[-1], nn.Sequential(_BasicBlock(widths[-1], width), *later))
                widths.append(width)
        self.feature_info = FeatureInfo(names, widths[1:])

    def forward(self, images: Tensor) -> list[Tensor]:
        if stem := self.conv1.in_int8():
            level = stem.convolve(images, relu=True, pools=True)
        else:
            level = self.maxpool(self.conv1(images))
        maps = []
        for name in self.feature_info.names:
            maps.append(level := self.get_submodule(name)(level))
        return maps


class _BasicBlock(nn.Module):
    """Two 3x3 convolutions and a shortcut. A block that widens the channels halves the map."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        stride = width // inputs
        self.conv1, self.bn1 = _normed(inputs, width, 3, stride)
        self.conv2, self.bn2 = _normed(width, width, 3, 1)
        self.downsample = None
        if stride > 1:
            self.downsample = nn.Sequential(*_normed(inputs, width, 1, stride, relu=False))

    def forward(self, level: Tensor) -> Tensor:
        shortcut = level if self.downsample is None else self.downsample(level)
        return self.conv2(self.conv1(level), shortcut)


def _normed(
    inputs: int, outputs: int, side: int, stride: int, *, relu: bool = True
) -> tuple[FusedConv2d, AbsorbedNorm]:
    """Make a convolution, and the frozen norm that it applies."""
    convolution = FusedConv2d(inputs, outputs, side, stride, side // 2, bias=False)
    vars(convolution).update(norm=(norm := AbsorbedNorm(outputs)), relu=relu)
    return convolution, norm
