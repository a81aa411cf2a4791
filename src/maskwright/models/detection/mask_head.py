"""Mask R-CNN's mask head, its mask targets and its mask loss."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskwright.models.architecture import MaskHeadConfig
from maskwright.models.batch import GroundTruth
from maskwright.models.detection import boxes
from maskwright.models.detection.poolers import AlignPooler
from maskwright.models.detection.roi_heads import Regions
from maskwright.models.network import convolutions, initialised
from maskwright.ops.exporting import in_pieces

_REGIONS_AT_ONCE = 128


class MaskHead(nn.Module):
    """RoIAlign, 3x3 convolutions and a 2x upsampling, to mask logits for each region."""

    def __init__(self, config: MaskHeadConfig, pooler: AlignPooler, channels: int, classes: int):
        super().__init__()
        self.config, self.pooler = config, pooler
        self.hidden = convolutions(channels, config.width, config.convolutions)
        # A 2x2 transposed convolution of stride 2, as the one matrix product that it is.
        self.enlarge = initialised(nn.Linear(config.width, 4 * config.width))
        outputs = classes if config.masks_by_class else 1
        self.logits = nn.Linear(config.width, outputs)
        initialised(self.logits, std=0.01)

    def forward(self, maps: Sequence[Tensor], rois: Tensor, labels: Tensor) -> Tensor:
        """(K, S, S) logits. Only each region's own class is computed."""
        size, width = self.config.pooled_size, self.config.width
        hidden = self.hidden(self.pooler(maps, rois)).permute(0, 2, 3, 1)
        hidden = self.enlarge(hidden.reshape(-1, width)).relu_().view(-1, 4 * size * size, width)
        rows = labels.clamp(max=self.logits.out_features - 1)
        weight, bias = self.logits.weight[rows, :, None], self.logits.bias[rows, None, None]
        quarters = torch.baddbmm(bias, hidden, weight).view(-1, size, size, 2, 2)
        return quarters.transpose(2, 3).reshape(-1, 2 * size, 2 * size).float()

    def loss(self, maps: Sequence[Tensor], regions: Regions, truth: GroundTruth) -> Tensor:
        """The mask loss: binary cross-entropy of each foreground region's own class."""
        assert truth.mini_masks is not None and truth.frames is not None
        has_mask = truth.mini_masks.flatten(2).amax(2) > 0
        usable = regions.foreground & has_mask.gather(1, regions.objects)
        usable &= usable.cumsum(1) <= self.config.regions_sampled
        # A GPU is waited for here, which costs less than a head run on the background too.
        images, rows = usable.nonzero().unbind(1)
        chosen, objects = regions.boxes[images, rows], (images, regions.objects[images, rows])
        logits = self(maps, torch.column_stack([images, chosen]), regions.labels[images, rows])
        size = logits.shape[-1]
        targets = mask_targets(truth.mini_masks[objects], truth.frames[objects], chosen, size)
        wrong = F.binary_cross_entropy_with_logits(logits, targets, reduction="none").mean((1, 2))
        return (wrong / usable.sum(1)[images]).sum()

    def probabilities(self, maps: Sequence[Tensor], found: Tensor, labels: Tensor) -> Tensor:
        """(K, S, S) mask probabilities of a single image's (K, 4) boxes."""
        rois = boxes.as_rois(found[None])
        [logits] = in_pieces(lambda *piece: [self(maps, *piece)], _REGIONS_AT_ONCE, rois, labels)
        return logits.sigmoid()


def mask_targets(mini_masks: Tensor, frames: Tensor, regions: Tensor, size: int) -> Tensor:
    """(K, size, size): each region's view of the mask in the same row."""
    steps = (torch.arange(size, device=regions.device) + 0.5) / size
    points = regions[:, :2, None] + (regions[:, 2:] - regions[:, :2])[..., None] * steps
    points = (points - frames[:, :2, None]) / (frames[:, 2:] - frames[:, :2])[..., None] * 2 - 1
    grid = torch.stack(torch.broadcast_tensors(points[:, 0, None], points[:, 1, :, None]), -1)
    shades = F.grid_sample(mini_masks[:, None].float(), grid, align_corners=False)
    return (shades[:, 0] > 127).float()
