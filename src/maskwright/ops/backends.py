"""Which implementation an operator uses on a device."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.util import find_spec
from typing import Literal, TypeVar

import torch

T = TypeVar("T")
Backend = Literal["reference", "numba", "torchvision", "triton"]

_ALSO_IN_TORCHVISION: dict[str, Backend] = {"cpu": "numba", "cuda": "torchvision"}
KERNELS: dict[str, dict[str, Backend]] = {
    "roi_align": _ALSO_IN_TORCHVISION,
    "roi_pool": _ALSO_IN_TORCHVISION,
    "deform_conv2d": _ALSO_IN_TORCHVISION,
    "nms": _ALSO_IN_TORCHVISION,
    "batched_nms": _ALSO_IN_TORCHVISION,
    "position_sensitive_pool": {"cpu": "numba"},
    "deform_roi_pool": {"cpu": "numba"},
    "max_pool_with_argmax": {},
    "max_unpool": {},
}

TRITON_VARIABLE = "MASKWRIGHT_TRITON"
# Opt-in, until they have passed on a real GPU and been faster there.
TRITON_KERNELS = {"roi_align": "cuda", "deform_roi_pool": "cuda"}

_reference_only = ContextVar("reference_only", default=False)


@contextmanager
def reference_only() -> Iterator[None]:
    """Make every operator called from this thread use its plain PyTorch reference."""
    token = _reference_only.set(True)
    try:
        yield
    finally:
        _reference_only.reset(token)


def kernels_allowed() -> bool:
    """Whether operators may use compiled kernels, as they may outside `reference_only`."""
    return not _reference_only.get()


def uncompiled(kernel: Callable[..., T]) -> Callable[..., T]:
    """Wrap a kernel so that `torch.compile`, which can't trace it, breaks its graph there."""
    return torch.compiler.disable(kernel) if torch.compiler.is_compiling() else kernel


def triton_is_wanted() -> bool:
    """Whether the user has turned the Triton kernels on, with MASKWRIGHT_TRITON=1."""
    return os.environ.get(TRITON_VARIABLE) == "1"


@cache
def triton_is_installed() -> bool:
    return find_spec("triton") is not None


def backend_for(operator: str, device: torch.device, dtype: torch.dtype = torch.float32) -> Backend:
    """Choose the implementation of an operator for this device and dtype."""
    if not kernels_allowed():
        return "reference"
    suits_triton = TRITON_KERNELS.get(operator) == device.type and dtype != torch.float64
    if suits_triton and triton_is_wanted() and triton_is_installed():
        return "triton"
    return KERNELS[operator].get(device.type, "reference")
