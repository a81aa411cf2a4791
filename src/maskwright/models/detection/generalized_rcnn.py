"""Faster R-CNN, R-FCN and Mask R-CNN: the same parts, chosen by the architecture."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskwright.core.preprocessing import Size
from maskwright.models.architecture import Architecture
from maskwright.models.backbones.backbone_network import BackboneNetwork
from maskwright.models.batch import Batch
from maskwright.models.detection import boxes
from maskwright.models.detection.box_heads import FullyConnectedHead
from maskwright.models.detection.crowding import BoxSearch, search_until_complete
from maskwright.models.detection.letterbox import letterboxed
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
        self.letterbox = architecture.letterbox
        # An export puts its own here, which has no loop.
        self.find_boxes: Callable[[BoxSearch, float], Detections] = search_until_complete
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
        if self.letterbox:
            images = zip(batch.images[:, None], batch.sizes, strict=True)
            return [self._detect_letterboxed(image, size, min_score) for image, size in images]
        maps, whole = self.dense(batch.images), boxes.bounds_of(batch.sizes, batch.images)[:, None]
        return [
            self._detect([level[n : n + 1] for level in maps], whole[n], whole[n], min_score)
            for n in range(len(batch.sizes))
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

    def _detect_letterboxed(self, image: Tensor, size: Size, min_score: float) -> Detections:
        assert self.letterbox
        padded, canvas, window = letterboxed(self.letterbox, image, size)
        found = self._detect(self.dense(padded), canvas, window, min_score)
        assert found.masks is not None
        # A stretched mask never falls below its own least value, so such a one fills its box.
        masks = found.masks.maximum((found.masks.amin((1, 2), keepdim=True) >= 0.5).float())
        corner = window[:, :2].repeat(1, 2) - 0.5
        return replace(found, boxes=found.boxes - corner, masks=masks, inset=True)

    def _detect(
        self, maps: Sequence[Tensor], proposal_bounds: Tensor, bounds: Tensor, min_score: float
    ) -> Detections:
        search = BoxSearch(self.rpn, self.roi_heads, maps, proposal_bounds, bounds)
        found = self.find_boxes(search, min_score)
        if self.mask_head:
            masks = self.mask_head.probabilities(maps, found.boxes, found.labels)
            return replace(found, masks=masks, snapped=self.mask_head.config.snapped)
        return found
