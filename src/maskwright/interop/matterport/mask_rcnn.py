"""Import of matterport's Mask R-CNN: its config and conventions as one of our architectures."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from maskwright.core.errors import MaskwrightError
from maskwright.core.options.checking import Share
from maskwright.core.preprocessing import Preprocessing
from maskwright.families.rcnn.config import Config, MaskHeadConfig, RPNConfig
from maskwright.interop.class_names import class_names
from maskwright.interop.converter import PIXEL_STD, READS, imported_card, refusing_changes
from maskwright.interop.imported_rcnn import fast_rcnn_head
from maskwright.interop.matterport.conventions import Conventions
from maskwright.interop.matterport.files import read_config, read_weights
from maskwright.interop.matterport.layers import X_FIRST, Layers
from maskwright.interop.matterport.resizing import Resizing
from maskwright.interop.settings import Amounts, FourAmounts, Length, Limit, Number, Settings
from maskwright.models.architecture import BackboneConfig, NeckConfig
from maskwright.models.model_file import ModelCard
from maskwright.models.network import Network, State

logger = logging.getLogger(__name__)

_STD_DEV = [0.1, 0.1, 0.2, 0.2]


def convert(
    path: Path, config: Path | None, classes: Sequence[str] | None
) -> tuple[ModelCard, Network]:
    """Convert matterport's weights and config into a model that detects what the original does."""
    settings, state = read_config(config), read_weights(path)
    if "mrcnn_class_logits.weight" not in state:
        raise MaskwrightError(f"{path} holds Keras weights, but no Mask R-CNN's heads. {READS}")
    with refusing_changes(path, "matterport's Mask R-CNN as published"):
        slots = len(state["mrcnn_class_logits.weight"]) - 1
        settings.confirm("NUM_CLASSES", slots + 1)
        names = class_names(slots, classes, path)
        steps = _input(settings, state["conv1.weight"].shape[1])
        architecture = _architecture(state, settings, steps)
        [[_], [full]] = next(iter(steps.ranges.values()))
        layers = Layers(
            state, PIXEL_STD * full, settings.get("RPN_BBOX_STD_DEV", _STD_DEV, FourAmounts)
        )
        network = layers.network(architecture, slots, path)
    min_score = settings.get("DETECTION_MIN_CONFIDENCE", 0.7, Share | None) or 0.0
    if settings.values.get("TRAIN_BN") == "True":
        logger.warning(
            "With TRAIN_BN True the original normalises by each image's own statistics. Here the "
            "stored ones are used, as with TRAIN_BN False, so results may differ."
        )
    settings.report_assumptions()
    return imported_card(architecture, names, steps, min_score), network


def _input(settings: Settings, channels: int) -> Preprocessing:
    settings.confirm("IMAGE_CHANNEL_COUNT", channels)
    mean = settings.get("MEAN_PIXEL", [123.7, 116.8, 103.9], list[Number] | Number)
    mean = mean if isinstance(mean, list) else [mean]
    if len(mean) not in (1, channels):
        raise settings.of_another_model(f"MEAN_PIXEL has {len(mean)} channels, not {channels}")
    # The original never rescales values, so only the mean can tell of 16-bit images.
    pixel_type, full = ("uint16", 65535) if max(mean) > 255 else ("uint8", 255)
    mean = [value / full for value in mean] * (channels // len(mean))

    mode = settings.get("IMAGE_RESIZE_MODE", "square", Literal["square", "pad64", "crop", "none"])
    if mode == "crop":
        logger.warning("IMAGE_RESIZE_MODE crop is only for training. Detection takes it as pad64.")
    shorter, scale, side = None, 1.0, None
    if mode != "none":
        shorter = settings.get("IMAGE_MIN_DIM", 800, Length | None)
        scale = max(settings.get("IMAGE_MIN_SCALE", 0, Number | None) or 0, scale)
    if mode == "square" and (side := settings.get("IMAGE_MAX_DIM", 1024, Limit)) % 64:
        raise settings.of_another_model(f"its IMAGE_MAX_DIM, {side}, is no multiple of 64")
    return Resizing(
        image_size=side,
        scale=scale,
        shorter_side=shorter or None,
        ranges={pixel_type: [[0], [full]]},
        mean=mean,
        std=[PIXEL_STD] * channels,
    )


def _architecture(state: State, settings: Settings, steps: Preprocessing) -> Config:
    backbone = "resnet101" if "res4w_branch2a.weight" in state else "resnet50"
    head_width, width, _, pooled_size = state["mrcnn_class_conv1.weight"].shape
    settings.confirm("BACKBONE", backbone)
    settings.confirm("TOP_DOWN_PYRAMID_SIZE", width)
    settings.confirm("FPN_CLASSIF_FC_LAYERS_SIZE", head_width)
    settings.confirm("POOL_SIZE", pooled_size)
    settings.require("BACKBONE_STRIDES", [4, 8, 16, 32, 64])
    std = settings.get("BBOX_STD_DEV", _STD_DEV, FourAmounts)
    return Config(
        model="mask-rcnn",
        backbone=BackboneConfig(
            name=backbone,
            channels=state["conv1.weight"].shape[1],
            frozen_norm=True,
        ),
        neck=NeckConfig(pyramid=True, strides=[4, 8, 16, 32], width=width),
        rpn=_rpn(state, settings),
        box_head=fast_rcnn_head(
            width=head_width,
            pooled_size=pooled_size,
            level_size=224 / 16 / 2**0.5,  # they round a region's level, where we round it down
            box_weights=[1 / std[axis] for axis in X_FIRST],
            boxes_by_class=True,
            regions_sampled=200,
            nms_iou=settings.get("DETECTION_NMS_THRESHOLD", 0.3, Share),
            detections=settings.get("DETECTION_MAX_INSTANCES", 100, Limit),
        ),
        mask_head=MaskHeadConfig(
            width=len(state["mrcnn_mask_conv1.weight"]),
            convolutions=4,
            pooled_size=settings.get("MASK_POOL_SIZE", 14, Annotated[int, Meta(gt=1, le=256)]),
            masks_by_class=True,
            regions_sampled=66,
        ),
        toolkit=Conventions(
            anchor_stride=settings.get("RPN_ANCHOR_STRIDE", 1, Literal[1, 2]),
            side=steps.image_size or 0,
            fill=[-value / PIXEL_STD for value in steps.mean],
        ),
    )


def _rpn(state: State, settings: Settings) -> RPNConfig:
    scales = settings.get("RPN_ANCHOR_SCALES", [32, 64, 128, 256, 512], Amounts)
    ratios = settings.get("RPN_ANCHOR_RATIOS", [0.5, 1, 2], Amounts)
    if len(scales) != 5:
        raise settings.of_another_model(f"RPN_ANCHOR_SCALES has {len(scales)} sizes for 5 levels")
    if (shapes := len(state["rpn_class_raw.weight"]) // 2) != len(ratios):
        raise settings.of_another_model(f"RPN_ANCHOR_RATIOS has {len(ratios)}, not {shapes}")
    return RPNConfig(
        anchor_sizes=[[scale] for scale in scales],
        anchor_ratios=[1 / ratio for ratio in ratios],  # theirs are width over height
        width=len(state["rpn_conv_shared.weight"]),
        pre_nms=settings.get("PRE_NMS_LIMIT", 6000, Limit),
        nms_iou=settings.get("RPN_NMS_THRESHOLD", 0.7, Share),
        training_proposals=2000,
        proposals=settings.get("POST_NMS_ROIS_INFERENCE", 1000, Limit),
    )
