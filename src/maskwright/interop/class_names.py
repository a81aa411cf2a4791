"""The class names of an imported model, which no toolkit stores with the weights."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from torchvision.models.detection import MaskRCNN_ResNet50_FPN_Weights

from maskwright.core.errors import MaskwrightError

logger = logging.getLogger(__name__)

UNUSED = "N/A"
COCO_SLOTS: list[str] = MaskRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"][1:]
"""COCO's classes by their ids from 1, of which some are unused."""
COCO_CLASSES = [name for name in COCO_SLOTS if name != UNUSED]


def class_names(
    slots: int, given: Sequence[str] | None, path: Path, coco: Sequence[str] = COCO_CLASSES
) -> dict[int, str]:
    """Name an imported head's classes by their labels from 1, from `--classes`, COCO's names or
    numbers.

    `slots` is how many outputs it has besides the background.

    `coco` has the names of those outputs in the toolkit's COCO models.
    """
    is_coco = slots == len(coco)
    if given is None and is_coco:
        logger.info("%s has as many outputs as COCO, so the classes get COCO's names.", path)
        given = coco
    elif given is None:
        given = [f"class_{label}" for label in range(1, slots + 1)] if slots > 1 else ["object"]
        logger.warning(
            "%s stores no class names. Give them with --classes a,b,c in the order of their ids "
            "when it was trained, without the background.",
            path,
        )
    elif re.fullmatch(r"_*(background|bg)_*", given[0], re.IGNORECASE):
        given = given[1:]
    labels = list(range(1, slots + 1))
    if is_coco and len(given) < slots:
        labels = [label for label in labels if coco[label - 1] != UNUSED]
    if len(given) != len(labels):
        raise MaskwrightError(
            f"--classes gives {len(given)} names, but {path} has {len(labels)} classes besides "
            "the background. Name each, in the order of their labels from 1 on."
        )
    # Only torchvision's heads have outputs to spare.
    spare = UNUSED if UNUSED in coco else None
    names = {label: name for label, name in zip(labels, given, strict=True) if name != spare}
    if not names:
        raise MaskwrightError(f"{path} would have no class but the background. Check --classes.")
    [(commonest, times)] = Counter(names.values()).most_common(1)
    if times > 1:
        raise MaskwrightError(f"--classes has {commonest} {times} times. Give each its own name.")
    return names
