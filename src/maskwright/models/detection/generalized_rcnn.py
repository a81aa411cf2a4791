"""Faster R-CNN, R-FCN and Mask R-CNN: the same parts, chosen by the architecture."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskwright.core.preprocessing import Size
from maskwright.models.architecture import Architecture
from maskwright.models.backbones.backbone_network import BackboneNetwork
from maskwright.models.batch import Batch
from maskwright.models.detection.box_heads import FullyConnectedHead
from maskwright.models.detection.mask_head import MaskHead
from maskwright.models.detection.poolers import AlignPooler
from maskwright.models.detection.roi_heads import RoIHeads
from maskwright.models.detection.rpn import RegionProposalNetwork
from maskwright.models.network import ClassLayer, Detections, State


class GeneralizedRCNN(BackboneNetwork):
    """A two-stage detector: backbone, neck, RPN, RoI heads, and perhaps a mask head."""

    def __init__(self, architecture: Architecture, classes: int, pretrained: State | None) -> None:
        super().__init__(architecture, pretrained)
        assert architecture.rpn and architecture.box_head
        channels, strides = self.neck.channels, self.neck.strides
        self.rpn = RegionProposalNetwork(architecture.rpn, channels, strides)
        self.roi_heads = RoIHeads(architecture.box_head, channels, strides, classes)
        self.mask_head = None
        if config := architecture.mask_head:
            pooler = AlignPooler(architecture.box_head, strides, config.pooled_size)
            self.mask_head = MaskHead(config, pooler, channels, classes)
        if pretrained and isinstance(self.roi_heads.head, FullyConnectedHead):
            self.roi_heads.head.start_from_vgg(pretrained)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        assert batch.truth
        maps, generators = self.dense(batch.images), batch.generators()
        rpn_input = self.rpn.prepare(maps)
        # First, since it never waits for a GPU: it is queued while the backbone is at work.
        losses = self.rpn.losses(*rpn_input, batch, generators)
        limit = self.rpn.config.training_proposals
        found = self.rpn.propose(*rpn_input, batch.sizes, limit)
        proposals = torch.stack([F.pad(own, (0, 0, 0, limit - len(own))) for own in found])
        regions = self.roi_heads.select_training_samples(maps, proposals, batch, generators)
        losses |= self.roi_heads.losses(maps, regions)
        if self.mask_head:
            losses["mask"] = self.mask_head.loss(maps, regions, batch.truth)
        return losses

    def predict(self, batch: Batch, min_score: float) -> list[Detections]:
        maps = self.dense(batch.images)
        return [
            self._detect([level[n : n + 1] for level in maps], size, min_score)
            for n, size in enumerate(batch.sizes)
        ]

    def class_layers(self) -> list[ClassLayer]:
        head = self.roi_heads.head
        layers = [ClassLayer(head.scores, leading=self.roi_heads.config.backgrounds)]
        if self.roi_heads.config.boxes_by_class:
            layers.append(ClassLayer(head.deltas))
        if self.mask_head and self.mask_head.config.masks_by_class:
            layers.append(ClassLayer(self.mask_head.logits))
        return layers

    def recomputable(self) -> list[nn.Module]:
        return [*super().recomputable(), *([self.mask_head] if self.mask_head else [])]

    def region_bytes(self) -> int:
        box = self.roi_heads.config
        regions = max(box.regions_sampled, 1024)  # proposals are scored that many at a time
        pooled = self.neck.channels * box.pooled_size**2
        values = regions * ((2 + box.convolutions) * pooled + 2 * box.width)
        if self.mask_head:
            mask = self.mask_head.config
            # Its convolutions' outputs, and three copies of the map enlarged fourfold.
            layers = self.neck.channels + mask.width * (mask.convolutions + 3 * 4)
            values += mask.regions_sampled * mask.pooled_size**2 * layers
        return 4 * values

    def _detect(self, maps: Sequence[Tensor], size: Size, min_score: float) -> Detections:
        # An image may be more crowded than any in training: while its objects fill half the room
        # that was planned, there are probably more.
        rpn_input = self.rpn.prepare(maps)
        rooms = (1, 4, 16) if self.roi_heads.config.limits_grow else (1,)
        for room in rooms:
            [proposals] = self.rpn.propose(*rpn_input, [size], room * self.rpn.config.proposals)
            limit = room * self.roi_heads.config.detections
            found = self.roi_heads.detect(maps, proposals, size, min_score, limit)
            if room == rooms[-1] or (found.scores > 0.6).sum() < limit / 2:
                break
        if self.mask_head:
            masks = self.mask_head.probabilities(maps, found.boxes, found.labels)
            return replace(found, masks=masks, snapped=self.mask_head.config.snapped)
        return found
