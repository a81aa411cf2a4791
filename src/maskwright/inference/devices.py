"""Choosing where a network runs."""

import torch

from maskwright.core.errors import MaskwrightError


def choose_device(name: str | None) -> torch.device:
    """The named device if it works; with no name, the fastest here."""
    if name is None:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise MaskwrightError(
            f"--device {name} can't be used: {str(error).splitlines()[0].rstrip('.')}. "
            "`maskwright doctor` lists the devices here; --device cpu always works."
        ) from None
    return device


def training_precision(device: torch.device) -> torch.dtype | None:
    """The type that autocast lowers to in training, or None for float32 throughout."""
    if device.type != "cuda":
        return None
    # Older cards emulate bfloat16, which `is_bf16_supported` counts as support.
    return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float16
