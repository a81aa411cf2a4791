"""Compiling kernels on first use, and keeping them on disk."""

import hashlib
import logging
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from numba.core import event
from numpy.typing import NDArray
from torch import Tensor

logger = logging.getLogger(__name__)

Array = NDArray[Any]

CACHE_LINE = 64

# Division needs no check for zero, and each entry point that is left out compiles sooner.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
_HELPER_OPTIONS: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True, "_nrt": False}

# A function that only kernels call. It can't allocate, and so pays for no atomic reference counts.
helper: Any = numba.njit(**_OPTIONS, **_HELPER_OPTIONS)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate a function to be compiled by numba on first use, and cached on disk.

    Give it arrays from `array`, so that it compiles only once.
    """
    # numba looks for changes only in a function's own file, but kernels inline their neighbours.
    function.__qualname__ += f"_{_digest_of_sources()}"
    compiled = numba.njit(function, nogil=True, **_OPTIONS)
    with suppress(RuntimeError):  # No folder is writable.
        compiled.enable_caching()
    return compiled


def array(tensor: Tensor) -> Array:
    """Convert a tensor to a C-contiguous NumPy array, without a copy if it is contiguous."""
    return tensor.detach().contiguous().numpy()


def channels_last(tensor: Tensor) -> Array:
    """Convert an (N, C, H, W) tensor to a contiguous (N, H, W, C) array."""
    return array(tensor.permute(0, 2, 3, 1))


def empty_channels_last(like: Tensor, shape: Sequence[int]) -> Tensor:
    """Allocate an uninitialised channels-last (N, C, H, W) tensor, aligned to cache lines.

    Page faults on a fresh buffer cost more than most kernels do. NumPy, unlike PyTorch, asks for
    huge pages; but it doesn't align to cache lines.
    """
    images, channels, height, width = shape
    size = math.prod(shape) * like.element_size()
    memory = np.empty(size + CACHE_LINE, np.uint8)
    cells = memory[-memory.ctypes.data % CACHE_LINE :][:size].view(dtype_of(like))
    return torch.from_numpy(cells.reshape(images, height, width, channels).transpose(0, 3, 1, 2))


def dtype_of(tensor: Tensor) -> type[np.floating[Any]]:
    return np.float64 if tensor.dtype == torch.float64 else np.float32


@cache
def _digest_of_sources() -> str:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:8]


class _Announcer(event.Listener):
    """Listener that logs once when numba starts to compile our kernels."""

    announced = False

    def on_start(self, event: Any) -> None:
        module = event.data["dispatcher"].py_func.__module__ or ""
        if not self.announced and module.startswith(__package__):
            self.announced = True
            logger.info("Compiling operators for this processor, which takes a few seconds.")

    def on_end(self, event: Any) -> None:
        pass


event.register("numba:compile", _Announcer())
