"""Balanced sampling of positive and negative anchors and regions."""

from collections.abc import Sequence

import torch
from torch import Tensor

Generators = Sequence[torch.Generator]


def uniform_draws(generators: Generators, counts: Sequence[int], like: Tensor) -> Tensor:
    """Draw uniform random numbers in the shape of `like`: `counts` rows for each image, then zeros.

    An image's numbers don't depend on how far the images beside it make it be padded.
    """
    numbers = torch.zeros(like.shape, device=like.device)
    for own, count, generator in zip(numbers, counts, generators, strict=True):
        own[:count].uniform_(generator=generator)
    return numbers


def balanced_sample(
    foreground: Tensor, background: Tensor, keys: Tensor, count: int, share: float
) -> tuple[Tensor, Tensor]:
    """Sample `count` candidates for each image by their random keys: up to `share` from the
    foreground, and the rest from the background.

    The result's size doesn't depend on the data, so a GPU is never waited for. Returns the
    positions, and which of them are real picks and not filling.
    """
    best = torch.where(foreground, keys, -1).topk(min(int(count * share), keys.shape[1]))
    priority = torch.where(background, keys, -1)
    promoted = torch.where(best.values >= 0, best.values + 1, -1)
    priority.scatter_reduce_(1, best.indices, promoted, "amax")
    chosen = priority.topk(min(count, keys.shape[1]))
    return chosen.indices, chosen.values >= 0


def picked(column: Tensor, rows: Tensor) -> Tensor:
    """Gather the (B, K) rows from a (B, N, ...) column."""
    return column[torch.arange(len(column), device=rows.device)[:, None], rows]
