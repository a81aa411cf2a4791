"""Layer fusion for timm's own modules: its feature extractors and its ResNet blocks."""

from timm.models import FeatureDictNet
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn
from torchvision.ops import FrozenBatchNorm2d

from maskwright.models.layers.fusing import FusedConv2d, absorb, fuse_chain


class FusedBasicBlock(BasicBlock):
    """A ResNet basic block whose last convolution adds the shortcut."""

    aa: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        shortcut = x if self.downsample is None else self.downsample(x)
        return self.conv2(self.aa(self.act1(self.bn1(self.conv1(x)))), shortcut)


class FusedBottleneck(Bottleneck):
    """A ResNet bottleneck block whose last convolution adds the shortcut."""

    aa: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        shortcut = x if self.downsample is None else self.downsample(x)
        x = self.act1(self.bn1(self.conv1(x)))
        return self.conv3(self.aa(self.act2(self.bn2(self.conv2(x)))), shortcut)


_BLOCKS = {BasicBlock: (FusedBasicBlock, 2), Bottleneck: (FusedBottleneck, 3)}


def fuse_timm_module(module: nn.Module) -> None:
    """Fuse the children of a feature extractor or a ResNet block. Leave any other as it is."""
    if isinstance(module, FeatureDictNet):
        fuse_chain(module, module.return_layers)
    elif type(module) in _BLOCKS:
        _fuse_block(module)


def _fuse_block(block: nn.Module) -> None:
    fused, depth = _BLOCKS[type(block)]
    *inner, last = (
        [block.get_submodule(f"{part}{n + 1}") for part in ("conv", "bn", "act")]
        for n in range(depth)
    )
    if type(block.drop_block) is not nn.Identity:
        return
    for layers in inner:
        absorb(layers)
    is_plain = [*map(type, last)] == [FusedConv2d, FrozenBatchNorm2d, nn.ReLU]
    if is_plain and block.se is None and block.drop_path is None:
        absorb(last)
        block.__class__ = fused
