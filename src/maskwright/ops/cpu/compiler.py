"""Compiling kernels on first use, and keeping them on disk."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import torch
from numba.core import event
from numpy.typing import NDArray
from torch import Tensor

logger = logging.getLogger(__name__)

Array = NDArray[Any]

# A function that only kernels call.
helper = numba.njit(
    error_model="numpy", forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True
)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls. Give it arrays from `array`, to compile it once."""
    # numba looks for changes only in a function's own file, but kernels inline their neighbours.
    function.__qualname__ += f"_{_digest_of_sources()}"
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    with suppress(RuntimeError):  # No folder is writable.
        compiled.enable_caching()
    return compiled


def array(tensor: Tensor) -> Array:
    """The tensor as a C-contiguous array, sharing its memory if it is contiguous."""
    return tensor.detach().contiguous().numpy()


def channels_last(tensor: Tensor) -> Array:
    """An (N, C, H, W) tensor as an (N, H, W, C) array."""
    return array(tensor.permute(0, 2, 3, 1))


def empty_channels_last(like: Tensor, shape: Sequence[int]) -> Tensor:
    return torch.empty(
        tuple(shape), dtype=like.dtype, device=like.device, memory_format=torch.channels_last
    )


@cache
def _digest_of_sources() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:8]


class _Announcer(event.Listener):
    announced = False

    def on_start(self, event: Any) -> None:
        module = event.data["dispatcher"].py_func.__module__ or ""
        if not self.announced and module.startswith(__package__):
            self.announced = True
            logger.info("Compiling operators for this processor, which takes a few seconds.")

    def on_end(self, event: Any) -> None:
        pass


event.register("numba:compile", _Announcer())
