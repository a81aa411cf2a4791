"""The configs of a network's parts, written out in full. The model file stores exactly this."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, get_args

Pooler = Literal["align", "pool", "deformable"]


@dataclass(frozen=True, kw_only=True)
class BackboneConfig:
    """Which backbone, and how it is cut, frozen and deformed."""

    name: str
    """A timm model, or pvanet."""
    channels: int
    frozen_norm: bool
    """Batch norm keeps the statistics that it came with, as suits pretrained weights."""
    max_stride: int = 32
    dilated: bool = False
    """The stages past `max_stride` are kept, with dilation in the place of their stride."""
    deformable: Literal["none", "v1", "v2"] = "none"
    deformed_strides: list[int] | None = None
    """The strides of the stages that are deformable. Default: v1's last one, v2's last three."""
    hyper_feature: bool = False
    """PVANet's last map is its last three stages, joined at stride 16."""
    stride_in_1x1: bool = False
    """A ResNet's bottleneck strides in its first convolution, as in Caffe, and not in its 3x3."""
    same_pooling: bool = False
    """A ResNet's max pooling pads only below and to the right, as TensorFlow's does."""


@dataclass(frozen=True, kw_only=True)
class NeckConfig:
    """The FPN, or the single map that stands in its place."""

    pyramid: bool
    strides: list[int]
    width: int | None
    """None passes a single map on as it is."""


@dataclass(frozen=True, kw_only=True)
class RPNConfig:
    """The anchors, the RPN's head, and its sampling and NMS. Sizes are in scaled pixels."""

    anchor_sizes: list[list[float]]
    """For each level. A list more than the neck has levels adds a subsampled, coarser one."""
    anchor_ratios: list[float]
    """Height over width."""
    anchor_offset: float = 0.5
    """Where in its cell an anchor is centred."""
    whole_anchors: bool = False
    """Half of each side is rounded to whole pixels."""
    anchors_span_canvas: bool = False
    """Anchors lie canvas // cells apart, which on a map of odd size is less than its stride."""
    inset_anchors: bool = False
    """Each side is a pixel shorter: from the centre of the first pixel to that of the last."""
    anchor_stride: int = 1
    """At 2, only every second cell has anchors, as under a strided convolution in TensorFlow."""
    convolutions: int = 1
    width: int | None = None
    """Of the head. Default: the maps', up to 512."""
    pre_nms: int | None = None
    """The best anchors of each level that become candidates, for so many `proposals`. Default: as
    many as those; on a single map, six times as many."""
    across_levels: bool = False
    """`pre_nms` counts all levels together, and their proposals suppress each other."""
    nms_iou: float = 0.7
    anchors_sampled: int = 256
    training_proposals: int
    proposals: int
    """Kept after NMS for an image, in prediction."""


@dataclass(frozen=True, kw_only=True)
class BoxHeadConfig:
    """The RoI pooler and box head, their training samples, and the NMS of detections."""

    position_sensitive: bool
    width: int
    convolutions: int = 0
    """3x3 ones, before the fully connected layers."""
    second_layer: bool = True
    backgrounds: int = 1
    """Logits that stand for no class. COCO's unused ids are among them in an imported head."""
    pooler: Pooler
    pooled_size: int = 7
    aligned: bool = True
    sampling_ratio: int = 2
    crop_and_resize: bool = False
    """As TensorFlow's operator: a region's first and last samples lie on its edges."""
    maps_span_canvas: bool = False
    """For `crop_and_resize`: a map's outer cells lie on the canvas's outer pixels, whatever its
    stride. Boxes then run from their first pixel's centre to their last one's."""
    level_size: float
    """A region this many cells of a level wide, up to twice as many, is read from that level."""
    box_weights: list[float]
    """Multiply the x, y, log-width and log-height deltas."""
    boxes_by_class: bool
    regions_sampled: int
    jittered_copies: int
    """Jittered copies of each true box, added to the proposals in training."""
    score_by_overlap: bool
    """Teach the class score to fall with the box's overlap, so that good boxes rank first."""
    ohem: bool
    """Online hard example mining."""
    iterative_refinement: bool = False
    """Iterative box refinement: in prediction the head reads its own boxes again, and its two
    scores are averaged. It needs one box for all classes."""
    best_class_only: bool = False
    """A proposal yields only its likeliest class, and nothing if that is the background."""
    nms_iou: float = 0.5
    soft_nms: bool = False
    """Soft-NMS: a detection that survives NMS loses score by its overlap with a better one."""
    detections: int
    limits_grow: bool = True
    """A crowded image may have more proposals and detections than were planned."""


