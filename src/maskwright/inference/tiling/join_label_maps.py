"""Stitching each tile's (classes, height, width) logits into the whole image's label map."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from maskwright.core.images.resampling import Size
from maskwright.inference.tiling.tiles import Tile
from maskwright.models.batch import canvas_for

_VALUES_AT_ONCE = 1 << 23


def join_label_maps(results: Iterable[tuple[Tile, Tensor]], size: Size) -> NDArray[np.int16]:
    """Stitch the tiles' logits into one label map. They are interpolated first, so that borders
    stay smooth."""
    labels = np.empty(size[::-1], np.int16)
    for tile, logits in results:
        for top, band in core_bands(tile, logits):
            labels[top : top + len(band), tile.core[0] : tile.core[2]] = band
    return labels


def core_bands(tile: Tile, logits: Tensor) -> Iterator[tuple[int, NDArray[np.int16]]]:
    """Yield the labels of a tile's core in horizontal bands, each with the y of its top row."""
    for top, band in interpolated_core(tile, logits):
        yield top, band.max(0).indices.short().cpu().numpy()


def interpolated_core(tile: Tile, maps: Tensor) -> Iterator[tuple[int, Tensor]]:
    """Interpolate (C, h, w) maps to the pixels of a tile's core, and yield them in bands, each with
    its top y."""
    xs, ys = (_core_on_canvas(tile, axis, maps) for axis in (0, 1))
    top = tile.core[1]
    for rows in ys.split(max(_VALUES_AT_ONCE // (len(xs) * len(maps) + 1), 1)):
        grid = torch.stack(torch.meshgrid(xs, rows, indexing="xy"), -1)
        yield top, F.grid_sample(maps[None], grid[None], align_corners=False)[0]
        top += len(rows)


def _core_on_canvas(tile: Tile, axis: int, maps: Tensor) -> Tensor:
    """Locate the core's pixel centres along one axis for `grid_sample`, with the canvas from -1 to
    1.

    Beyond the centres of the outermost cells they stop, since the maps would fade there.
    """
    centres = torch.arange(tile.core[axis], tile.core[axis + 2], device=maps.device) + 0.5
    along = (centres - tile.window[axis]) / (tile.window[axis + 2] - tile.window[axis])
    reach = 1 - 1 / maps.shape[2 - axis]
    return (along * tile.size[axis] / canvas_for([tile.size])[axis] * 2 - 1).clamp(-reach, reach)
