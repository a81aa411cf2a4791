"""Import of torchvision's Faster and Mask R-CNN: recognising them, and their conventions."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from torchvision.models.detection import MaskRCNN_ResNet50_FPN_Weights

from maskwright.core.errors import MaskwrightError
from maskwright.core.preprocessing import Preprocessing
from maskwright.interop.torchvision.layers import NORM_EPS, POOLED_SIZE, Layers
from maskwright.models.architecture import (
    Architecture,
    BackboneConfig,
    BoxHeadConfig,
    MaskHeadConfig,
    NeckConfig,
    RPNConfig,
)
from maskwright.models.model_file import ModelCard
from maskwright.models.network import Network, State
from maskwright.models.outside_weights import SAVE_AGAIN
from maskwright.models.registry import build_network

logger = logging.getLogger(__name__)

_SCORES = "roi_heads.box_predictor.cls_score.weight"
_COCO_SLOTS: list[str] = MaskRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"][1:]
_UNUSED = "N/A"
_READ = "`import` reads torchvision's Faster R-CNN and Mask R-CNN on a ResNet with FPN."
_RESNETS = {(2, 2): "resnet18", (6, 2): "resnet34", (6, 3): "resnet50", (23, 3): "resnet101"}
"""By the blocks in the third stage, and the convolutions in a block."""
_OTHERS = {
    "box_stage.head.|neck.lateral.": "a maskwright model, which needs no importing",
    "roi_heads.keypoint_": "a Keypoint R-CNN",
    "proposal_generator.": "a Detectron2 model",
    "rpn_head.|bbox_head.": "an MMDetection model",
    "head.classification_head.": "a one-stage detector (RetinaNet, FCOS or SSD)",
    "backbone.body.1.block.": "a detector on MobileNet",
}


def convert(
    tensors: State,
    path: Path,
    classes: Sequence[str] | None = None,
    sizes: tuple[int, int] = (800, 1333),
    norm_eps: float | None = None,
) -> tuple[ModelCard, Network]:
    """The model that predicts what torchvision does with these tensors, read from `path`.

    `sizes` are its `min_size` and `max_size`.
    """
    min_size, max_size = sizes
    state = _the_detector(tensors, path)
    slots = len(state[_SCORES]) - 1
    names = _class_names(slots, classes, path)
    if norm_eps is None:
        # torchvision runs its own COCO weights of v1, whose norms are frozen, without an epsilon.
        frozen = not any(name.endswith("num_batches_tracked") for name in state)
        varied = all(t.min() > 0 for name, t in state.items() if name.endswith("running_var"))
        norm_eps = 0 if slots == len(_COCO_SLOTS) and frozen and varied else NORM_EPS
    try:
        layers = Layers(state, list(names), norm_eps)
        architecture = _architecture(layers, _resnet(state, path), slots + 1 - len(names))
    except KeyError as error:
        raise _changed(path, f"it has no {error.args[0]}") from None
    except (RuntimeError, IndexError):
        raise _changed(path, "its heads have other shapes") from None
    network = build_network(architecture, len(names))
    _require_fit(layers, network.state_dict(), path)
    network.load_state_dict(layers.ours)
    steps = Preprocessing(
        image_size=max_size, shorter_side=min_size, antialias=False, ranges={"uint8": [[0], [255]]}
    )
    card = ModelCard(
        architecture=architecture,
        preset="paper",
        classes=list(names.values()),
        class_ids=list(names),
        preprocessing=steps,
        tile=max_size,  # so that no image is cut into tiles
        tile_overlap=0,
    )
    return card, network.eval()


def _the_detector(tensors: State, path: Path) -> State:
    """Its tensors, without what a checkpoint or a wrapper put before their names."""
    for marks, kind in _OTHERS.items():
        if any(f".{mark}" in f".{name}" for mark in marks.split("|") for name in tensors):
            raise MaskwrightError(f"{path} holds {kind}. {_READ}")
    prefixes = [name.removesuffix(_SCORES) for name in tensors if name.endswith(_SCORES)]
    if not prefixes:
        raise MaskwrightError(
            f"{path} holds no detector that maskwright knows. {_READ} "
            "A classifier's weights are for `train --backbone-weights`."
        )
    if len(prefixes) > 1:
        listed = " and ".join(repr(prefix.rstrip(".")) for prefix in prefixes)
        raise MaskwrightError(f"{path} holds several detectors, under {listed}. {SAVE_AGAIN}")
    [prefix] = prefixes
    inside = tuple(f"{prefix}{part}." for part in ("backbone", "rpn", "roi_heads"))
    return {n.removeprefix(prefix): tensor for n, tensor in tensors.items() if n.startswith(inside)}


def _class_names(slots: int, given: Sequence[str] | None, path: Path) -> dict[int, str]:
    """By their labels in torchvision, where 0 is the background."""
    is_coco = slots == len(_COCO_SLOTS)
    if given is None and is_coco:
        logger.info("%s has COCO's 91 outputs, so the classes get COCO's names.", path)
        given = _COCO_SLOTS
    elif given is None:
        given = [f"class_{label}" for label in range(1, slots + 1)] if slots > 1 else ["object"]
        logger.warning("%s stores no class names. Give them with --classes.", path)
    elif re.fullmatch(r"_*(background|bg)_*", given[0], re.IGNORECASE):
        given = given[1:]
    labels = list(range(1, slots + 1))
    if is_coco and len(given) < slots:
        labels = [label for label in labels if _COCO_SLOTS[label - 1] != _UNUSED]
    if len(given) != len(labels):
        raise MaskwrightError(
            f"--classes gives {len(given)} names, but {path} has {len(labels)} classes besides "
            "the background. Name each, in the order of their labels from 1 on."
        )
    names = {label: name for label, name in zip(labels, given, strict=True) if name != _UNUSED}
    if not names:
        raise MaskwrightError(f"{path} would have no class but the background. Check --classes.")
    [(commonest, times)] = Counter(names.values()).most_common(1)
    if times > 1:
        raise MaskwrightError(f"--classes has {commonest} {times} times. Give each its own name.")
    return names


def _resnet(state: State, path: Path) -> str:
    blocks = sum(bool(re.fullmatch(r".*\.layer3\.\d+\.conv1\.weight", name)) for name in state)
    depth = 3 if "backbone.body.layer3.0.conv3.weight" in state else 2
    if (blocks, depth) not in _RESNETS:
        raise _changed(path, "its backbone is no ResNet-18, 34, 50 or 101")
    return _RESNETS[blocks, depth]


def _architecture(layers: Layers, backbone: str, backgrounds: int) -> Architecture:
    width = len(layers.ours["neck.lateral.0.weight"])
    mask_head = MaskHeadConfig(
        width=len(layers.ours.get("mask_head.hidden.0.weight", ())),
        convolutions=layers.mask_convolutions,
        masks_by_class=True,
        snapped=True,
        regions_sampled=128,
    )
    return Architecture(
        model="mask-rcnn" if layers.mask_convolutions else "faster-rcnn",
        backbone=BackboneConfig(name=backbone, channels=3, frozen_norm=True),
        neck=NeckConfig(pyramid=True, strides=[4, 8, 16, 32], width=width),
        rpn=RPNConfig(
            anchor_sizes=[[32], [64], [128], [256], [512]],
            anchor_ratios=[0.5, 1, 2],
            anchor_offset=0,
            whole_anchors=True,
            anchors_span_canvas=True,
            convolutions=layers.rpn_convolutions,
            training_proposals=2000,
            proposals=1000,
        ),
        box_head=BoxHeadConfig(
            position_sensitive=False,
            width=len(layers.ours["roi_heads.head.first.weight"]),
            convolutions=layers.box_convolutions,
            second_layer=not layers.box_convolutions,
            backgrounds=backgrounds,
            pooler="align",
            pooled_size=POOLED_SIZE,
            aligned=False,
            level_size=224 / 16,
            box_weights=[10, 10, 5, 5],
            boxes_by_class=True,
            regions_sampled=512,
            jittered_copies=0,
            score_by_overlap=False,
            ohem=False,
            detections=100,
            limits_grow=False,
        ),
        mask_head=mask_head if layers.mask_convolutions else None,
    )


def _require_fit(layers: Layers, wanted: State, path: Path) -> None:
    if extra := [*layers.theirs, *(name for name in layers.ours if name not in wanted)]:
        raise _changed(path, f"it also has {extra[0]}")
    if len(layers.ours["rpn.scores.weight"]) != len(wanted["rpn.scores.weight"]):
        raise _changed(path, "it has anchors of its own, whose sizes the file doesn't store")
    for name, tensor in wanted.items():
        if (found := layers.ours.get(name)) is None:
            raise _changed(path, f"it has no {name}")
        if found.shape != tensor.shape:
            raise _changed(path, f"{name} is {tuple(found.shape)}, not {tuple(tensor.shape)}")
        if not found.isfinite().all():
            raise MaskwrightError(
                f"{path} has numbers that aren't finite in {name}, as after training that "
                "diverged. Import an earlier checkpoint."
            )


def _changed(path: Path, how: str) -> MaskwrightError:
    return MaskwrightError(f"{path} is not one of torchvision's own detectors: {how}. {_READ}")
