"""Fused convolution, linear and max-pooling layers that use the fastest routine on this CPU."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from maskwright.ops.backends import kernels_allowed
from maskwright.ops.cpu.dense.panels import LANES
from maskwright.ops.dense.choices import choose, choose_linear
from maskwright.ops.dense.routines import (
    Geometry,
    convolve,
    multiply,
    padded_if_tiny,
    window_maxima,
)

__all__ = [
    "LANES",
    "Geometry",
    "fused_conv2d",
    "grouped_conv2d",
    "linear",
    "max_pool2d",
    "resized_images",
]
_LARGEST_NATIVE_INPUT = 20_480
"""Up to so many values, PyTorch convolves by itself on any number of threads."""


def fused_conv2d(
    features: Tensor,
    weight: Tensor,
    geometry: Geometry,
    *,
    gain: Tensor | None = None,
    bias: Tensor | None = None,
    shortcut: Tensor | None = None,
    relu: bool = False,
) -> Tensor:
    """Compute `conv2d(features, weight) * gain + bias + shortcut`, and optionally a ReLU.

    Args:
        gain: a constant for each output channel, such as frozen batch norm's.
    """
    fits = _suits_kernels(features, weight, gain, bias, shortcut, geometry)
    routine = choose(features, weight, geometry) if fits else "pytorch"
    if fits and routine == "pytorch" and _depends_on_threads(features, weight):
        routine = "onednn"
    return convolve(routine, features, weight, gain, bias, shortcut, geometry, relu)


def _depends_on_threads(features: Tensor, weight: Tensor) -> bool:
    """Whether this is a prediction's convolution that PyTorch gives to BLAS on one thread, and to
    oneDNN on several. The two round differently."""
    is_pointwise = weight.shape[2:] == (1, 1) and features.numel() > _LARGEST_NATIVE_INPUT
    return is_pointwise and not torch.is_grad_enabled() and torch.backends.mkldnn.is_available()


def resized_images(
    images: Tensor, size: Sequence[int] | None = None, factor: float | None = None
) -> Tensor:
    """Resize (B, C, h, w) images bilinearly, to a size or by a factor.

    PyTorch rounds three channels differently on one thread, so a prediction takes them one by one.
    """
    resize = partial(F.interpolate, size=size, scale_factor=factor, mode="bilinear")
    if torch.is_grad_enabled() or images.shape[1] != 3 or not _are_eager_cpu_float32(images):
        return resize(images)
    planes = resize(images.flatten(0, 1)[:, None])
    return planes[:, 0].unflatten(0, (-1, 3)).contiguous(memory_format=torch.channels_last)


def grouped_conv2d(
    features: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, groups: int
) -> Tensor:
    """Compute a grouped `F.conv2d`, avoiding its wrong gradient on tiny bfloat16 maps."""
    features, geometry = padded_if_tiny(features, geometry)
    return F.conv2d(features, weight, bias, *geometry, groups)


def linear(features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Compute `F.linear`, with our CPU kernel where that is faster."""
    fits = (
        _are_eager_cpu_float32(features, weight, bias)
        and features.shape[-1:] == weight.shape[1:]
        and (bias is None or bias.shape == weight.shape[:1])
    )
    return multiply(choose_linear(features, weight) if fits else "pytorch", features, weight, bias)


def max_pool2d(features: Tensor, side: int, stride: int, padding: int) -> Tensor:
    """Compute `F.max_pool2d`, with a faster CPU kernel where no gradient is needed."""
    fits = (
        _are_eager_cpu_float32(features)
        and not features.requires_grad
        and features.ndim == 4
        and features.shape[1] % LANES == 0
        and 2 * padding <= side <= min(features.shape[2:])
        and features.numel() > 0
    )
    pool = window_maxima if fits else F.max_pool2d
    return pool(features, side, stride, padding)


def _are_eager_cpu_float32(*tensors: Tensor | None) -> bool:
    """Whether these are float32 CPU tensors, outside tracing, autocast and `reference_only`."""
    is_recorded = torch.compiler.is_compiling() or torch.jit.is_tracing()  # type: ignore[attr-defined]
    if is_recorded or torch.is_autocast_enabled("cpu") or not kernels_allowed():
        return False
    return all(t is None or (t.is_cpu and t.dtype == torch.float32) for t in tensors)


def _suits_kernels(
    features: Tensor,
    weight: Tensor,
    gain: Tensor | None,
    bias: Tensor | None,
    shortcut: Tensor | None,
    geometry: Geometry,
) -> bool:
    """Whether our CPU kernels can take these arguments, which they don't check themselves."""
    return (
        _are_eager_cpu_float32(features, weight, gain, bias, shortcut)
        and features.ndim == 4
        and 0 not in features.shape[2:]
        and features.shape[1] == weight.shape[1]
        and all(row is None or row.shape == weight.shape[:1] for row in (gain, bias))
        and (gain is None or not gain.requires_grad)
        and (
            shortcut is None
            or shortcut.shape
            == (len(features), len(weight), *geometry.output_size(features, weight))
        )
    )
