"""A mask head that refines its edges on fine features, and gives each mask its own tight box."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from maskwright import ops
from maskwright.families.rcnn.config import MaskHeadConfig
from maskwright.families.rcnn.heads.mask_head import MaskHead, resampled
from maskwright.families.rcnn.heads.poolers import AlignPooler
from maskwright.models import boxes
from maskwright.models.network import Detections, convolutions, initialised

_LEAST_CONTRAST = 0.01
"""Added to a region's variance, so that the noise of a flat one is not blown up."""


class RefiningMaskHead(MaskHead):
    """Mask R-CNN's mask head, with a second stage that refines edges from the finest map and the
    pixels.

    It reads a margin around each box, so that a box that is too small doesn't cut its mask off.
    One mask serves all classes.
    """

    margin, loss_weight = 0.125, 2.0

    def __init__(self, config: MaskHeadConfig, pooler: AlignPooler, channels: int, colours: int):
        super().__init__(config, pooler, channels, 1)
        width = config.refining_width
        steps = (torch.arange(config.pooled_size) + 0.5) / config.pooled_size * 2 - 1
        xy = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), 2)
        self.coordinates: Tensor
        self.register_buffer("coordinates", torch.cat([xy, 2 * xy**2 - 1], 2), persistent=False)
        # Among touching objects, only its place in the region tells which one is meant.
        self.position = initialised(nn.Linear(4, channels, bias=False), std=0.3)
        self.enlarge = initialised(nn.Linear(config.width, 4 * width))
        self.fine = initialised(nn.Conv2d(channels, width, 1))
        self.pixels = initialised(nn.Linear(4 * colours, width), std=0.3)
        self.refine = convolutions(width, width, 2)
        self.logits = initialised(nn.Linear(width, 4), std=0.01)

    def prepared(self, maps: Sequence[Tensor]) -> Sequence[Tensor]:
        return [*maps, self.fine(maps[0])]

    def read(self, images: Tensor, maps: Sequence[Tensor], rois: Tensor, labels: Tensor) -> Tensor:
        """Compute each region's (K, S, S) mask logits, at four times the pooled size."""
        size, (*maps, finest) = self.config.pooled_size, maps
        pooled = self.pooler(maps, rois) + self.position(self.coordinates).permute(2, 0, 1)
        coarse = self.enlarge(self.hidden(pooled).permute(0, 2, 3, 1))
        fine = ops.roi_align(finest, rois, 2 * size, self.pooler.scales[0], 1, True)
        hidden = _shuffled(coarse, size) + fine.permute(0, 2, 3, 1)
        hidden = hidden.add_(self.pixels(self._cells(images, rois))).relu_()
        hidden = hidden + self.refine(hidden.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return _shuffled(self.logits(hidden), 2 * size)[..., 0].float()

    def attached(self, found: Detections, masks: Tensor, bounds: Tensor) -> Detections:
        """Attach the masks, and draw each box tight around its mask unless that is empty."""
        mask_boxes, side = self.mask_boxes(found.boxes), masks.shape[-1]
        centres = (torch.arange(side, device=masks.device) + 0.5) / side
        filled = torch.stack([masks.amax(1), masks.amax(2)], 1) > 0.5  # (K, x or y, side)
        # The edge lies up to one cell beyond the last centre.
        low = torch.where(filled, centres, 2.0).amin(2) - 1 / side
        high = torch.where(filled, centres, -1.0).amax(2) + 1 / side
        corner, extent = mask_boxes[:, :2], mask_boxes[:, 2:] - mask_boxes[:, :2]
        tight = boxes.clip_to(torch.cat([corner + low * extent, corner + high * extent], 1), bounds)
        tight = tight.where(boxes.has_area(tight)[:, None], found.boxes)
        return replace(found, boxes=tight, masks=resampled(masks, mask_boxes, tight, side))

    def _cells(self, images: Tensor, rois: Tensor) -> Tensor:
        """Crop and standardise each region's pixels, and pack them in 2x2 cells, as (K, S/2, S/2, 4
        C)."""
        side, colours = 2 * self.config.pooled_size, self.pixels.in_features // 4
        pixels = ops.roi_align(images, rois, 2 * side, 1.0, 1, True).permute(0, 2, 3, 1)
        cells = pixels.reshape(-1, side, 2, side, 2, colours).transpose(2, 3)
        cells = cells.reshape(-1, side, side, 4 * colours)
        cells = cells - cells.mean((1, 2), keepdim=True)
        return cells * (cells.square().mean((1, 2, 3), keepdim=True) + _LEAST_CONTRAST).rsqrt()


def _shuffled(cells: Tensor, side: int) -> Tensor:
    """Pixel shuffle, from (K, side, side, 4 C) to (K, 2 side, 2 side, C)."""
    width = int(cells.shape[3]) // 4
    quarters = cells.reshape(-1, side, side, 2, 2, width).transpose(2, 3)
    return quarters.reshape(-1, 2 * side, 2 * side, width)
