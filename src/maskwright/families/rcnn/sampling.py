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


def class_balanced_keys(keys: Tensor, labels: Tensor, foreground: Tensor, classes: int) -> Tensor:
    """Reweigh (B, K) uniform keys, so that the highest of the foreground come equally from each
    class of an image (weighted sampling by Efraimidis and Spirakis, 2006)."""
    labels = labels.clamp(min=0)
    counts = keys.new_zeros(len(keys), classes).scatter_add_(1, labels, foreground.to(keys.dtype))
    shares = counts.gather(1, labels) / counts.amax(1, keepdim=True).clamp(min=1)
    # The logarithm of key ** share, brought back between 0 and 1 without losing the order.
    return keys.where(~foreground, 1 / (1 - shares * keys.clamp(min=1e-12).log()))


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
