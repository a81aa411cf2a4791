"""Layer fusion: each convolution does the frozen batch norm, sum and ReLU that follow it.

Modules change only their class, so names, parameters and files stay as they are.
"""

from collections import Counter
from collections.abc import Collection, Sequence

import torch
from torch import Tensor, nn

from maskwright.models.layers.int8 import quantized
from maskwright.ops.dense import Geometry, fused_conv2d, grouped_conv2d, linear, max_pool2d
from maskwright.ops.dense.quantized import QuantizedLayer


class FusedConv2d(nn.Conv2d):
    """A convolution that also applies the frozen batch norm, shortcut and ReLU that follow it."""

    norm: "AbsorbedNorm | None" = None
    relu = False
    needs_float32 = False

    def forward(self, features: Tensor, shortcut: Tensor | None = None) -> Tensor:
        if layer := self.in_int8():
            return layer.convolve(features, shortcut, relu=self.relu)
        gain, bias, geometry = self._folded()
        return fused_conv2d(
            features, self.weight, geometry, gain=gain, bias=bias, shortcut=shortcut, relu=self.relu
        )

    def in_int8(self) -> QuantizedLayer | None:
        """Return the layer's 8-bit form, with its norm folded in, if this pass runs in 8 bits."""

        def parts() -> tuple[Tensor, Tensor | None, Geometry]:
            gain, bias, geometry = self._folded()
            weight = self.weight if gain is None else self.weight * gain[:, None, None, None]
            return weight, bias, geometry

        return None if self.needs_float32 else quantized(self, parts)

    def _folded(self) -> tuple[Tensor | None, Tensor | None, Geometry]:
        """Return the gain and the bias that follow the convolution, and its geometry."""
        gain, bias = None, self.bias
        if norm := self.norm:
            gain, shift = norm.gain_and_shift()
            bias = shift if bias is None else shift + bias * gain
        return gain, bias, Geometry(self.stride, self.padding, self.dilation)  # type: ignore[arg-type]


class GroupedConv2d(nn.Conv2d):
    """A grouped convolution that runs through our own routine, with nothing fused into it."""

    def forward(self, input: Tensor) -> Tensor:
        geometry = Geometry(self.stride, self.padding, self.dilation)  # type: ignore[arg-type]
        return grouped_conv2d(input, self.weight, self.bias, geometry, self.groups)


class AbsorbedNorm(nn.Module):
    """Frozen batch norm that only keeps the statistics, which the convolution before it applies."""

    weight: Tensor
    bias: Tensor
    running_mean: Tensor
    running_var: Tensor
    eps = 1e-5
    _folded_from: object = None

    def __init__(self, channels: int) -> None:
        super().__init__()
        for name, value in {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}.items():
            self.register_buffer(name, torch.full([channels], float(value)))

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
        if layer := quantized(self, lambda: (self.weight[..., None, None], self.bias, Geometry())):
            return layer.multiply(input)
        return linear(input, self.weight, self.bias)


class QuickMaxPool2d(nn.MaxPool2d):
    """Square max pooling that is quicker where no gradient passes through it."""

    def forward(self, input: Tensor) -> Tensor:
        return max_pool2d(input, self.kernel_size, self.stride, self.padding)  # type: ignore[arg-type]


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
            fuse_chain(module, ())
        elif type(module).__module__.startswith("timm."):
            # Only here, since timm takes over a second to import.
            from maskwright.models.layers.timm_fusing import fuse_timm_module

            fuse_timm_module(module)


def _is_simple(pool: nn.MaxPool2d) -> bool:
    is_square = all(type(n) is int for n in (pool.kernel_size, pool.stride, pool.padding))
    return is_square and pool.dilation == 1 and not (pool.ceil_mode or pool.return_indices)


def fuse_chain(chain: nn.Module, tapped: Collection[str]) -> None:
    """Fuse each convolution of a sequential module with the norm and ReLU after it.

    The outputs of the `tapped` layers must not change, so nothing is fused across them.
    """
    run: list[nn.Module] = []
    for name, layer in reversed(chain._modules.items()):
        assert layer is not None
        run = [layer] if name in tapped else [layer, *run]
        absorb(run)


def absorb(layers: Sequence[nn.Module]) -> None:
    """Fuse into the first layer, if it is a convolution, the frozen norm and ReLU that follow
    it."""
    convolution, *rest = layers
    if not isinstance(convolution, FusedConv2d):
        return
    if rest and type(rest[0]).__name__ == "FrozenBatchNorm2d":  # torchvision's
        rest[0].__class__ = AbsorbedNorm
        vars(convolution)["norm"] = rest.pop(0)  # not as a child, which would give it a second name
    if rest and type(rest[0]) is nn.ReLU:
        rest[0].__class__, convolution.relu = AbsorbedReLU, True
