"""Choosing the anchors and regions that a step learns from."""

import torch
from torch import Tensor


def balanced_sample(
    foreground: Tensor, background: Tensor, count: int, share: float, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Pick `count` at random: first up to `share` of them foreground, then background.

    The result's size doesn't depend on the data, so a GPU is never waited for. Returns the
    positions, and which of them are real picks and not filling.
    """
    keys = torch.rand(len(foreground), generator=generator, device=foreground.device)
    best = torch.where(foreground, keys, -1).topk(min(int(count * share), len(keys)))
    priority = torch.where(background, keys, -1)
    promoted = torch.where(best.values >= 0, best.values + 1, -1)
    priority.scatter_reduce_(0, best.indices, promoted, "amax")
    chosen = priority.topk(min(count, len(keys)))
    return chosen.indices, chosen.values >= 0
