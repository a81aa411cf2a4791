"""Choosing where a network runs, and in which precision."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

from maskwright.core.errors import MaskwrightError
from maskwright.runtime.gpus import survey_gpus

logger = logging.getLogger(__name__)
_CPU = torch.device("cpu")


def choose_device(name: str | None) -> torch.device:
    """Return the named device, or with no name the fastest that works here.

    Raises MaskwrightError if the named one can't be used.
    """
    for device in candidate_devices(name):
        if not (fault := _probe(device)):
            return device
        if name:
            raise _device_error(name, fault)
        logger.warning("%s can't be used: %s.", device, fault)
    logger.warning("Going on with the CPU, which is much slower.")
    return _CPU


def candidate_devices(name: str | None) -> list[torch.device]:
    """List the devices to try for a `--device` value, best first, without opening any.

    For CUDA they are the named GPU and the usable ones after it.
    """
    try:
        named = torch.device(name) if name else None
    except RuntimeError as error:
        raise _device_error(name, _first_line(error)) from None
    if named and named.type != "cuda":
        return [named]
    usable, problems = survey_gpus()
    first = named.index if named else None
    if named and problems and not (usable if first is None else first in usable):
        raise MaskwrightError(" ".join([*problems, "(--device cpu always works.)"]))
    if named and not (usable and (first is None or first in usable)):
        return [named]  # for PyTorch to say what is wrong with it
    for problem in () if named else problems:
        logger.warning("%s", problem)
    if usable or problems:
        return [torch.device("cuda", index) for index in usable if index >= (first or 0)]
    return [torch.accelerator.current_accelerator(check_available=True) or _CPU]


def devices_for(name: str | None, processes: int) -> list[torch.device]:
    """Assign a device to each process on this machine, or raise if there are too few.

    None is opened, since that takes memory on it.
    """
    devices = candidate_devices(name) or [_CPU]
    if devices[0].type == "cpu":
        return devices * processes
    if processes > len(devices):
        raise MaskwrightError(
            f"{processes} processes need a device each, but only {', '.join(map(str, devices))} "
            "can be used. Lower --devices, or torchrun's --nproc-per-node."
        )
    return devices[:processes]


def current_device(device: torch.device) -> AbstractContextManager[object]:
    """Make a GPU the current one for a block, since kernels are launched on that."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an exception means that memory ran out, on any device.

    Only CUDA's allocator has a class for that. The CPU's and MPS's raise a RuntimeError.
    """
    says_so = "out of memory" in str(error) or "DefaultCPUAllocator" in str(error)
    is_typed = isinstance(error, torch.OutOfMemoryError | MemoryError)
    return is_typed or (isinstance(error, RuntimeError) and says_so)


@contextmanager
def refusing_when_full(message: str) -> Iterator[None]:
    """Turn running out of memory, on any device, into a MaskwrightError with this message."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise MaskwrightError(message) from None


def training_precision(device: torch.device) -> torch.dtype | None:
    """Choose the dtype for autocast in training on this device; None means float32."""
    if device.type != "cuda":
        return None
    # Older GPUs emulate bfloat16, which `is_bf16_supported` counts as support.
    return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float16


def _probe(device: torch.device) -> str:
    """Try to make a tensor on the device, and return the error's text, or "" if it works."""
    try:
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        return _first_line(error)
    return ""


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".") or type(error).__name__


def _device_error(name: str | None, fault: str) -> MaskwrightError:
    return MaskwrightError(
        f"--device {name} can't be used: {fault}. "
        "`maskwright doctor` lists the devices here; --device cpu always works."
    )
