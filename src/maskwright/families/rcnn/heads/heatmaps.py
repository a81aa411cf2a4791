"""Keypoint heatmaps: their training targets, and finding their peaks to a fraction of a cell.

Heatmaps are (N, K, h, w) logits, for N objects of K points. A place on one is x and y from 0 to 1.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

_NEAR = 0.06
"""A point's score counts the probability within this share of the heatmap's longer side."""
_WINDOW, _SHIFTS = 1.5, 3
"""Of the mean shift: its Gaussian window's deviation in cells, and its rounds."""
_CANDIDATES, _REACH = 8, 4
"""The search of a bicubic heatmap tries so many peaks, and so many steps to each side of one."""


def gaussians(places: Tensor, height: int, width: int, deviation: float) -> Tensor:
    """Draw a Gaussian of so many cells' deviation around each of (N, K, 2) places, with a peak of
    1."""
    across, down = (
        (-((_offsets(places[..., axis], cells) / deviation) ** 2) / 2).exp()
        for axis, cells in enumerate((width, height))
    )
    return down[..., None] * across[:, :, None]


def probabilities(logits: Tensor) -> Tensor:
    """Take the softmax over each heatmap's cells."""
    return logits.float().flatten(2).softmax(2).reshape(logits.shape)


def modes(heatmaps: Tensor) -> Tensor:
    """Find the (N, K, 2) place of each probability map's highest peak, by mean shift.

    The mean of a whole map would lie between two rival peaks, such as a left and a right paw.
    """
    height, width = map(int, heatmaps.shape[2:])
    best = F.avg_pool2d(heatmaps, 3, 1, 1).flatten(2).argmax(2)
    places = _centres(best, height, width)
    xs, ys = (_cell_centres(cells, heatmaps) / cells for cells in (width, height))
    for _ in range(_SHIFTS):
        near = heatmaps * gaussians(places, height, width, _WINDOW)
        sums = torch.stack([(near.sum(2) * xs).sum(2), (near.sum(3) * ys).sum(2)], 2)
        places = sums / near.sum((2, 3))[..., None]
    return places


def mass_near(heatmaps: Tensor, places: Tensor) -> Tensor:
    """Sum each probability map's cells around its (N, K, 2) place."""
    height, width = map(int, heatmaps.shape[2:])
    reach = max(_NEAR * max(height, width), 2.5)
    across, down = (
        (reach + 0.5 - _offsets(places[..., axis], cells).abs()).clamp(0, 1)
        for axis, cells in enumerate((width, height))
    )
    return ((heatmaps * across[:, :, None]).sum(3) * down).sum(2).clamp(max=1)


def bicubic_peaks(logits: Tensor, pixels: Tensor) -> Tensor:
    """Find the (N, K, 2) place of the highest pixel that each square heatmap would have, were it
    resized bicubically to its object's (N, 2) width and height in whole `pixels`.

    That is how the published Keypoint R-CNN decodes. Here a grid of those pixels is computed, which
    is all of them for a small object, and then those around the grid's highest peaks.
    """
    side, grid = int(logits.shape[3]), 2 * int(logits.shape[3])
    padded = F.pad(logits, (2, 2, 2, 2), "replicate")[:, :, None]
    taps, pixels = _cell_centres(side + 4, logits) - 2, pixels[:, None, None, :, None]

    def values_at(tried: Tensor) -> Tensor:
        """From (N, K, C, 2, T) columns and rows, compute (N, K, C, T, T) pixels."""
        weights = _cubic(((tried + 0.5) * side / pixels)[..., None] - taps)
        return weights[:, :, :, 1] @ padded @ weights[:, :, :, 0].transpose(3, 4)

    coarse = values_at((_cell_centres(grid, logits) / grid * pixels).floor())[:, :, 0]
    is_peak = coarse >= F.max_pool2d(coarse, 3, 1, 1)
    peaks = coarse.masked_fill(~is_peak, -1e30).flatten(2).topk(_CANDIDATES, 2).indices
    best = (_centres(peaks, grid, grid)[..., None] * pixels).floor()
    steps = torch.arange(-_REACH, _REACH + 1, device=logits.device).float()
    for stride in ((pixels / grid / _REACH).ceil(), 1):
        tried = torch.minimum(best + stride * steps, pixels - 1).clamp(min=0)
        heights, at = values_at(tried).flatten(3).max(3)
        rows = at // len(steps)
        best = tried.gather(4, torch.stack([at - rows * len(steps), rows], 3)[..., None])
    winner = heights.argmax(2)[..., None, None].expand(-1, -1, 1, 2)
    return ((best + 0.5) / pixels)[..., 0].gather(2, winner)[:, :, 0]


def _cubic(offsets: Tensor) -> Tensor:
    """The bicubic kernel that PyTorch and OpenCV resize with, whose parameter is -0.75."""
    d = offsets.abs().clamp(max=2)
    return torch.where(d <= 1, (1.25 * d - 2.25) * d * d + 1, ((3.75 - 0.75 * d) * d - 6) * d + 3)


def _cell_centres(cells: int, like: Tensor) -> Tensor:
    return torch.arange(cells, device=like.device) + 0.5


def _offsets(places: Tensor, cells: int) -> Tensor:
    """How many cells each cell's centre lies beyond each place along one axis."""
    return _cell_centres(cells, places) - places[..., None] * cells


def _centres(cells: Tensor, height: int, width: int) -> Tensor:
    """Convert the numbers of cells, counted row by row, to the places of their centres."""
    rows = cells // width
    return torch.stack([(cells - rows * width + 0.5) / width, (rows + 0.5) / height], cells.ndim)
