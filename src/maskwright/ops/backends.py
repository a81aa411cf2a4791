"""Which implementation an operator uses on a device."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

import torch

Backend = Literal["reference", "numba", "torchvision"]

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
    return not _reference_only.get()


def backend_for(operator: str, device: torch.device) -> Backend:
    return KERNELS[operator].get(device.type, "reference") if kernels_allowed() else "reference"
