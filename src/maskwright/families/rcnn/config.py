"""The config of an R-CNN: its RPN, its heads and its image pyramid."""

from dataclasses import dataclass, replace
from typing import Literal, Self

from maskwright.models.architecture import Architecture

Pooler = Literal["align", "pool", "deformable"]
LIMIT_GROWTH = (4, 16, 64)
"""The factors on the planned proposals and detections that a crowded image is tried with."""
_LONGEST_ON_ONE_LEVEL = 192
"""In pixels. The third stage of a ResNet-18 sees 211."""


@dataclass(frozen=True, kw_only=True)
class RPNConfig:
    """The config of the RPN: its anchors, head, sampling and NMS. Sizes are in scaled pixels."""

    anchor_sizes: list[list[float]]
    """For each level. A list more than the neck has levels adds a subsampled, coarser one."""
    anchor_ratios: list[float]
    """Height over width."""
    convolutions: int = 1
    width: int | None = None
    """Of the head. Default: the maps', up to 512."""
    pre_nms: int | None = None
    """The best anchors of each level that become candidates, for so many `proposals`. Default: as
    many as those; on a single map, six times as many."""
    nms_iou: float = 0.7
    anchors_sampled: int = 256
    training_proposals: int
    proposals: int
    """Kept after NMS for an image, in prediction."""


@dataclass(frozen=True, kw_only=True)
class BoxHeadConfig:
    """The config of the RoI pooler and box head, their training samples, and the final NMS."""

    position_sensitive: bool
    width: int
    convolutions: int = 0
    """3x3 ones, before the fully connected layers."""
    second_layer: bool = True
    backgrounds: int = 1
    """Logits that stand for no class. COCO's unused ids are among them in an imported head."""
    pooler: Pooler
    pooled_size: int = 7
    level_size: float
    """A region this many cells of a level wide, up to twice as many, is read from that level."""
    box_weights: list[float]
    """Multiply the x, y, log-width and log-height deltas."""
    boxes_by_class: bool
    regions_sampled: int
    foreground_share: float = 0.25
    """The largest share of the sampled regions that lies on objects."""
    class_balanced: bool = False
    """Each class in an image gets about as many of those regions, however few objects it has."""
    jittered_copies: int
    """Jittered copies of each true box, added to the proposals in training."""
    score_by_overlap: bool
    """Teach the class score to fall with the box's overlap, so that good boxes rank first."""
    ohem: bool
    """Online hard example mining."""
    iterative_refinement: bool = False
    """Iterative box refinement: in prediction the head reads its own boxes again, and its two
    scores are averaged. It needs one box for all classes."""
    nms_iou: float = 0.5
    soft_nms: bool = False
    """Soft-NMS: a detection that survives NMS loses score by its overlap with a better one."""
    detections: int
    limits_grow: bool = True
    """A crowded image may have more proposals and detections than were planned."""


@dataclass(frozen=True, kw_only=True)
class MaskHeadConfig:
    """The config of the mask head."""

    width: int
    convolutions: int
    pooled_size: int = 14
    masks_by_class: bool
    regions_sampled: int
    refining_width: int = 0
    """Of a second stage that refines the edges; 0 for none."""
    weighs_scores: bool = False
    """An object's score is multiplied by its mask's mean probability, as in SOLOv2."""

    @property
    def mask_size(self) -> int:
        """The side of a predicted mask, in cells."""
        return self.pooled_size * (4 if self.refining_width else 2)


@dataclass(frozen=True, kw_only=True)
class KeypointHeadConfig:
    """The config of the published keypoint head."""

    keypoints: int
    width: int
    convolutions: int
    pooled_size: int = 14
    regions_sampled: int

    @property
    def heatmap_size(self) -> int:
        """The side of a heatmap, in cells."""
        return 4 * self.pooled_size


@dataclass(frozen=True, kw_only=True)
class ImagePyramidConfig:
    """The config of multi-scale testing: how many sizes a detector looks at, and whether flipped
    too."""

    levels: int
    """The scaled image, and each further one at half the size of the last."""
    hflip: bool = False
    """Every level is also predicted on flipped horizontally."""
    trains_finest: bool = False
    """Training shows the finest level even if there are three or more."""


@dataclass(frozen=True, kw_only=True)
class Config(Architecture):
    """The config of a two-stage detector."""

    rpn: RPNConfig
    box_head: BoxHeadConfig
    mask_head: MaskHeadConfig | None = None
    keypoint_head: KeypointHeadConfig | None = None
    image_pyramid: ImagePyramidConfig | None = None

    @property
    def image_levels(self) -> int:
        return self.image_pyramid.levels if self.image_pyramid else 1

    @property
    def training_zoom(self) -> tuple[float, float]:
        """Of three levels or more, the finest is as a rule left out: it is only there for objects
        smaller than any that were labelled."""
        pyramid = self.image_pyramid
        skips_finest = pyramid and pyramid.levels > 2 and not pyramid.trains_finest
        return 0.5 ** (self.image_levels - 1), 0.5 if skips_finest else 1.0

    @property
    def prediction_cost(self) -> float:
        views = 2 if self.image_pyramid and self.image_pyramid.hflip else 1
        cost = super().prediction_cost * sum(0.25**n for n in range(self.image_levels))
        patches = self.dinov2.patches * self.training_zoom[1] if self.dinov2 else 0
        return views * (cost + self.encoding_cost(patches))

    @property
    def takes_int8(self) -> bool:
        backbone, is_ours = self.backbone, not self.toolkit
        is_usual = backbone.name.partition(".")[0] == "resnet18" and backbone.frozen_norm
        is_rigid = backbone.deformable == "none" and self.box_head.pooler == "align"
        return self.model in ("mask-rcnn", "faster-rcnn") and is_ours and is_usual and is_rigid

    def quick(self) -> Self:
        pyramid = self.image_pyramid and replace(self.image_pyramid, hflip=False)
        return replace(super().quick(), image_pyramid=pyramid)

    def with_fewer_passes(self, largest_object: float) -> dict[str, Self | None]:
        """The finest level always stays: it is there for objects too small to have been labelled,
        of which validation can say nothing."""
        if not (pyramid := self.image_pyramid):
            return {}
        single, unflipped = replace(pyramid, levels=1), replace(pyramid, hflip=False)
        is_one_enough = pyramid.levels == 2 and largest_object <= _LONGEST_ON_ONE_LEVEL
        return {
            "the half-size image": replace(self, image_pyramid=single) if is_one_enough else None,
            "the mirror image": replace(self, image_pyramid=unflipped) if pyramid.hflip else None,
        }

    def for_fine_tuning(self) -> Self:
        rpn = replace(self.rpn, pre_nms=None)
        return replace(super().for_fine_tuning(), rpn=rpn).with_growing_limits()

    def with_growing_limits(self) -> Self:
        """Return the config with limits on proposals and detections that grow on a crowded
        image."""
        return replace(self, box_head=replace(self.box_head, limits_grow=True))

    def limit_warning(self) -> str:
        if not self.box_head.limits_grow:
            return (
                "has more objects than were reported: this imported model keeps the original's "
                f"limits of {self.rpn.proposals:,} proposals and {self.box_head.detections:,} "
                "objects. For a full count, import it again with --lift-limits."
            )
        return (
            f"is so crowded that {LIMIT_GROWTH[-1]} times the model's limits may not hold all its "
            "objects, so its count may be too low. Raise --min-score, or train with a larger "
            "--detections."
        )
