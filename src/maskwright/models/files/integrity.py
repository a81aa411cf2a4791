"""Detecting damage in stored tensors: by a checksum or, in files without one, by their values.

A network with damaged weights raises no error. It only finds nothing.
"""

import logging
import zlib
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

logger = logging.getLogger(__name__)

_ABSURD = 1e20
_RUN = 512
"""Any 4 kB of a tensor hold a whole block of so many values."""


def checksum(tensors: Mapping[str, Tensor]) -> str:
    """CRC-32 of the names and bytes of contiguous tensors on the CPU, in the order of the names."""
    crc = 0
    for name in sorted(tensors):
        content = tensors[name].reshape(-1).view(torch.uint8).numpy().data
        crc = zlib.crc32(content, zlib.crc32(name.encode(), crc))
    return f"{crc:08x}"


def require_intact(path: Path, tensors: Mapping[str, Tensor], stored_checksum: str | None) -> None:
    """Raise ValueError if the tensors are damaged. Without a checksum, only gross damage shows."""
    if stored_checksum and checksum(tensors) != stored_checksum:
        raise ValueError("its weights don't match their checksum")
    for name, tensor in tensors.items():
        role, _, layer = name.rpartition("/")
        if role not in ("", "weights", "average", "ema") or not tensor.is_floating_point():
            continue
        if tensor.numel() and not all(abs(end) < _ABSURD for end in tensor.aminmax()):
            raise ValueError(f"{name} has numbers that are not finite, or far too large")
        # Biases and the offsets of deformable layers start as zeros, and may stay so.
        if stored_checksum or tensor.ndim < 2 or ".offsets." in layer:
            continue
        if not tensor.any() and not layer.startswith("backbone."):
            raise ValueError(f"{name} is all zeros")
        low, high = tensor.flatten()[: tensor.numel() // _RUN * _RUN].view(-1, _RUN).aminmax(dim=1)
        if (low == high).any():
            logger.warning(
                "%s may be damaged: %s has %d equal numbers in a row. It is too old to have a "
                "checksum, so compare it with another copy.",
                *(path, name, _RUN),
            )
