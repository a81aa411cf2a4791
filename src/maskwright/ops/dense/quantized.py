"""Convolution and linear layers in 8-bit integers, for prediction on a CPU."""

import torch
from torch import Tensor
from torch.nn import functional as F

from maskwright.ops.cpu.dense import int8
from maskwright.ops.cpu.dense.grids import Grid
from maskwright.ops.cpu.dense.panels import LANES
from maskwright.ops.dense.routines import Geometry, channels_last, empty_map

_MOST_DEPTH = 2**31 // (255 * 127)
"""So many products can be summed in 32 bits."""
_LONGEST_SHARING = 64


def has_int8(device: torch.device) -> bool:
    """Whether this is a CPU with VNNI. Without it, 8-bit products are no quicker than floats."""
    return device.type == "cpu" and int8.IS_NATIVE


def suits_int8(weight: Tensor, geometry: Geometry) -> bool:
    """Whether `QuantizedLayer` can compute the convolution with these (O, I, h, w) weights."""
    is_plain = geometry.dilation == (1, 1) and geometry.stride[0] == geometry.stride[1]
    meets_map = all(p < taps for p, taps in zip(geometry.padding, weight.shape[2:], strict=True))
    fits = len(weight) % LANES == 0 and weight[0].numel() <= _MOST_DEPTH
    return is_plain and meets_map and fits and bool(weight.sum().isfinite())


class QuantizedLayer:
    """A convolution whose weights are rounded to 8 bits, with one step for each output channel."""

    def __init__(self, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> None:
        self._shape, self._geometry = weight.to("meta"), geometry
        taps = weight.detach().permute(0, 2, 3, 1).flatten(1, 2)
        steps = (taps.abs().amax((1, 2)) / 127).clamp(min=1e-30)
        # Each tap takes on the last one's rounding error, so that the errors cancel wherever the
        # map is smooth. That cuts the error of a ResNet's features by two thirds.
        totals = F.pad((taps / steps[:, None, None]).cumsum(1).round_(), (0, 0, 1, 0))
        rows = totals.diff(dim=1).clamp_(-127, 127).reshape(len(taps), weight.shape[2], -1)
        levels = F.pad(rows.to(torch.int8), (0, -rows.shape[2] % 4)).contiguous()
        quads = levels.view(torch.int32).view(len(rows) // LANES, LANES, -1)
        bias = torch.zeros_like(steps) if bias is None else bias.detach()
        factors = torch.stack([steps, rows.sum((1, 2)) * steps, bias]).view(3, -1, LANES)
        self._held = quads.transpose(1, 2).contiguous(), factors.transpose(0, 1).contiguous()
        addresses = self._held[0].data_ptr(), self._held[1].data_ptr()
        self._weights = int8.Weights(*addresses, levels.shape[2] // 4)

    def convolve(
        self,
        features: Tensor,
        shortcut: Tensor | None = None,
        *,
        relu: bool = False,
        pools: bool = False,
    ) -> Tensor:
        """Convolve float32 (N, I, H, W) features, add the shortcut, and apply a ReLU.

        `pools` then takes the maxima of 3x3 windows at a stride of 2, as a ResNet's stem does.
        """
        size = self._geometry.output_size(features, self._shape)
        shape = len(features), len(self._shape), *((n + 1) // 2 if pools else n for n in size)
        fits = features.shape[1] == self._shape.shape[1] and features.dtype == torch.float32
        if shortcut is not None:
            fits &= (shortcut.shape, shortcut.dtype, pools) == (shape, torch.float32, False)
        if not fits or min(size) < 1:  # The kernel checks nothing.
            raise ValueError(f"{tuple(features.shape)} doesn't suit {tuple(self._shape.shape)}")
        features, out = channels_last(features), empty_map(features, *shape)
        shortcut = None if shortcut is None else channels_last(shortcut)
        if out.numel():
            int8.convolve(
                *(Grid.of(features), self._weights, Grid.of(out)),
                self._geometry.window(self._shape),
                0 if shortcut is None else shortcut.data_ptr(),
                relu=relu,
                pools=pools,
            )
        return out

    def multiply(self, features: Tensor) -> Tensor:
        """Apply a 1x1 layer to (..., I) rows, as `F.linear` does.

        Each row has its own scale, but the short rows of (N, H, W, I) maps share theirs in blocks.
        """
        is_map = features.ndim == 4 and features.shape[3] <= _LONGEST_SHARING
        maps = features if is_map else features.reshape(-1, 1, 1, features.shape[-1])
        out = self.convolve(maps.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return out.view(*features.shape[:-1], len(self._shape))
