"""SAM 2's mask decoder: a two-way transformer between a prompt's tokens and the image's cells.

Shapes: N prompts, T tokens of a prompt, L cells, C channels. Where prompts share their cells, those
have a first dimension of 1, and stay shared until a prompt changes them.
"""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

CANDIDATES = 4
"""Candidate masks for a prompt: one for a clear prompt, then three for an ambiguous one."""
_HEADS = 8


class Cells(NamedTuple):
    """The image features that the decoder attends to: a rectangle of cells, then any others."""

    features: Tensor
    """(N or 1, L, 4C)."""
    positions: Tensor
    """(N or 1, L, C) Fourier features."""
    shape: tuple[int, int]
    """Rows and columns of the rectangle, which is all that masks are made for."""
    log_counts: Tensor | None = None
    """(N, 1, 1, L): the logarithm of the number of the image's cells that each stands for."""


class Attention(nn.Module):
    """Multi-head attention, projected to `inner` channels and back to `width`."""

    def __init__(self, width: int, inner: int) -> None:
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(width, inner) for _ in range(3))
        self.out = nn.Linear(inner, width)

    def forward(
        self, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None = None
    ) -> Tensor:
        count = max(len(queries), len(keys))
        q, k, v = (
            part.unflatten(2, (_HEADS, -1)).transpose(1, 2).expand(count, -1, -1, -1)
            for part in (self.query(queries), self.key(keys), self.value(values))
        )
        return self.out(F.scaled_dot_product_attention(q, k, v, bias).transpose(1, 2).flatten(2))


class TwoWayBlock(nn.Module):
    """A transformer block in which tokens attend to the image's cells, and then cells to tokens."""

    def __init__(self, width: int, is_first: bool) -> None:
        super().__init__()
        self.is_first = is_first
        self.among_tokens = Attention(width, width)
        self.to_tokens, self.to_cells = Attention(width, width // 2), Attention(width, width // 2)
        self.mlp = _mlp(width, 8 * width, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(4))

    def forward(
        self, tokens: Tensor, cells: Tensor, prompt: Tensor, seen: Cells
    ) -> tuple[Tensor, Tensor]:
        if self.is_first:
            tokens = self.among_tokens(tokens, tokens, tokens)
        else:
            tokens = tokens + self.among_tokens(tokens + prompt, tokens + prompt, tokens)
        tokens, placed = self.norms[0](tokens), cells + seen.positions
        tokens = tokens + self.to_tokens(tokens + prompt, placed, cells, seen.log_counts)
        tokens = self.norms[1](tokens)
        tokens = self.norms[2](tokens + self.mlp(tokens))
        return tokens, self.norms[3](cells + self.to_cells(placed, tokens + prompt, tokens))


class MaskDecoder(nn.Module):
    """SAM's mask decoder: candidate masks for each prompt, and an estimate of each one's IoU."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        # The tokens for presence (whose answer only video needs), for IoU and for each mask.
        self.outputs = nn.Parameter(torch.randn(2 + CANDIDATES, width))
        self.blocks = nn.ModuleList(TwoWayBlock(width, is_first) for is_first in (True, False))
        self.to_tokens, self.norm = Attention(width, width // 2), nn.LayerNorm(width)
        # Transposed 2 x 2 convolutions of stride 2, on cells that hold their finer cells.
        self.to_middle, self.to_fine = nn.Linear(width, width), nn.Linear(width // 4, width // 2)
        self.middle_norm = nn.LayerNorm(width // 4, eps=1e-6)
        self.filters = nn.ModuleList(
            _mlp(width, width, width, width // 8) for _ in range(CANDIDATES)
        )
        self.iou = _mlp(width, width, width, CANDIDATES)

    def forward(self, seen: Cells, prompt: Tensor, dense: Tensor) -> tuple[Tensor, Tensor]:
        """Predict candidate masks for each prompt, with an estimate of each one's IoU.

        Returns (N, CANDIDATES, 4 * rows, 4 * columns) logits, and (N, CANDIDATES) estimates.

        Args:
            prompt: (N, T, C).
            dense: what the prompt encoder adds to the cells.
        """
        count, (rows, columns) = len(prompt), seen.shape
        cells, middle, fine = seen.features.tensor_split([self.width, 2 * self.width], 2)
        cells = cells + dense.to(cells.dtype)
        tokens = prompt = torch.cat([self.outputs.expand(count, -1, -1), prompt], 1)
        for block in self.blocks:
            tokens, cells = block(tokens, cells, prompt, seen)
        read = self.to_tokens(tokens + prompt, cells + seen.positions, cells, seen.log_counts)
        tokens = self.norm(tokens + read)

        cells, middle, fine = (part[:, : rows * columns] for part in (cells, middle, fine))
        middle = (self.to_middle(cells.contiguous()) + middle).unflatten(2, (4, -1))
        middle = F.gelu(self.middle_norm(middle))
        fine = F.gelu(self.to_fine(middle).flatten(2) + fine).view(count, -1, self.width // 8)
        filters = torch.stack([mlp(tokens[:, 2 + n]) for n, mlp in enumerate(self.filters)], 1)
        logits = (filters @ fine.mT).view(count, CANDIDATES, rows, columns, 2, 2, 2, 2)
        logits = logits.permute(0, 1, 2, 4, 6, 3, 5, 7).reshape(count, -1, 4 * rows, 4 * columns)
        return logits.float(), self.iou(tokens[:, 1]).float().sigmoid()


def _mlp(*widths: int) -> nn.Sequential:
    layers = [nn.Linear(*pair) for pair in pairwise(widths)]
    return nn.Sequential(*[part for layer in layers for part in (layer, nn.ReLU())][:-1])
