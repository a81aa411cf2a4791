"""The configs of a network's parts, written out in full. The model file stores exactly this."""

from dataclasses import dataclass, fields, replace
from typing import Any, Literal, get_args

Pooler = Literal["align", "pool", "deformable"]


@dataclass(frozen=True, kw_only=True)
class BackboneConfig:
    """Which backbone, and how it is cut, frozen and deformed."""

    name: str
    """A timm model."""
    channels: int
    frozen_norm: bool
    """Batch norm keeps the statistics that it came with, as suits pretrained weights."""
    max_stride: int = 32
    dilated: bool = False
    """The stages past `max_stride` are kept, with dilation in the place of their stride."""
    deformable: Literal["none", "v1", "v2"] = "none"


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
    convolutions: int = 1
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
    nms_iou: float = 0.5
    soft_nms: bool = False
    """Soft-NMS: a detection that survives NMS loses score by its overlap with a better one."""
    detections: int
    limits_grow: bool = True
    """A crowded image may have more proposals and detections than were planned."""


@dataclass(frozen=True, kw_only=True)
class MaskHeadConfig:
    """The mask head. Its masks have twice the side of `pooled_size`."""

    width: int
    convolutions: int
    pooled_size: int = 14
    masks_by_class: bool
    snapped: bool = False
    """Masks are pasted as torchvision does: see `Detections.mask_frames`."""
    regions_sampled: int


@dataclass(frozen=True, kw_only=True)
class DecoderConfig:
    """The decoder of a semantic segmentation model."""

    width: int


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

    def for_fine_tuning(self) -> "Architecture":
        """Without those conventions of another toolkit that the weights don't depend on."""
        return replace(
            self,
            box_head=self.box_head and replace(self.box_head, limits_grow=True),
            mask_head=self.mask_head and replace(self.mask_head, snapped=False),
        )

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Architecture":
        configs: Any = {part.name: (*get_args(part.type), part.type)[0] for part in fields(cls)[1:]}
        parts = {
            name: config(**stored[name]) for name, config in configs.items() if stored.get(name)
        }
        return cls(model=stored["model"], **parts)
