"""The frozen DINOv2's features of the training images, worked out once and cut to each view.

Encoding a view costs several times what learning from it does, and a small view shows too little of
the scene. So images are encoded whole, or in large blocks. A view's features are then zoomed and
flipped as its pixels were. Where the plan says so, each reflection of an image is encoded too.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from maskwright.models.backbones.dinov2 import FrozenDinov2
from maskwright.models.batch import CANVAS_MULTIPLE, Batch, View
from maskwright.ops.arguments import upload
from maskwright.planning.dinov2 import BLOCK
from maskwright.training.data.image_cache import ImageCache

logger = logging.getLogger(__name__)
_DROPOUT = 0.1
"""Of a view's channels. It stands in for the colour jitter that the features never see."""

_Block = tuple[Tensor, Tensor, Tensor]
"""(h, w, C) levels in one byte, and by channel the value of level 0 and the step."""
_Reflection = tuple[tuple[int, ...], bool]
"""The axes of a (C, H, W) image that are flipped, and whether it is then transposed."""


class FeatureCache:
    """Adds DINOv2's features to batches, and keeps as many encoded blocks as fit in `room` bytes
    of the encoder's device.

    A block gives the same features, kept or not.
    """

    def __init__(self, encoder: FrozenDinov2, images: ImageCache, room: int) -> None:
        self.encoder, self.images, self.room = encoder, images, room
        self.device, self.is_full = next(encoder.parameters()).device, False
        self._kept: dict[tuple[int, int, int, _Reflection], _Block] = {}

    def clear(self) -> None:
        """Drop the cached features, and keep no more from now on."""
        self._kept, self.room = {}, 0

    @torch.no_grad()
    def added_to(self, batch: Batch, views: Sequence[View]) -> Batch:
        canvas = batch.images.shape[:1:-1]
        features = torch.stack([self._on_canvas(view, canvas) for view in views])
        return replace(batch, dinov2=features.permute(0, 3, 1, 2))

    def _on_canvas(self, view: View, canvas: Sequence[int]) -> Tensor:
        """Resample the cached features to a view, as (rows, columns, C) over a canvas of this
        size."""
        assert view.corners is not None
        origin, edges = view.corners[0, 0], view.corners[[0, 1], [1, 0]] - view.corners[0, 0]
        is_transposed = bool(edges[0, 0] == 0)
        blocks, block_size = self._layout(view.image)
        cells = self.encoder.grid(block_size)
        reflection: _Reflection = (), False
        if self.images.plan.recipe.encodes_reflections:
            reflection = tuple(2 - n for n in (0, 1) if edges[:, n].sum() < 0), is_transposed
        weights = []
        for axis in (0, 1):  # of the image
            own = axis ^ is_transposed  # of the view
            count = self.encoder.grid(canvas)[own]
            centres = (torch.arange(count) + 0.5) / count * canvas[own] / view.pixels.shape[1 - own]
            places = origin[axis] + edges[own, axis] * centres.clamp(max=1)
            weights.append(_bilinear(places, blocks[axis], cells[axis]))

        features, send = torch.zeros(()), partial(upload, device=self.device)
        for row, down in weights[1].items():
            for column, across in weights[0].items():
                levels, low, step = self._block(view.image, column, row, reflection)
                rows, columns = (_span(part) for part in (down, across))
                part = send(across[:, columns]) @ levels[rows, columns].float()
                part = (send(down[:, rows]) @ part.flatten(1)).unflatten(1, (len(across), -1))
                shares = send(torch.outer(down.sum(1), across.sum(1))[..., None])
                features = features + part.mul_(step).addcmul_(shares, low)
        if self.images.plan.recipe.jitter:
            is_kept = np.random.default_rng([view.seed, 1]).random(features.shape[2]) >= _DROPOUT
            features *= send(torch.from_numpy(is_kept) / (1 - _DROPOUT))
        return features.transpose(0, 1) if is_transposed else features

    def _layout(self, index: int) -> tuple[list[int], list[int]]:
        """Divide an image into blocks. Returns how many lie across and down, and the size to encode
        each at."""
        width, height = self.images.nominal_sizes[index].tolist()
        card = self.images.plan.card
        zoom = card.architecture.training_zoom[1]
        scaled = card.preprocessing.scaled((width, height), zoom)
        blocks = [math.ceil(side / max(card.tile * zoom, BLOCK)) for side in scaled]
        units = (side / count / CANVAS_MULTIPLE for side, count in zip(scaled, blocks, strict=True))
        return blocks, [max(round(length), 1) * CANVAS_MULTIPLE for length in units]

    def _block(self, index: int, column: int, row: int, reflection: _Reflection) -> _Block:
        """Encode one block, reflected, and return its features the right way round."""
        if block := self._kept.get(key := (index, column, row, reflection)):
            return block
        blocks, (width, height) = self._layout(index)
        pixels, steps = self.images[index].pixels, self.images.plan.card.preprocessing
        extent = np.tile(np.divide(pixels.shape[1::-1], blocks), 2)
        window = tuple(extent * (column, row, column + 1, row + 1))
        shown = steps.network_input(pixels, (width, height), window)
        image = torch.from_numpy(shown).to(self.device).permute(2, 0, 1)
        flips, transpose = reflection
        image = image.flip(flips)
        features = self.encoder((image.mT if transpose else image)[None])[0]
        features = (features.mT if transpose else features).flip(flips)
        features = features.permute(1, 2, 0).contiguous()
        low = features.amin((0, 1))
        step = (features.amax((0, 1)) - low).clamp(min=1e-6) / 255
        block = ((features - low) / step).round().to(torch.uint8), low, step
        if (size := sum(part.nbytes for part in block)) <= self.room:
            self._kept[key], self.room = block, self.room - size
        elif not self.is_full:
            self.is_full = True
            logger.warning(
                "There is no memory to keep more of DINOv2's features, so training will be much "
                "slower. Give it more memory, or train with --preset fast."
            )
        return block


def _bilinear(places: Tensor, blocks: int, cells: int) -> dict[int, Tensor]:
    """Compute the bilinear weights, (places, cells) for each block, of places from 0 to 1 along an
    image."""
    places = (places * blocks * cells - 0.5).clamp(0, blocks * cells - 1)
    first, last = int(places.min()) // cells, math.ceil(places.max()) // cells
    weights = {
        block: F.relu(1 - (places[:, None] - block * cells - torch.arange(cells)).abs())
        for block in range(first, last + 1)
    }
    return {block: own for block, own in weights.items() if own.any()}


def _span(weights: Tensor) -> slice:
    used = weights.any(0).nonzero()
    return slice(int(used[0]), int(used[-1]) + 1)
