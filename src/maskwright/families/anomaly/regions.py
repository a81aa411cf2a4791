"""Outlining the peaks of a heat map as objects, in tensor operations that a graph can hold.

A region is all that is joined to a peak and nearly half as hot. It doesn't depend on the threshold,
which only says which regions are reported, as with any detector.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from maskwright.ops import exporting

MASK_SIZE = 56
_FLOOD_ROUNDS = 6
"""Each follows a region around one more bend."""
_USUAL_HEAT, _SHARE_BELOW_PEAK, _LEAST_DROP = -3.0, 0.45, 1.5
_SUBDIVISIONS = 8
"""Of a patch, for a box's edges."""


def outlined(heat: Tensor, least: Tensor, most: int) -> tuple[Tensor, Tensor, Tensor]:
    """Outline up to `most` peaks of a (h, w) map: the highest, and those that reach `least`.

    Returns each region's peak as a place in the flattened map, its box as shares of the map's
    sides, and its mask over that box. The hottest comes first.
    """
    is_peak = heat >= _dilated(heat[None])[0]
    peaks, places = exporting.highest(heat.masked_fill(~is_peak, -1e9).flatten(), most)
    is_first = torch.arange(places.shape[0], device=heat.device) == 0
    wanted = (((peaks >= least) & (peaks > -1e9)) | is_first).nonzero()[:, 0]
    peaks, places = peaks[wanted], places[wanted]

    drop = (_SHARE_BELOW_PEAK * (peaks - _USUAL_HEAT)).clamp(min=_LEAST_DROP)
    above = (heat - (peaks - drop)[:, None, None]) / drop[:, None, None]
    cells = torch.arange(heat.shape[0] * heat.shape[1], device=heat.device).reshape(heat.shape)
    inside, is_hot = (cells == places[:, None, None]).float(), (above > 0).float()
    for _ in range(_FLOOD_ROUNDS):
        inside = _along_rows(_dilated(inside) * is_hot, is_hot)
        inside = _along_rows(inside.transpose(1, 2), is_hot.transpose(1, 2)).transpose(1, 2)

    # A peak whose region holds a higher one is only a shoulder of that.
    ranks = torch.arange(places.shape[0], device=heat.device)
    holds_higher = inside.flatten(1)[:, places] * (ranks < ranks[:, None])
    own = (holds_higher.sum(1) == 0).nonzero()[:, 0]
    # Its outline is where this crosses 0.
    field = torch.where(inside > 0, above, -above.abs() - 1e-3)[own]
    (x0, x1), (y0, y1) = _extent(field.max(1).values), _extent(field.max(2).values)
    boxes = torch.stack([x0, y0, x1, y1], 1)
    return places[own], boxes, _masks(field, boxes)


def _dilated(maps: Tensor) -> Tensor:
    return F.max_pool2d(maps[None], 3, 1, 1)[0]


def _along_rows(inside: Tensor, is_hot: Tensor) -> Tensor:
    """Spread (N, h, w) regions over every unbroken run of hot cells in a row that they touch."""
    runs = (1 - is_hot).cumsum(2).long()
    touched = F.pad(torch.zeros_like(inside), (0, 1)).scatter_add(2, runs, inside)
    return (touched.gather(2, runs) > 0).float() * is_hot


def _extent(profiles: Tensor) -> tuple[Tensor, Tensor]:
    """Find where each of (N, cells) profiles first and last is positive, from 0 to 1."""
    fine = F.interpolate(profiles[None], scale_factor=_SUBDIVISIONS, mode="linear")[0]
    count = exporting.lengths(fine.shape[1:], fine.device)
    places, is_in = (
        torch.arange(fine.shape[1], device=fine.device),
        fine >= fine.max(1, True)[0].clamp(max=0),
    )
    first = torch.where(is_in, places, count).float().min(1).values
    return first / count, (is_in * (places + 1)).float().max(1).values / count


def _masks(field: Tensor, boxes: Tensor) -> Tensor:
    """Sample each region's field over its box, as probabilities."""
    steps = (torch.arange(MASK_SIZE, device=boxes.device) + 0.5) / MASK_SIZE
    xs, ys = (
        boxes[:, at, None] + steps * (boxes[:, at + 2] - boxes[:, at])[:, None] for at in (0, 1)
    )
    grid = torch.stack(torch.broadcast_tensors(xs[:, None], ys[:, :, None]), 3) * 2 - 1
    sampled = F.grid_sample(field[:, None], grid, padding_mode="border", align_corners=False)
    return (8 * sampled[:, 0]).sigmoid()
