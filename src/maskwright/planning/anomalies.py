"""When the plan chooses an anomaly model, and at what scale that sees the images.

It outlines coarsely and does badly on varied scenes. So where objects are labelled, it takes a
detector's place only on evidence that the empty images are alike and that the job is inspection.
"""

import logging
import math
import re

import numpy as np
from numpy.typing import NDArray

from maskwright.core.labels.instances import Kind
from maskwright.core.labels.tasks import BOXES, MASKS
from maskwright.core.options.train_options import TrainOptions
from maskwright.datasets import Dataset
from maskwright.datasets.records.slide_windows import has_windows
from maskwright.models.backbones.dinov2 import PATCH
from maskwright.models.hub import DownloadError
from maskwright.planning.geometry import rounded
from maskwright.planning.statistics import likeness
from maskwright.planning.statistics.presence import has_objects
from maskwright.planning.statistics.profile import Suitability

logger = logging.getLogger(__name__)
MODEL = "anomaly"
UNUSED_OPTIONS = (
    *("neck", "pooler", "deformable", "max_stride", "anchor_sizes", "anchor_ratios"),
    *("epochs", "image_levels", "crop", "batch_size", "freeze", "ohem", "class_balance"),
)
_ENOUGH_SOUND, _MOST_DEFECTS_AN_IMAGE = 8, 5
_ALIKE, _ONE_SURFACE, _BARE = 0.79, 0.67, 0.02
"""Limits on `Likeness`. The first two lie midway between what surfaces and scenes measure."""
_LONG_ASPECT, _LONG_SHARE = 2.0, 0.2
"""Under a tenth of cells or balloons have a box that is so long, and most cracks do."""
_DEFECT_NAME = re.compile(
    r"(?<![a-z])(anomal(y|ies)|(defect|flaw|fault|crack|scratch|dent|pit|chip|blowhole|burr|scuff"
    r"|blemish|damage)(e?[sd]|ive|y)?|fray|corrosion|rust|porosity)(?![a-z])"
)
_USUAL_PATCHES, _MOST_WHEN_ENLARGED, _MOST_PATCHES = 900, 2400, 22_000
_MOST_ENLARGEMENT = 3.0
_SMALL_SHARE = 0.15


def suitability_of(dataset: Dataset, given: TrainOptions) -> Suitability:
    """Judge a training set. DINOv2 is loaded only if the labels and the options leave it open."""
    if given.model or given.init or dataset.task not in (BOXES.name, MASKS.name):
        return Suitability()
    if not (is_full := has_objects(dataset)).any():
        return Suitability(True, "nothing is labelled, so it learns what sound parts look like")
    if given.false_alarm_rate:
        return Suitability(True, "--false-alarm-rate asks for it")
    own = (*UNUSED_OPTIONS, "backbone", "backbone_weights", "preset")
    asks = any(getattr(given, option) not in (None, "fast") for option in own)
    empty = int((~is_full).sum())
    if asks or 2 * empty <= len(dataset) or empty < _ENOUGH_SOUND or has_windows(dataset):
        return Suitability()

    sides = (dataset.boxes[:, 2:] - dataset.boxes[:, :2])[dataset.kinds == Kind.NORMAL]
    if not 0 < len(sides) <= _MOST_DEFECTS_AN_IMAGE * is_full.sum():
        return Suitability()
    # A patch can flag a defect that is much smaller than itself, but only a detector outlines it.
    scale = given.scale or anomaly_scale(dataset.sizes, sides)[0]
    if _small_defect(sides) * scale < 0.6 * PATCH:
        return Suitability(False, "the objects are small")
    stated = "--max-miss-rate is set" if given.max_miss_rate else _named_defect(dataset)
    if not stated and np.mean(sides.max(1) > _LONG_ASPECT * sides.min(1)) < _LONG_SHARE:
        return Suitability(False, "the objects are compact, like things to count")

    try:
        measured = likeness.likeness_of(dataset, likeness.published_encoder())
    except DownloadError as error:
        logger.warning("%s A detector is trained in place of an anomaly model.", error)
        return Suitability()
    if not measured or measured.across < _ALIKE:
        return Suitability(False, "the empty ones differ too much")
    share = f"{empty / len(dataset):.0%} of the images are empty and alike"
    if stated:
        return Suitability(True, f"{share}, and {stated}")
    if measured.within < _ONE_SURFACE or measured.contrast < _BARE:
        return Suitability(False, "they show a scene or a bare background, and no surface")
    return Suitability(True, f"{share}, and the labels are streaks on a surface")


def anomaly_scale(image_sizes: NDArray[np.int64], sides: NDArray[np.float32]) -> tuple[float, str]:
    """Choose the factor on every image, and say why. Only a huge image is shrunk.

    `sides` has the width and height of each labelled defect.
    """
    patches = float(np.median(image_sizes.prod(1))) / PATCH**2
    if patches > _MOST_PATCHES:
        return rounded(math.sqrt(_MOST_PATCHES / patches)), "for speed; 1 keeps smaller defects"
    scale = math.sqrt(_USUAL_PATCHES / patches)
    if len(sides):
        wanted = min(PATCH / _small_defect(sides), math.sqrt(_MOST_WHEN_ENLARGED / patches))
        scale = max(scale, wanted)
    if scale < 1.2:
        return 1.0, "every pixel is seen"
    scale = rounded(min(scale, _MOST_ENLARGEMENT))
    return scale, f"a patch then covers {PATCH / scale:.0f} pixels"


def _small_defect(sides: NDArray[np.float32]) -> float:
    return max(float(np.quantile(np.sqrt(sides.prod(1)), _SMALL_SHARE)), 1)


def _named_defect(dataset: Dataset) -> str:
    """Say which labelled class is named as a defect. Empty if none is."""
    labelled = (
        n for n, count in zip(dataset.classes, dataset.class_counts(), strict=True) if count
    )
    return next((f"`{n}` names a defect" for n in labelled if _DEFECT_NAME.search(n.lower())), "")
