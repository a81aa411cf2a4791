"""Mask R-CNN's mask head, its mask targets and its mask loss."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskwright.families.rcnn.config import MaskHeadConfig
from maskwright.families.rcnn.heads.poolers import AlignPooler
from maskwright.families.rcnn.heads.roi_heads import Regions
from maskwright.families.rcnn.image_pyramid import Level, averaged
from maskwright.families.rcnn.sampling import first_marked
from maskwright.models import boxes
from maskwright.models.batch import Batch
from maskwright.models.network import Detections, convolutions, initialised
from maskwright.ops.exporting import in_pieces, may_take_shortcuts

_REGIONS_AT_ONCE, _REGIONS_IN_CACHE = 128, 32
_CROWD, _SURE = 30, 0.5
"""Among so many objects of this score, a CPU reads each mask at one size of the image only."""


class MaskHead(nn.Module):
    """Mask R-CNN's mask head: RoIAlign, 3x3 convolutions and a 2x upsampling give each region's
    mask logits."""

    margin, loss_weight = 0.0, 1.0
    """A mask reaches beyond its box by `margin`, as a share of the box's side."""

    def __init__(self, config: MaskHeadConfig, pooler: AlignPooler, channels: int, classes: int):
        super().__init__()
        self.config, self.pooler = config, pooler
        self.hidden = convolutions(channels, config.width, config.convolutions)
        # A 2x2 transposed convolution of stride 2, as the one matrix product that it is.
        self.enlarge = initialised(nn.Linear(config.width, 4 * config.width))
        outputs = classes if config.masks_by_class else 1
        self.logits = nn.Linear(config.width, outputs)
        initialised(self.logits, std=0.01)

    def forward(
        self, images: Tensor, maps: Sequence[Tensor], rois: Tensor, labels: Tensor
    ) -> Tensor:
        return self.read(images, self.prepared(maps), rois, labels)

    def prepared(self, maps: Sequence[Tensor]) -> Sequence[Tensor]:
        """Do the work on the maps that all regions share, and return the maps for `read`."""
        return maps

    def read(self, images: Tensor, maps: Sequence[Tensor], rois: Tensor, labels: Tensor) -> Tensor:
        """Compute each region's (K, S, S) mask logits, for its own class only."""
        size, width = self.config.pooled_size, self.config.width
        hidden = self.hidden(self.pooler(maps, rois)).permute(0, 2, 3, 1)
        hidden = self.enlarge(hidden.reshape(-1, width)).relu_().view(-1, 4 * size * size, width)
        rows = labels.clamp(max=self.logits.out_features - 1)
        weight, bias = self.logits.weight[rows, :, None], self.logits.bias[rows, None, None]
        quarters = torch.baddbmm(bias, hidden, weight).view(-1, size, size, 2, 2)
        return quarters.transpose(2, 3).reshape(-1, 2 * size, 2 * size).float()

    def loss(self, maps: Sequence[Tensor], regions: Regions, batch: Batch) -> Tensor:
        """The mask loss: binary cross-entropy of each foreground region's own class."""
        truth = batch.truth
        assert truth and truth.mini_masks is not None and truth.mask_boxes is not None
        has_mask = truth.mini_masks.flatten(2).amax(2) > 0
        usable = regions.foreground & has_mask.gather(1, regions.objects)
        most = self.config.regions_sampled
        images, rows, real = first_marked(usable, most, batch.is_static)
        chosen = self.mask_boxes(regions.boxes[images, rows])
        rois = torch.column_stack([images, chosen])
        objects = images, regions.objects[images, rows]
        logits = self(batch.images, maps, rois, regions.labels[images, rows])
        size = logits.shape[-1]
        targets = mask_targets(truth.mini_masks[objects], truth.mask_boxes[objects], chosen, size)
        bce = F.binary_cross_entropy_with_logits(logits, targets, reduction="none").mean((1, 2))
        return self.loss_weight * (bce * real / usable.sum(1).clamp(1, most)[images]).sum()

    def predict(
        self, levels: Sequence[Level], found: Detections, bounds: Tensor, min_score: float
    ) -> Detections:
        """Add masks to one image's detections, averaged over the levels of its image pyramid."""
        mask_boxes = self.mask_boxes(found.boxes)

        def read(level: Level, rows: Tensor | slice) -> Tensor:
            rois = boxes.as_rois(level.seen(mask_boxes[rows])[None])
            labels = level.labels(found.labels[rows])
            maps = self.prepared(level.maps)
            most = _REGIONS_IN_CACHE if mask_boxes.is_cpu else _REGIONS_AT_ONCE
            [logits] = in_pieces(
                lambda *piece: [self.read(level.image, maps, *piece)], most, rois, labels
            )
            return (logits.flip(2) if level.hflip else logits).sigmoid()

        if levels[1:]:
            is_crowd = may_take_shortcuts(mask_boxes) and (found.scores >= _SURE).sum() >= _CROWD
            masks = averaged(levels, found.boxes, read, best_only=bool(is_crowd))
        else:
            masks = read(levels[0], slice(None))
        found = self.attached(found, masks, bounds)
        if not self.config.weighs_scores:
            return found
        found = found.rescored(found.scores * sureness(masks))
        return found.where(found.scores >= min_score)

    def mask_boxes(self, found: Tensor) -> Tensor:
        """Grow (K, 4) boxes by the margin that their masks cover."""
        reach = (found[:, 2:] - found[:, :2]) * self.margin
        return torch.cat([found[:, :2] - reach, found[:, 2:] + reach], 1) if self.margin else found

    def attached(self, found: Detections, masks: Tensor, bounds: Tensor) -> Detections:
        """Attach (K, S, S) mask probabilities, which cover the `mask_boxes`, to the detections."""
        return replace(found, masks=masks)


def sureness(masks: Tensor) -> Tensor:
    """The mean probability within each of (K, S, S) masks. An empty one gets a half."""
    inside = (masks > 0.5).to(masks.dtype)
    return ((masks * inside).sum((1, 2)) / inside.sum((1, 2)).clamp(min=1)).clamp(min=0.5)


def mask_targets(mini_masks: Tensor, mask_boxes: Tensor, regions: Tensor, size: int) -> Tensor:
    """Crop each true mask to its region, as a binary (K, size, size) training target."""
    return (resampled(mini_masks.float(), mask_boxes, regions, size) > 127).float()


def resampled(masks: Tensor, mask_boxes: Tensor, regions: Tensor, size: int) -> Tensor:
    """Resample (K, S, S) masks that cover `mask_boxes` to (K, size, size) ones that cover
    `regions`."""
    steps = (torch.arange(size, device=regions.device) + 0.5) / size
    points = regions[:, :2, None] + (regions[:, 2:] - regions[:, :2])[..., None] * steps
    low, high = mask_boxes[:, :2, None], mask_boxes[:, 2:, None]
    points = (points - low) / (high - low) * 2 - 1
    grid = torch.stack(torch.broadcast_tensors(points[:, 0, None], points[:, 1, :, None]), -1)
    return F.grid_sample(masks[:, None], grid, align_corners=False)[:, 0]
