"""Layer fusion: each convolution does the frozen batch norm, sum and ReLU that follow it.

Modules change only their class, so names, parameters and files stay as they are.
"""

from collections import Counter
from collections.abc import Collection, Sequence

import torch
from timm.models import FeatureDictNet
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn
from torchvision.ops import FrozenBatchNorm2d

from maskwright.ops.dense import Geometry, fused_conv2d, grouped_conv2d, linear, max_pool2d


class FusedConv2d(nn.Conv2d):
    """A convolution that also applies the frozen batch norm, shortcut and ReLU that follow it."""

    norm: "AbsorbedNorm | None" = None
    relu = False

    def forward(self, features: Tensor, shortcut: Tensor | None = None) -> Tensor:
        gain, bias = None, self.bias
        if norm := self.norm:
            gain, shift = norm.gain_and_shift()
            bias = shift if bias is None else shift + bias * gain
        geometry = Geometry(self.stride, self.padding, self.dilation)  # type: ignore[arg-type]
        return fused_conv2d(
            features, self.weight, geometry, gain=gain, bias=bias, shortcut=shortcut, relu=self.relu
        )


class GroupedConv2d(nn.Conv2d):
    """A grouped convolution that runs through our own routine, with nothing fused into it."""

    def forward(self, input: Tensor) -> Tensor:
        geometry = Geometry(self.stride, self.padding, self.dilation)  # type: ignore[arg-type]
        return grouped_conv2d(input, self.weight, self.bias, geometry, self.groups)


class AbsorbedNorm(FrozenBatchNorm2d):  # type: ignore[misc]
    """Frozen batch norm that only keeps the statistics, which the convolution before it applies."""

    _folded_from: object = None

    def forward(self, features: Tensor) -> Tensor:
        return features

    def gain_and_shift(self) -> tuple[Tensor, Tensor]:
        """Return the scale and bias that this norm amounts to, cached until its statistics
        change."""
        versions = [(b.data_ptr(), b.is_inference() or b._version) for b in self.buffers()]
        state = versions, torch.is_inference_mode_enabled()
        if state != self._folded_from:
            gain = self.weight * (self.running_var + self.eps).rsqrt()
            self._folded, self._folded_from = (gain, self.bias - self.running_mean * gain), state
        return self._folded


class AbsorbedReLU(nn.ReLU):
    """A ReLU that does nothing, since the convolution before it has applied it."""

    def forward(self, features: Tensor) -> Tensor:
        return features


class QuickLinear(nn.Linear):
    """A fully connected layer, by our routine where that is quicker than BLAS."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class QuickMaxPool2d(nn.MaxPool2d):
    """Square max pooling that is quicker where no gradient passes through it."""

    def forward(self, input: Tensor) -> Tensor:
        return max_pool2d(input, self.kernel_size, self.stride, self.padding)  # type: ignore[arg-type]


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


def fuse(network: nn.Module) -> None:
    """Make a finished network quicker, in place. It computes the same, up to rounding."""
    for module in network.modules():
        if (
            type(module) is nn.Conv2d
            and module.padding_mode == "zeros"
            and not isinstance(module.padding, str)
        ):
            module.__class__ = FusedConv2d if module.groups == 1 else GroupedConv2d
        elif type(module) is nn.Linear:
            module.__class__ = QuickLinear
        elif type(module) is nn.MaxPool2d and _is_simple(module):
            module.__class__ = QuickMaxPool2d
    uses = Counter(module for _, module in network.named_modules(remove_duplicate=False))
    for module in network.modules():
        # A layer that serves twice, or that timm reads through a hook, must do its own work.
        if any(uses[c] > 1 or c._forward_hooks or c._forward_pre_hooks for c in module.children()):
            continue
        if type(module) is nn.Sequential:
            _fuse_chain(module, ())
        elif isinstance(module, FeatureDictNet):
            _fuse_chain(module, module.return_layers)
        elif type(module) in _BLOCKS:
            _fuse_block(module)


def _is_simple(pool: nn.MaxPool2d) -> bool:
    is_square = all(type(n) is int for n in (pool.kernel_size, pool.stride, pool.padding))
    return is_square and pool.dilation == 1 and not (pool.ceil_mode or pool.return_indices)


def _fuse_chain(chain: nn.Module, tapped: Collection[str]) -> None:
    """Fuse each convolution of a sequential module with the norm and ReLU after it.

    The outputs of the `tapped` layers must not change, so nothing is fused across them.
    """
    run: list[nn.Module] = []
    for name, layer in reversed(chain._modules.items()):
        assert layer is not None
        run = [layer] if name in tapped else [layer, *run]
        _absorb(run)


def _fuse_block(block: nn.Module) -> None:
    fused, depth = _BLOCKS[type(block)]
    *inner, last = (
        [block.get_submodule(f"{part}{n + 1}") for part in ("conv", "bn", "act")]
        for n in range(depth)
    )
    if type(block.drop_block) is not nn.Identity:
        return
    for layers in inner:
        _absorb(layers)
    is_plain = [*map(type, last)] == [FusedConv2d, FrozenBatchNorm2d, nn.ReLU]
    if is_plain and block.se is None and block.drop_path is None:
        _absorb(last)
        block.__class__ = fused


def _absorb(layers: Sequence[nn.Module]) -> None:
    """Fuse into the first layer, if it is a convolution, the frozen norm and ReLU that follow
    it."""
    convolution, *rest = layers
    if not isinstance(convolution, FusedConv2d):
        return
    if rest and type(rest[0]) is FrozenBatchNorm2d:
        rest[0].__class__ = AbsorbedNorm
        vars(convolution)["norm"] = rest.pop(0)  # not as a child, which would give it a second name
    if rest and type(rest[0]) is nn.ReLU:
        rest[0].__class__, convolution.relu = AbsorbedReLU, True
