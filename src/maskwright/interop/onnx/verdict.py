"""A graph's verdict and its warning: `predict`'s checks of an image, in tensor operations."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from maskwright.models.appearance import (
    FAMILIAR_SHARE,
    STORED_UNIT,
    VIEW_SIDE,
    Appearance,
    described_maps,
)
from maskwright.ops import exporting

OUTPUTS: dict[str, list[int | str]] = {"verdict": [], "warning": [], "highest_score": []}


def verdict_outputs(has_defects: Tensor, warning: Tensor, highest: Tensor) -> tuple[Tensor, ...]:
    """The graph's `OUTPUTS`. The verdict is a position in `VERDICTS`."""
    return torch.where(warning, torch.tensor(2), has_defects.long()), warning, highest


def departs(appearance: Appearance, maps: Sequence[Tensor], size: Tensor, canvas: Tensor) -> Tensor:
    """Whether an image is unlike the training images, as by `Appearance.departure`.

    Args:
        maps: the backbone's, over the canvas.
        size: the scaled image's height and width.
    """
    grid = (size / VIEW_SIDE).round().long().clamp(min=1)
    parts = []
    for level in described_maps(maps, int(canvas[1])):
        cells = exporting.lengths(level.shape[1:], size.device)
        shown = (cells * size + canvas - 1) // canvas
        down, across = (_pooling(grid[axis], shown[axis], cells[axis]) for axis in (0, 1))
        means = (down @ level.abs() @ across.T).flatten(1).T
        parts.append((means / (means.mean(1, keepdim=True) + 1e-12)).sqrt())
    views = torch.cat(parts, 1)
    exemplars = torch.tensor(appearance.exemplars).float() / STORED_UNIT
    between = (views[:, None] - exemplars).square().mean(2).sqrt()
    figures = [(between / torch.tensor(appearance.radii)).min(1, keepdim=True).values]
    if appearance.faults:
        weights = torch.tensor(np.array([*appearance.faults.values()], np.float32))
        figures.append(views @ weights[:, :-1].T + weights[:, -1])
    ranked = torch.cat(figures, 1).sort(0).values
    place = (grid[0] * grid[1] - 1) * FAMILIAR_SHARE
    shares = (1 - (torch.arange(ranked.shape[0]) - place).abs()).clamp(min=0)
    return (shares[:, None] * ranked).sum(0).max() > 1


def _pooling(count: Tensor, shown: Tensor, length: Tensor) -> Tensor:
    """The (count, length) matrix that pools the first `shown` cells as adaptive pooling does."""
    bins, cells = torch.arange(count)[:, None], torch.arange(length)  # type: ignore[call-overload]
    inside = (cells >= bins * shown // count) & (cells < ((bins + 1) * shown + count - 1) // count)
    return inside.float() / inside.float().sum(1, keepdim=True)
