"""When the plan chooses an anomaly model, and at what scale that sees the images."""

import math

import numpy as np

from maskwright.core.options.train_options import TrainOptions
from maskwright.core.tasks import BOXES, MASKS, Task
from maskwright.models.backbones.dinov2 import PATCH
from maskwright.planning.geometry import rounded
from maskwright.planning.statistics.profile import Profile

MODEL = "anomaly"
UNUSED_OPTIONS = (
    *("neck", "pooler", "deformable", "max_stride", "anchor_sizes", "anchor_ratios"),
    *("epochs", "image_levels", "crop", "batch_size", "freeze", "ohem", "class_balance"),
)
_ENOUGH_SOUND, _MOST_DEFECTS_AN_IMAGE = 8, 5
_USUAL_PATCHES, _MOST_WHEN_ENLARGED, _MOST_PATCHES = 900, 2400, 22_000
_MOST_ENLARGEMENT = 3.0


def may_choose_anomaly(task: Task, empty_share: float, given: TrainOptions) -> bool:
    """Whether most images are empty, and no option asks for a network of another kind."""
    if given.model or given.init or task not in (BOXES.name, MASKS.name):
        return False
    own = (*UNUSED_OPTIONS, "backbone", "backbone_weights", "preset")
    asks = any(getattr(given, option) not in (None, "fast") for option in own)
    return empty_share == 1 or (empty_share > 0.5 and not asks)


def reason_for_anomaly(profile: Profile, given: TrainOptions, reaches_dinov2: bool) -> str:
    """Say why an anomaly model suits this data better than a detector. Empty if it doesn't."""
    if not may_choose_anomaly(profile.task, profile.empty_share, given):
        return ""
    if not len(profile.object_labels):
        return "nothing is labelled, so it learns what sound parts look like"
    counts = profile.object_counts
    are_few = counts[counts > 0].mean() <= _MOST_DEFECTS_AN_IMAGE
    # A patch can flag a defect that is much smaller than itself, but only a detector outlines it.
    are_large = _small_defect(profile) * (given.scale or anomaly_scale(profile)[0]) >= 0.6 * PATCH
    suits = are_few and are_large and (counts == 0).sum() >= _ENOUGH_SOUND
    if suits and reaches_dinov2 and not profile.has_slides:
        return f"{profile.empty_share:.0%} of the images are empty, as in inspection"
    return ""


def anomaly_scale(profile: Profile) -> tuple[float, str]:
    """Choose the factor on every image, and say why. Only a huge image is shrunk."""
    patches = float(np.median(profile.image_sizes.prod(1))) / PATCH**2
    if patches > _MOST_PATCHES:
        return rounded(math.sqrt(_MOST_PATCHES / patches)), "for speed; 1 keeps smaller defects"
    scale = math.sqrt(_USUAL_PATCHES / patches)
    if len(profile.object_labels):
        scale = max(
            scale, min(PATCH / _small_defect(profile), (_MOST_WHEN_ENLARGED / patches) ** 0.5)
        )
    if scale < 1.2:
        return 1.0, "every pixel is seen"
    scale = rounded(min(scale, _MOST_ENLARGEMENT))
    return scale, f"a patch then covers {PATCH / scale:.0f} pixels"


def _small_defect(profile: Profile) -> float:
    return max(profile.quantile(profile.object_sizes, 0.15), 1)
