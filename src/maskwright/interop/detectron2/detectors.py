"""Import of detectron2's detectors: their config and conventions as one of our architectures."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from maskwright.core.errors import MaskwrightError
from maskwright.core.labels.keypoints import COCO_PERSON
from maskwright.core.options.checking import Share
from maskwright.core.preprocessing import Preprocessing
from maskwright.families.rcnn.config import (
    BoxHeadConfig,
    Config,
    KeypointHeadConfig,
    MaskHeadConfig,
    RPNConfig,
)
from maskwright.interop.class_names import COCO_CLASSES, class_names
from maskwright.interop.converter import (
    PIXEL_STD,
    READS,
    imported_card,
    refusing_changes,
    without_prefix,
)
from maskwright.interop.detectron2.config import read_config
from maskwright.interop.detectron2.conventions import Conventions, Resizing
from maskwright.interop.detectron2.layers import BODY, RPN, Layers
from maskwright.interop.imported_rcnn import fast_rcnn_head, with_keypoint_head
from maskwright.interop.settings import Amounts, FourAmounts, Length, Limit, Number, Settings
from maskwright.models.architecture import BackboneConfig, NeckConfig
from maskwright.models.model_file import ModelCard
from maskwright.models.network import Network, State

_SCORES = "roi_heads.box_predictor.cls_score.weight"
_RESNETS = {
    (2, 64, 64, False): "resnet18",
    (6, 64, 64, False): "resnet34",
    (6, 64, 64, True): "resnet50",
    (23, 64, 64, True): "resnet101",
    (36, 64, 64, True): "resnet152",
    (6, 128, 4, True): "resnext50_32x4d",
    (23, 128, 4, True): "resnext101_32x4d",
    (23, 256, 8, True): "resnext101_32x8d",
    (23, 256, 4, True): "resnext101_64x4d",
}
"""By the blocks in res4; the outputs of a 3x3 in res2, and the inputs of each; and bottlenecks."""
_REQUIRED: dict[str, list[object]] = {
    "META_ARCHITECTURE": ["GeneralizedRCNN"],
    "BACKBONE.NAME": ["build_resnet_fpn_backbone"],
    "RESNETS.RES5_DILATION": [1],
    "RESNETS.DEFORM_NUM_GROUPS": [1],
    "FPN.FUSE_TYPE": ["sum"],
    "FPN.IN_FEATURES": [["res2", "res3", "res4", "res5"]],
    "ANCHOR_GENERATOR.NAME": ["DefaultAnchorGenerator"],
    "PROPOSAL_GENERATOR.NAME": ["RPN"],
    "PROPOSAL_GENERATOR.MIN_SIZE": [0],
    "RPN.HEAD_NAME": ["StandardRPNHead"],
    "RPN.IN_FEATURES": [["p2", "p3", "p4", "p5", "p6"]],
    "ROI_HEADS.NAME": ["StandardROIHeads"],
    "ROI_HEADS.IN_FEATURES": [["p2", "p3", "p4", "p5"]],
    "ROI_BOX_HEAD.USE_SIGMOID_CE": [False],
}
_Sampling = Annotated[int, Meta(ge=0, le=16)]


def convert(
    tensors: State, path: Path, config: Path | None, classes: Sequence[str] | None
) -> tuple[ModelCard, Network]:
    """Convert detectron2's tensors into a model that predicts what its `DefaultPredictor` does."""
    state = without_prefix(tensors, _SCORES, ("backbone", "proposal_generator", "roi_heads"), path)
    _require_supported(state, path)
    settings = read_config(config)
    for key, supported in _REQUIRED.items():
        settings.require(f"MODEL.{key}", *supported)
    with refusing_changes(path, "one of detectron2's own FPN detectors"):
        slots = len(state[_SCORES]) - 1
        settings.confirm("MODEL.ROI_HEADS.NUM_CLASSES", slots)
        points = len(state.get("roi_heads.keypoint_head.score_lowres.bias", ()))
        is_person = slots == 1 and points == len(COCO_PERSON)
        names = class_names(slots, classes, path, ["person"] if is_person else COCO_CLASSES)
        sizes, ratios = _anchors(settings, len(state[f"{RPN}.objectness_logits.bias"]))
        steps, gains, bgr = _input(settings, state[f"{BODY}.stem.conv1.weight"].shape[1])
        rpn_weights = settings.get("MODEL.RPN.BBOX_REG_WEIGHTS", [1, 1, 1, 1], FourAmounts)
        layers = Layers(state, len(ratios), rpn_weights, gains, bgr)
        box_head = _box_head(layers, settings, slots)
        mask_head = _mask_head(layers, settings, slots)
        architecture = Config(
            model="mask-rcnn" if mask_head else "faster-rcnn",
            backbone=_backbone(state, layers),
            neck=NeckConfig(
                pyramid=True, strides=[4, 8, 16, 32], width=len(layers.ours["neck.smooth.0.bias"])
            ),
            rpn=_rpn(layers, settings, sizes, ratios),
            box_head=box_head,
            mask_head=mask_head,
            toolkit=_conventions(state, settings),
        )
        architecture = with_keypoint_head(architecture, _keypoint_head(layers, settings))
        network = layers.network(architecture, slots, path)
    # Their default of 0.05 is for scoring, not for counting.
    threshold = settings.get("MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0.05, Share)
    card = imported_card(architecture, names, steps, threshold if threshold > 0.05 else 0.5)
    settings.report_assumptions()
    return card, network


def _require_supported(state: State, path: Path) -> None:
    norms = [name.removesuffix("weight") for name in state if name.endswith(".norm.weight")]
    if any(f"{norm}running_var" not in state for norm in norms):
        raise MaskwrightError(f"{path} holds a model with group or layer norm. {READS}")
    if "backbone.fpn_lateral2.weight" not in state:
        raise MaskwrightError(f"{path} holds a detectron2 model without FPN, such as DC5. {READS}")


def _input(settings: Settings, channels: int) -> tuple[Preprocessing, list[float], bool]:
    """Read the input settings. Returns the preprocessing, the gain on each input channel, and
    whether they are BGR."""
    mean = settings.get("MODEL.PIXEL_MEAN", [103.53, 116.28, 123.675], list[Number])
    std = settings.get("MODEL.PIXEL_STD", [1.0, 1.0, 1.0], Amounts)
    if not len(mean) == len(std) == channels:
        raise settings.of_another_model(f"PIXEL_MEAN and PIXEL_STD must have {channels} channels")
    bgr = settings.get("INPUT.FORMAT", "BGR", Literal["BGR", "RGB", "L"]) == "BGR"
    shorter = settings.get("INPUT.MIN_SIZE_TEST", 800, Length)  # 0 turns resizing off
    steps = Resizing(
        image_size=settings.get("INPUT.MAX_SIZE_TEST", 1333, Limit) if shorter else None,
        shorter_side=shorter or None,
        ranges={"uint8": [[0], [255]]},
        mean=[value / 255 for value in mean[:: -1 if bgr else 1]],
        std=[PIXEL_STD] * channels,
    )
    return steps, [255 * PIXEL_STD / value for value in std], bgr


def _backbone(state: State, layers: Layers) -> BackboneConfig:
    blocks = sum(bool(re.fullmatch(r".*\.res4\.\d+\.conv1\.weight", name)) for name in state)
    outputs, inputs = state[f"{BODY}.res2.0.conv2.weight"].shape[:2]
    bottleneck = f"{BODY}.res2.0.conv3.weight" in state
    if not (name := _RESNETS.get((blocks, outputs, inputs, bottleneck))):
        raise ValueError("its backbone is none of the usual ResNets and ResNeXts")
    if layers.deformed_strides and outputs != inputs:
        raise ValueError("its ResNeXt is deformable")
    return BackboneConfig(
        name=name,
        channels=state[f"{BODY}.stem.conv1.weight"].shape[1],
        frozen_norm=True,
        deformable=("v2" if layers.modulated else "v1") if layers.deformed_strides else "none",
        deformed_strides=layers.deformed_strides or None,
    )


def _conventions(state: State, settings: Settings) -> Conventions:
    outputs, inputs = state[f"{BODY}.res2.0.conv2.weight"].shape[:2]
    bottleneck = f"{BODY}.res2.0.conv3.weight" in state
    usual = outputs == inputs  # The zoo's ResNeXts stride in their 3x3 convolutions.
    aligned, sampling_ratio = _pooling(settings, "ROI_BOX_HEAD")
    return Conventions(
        stride_in_1x1=bottleneck and settings.get("MODEL.RESNETS.STRIDE_IN_1X1", usual, bool),
        anchor_offset=settings.get("MODEL.ANCHOR_GENERATOR.OFFSET", 0.0, Share),
        aligned=aligned,
        sampling_ratio=sampling_ratio,
    )


def _anchors(settings: Settings, per_cell: int) -> tuple[list[list[float]], list[float]]:
    """Read the anchor sizes of the five levels and their ratios, and check them against the
    weights."""
    key = "MODEL.ANCHOR_GENERATOR"
    sizes = settings.get(f"{key}.SIZES", [[32], [64], [128], [256], [512]], list[Amounts])
    ratios = settings.get(f"{key}.ASPECT_RATIOS", [[0.5, 1.0, 2.0]], list[Amounts])
    if any(level != ratios[0] for level in ratios):
        raise MaskwrightError(f"{settings.file} has other ASPECT_RATIOS on each level. {READS}")
    sizes = sizes * 5 if len(sizes) == 1 else sizes
    if not ratios or [len(level) * len(ratios[0]) for level in sizes] != [per_cell] * 5:
        how = f"{key}'s SIZES and ASPECT_RATIOS must give {per_cell} anchors on each of 5 levels"
        raise settings.of_another_model(how)
    return sizes, ratios[0]


def _rpn(
    layers: Layers, settings: Settings, sizes: list[list[float]], ratios: list[float]
) -> RPNConfig:
    return RPNConfig(
        anchor_sizes=sizes,
        anchor_ratios=ratios,
        convolutions=layers.rpn_convolutions,
        width=len(layers.ours["rpn.hidden.bias"]),
        pre_nms=settings.get("MODEL.RPN.PRE_NMS_TOPK_TEST", 1000, Limit),
        nms_iou=settings.get("MODEL.RPN.NMS_THRESH", 0.7, Share),
        training_proposals=2000,
        proposals=settings.get("MODEL.RPN.POST_NMS_TOPK_TEST", 1000, Limit),
    )


def _pooling(settings: Settings, head: str) -> tuple[bool, int]:
    """Whether a head's RoIAlign is aligned, and its sampling ratio."""
    settings.require(f"MODEL.{head}.POOLER_TYPE", "ROIAlignV2", "ROIAlign")
    aligned = settings.get(f"MODEL.{head}.POOLER_TYPE", "ROIAlignV2", str) == "ROIAlignV2"
    return aligned, settings.get(f"MODEL.{head}.POOLER_SAMPLING_RATIO", 0, _Sampling)


def _box_head(layers: Layers, settings: Settings, classes: int) -> BoxHeadConfig:
    weights = settings.get("MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS", [10, 10, 5, 5], FourAmounts)
    return fast_rcnn_head(
        width=len(layers.ours["roi_heads.head.first.bias"]),
        convolutions=layers.box_convolutions,
        second_layer="roi_heads.head.second.bias" in layers.ours,
        pooled_size=layers.pooled_size,
        level_size=224 / 16,
        box_weights=weights,
        boxes_by_class=len(layers.ours["roi_heads.head.deltas.bias"]) == 4 * classes,
        regions_sampled=512,
        nms_iou=settings.get("MODEL.ROI_HEADS.NMS_THRESH_TEST", 0.5, Share),
        detections=settings.get("TEST.DETECTIONS_PER_IMAGE", 100, Limit),
    )


def _pooled_size(settings: Settings, name: str) -> int:
    """Read the mask or keypoint head's POOLER_RESOLUTION, and refuse a pooler unlike the box
    head's."""
    head = f"ROI_{name.upper()}_HEAD"
    if _pooling(settings, head) != _pooling(settings, "ROI_BOX_HEAD"):
        raise MaskwrightError(
            f"{settings.file} gives the box head and the {name} head different POOLER_TYPE or "
            f"POOLER_SAMPLING_RATIO, which can't be imported. {READS}"
        )
    return settings.get(f"MODEL.{head}.POOLER_RESOLUTION", 14, Annotated[int, Meta(gt=0, le=256)])


def _keypoint_head(layers: Layers, settings: Settings) -> KeypointHeadConfig | None:
    head = layers.keypoint_head
    return head and replace(head, pooled_size=_pooled_size(settings, "keypoint"))


def _mask_head(layers: Layers, settings: Settings, classes: int) -> MaskHeadConfig | None:
    if not layers.mask_convolutions:
        return None
    return MaskHeadConfig(
        width=len(layers.ours["mask_head.hidden.0.bias"]),
        convolutions=layers.mask_convolutions,
        pooled_size=_pooled_size(settings, "mask"),
        masks_by_class=len(layers.ours["mask_head.logits.bias"]) == classes,
        regions_sampled=128,
    )
