"""Mask R-CNN's keypoint head as published, with its one-hot targets and its loss."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskwright.families.rcnn.config import KeypointHeadConfig
from maskwright.families.rcnn.heads import heatmaps
from maskwright.families.rcnn.heads.poolers import AlignPooler
from maskwright.families.rcnn.heads.roi_heads import Regions
from maskwright.families.rcnn.sampling import first_marked
from maskwright.models import boxes
from maskwright.models.batch import Batch
from maskwright.models.network import Detections, convolutions
from maskwright.ops.exporting import in_pieces

_REGIONS_AT_ONCE = 16


class KeypointHead(nn.Module):
    """RoIAlign, 3x3 convolutions and a 4x upsampling give a heatmap for each of a region's
    points."""

    def __init__(self, config: KeypointHeadConfig, pooler: AlignPooler, channels: int) -> None:
        super().__init__()
        self.config, self.pooler = config, pooler
        self.hidden = convolutions(channels, config.width, config.convolutions)
        # A 4x4 transposed convolution of stride 2, with each point's 16 taps as outputs in a run.
        self.taps = nn.Linear(config.width, 16 * config.keypoints, bias=False)
        nn.init.normal_(self.taps.weight, std=0.01)

    def forward(self, maps: Sequence[Tensor], rois: Tensor) -> Tensor:
        """Compute (regions, points, S, S) logits. A bias would not change their softmax."""
        weight = self.taps.weight.T.unflatten(1, (self.config.keypoints, 4, 4))
        hidden = self.hidden(self.pooler(maps, rois))
        logits = F.conv_transpose2d(hidden, weight, stride=2, padding=1).float()
        return F.interpolate(logits, (self.config.heatmap_size,) * 2, mode="bilinear")

    def loss(self, maps: Sequence[Tensor], regions: Regions, batch: Batch) -> Tensor:
        """The cross-entropy of each labelled point's cell, in the foreground regions that hold
        it."""
        assert batch.truth and batch.truth.keypoints is not None
        side, truth = self.config.heatmap_size, batch.truth.keypoints
        usable = regions.foreground & (truth[..., 2] > 0).any(2).gather(1, regions.objects)
        images, rows, real = first_marked(usable, self.config.regions_sampled, batch.is_static)
        chosen, points = regions.boxes[images, rows], truth[images, regions.objects[images, rows]]
        places = (points[..., :2] - chosen[:, None, :2]) / (chosen[:, 2:] - chosen[:, :2])[:, None]
        counted = (points[..., 2] > 0) & ((places >= 0) & (places <= 1)).all(2) & real[:, None]
        x, y = (places * side).long().clamp(0, side - 1).unbind(2)
        logits = self(maps, torch.column_stack([images, chosen])).flatten(2)
        nll = -logits.log_softmax(2).gather(2, (y * side + x)[..., None])[..., 0]
        counts = nll.new_zeros(len(truth)).index_add(0, images, counted.sum(1).float())
        return ((nll * counted).sum(1) / counts.clamp(min=1)[images]).sum()

    def predict(self, maps: Sequence[Tensor], found: Detections) -> Detections:
        """Add keypoints to one image's detections."""

        def read(rois: Tensor) -> list[Tensor]:
            logits, sides = self(maps, rois), (rois[:, 3:] - rois[:, 1:3]).clamp(min=1)
            places = heatmaps.bicubic_peaks(logits, sides.ceil())
            scores = heatmaps.mass_near(heatmaps.probabilities(logits), places)
            return [torch.cat([rois[:, None, 1:3] + places * sides[:, None], scores[..., None]], 2)]

        [points] = in_pieces(read, _REGIONS_AT_ONCE, boxes.as_rois(found.boxes[None]))
        return replace(found, keypoints=points)
