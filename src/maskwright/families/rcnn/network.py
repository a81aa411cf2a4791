"""Faster R-CNN, R-FCN and Mask R-CNN: the same parts, chosen by the architecture."""

from collections.abc import Callable

from torch import Tensor, nn

from maskwright.families.rcnn.config import Config
from maskwright.families.rcnn.crowding import BoxSearch, search_until_complete
from maskwright.families.rcnn.heads.box_heads import FullyConnectedHead
from maskwright.families.rcnn.heads.keypoint_head import KeypointHead
from maskwright.families.rcnn.heads.mask_head import MaskHead
from maskwright.families.rcnn.heads.poolers import AlignPooler
from maskwright.families.rcnn.heads.refining_mask_head import RefiningMaskHead
from maskwright.families.rcnn.heads.roi_heads import RoIHeads
from maskwright.families.rcnn.image_pyramid import Level, PyramidSearch, levels_of
from maskwright.families.rcnn.proposals.rpn import RegionProposalNetwork
from maskwright.families.rcnn.sampling import Draws
from maskwright.models import boxes
from maskwright.models.backbones.backbone_network import BackboneNetwork
from maskwright.models.batch import Batch
from maskwright.models.network import ClassLayer, Detections, State


class GeneralizedRCNN(BackboneNetwork):
    """A two-stage detector: backbone, neck, RPN, RoI heads, perhaps mask and keypoint heads."""

    rpn_type, roi_heads_type = RegionProposalNetwork, RoIHeads

    def __init__(self, architecture: Config, classes: int, pretrained: State | None) -> None:
        super().__init__(architecture, pretrained)
        channels, strides = self.neck.channels, self.neck.strides
        self.rpn = self.rpn_type(architecture.rpn, channels, strides)
        self.roi_heads = self.roi_heads_type(architecture.box_head, channels, strides, classes)
        self.config = architecture
        # An export puts its own here, which has no loop.
        self.find_boxes: Callable[[BoxSearch, float], Detections] = search_until_complete
        self.mask_head = None
        if config := architecture.mask_head:
            pooler = AlignPooler(architecture.box_head, strides, config.pooled_size)
            colours = architecture.backbone.channels
            self.mask_head = (
                RefiningMaskHead(config, pooler, channels, colours)
                if config.refining_width
                else MaskHead(config, pooler, channels, classes)
            )
        self.keypoint_head = None
        if points := architecture.keypoint_head:
            pooler = AlignPooler(architecture.box_head, strides, points.pooled_size)
            self.keypoint_head = KeypointHead(points, pooler, channels)
        if pretrained and isinstance(self.roi_heads.head, FullyConnectedHead):
            self.roi_heads.head.start_from_vgg(pretrained)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        assert batch.truth
        maps, draws = self.pyramid(batch.images, batch.dinov2), Draws(batch)
        rpn_input = self.rpn.prepare(maps)
        # First, since it never waits for a GPU: it is queued while the backbone is at work.
        losses = self.rpn.losses(*rpn_input, batch, draws)
        proposals = self.rpn.propose(*rpn_input, batch)
        regions = self.roi_heads.select_training_samples(maps, proposals, batch, draws)
        losses |= self.roi_heads.losses(maps, regions)
        if self.mask_head:
            losses["mask"] = self.mask_head.loss(maps, regions, batch)
        if self.keypoint_head:
            losses["keypoint"] = self.keypoint_head.loss(maps, regions, batch)
        return losses

    def predict(self, batch: Batch, min_score: float) -> list[Detections]:
        whole = boxes.bounds_of(batch.sizes, batch.images)[:, None]
        images = [(batch.images[n : n + 1], whole[n]) for n in range(len(batch.sizes))]
        if self.config.image_pyramid:
            return [self._detect_at_several_sizes(*image, min_score) for image in images]
        maps = self.pyramid(batch.images)
        return [
            self.detect(Level(image, [m[n : n + 1] for m in maps]), bounds, bounds, min_score)
            for n, (image, bounds) in enumerate(images)
        ]

    def takes_static_batches(self) -> bool:
        # The other poolers sort their regions by level on the host.
        is_aligned = self.config.box_head.pooler == "align"
        return is_aligned and not self.offset_layers() and not self.config.toolkit

    def class_layers(self) -> list[ClassLayer]:
        head = self.roi_heads.head
        layers = [ClassLayer(head.scores, leading=self.roi_heads.config.backgrounds)]
        if self.roi_heads.config.boxes_by_class:
            layers.append(ClassLayer(head.deltas))
        if self.mask_head and self.mask_head.config.masks_by_class:
            layers.append(ClassLayer(self.mask_head.logits))
        return layers

    def output_layers(self) -> list[nn.Module]:
        heads = self.rpn, self.roi_heads.head
        masks = [self.mask_head.logits] if self.mask_head else []
        layers = [layer for head in heads for layer in (head.scores, head.deltas)]
        return [*layers, *masks, *self.keypoint_layers()]

    def keypoint_layers(self) -> list[nn.Module]:
        return [self.keypoint_head.taps] if self.keypoint_head else []

    def offset_layers(self) -> list[nn.Module]:
        return [*super().offset_layers(), *self.roi_heads.head.offset_layers()]

    def recomputable(self) -> list[nn.Module]:
        return [*super().recomputable(), *filter(None, (self.mask_head, self.keypoint_head))]

    def region_bytes(self) -> int:
        box = self.roi_heads.config
        regions = max(box.regions_sampled, 1024)  # proposals are scored that many at a time
        pooled = self.neck.channels * box.pooled_size**2
        values = regions * ((2 + box.convolutions) * pooled + 2 * box.width)
        if self.mask_head:
            mask = self.mask_head.config
            # Its convolutions' outputs, and three copies of the map enlarged fourfold.
            layers = self.neck.channels + mask.width * (mask.convolutions + 3 * 4)
            layers += 4 * 4 * mask.refining_width
            values += mask.regions_sampled * mask.pooled_size**2 * layers
        if points := self.config.keypoint_head:
            # Its convolutions' outputs, and four copies of the heatmaps.
            layers = self.neck.channels + points.width * (points.convolutions + 2)
            layers += 4 * 16 * points.keypoints
            values += points.regions_sampled * points.pooled_size**2 * layers
        return 4 * values

    def detect(
        self, level: Level, proposal_bounds: Tensor, bounds: Tensor, min_score: float
    ) -> Detections:
        """Find the objects of one image. Proposals and detections are clipped to their bounds."""
        search = BoxSearch(self.rpn, self.roi_heads, level.maps, proposal_bounds, bounds)
        return self._completed([level], self.find_boxes(search, min_score), bounds, min_score)

    def _detect_at_several_sizes(
        self, image: Tensor, bounds: Tensor, min_score: float
    ) -> Detections:
        levels = levels_of(image, self.config, self)
        found = self.find_boxes(PyramidSearch(self.rpn, self.roi_heads, levels, bounds), min_score)
        return self._completed(levels, found, bounds, min_score)

    def _completed(
        self, levels: list[Level], found: Detections, bounds: Tensor, min_score: float
    ) -> Detections:
        """Add the masks and the keypoints of the boxes, if there are heads for them."""
        if self.mask_head:
            found = self.mask_head.predict(levels, found, bounds, min_score)
        return self.keypoint_head.predict(levels[0].maps, found) if self.keypoint_head else found


build = GeneralizedRCNN
