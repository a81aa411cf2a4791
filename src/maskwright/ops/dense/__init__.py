"""Ordinary convolution with what usually follows it, by the routine that is quickest here."""

import torch
from torch import Tensor

from maskwright.ops.backends import kernels_allowed
from maskwright.ops.dense.choices import choose
from maskwright.ops.dense.routines import Geometry, convolve

__all__ = ["Geometry", "fused_conv2d"]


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
    """relu(conv2d(features, weight) * gain + bias + shortcut), with one group.

    Args:
        gain: a constant for each output channel, such as frozen batch norm's.
    """
    fits = _suits_kernels(features, weight, gain, bias, shortcut, geometry)
    routine = choose(features, weight, geometry) if fits else "pytorch"
    return convolve(routine, features, weight, gain, bias, shortcut, geometry, relu)


def _suits_kernels(
    features: Tensor,
    weight: Tensor,
    gain: Tensor | None,
    bias: Tensor | None,
    shortcut: Tensor | None,
    geometry: Geometry,
) -> bool:
    """The kernels check nothing, so whatever is unusual or wrong is left to PyTorch."""
    is_recorded = torch.compiler.is_compiling() or torch.jit.is_tracing()  # type: ignore[attr-defined]
    if is_recorded or torch.is_autocast_enabled("cpu"):
        return False
    given = [t for t in (features, weight, gain, bias, shortcut) if t is not None]
    return (
        kernels_allowed()
        and all(t.is_cpu and t.dtype == torch.float32 for t in given)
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
