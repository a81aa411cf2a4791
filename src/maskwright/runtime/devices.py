"""Choosing where a network runs, and in which precision."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from maskwright.core.errors import MaskwrightError
from maskwright.runtime.gpus import survey_gpus

logger = logging.getLogger(__name__)
_CPU = torch.device("cpu")


def choose_device(name: str | None) -> torch.device:
    """The named device if it works; with no name, the fastest here that does."""
    for device in candidate_devices(name):
        if not (fault := _fault_of(device)):
            return device
        if name:
            raise _refusal(name, fault)
        logger.warning("%s can't be used: %s.", device, fault)
    logger.warning("Going on with the CPU, which is much slower.")
    return _CPU


def candidate_devices(name: str | None) -> list[torch.device]:
    """The device of that name, and for CUDA the usable GPUs after it. None is opened."""
    try:
        named = torch.device(name) if name else None
    except RuntimeError as error:
        raise _refusal(name, _first_line(error)) from None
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
    """One for each process on this machine. None is opened, since that takes memory on it."""
    devices = candidate_devices(name) or [_CPU]
    if devices[0].type == "cpu":
        return devices * processes
    if processes > len(devices):
        raise MaskwrightError(
            f"{processes} processes need a device each, but only {', '.join(map(str, devices))} "
            "can be used. Lower --devices, or torchrun's --nproc-per-node."
        )
    return devices[:processes]


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA's allocator has a class for that. The CPU's and MPS's raise a RuntimeError."""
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
    """The type that autocast lowers to in training, or None for float32 throughout."""
    if device.type != "cuda":
        return None
    # Older GPUs emulate bfloat16, which `is_bf16_supported` counts as support.
    return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float16


def _fault_of(device: torch.device) -> str:
    """Why it can't hold a number, such as that another program has filled it; else empty."""
    try:
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        return _first_line(error)
    return ""


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".") or type(error).__name__


def _refusal(name: str | None, fault: str) -> MaskwrightError:
    return MaskwrightError(
        f"--device {name} can't be used: {fault}. "
        "`maskwright doctor` lists the devices here; --device cpu always works."
    )