@dataclass(frozen=True, kw_only=True)
class MaskHeadConfig:
    """The mask head."""

    width: int
    convolutions: int
    pooled_size: int = 14
    masks_by_class: bool
    snapped: bool = False
    """Masks are pasted as torchvision does: see `Detections.mask_frames`."""
    unrounded: bool = False
    """Masks are pasted from their probabilities as they are, and not from eight bits of them."""
    regions_sampled: int
    refining_width: int = 0
    """Of a second stage that refines the edges; 0 for none."""

    @property
    def mask_size(self) -> int:
        return self.pooled_size * (4 if self.refining_width else 2)


@dataclass(frozen=True, kw_only=True)
class ImagePyramidConfig:
    """Multi-scale testing for a detector."""

    levels: int
    """The scaled image, and each further one at half the size of the last."""
    mirrored: bool = False
    """Every level is also seen in a mirror."""


@dataclass(frozen=True, kw_only=True)
class DecoderConfig:
    """The decoder of a semantic segmentation model."""

    width: int


@dataclass(frozen=True, kw_only=True)
class LetterboxConfig:
    """In prediction the image lies in the middle of a canvas whose sides are multiples of 64, and
    boxes end on whole pixels."""

    side: int
    """The canvas's least width and height."""
    fill: list[float]
    """The padding's standardised value, by channel."""


@dataclass(frozen=True, kw_only=True)
class ContextConfig:
    """A frozen DINOv2 beside the backbone, whose features the neck adds to the backbone's."""

    width: int = 384
    """That of DINOv2-small."""
    taps: list[int]
    """The blocks, counted from 1, whose outputs are read."""
    patches: int
    """Along every 32 pixels."""
    views: list[int] = field(default_factory=list)
    """A label map is predicted with each of these counts of patches, every second mirrored."""


@dataclass(frozen=True, kw_only=True)
class SamConfig:
    """Segment Anything 2.1. The defaults are SAM 2.1-tiny."""

    trunk_width: int = 96
    stages: list[int] = field(default_factory=lambda: [1, 2, 7, 2])
    """Blocks in each of Hiera's four stages."""
    global_blocks: list[int] = field(default_factory=lambda: [5, 7, 9])
    """Those that attend to the whole image, and not within windows."""
    width: int = 256


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """A model's name, and the config of each part that it has."""

    model: str
    backbone: BackboneConfig
    neck: NeckConfig | None = None
    rpn: RPNConfig | None = None
    box_head: BoxHeadConfig | None = None
    mask_head: MaskHeadConfig | None = None
    decoder: DecoderConfig | None = None
    letterbox: LetterboxConfig | None = None
    image_pyramid: ImagePyramidConfig | None = None
    sam: SamConfig | None = None
    """In prediction, SAM draws the masks of the detector's boxes."""
    context: ContextConfig | None = None

    @property
    def training_zoom(self) -> tuple[float, float]:
        """The sizes of the coarsest and the finest level that training shows, as shares of the
        scaled image. Of three levels or more, the finest is only there for objects smaller than
        any that were labelled: time spent on it would be lost to the others."""
        return 0.5 ** (self.image_levels - 1), 0.5 if self.image_levels > 2 else 1.0

    @property
    def image_levels(self) -> int:
        return self.image_pyramid.levels if self.image_pyramid else 1

    def quick(self) -> "Architecture":
        """Without what only makes prediction finer and slower: SAM, and further views."""
        pyramid, context = self.image_pyramid, self.context
        return replace(
            self,
            sam=None,
            image_pyramid=pyramid and replace(pyramid, mirrored=False),
            context=context and replace(context, views=context.views[:1]),
        )

    def for_fine_tuning(self) -> "Architecture":
        """Without those conventions of another toolkit that the weights don't depend on."""
        if not self.rpn or not self.box_head:
            return self
        # The cells that a strided head has learnt on keep their anchors; the others gain some.
        offset = self.rpn.anchor_offset + 1 - self.rpn.anchor_stride
        rpn = replace(self.rpn, anchor_stride=1, anchor_offset=offset)
        box_head = replace(self.box_head, maps_span_canvas=False, best_class_only=False)
        return replace(
            self,
            rpn=replace(rpn, pre_nms=None, across_levels=False),
            box_head=replace(box_head, limits_grow=True),
            mask_head=self.mask_head and replace(self.mask_head, snapped=False, unrounded=False),
            letterbox=None,
            sam=None,
        )

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Architecture":
        configs: Any = {part.name: (*get_args(part.type), part.type)[0] for part in fields(cls)[1:]}
        parts = {
            name: config(**stored[name]) for name, config in configs.items() if stored.get(name)
        }
        return cls(model=stored["model"], **parts)
