"""Choosing where a network runs."""

import logging

import torch

from maskwright.core.errors import MaskwrightError
from maskwright.runtime.gpus import survey_gpus

logger = logging.getLogger(__name__)


def choose_device(name: str | None) -> torch.device:
    """The named device if it works; with no name, the fastest here."""
    if name is None:
        return _fastest()
    if name.startswith("cuda"):
        usable, problems = survey_gpus()
        if problems and not usable:
            raise MaskwrightError(" ".join([*problems, "(--device cpu always works.)"]))
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise MaskwrightError(
            f"--device {name} can't be used: {str(error).splitlines()[0].rstrip('.')}. "
            "`maskwright doctor` lists the devices here; --device cpu always works."
        ) from None
    return device


def _fastest() -> torch.device:
    usable, problems = survey_gpus()
    if not problems:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    for problem in problems:
        logger.warning("%s", problem)
    if usable:
        return torch.device("cuda", usable[0])
    logger.warning("Going on with the CPU, which is much slower.")
    return torch.device("cpu")


def training_precision(device: torch.device) -> torch.dtype | None:
    """The type that autocast lowers to in training, or None for float32 throughout."""
    if device.type != "cuda":
        return None
    # Older GPUs emulate bfloat16, which `is_bf16_supported` counts as support.
    return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float16
