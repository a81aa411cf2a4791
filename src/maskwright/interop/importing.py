"""Recognising which toolkit saved a file of weights, and handing it to that importer."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from maskwright.core.errors import MaskwrightError
from maskwright.core.labels.keypoints import COCO_PERSON, Skeleton, numbered_skeleton
from maskwright.families.rcnn.config import Config
from maskwright.interop.converter import READS
from maskwright.interop.detectron2 import detectors as detectron2
from maskwright.interop.matterport import mask_rcnn as matterport
from maskwright.interop.torchvision import detectors as torchvision
from maskwright.models.files.outside_weights import KERAS_SUFFIXES, read_tensors
from maskwright.models.model_file import ModelCard
from maskwright.models.network import Network

logger = logging.getLogger(__name__)
_OTHERS = {
    "roi_heads.head.|neck.lateral.": "a maskwright model, which needs no importing",
    "roi_heads.box_predictor.0.": "a Cascade R-CNN",
    "roi_heads.res5.": "a detectron2 C4 model, which has no FPN",
    "roi_heads.mask_head.point_head.": "a PointRend model",
    "sem_seg_head.": "a panoptic or semantic segmentation model",
    "backbone.net.|backbone.bottom_up.patch_embed.": "a detector on a transformer",
    "blobs.|conv1_w.": "weights of the first Detectron, for Caffe2",
    "rpn_head.rpn_conv.|bbox_head.": "an MMDetection model",
    "head.classification_head.|head.cls_subnet.": "a one-stage detector (RetinaNet, FCOS or SSD)",
    "backbone.body.1.block.": "a detector on MobileNet",
}


def imported(
    file: Path,
    config: Path | None,
    classes: Sequence[str] | None,
    sizes: tuple[int, int],
    norm_eps: float | None,
) -> tuple[ModelCard, Network]:
    """Recognise which toolkit saved a file of weights, and convert it into a model that predicts
    the same.

    `sizes` and `norm_eps` are only for torchvision's.
    """
    if file.suffix.lower() in KERAS_SUFFIXES:
        _refuse_torchvisions_options(sizes, norm_eps)
        return matterport.convert(file, config, classes)
    tensors = read_tensors(file)
    for marks, kind in _OTHERS.items():
        if any(f".{mark}" in f".{name}." for mark in marks.split("|") for name in tensors):
            raise MaskwrightError(f"{file} holds {kind}. {READS}")
    if any("proposal_generator." in name for name in tensors):
        _refuse_torchvisions_options(sizes, norm_eps)
        return detectron2.convert(tensors, file, config, classes)
    found = torchvision.convert(tensors, file, classes, sizes, norm_eps)
    if config:
        raise MaskwrightError(
            f"{file} is torchvision's, which has no config. Leave out --config; --min-size, "
            "--max-size and --norm-eps give its settings."
        )
    return found


def with_skeleton(card: ModelCard, names: Sequence[str] | None, file: Path) -> ModelCard:
    """Name an imported model's keypoints, which no toolkit stores with the weights: by `names`, as
    those of COCO's person if they are 17, or by number."""
    assert isinstance(card.architecture, Config)
    count = head.keypoints if (head := card.architecture.keypoint_head) else 0
    if names and not len(set(names)) == len(names) == count:
        raise MaskwrightError(
            f"--keypoints gives {len(set(names))} different names, but {file} has {count} "
            "keypoints. Name each once, in the order in which it was trained."
        )
    if not count:
        return card
    if names:
        skeleton = Skeleton.from_names(names)
    elif count == len(COCO_PERSON):
        skeleton = COCO_PERSON
        logger.warning(
            "%s has 17 keypoints, so they get the names of COCO's person. If they are others, "
            "name them with --keypoints a,b,c.",
            file,
        )
    else:
        skeleton = numbered_skeleton(count)
        logger.warning("%s stores no names for its keypoints. Give them with --keypoints.", file)
    return replace(card, skeleton=skeleton)


def with_growing_limits(card: ModelCard) -> ModelCard:
    """Return the card with the original's limits on objects lifted, for `--lift-limits`."""
    assert isinstance(card.architecture, Config)
    return replace(card, architecture=card.architecture.with_growing_limits())


def _refuse_torchvisions_options(sizes: tuple[int, int], norm_eps: float | None) -> None:
    if (sizes, norm_eps) != (torchvision.SIZES, None):
        raise MaskwrightError(
            "--min-size, --max-size and --norm-eps are for torchvision's weights. Leave them out, "
            "and give this model's settings with --config."
        )
