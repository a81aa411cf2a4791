"""Switching a network's convolutions and linear layers to 8-bit integers, for one pass.

The rounded weights are kept by context, not in the network, which stays as it is for training and
export.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, nn

from maskwright.ops.backends import kernels_allowed
from maskwright.ops.dense import Geometry
from maskwright.ops.dense.quantized import QuantizedLayer, suits_int8

QuantizedLayers = dict[nn.Module, tuple[object, QuantizedLayer | None]]
"""For each layer that has run: the version of its weights, and its 8-bit form if it has one."""
FEWEST_PIXELS = 200**2
"""A pass over fewer stays in float32, since it takes about as long either way."""
_FEWEST_OUTPUTS = 32
"""A narrower layer gives scores, deltas or logits, and costs next to nothing."""
_CURRENT: ContextVar[QuantizedLayers | None] = ContextVar("int8", default=None)


@contextmanager
def in_int8(layers: QuantizedLayers | None) -> Iterator[None]:
    """Run fused layers in 8 bits within the block, keeping their rounded weights in `layers`.

    None runs them in float32.
    """
    token = _CURRENT.set(layers if kernels_allowed() else None)
    try:
        yield
    finally:
        _CURRENT.reset(token)


def is_int8() -> bool:
    """Whether this pass runs in 8 bits."""
    return _CURRENT.get() is not None


def quantized(
    layer: nn.Conv2d | nn.Linear, parts: Callable[[], tuple[Tensor, Tensor | None, Geometry]]
) -> QuantizedLayer | None:
    """Return a layer's 8-bit form, or None if it is to run as it is.

    `parts` gives its (O, I, h, w) weights, its bias and its geometry.
    """
    if (layers := _CURRENT.get()) is None or torch.is_autocast_enabled("cpu"):
        return None
    version = layer.weight.data_ptr(), layer.weight.is_inference() or layer.weight._version
    if layers.get(layer, [None])[0] != version:
        weight, bias, geometry = parts()
        suits = len(weight) >= _FEWEST_OUTPUTS and suits_int8(weight, geometry)
        layers[layer] = version, QuantizedLayer(weight, bias, geometry) if suits else None
    return layers[layer][1]
