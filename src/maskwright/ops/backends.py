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
TRITON_KERNELS = dict.fromkeys(
    ("roi_align", "deform_roi_pool", "best_boxes_of_batch", "match_anchors"), "cuda"
)
_OLDEST_FOR_TRITON = 8, 0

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


def objection_to_triton(device: torch.device) -> str:
    """Say why the Triton kernels can't be used on an NVIDIA GPU. Empty if they can."""
    # Opt-in, until they have passed on a real GPU and been faster there.
    if os.environ.get(TRITON_VARIABLE) != "1":
        return f"{TRITON_VARIABLE}=1 turns them on"
    return _fault_of_triton(device)


@cache
def _fault_of_triton(device: torch.device) -> str:
    if not find_spec("triton"):
        return "Triton is not installed; it comes with PyTorch on Linux"
    if torch.cuda.get_device_capability(device) < _OLDEST_FOR_TRITON:
        return "they need a GPU of compute capability 8.0 or more"
    try:
        from maskwright.ops.triton.probe import launches_on

        return "" if launches_on(device) else "a trial kernel gave a wrong result"
    except Exception as error:  # It raises whatever its compiler, linker or cache does.
        cause = str(error).partition("\n")[0][:200] or type(error).__name__
        return f"Triton can't build them, and may lack a C compiler or Python's headers ({cause})"


def backend_for(operator: str, device: torch.device, dtype: torch.dtype = torch.float32) -> Backend:
    """Choose the implementation of an operator for this device and dtype."""
    if not kernels_allowed():
        return "reference"
    suits_triton = TRITON_KERNELS.get(operator) == device.type and dtype != torch.float64
    if suits_triton and not objection_to_triton(device):
        return "triton"
    return KERNELS.get(operator, {}).get(device.type, "reference")
