"""The memory that Apple's MPS keeps: freed blocks, and a compiled graph for every shape seen."""

import torch

_ROOM_FOR_GRAPHS = 10**9


def cached_bytes(device: torch.device) -> int:
    """What the system counts as used, but the next step can have. On other devices, 0."""
    if device.type != "mps":
        return 0
    return torch.mps.driver_allocated_memory() - torch.mps.current_allocated_memory()


def trim_cache(device: torch.device, reused_bytes: float) -> None:
    """Empty the cache once it is far more than a step reuses, since graphs are never evicted."""
    if cached_bytes(device) > reused_bytes + _ROOM_FOR_GRAPHS:
        torch.mps.empty_cache()
