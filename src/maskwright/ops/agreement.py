"""Checking each operator on a device against its reference, in float64 on the CPU."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from maskwright import ops

_CPU = torch.device("cpu")
# Relative to the largest value. A GPU may multiply matrices with 10 bits of mantissa.
_TOLERANCE = 2e-3


class Trial(NamedTuple):
    """A test case for an operator: its call, its inputs that get a gradient, and the others."""

    call: Callable[..., Tensor]
    leaves: tuple[Tensor, ...]
    constants: tuple[Tensor, ...] = ()

    def run(
        self,
        device: torch.device,
        dtype: torch.dtype,
        layout: torch.memory_format = torch.channels_last,
    ) -> tuple[Tensor, ...]:
        """Run the operator on a device, and return its result and then each leaf's gradient."""

        def placed(tensor: Tensor) -> Tensor:
            tensor = tensor.to(device, dtype if tensor.is_floating_point() else None, copy=True)
            return tensor.contiguous(memory_format=layout) if tensor.ndim == 4 else tensor

        leaves = [placed(leaf).requires_grad_() for leaf in self.leaves]
        out = self.call(*leaves, *map(placed, self.constants))
        if not leaves:
            return (out,)
        upstream = torch.arange(out.numel(), device=device).view(out.shape) % 13 - 6
        return out.detach(), *torch.autograd.grad(out, leaves, upstream.to(out.dtype))


def trials() -> dict[str, Trial]:
    """Build a test case for each operator, large enough to use threads and every vector width.

    Coordinates are exact in float32, so that no precision moves a sample across an edge.
    """
    generator = torch.Generator(_CPU).manual_seed(0)

    def whole(low: int, high: int, *shape: int) -> Tensor:
        return torch.randint(low, high, shape, generator=generator, device=_CPU)

    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, device=_CPU)

    count, bins = 160, (4, 4)
    starts = whole(-40, 200, count, 2) / 4
    boxes = torch.cat([starts, starts + whole(1, 120, count, 2) / 4], 1)
    rois = torch.cat([whole(0, 2, count, 1), boxes], 1)
    features, scores = normal(2, 108, 19, 23), normal(count)
    offset, mask = whole(-24, 24, 2, 36, 19, 23) / 8 + 1 / 16, normal(2, 18, 19, 23)
    pooled, indices = ops.max_pool_with_argmax(features)
    return {
        "roi_align": Trial(
            lambda x, rois: ops.roi_align(x, rois, bins, 0.5, 2, True), (features,), (rois,)
        ),
        "roi_pool": Trial(lambda x, rois: ops.roi_pool(x, rois, bins, 0.5), (features,), (rois,)),
        "position_sensitive_pool": Trial(
            lambda x, rois: ops.position_sensitive_pool(x, rois, bins, 0.5, 2), (features,), (rois,)
        ),
        "deform_roi_pool": Trial(
            lambda x, shift, rois: ops.deform_roi_pool(
                x, rois, shift, bins, 0.5, offset_scale=0.25
            ),
            (features, whole(-8, 8, count, 2, 2, 2) / 8),
            (rois,),
        ),
        "deform_conv2d": Trial(
            lambda *x: ops.deform_conv2d(x[0], x[1], x[2], x[3], padding=1, mask=x[4]),
            (features, offset, normal(8, 108, 3, 3), normal(8), mask),
        ),
        "nms": Trial(lambda *x: ops.nms(x[0], x[1], 0.25), (), (boxes, scores)),
        "batched_nms": Trial(
            lambda *x: ops.batched_nms(x[0], x[1], x[2], 0.25),
            (),
            (boxes, scores, whole(0, 3, count)),
        ),
        "max_pool_with_argmax": Trial(lambda x: ops.max_pool_with_argmax(x)[0], (features,)),
        "max_unpool": Trial(
            lambda x, indices: ops.max_unpool(x, indices, features.shape), (pooled,), (indices,)
        ),
    }


def agreement(trial: Trial, device: torch.device) -> tuple[bool, bool | None]:
    """Run a trial, and say whether its result and its gradients match the reference.

    The second answer is None for an operator that has no gradient.
    """
    with torch.enable_grad():
        actual = trial.run(device, torch.float32)
        with ops.reference_only():
            expected = trial.run(_CPU, torch.float64, torch.contiguous_format)
    forward, *backward = (_close(a.cpu(), b) for a, b in zip(actual, expected, strict=True))
    return forward, all(backward) if backward else None


def _close(actual: Tensor, expected: Tensor) -> bool:
    if actual.shape != expected.shape or not expected.is_floating_point():
        return torch.equal(actual, expected)
    return bool((actual - expected).abs().max() <= _TOLERANCE * expected.abs().max())
