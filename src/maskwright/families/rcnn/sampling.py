"""Balanced sampling of positive and negative anchors and regions."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from maskwright.models.batch import Batch

_SPLITMIX = [n - (1 << 64) for n in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)]


class Draws:
    """Random numbers for each image of a batch, from the image's own seed.

    They don't depend on the images beside it, nor on how far those make it be padded.
    """

    def __init__(self, batch: Batch) -> None:
        device, self._extents, self._calls = batch.images.device, batch.extents, 0
        self._generators = [torch.Generator(device).manual_seed(seed) for seed in batch.seeds]

    def uniform(self, like: Tensor, counts: Sequence[int]) -> Tensor:
        """Draw uniform numbers in the shape of `like`. An image has `counts` real rows, which a
        static batch needn't know; the rest are arbitrary."""
        if self._extents is not None:
            self._calls += 1
            places = torch.arange(math.prod(like.shape[1:]), device=like.device)
            return _hashed(self._extents[:, 2:], places + (self._calls << 40)).view(like.shape)
        numbers = torch.zeros(like.shape, device=like.device)
        for own, count, generator in zip(numbers, counts, self._generators, strict=True):
            own[:count].uniform_(generator=generator)
        return numbers


def _hashed(seeds: Tensor, places: Tensor) -> Tensor:
    """Compute the numbers at these places of each seed's SplitMix64 sequence, from 0 to 1."""
    bits = seeds + places * _SPLITMIX[0]
    for shift, factor in zip((30, 27), _SPLITMIX[1:], strict=True):
        bits = (bits ^ ((bits >> shift) & ((1 << 64 - shift) - 1))) * factor
    return ((bits >> 40) & 0xFFFFFF).float() / (1 << 24)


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


def first_marked(marked: Tensor, most: int, is_static: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Find the first `most` marked places in each row of (B, K) flags.

    Returns their images, their rows, and whether each is real. For a static batch every image gets
    `most`, filled up with unmarked ones. Otherwise a GPU is waited for, and all are real.
    """
    if is_static:
        rows = (~marked).byte().argsort(dim=1, stable=True)[:, :most]
        images = torch.arange(len(rows), device=rows.device)[:, None].expand_as(rows)
        images, rows = images.flatten(), rows.flatten()
    else:
        images, rows = (marked & (marked.cumsum(1) <= most)).nonzero().unbind(1)
    return images, rows, marked[images, rows]


def picked(column: Tensor, rows: Tensor) -> Tensor:
    """Gather the (B, K) rows from a (B, N, ...) column."""
    return column[torch.arange(len(column), device=rows.device)[:, None], rows]
