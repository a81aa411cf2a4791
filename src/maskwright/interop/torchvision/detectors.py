"""Import of torchvision's R-CNNs: recognising them, and their conventions."""

import re
from collections.abc import Sequence
from pathlib import Path

from maskwright.core.labels.keypoints import COCO_PERSON
from maskwright.families.rcnn.config import Config, MaskHeadConfig, RPNConfig
from maskwright.interop.class_names import COCO_SLOTS, class_names
from maskwright.interop.converter import NORM_EPS, imported_card, refusing_changes, without_prefix
from maskwright.interop.imported_rcnn import fast_rcnn_head, with_keypoint_head
from maskwright.interop.resizing import ShorterSideResizing
from maskwright.interop.torchvision.conventions import Conventions
from maskwright.interop.torchvision.layers import POOLED_SIZE, Layers
from maskwright.models.architecture import BackboneConfig, NeckConfig
from maskwright.models.model_file import ModelCard
from maskwright.models.network import Network, State

SIZES = (800, 1333)
_SCORES = "roi_heads.box_predictor.cls_score.weight"
_POINTS = "roi_heads.keypoint_predictor.kps_score_lowres.bias"
_RESNETS = {(2, 2): "resnet18", (6, 2): "resnet34", (6, 3): "resnet50", (23, 3): "resnet101"}
"""By the blocks in the third stage, and the convolutions in a block."""


def convert(
    tensors: State,
    path: Path,
    classes: Sequence[str] | None = None,
    sizes: tuple[int, int] = SIZES,
    norm_eps: float | None = None,
) -> tuple[ModelCard, Network]:
    """Convert torchvision's tensors, read from `path`, into a model that predicts what torchvision
    does.

    `sizes` are its `min_size` and `max_size`.
    """
    min_size, max_size = sizes
    state = without_prefix(tensors, _SCORES, ("backbone", "rpn", "roi_heads"), path)
    slots = len(state[_SCORES]) - 1
    is_person = slots == 1 and len(state.get(_POINTS, ())) == len(COCO_PERSON)
    names = class_names(slots, classes, path, ["person"] if is_person else COCO_SLOTS)
    if norm_eps is None:
        # torchvision runs its own COCO weights of v1, whose norms are frozen, without an epsilon.
        frozen = not any(name.endswith("num_batches_tracked") for name in state)
        varied = all(t.min() > 0 for name, t in state.items() if name.endswith("running_var"))
        norm_eps = 0 if (slots == len(COCO_SLOTS) or is_person) and frozen and varied else NORM_EPS
    with refusing_changes(path, "one of torchvision's own detectors"):
        layers = Layers(state, list(names), norm_eps)
        if len(layers.ours["rpn.scores.weight"]) != 3:
            raise ValueError("it has anchors of its own, whose sizes the file doesn't store")
        architecture = _architecture(layers, _resnet(state), slots + 1 - len(names))
        architecture = with_keypoint_head(architecture, layers.keypoint_head)
        network = layers.network(architecture, len(names), path)
    steps = ShorterSideResizing(
        image_size=max_size, shorter_side=min_size, ranges={"uint8": [[0], [255]]}
    )
    return imported_card(architecture, names, steps), network


def _resnet(state: State) -> str:
    blocks = sum(bool(re.fullmatch(r".*\.layer3\.\d+\.conv1\.weight", name)) for name in state)
    depth = 3 if "backbone.body.layer3.0.conv3.weight" in state else 2
    if (blocks, depth) not in _RESNETS:
        raise ValueError("its backbone is no ResNet-18, 34, 50 or 101")
    return _RESNETS[blocks, depth]


def _architecture(layers: Layers, backbone: str, backgrounds: int) -> Config:
    width = len(layers.ours["neck.lateral.0.weight"])
    mask_head = MaskHeadConfig(
        width=len(layers.ours.get("mask_head.hidden.0.weight", ())),
        convolutions=layers.mask_convolutions,
        masks_by_class=True,
        regions_sampled=128,
    )
    return Config(
        model="mask-rcnn" if layers.mask_convolutions else "faster-rcnn",
        backbone=BackboneConfig(name=backbone, channels=3, frozen_norm=True),
        neck=NeckConfig(pyramid=True, strides=[4, 8, 16, 32], width=width),
        rpn=RPNConfig(
            anchor_sizes=[[32], [64], [128], [256], [512]],
            anchor_ratios=[0.5, 1, 2],
            convolutions=layers.rpn_convolutions,
            training_proposals=2000,
            proposals=1000,
        ),
        box_head=fast_rcnn_head(
            width=len(layers.ours["roi_heads.head.first.weight"]),
            convolutions=layers.box_convolutions,
            second_layer=not layers.box_convolutions,
            backgrounds=backgrounds,
            pooled_size=POOLED_SIZE,
            level_size=224 / 16,
            box_weights=[10, 10, 5, 5],
            boxes_by_class=True,
            regions_sampled=512,
            detections=100,
        ),
        mask_head=mask_head if layers.mask_convolutions else None,
        toolkit=Conventions(),
    )
