"""The memory that Apple's MPS keeps: freed blocks, and a compiled graph for every shape seen."""

import torch

_GRAPH_BUDGET_BYTES = 10**9


def cached_bytes(device: torch.device) -> int:
    """Return the bytes that MPS holds in its cache for reuse; 0 on other devices."""
    if device.type != "mps":
        return 0
    return torch.mps.driver_allocated_memory() - torch.mps.current_allocated_memory()


def trim_cache(device: torch.device, reused_bytes: float) -> None:
    """Empty the MPS cache if it far exceeds `reused_bytes`, since MPS never evicts graphs."""
    if cached_bytes(device) > reused_bytes + _GRAPH_BUDGET_BYTES:
        torch.mps.empty_cache()
