"""The part of the plan that gives a label-map model DINOv2's features: whether, and how finely."""

from dataclasses import replace

import numpy as np

from maskwright.core.options.train_options import TrainOptions
from maskwright.models.architecture import ContextConfig
from maskwright.models.model_file import ModelCard
from maskwright.training.planning.choices import Choices
from maskwright.training.planning.geometry import Geometry
from maskwright.training.planning.profile import Profile

BLOCK = 512
"""The longest side that DINOv2 is shown at once, in scaled pixels."""

_TAPS = [6, 9, 12]
_SECONDS_A_PATCH, _SECONDS_A_STEP = 3.5e-4, 0.2
"""On two cores of a laptop. Constants, so that the plan is the same on every machine."""
MOST_SECONDS_AN_IMAGE = 8
_USUAL_PATCHES, _MOST_ENCODING = 3, 0.4
"""Along 32 pixels; and the share of the budget that encoding the training images may take."""
_THINNEST = 16
"""In scaled pixels: a patch and a half."""


def label_map_preset(profile: Profile, geometry: Geometry, given: TrainOptions) -> tuple[str, str]:
    """`accurate` where DINOv2 should win and there is time for it, else `fast`; and why."""
    if not profile.is_colour or set(profile.ranges) != {"uint8"}:
        return "fast", "DINOv2 learnt from colour photographs, which these are not"
    # The commonest class is as a rule the ground, which says nothing about what is sought.
    assert profile.class_frequencies is not None
    sought = geometry.object_sizes[profile.object_labels != profile.class_frequencies.argmax()]
    if not len(sought) or np.median(sought) < _THINNEST:
        return "fast", "most regions are too thin for DINOv2's patches"
    if (share := _encoding_share(geometry, _USUAL_PATCHES, given)) > _MOST_ENCODING:
        return "fast", f"DINOv2 would take {share:.0%} of the budget to see these images once"
    if _predicting_seconds(geometry, [_USUAL_PATCHES]) > MOST_SECONDS_AN_IMAGE:
        return "fast", "DINOv2 would take too long on images this large"
    return "accurate", "broad regions in colour, where DINOv2 gained 12 points on a public set"


def has_context(model: str, profile: Profile, choices: Choices) -> bool:
    """Whether a label-map model gets DINOv2. If `accurate` can't give it, the plan says why."""
    if choices.decided["preset"] != "accurate":
        return False
    if model != "semantic-fpn" or profile.channels != 3:
        choices.note("DINOv2", "none", "it serves semantic-fpn, on one or three channels")
        return False
    return True


def plan_context(geometry: Geometry, choices: Choices) -> ContextConfig:
    is_short = _encoding_share(geometry, _USUAL_PATCHES, choices.given) > _MOST_ENCODING
    patches = _USUAL_PATCHES - is_short
    views = [patches] if choices.given.augment == "none" else [patches, patches + 1]
    if _predicting_seconds(geometry, views) > MOST_SECONDS_AN_IMAGE:
        views = views[:1]
    seconds = _predicting_seconds(geometry, views)
    reason = f"frozen; about {seconds:.1f} seconds an image in prediction, on two cores"
    choices.note("DINOv2", f"every {32 / patches:.0f} pixels", reason)
    return ContextConfig(taps=_TAPS, patches=patches, views=views)


def tiled_for_context(card: ModelCard) -> ModelCard:
    """Attention costs the square of what is seen at once, and training showed it only blocks."""
    if not card.architecture.context or not card.architecture.decoder:
        return card
    return replace(card, tile=BLOCK, tile_overlap=min(card.tile_overlap, BLOCK // 8))


def usual_minutes(images: int) -> float:
    """The budget of a CPU run that is given none."""
    return float(min(max(images // 50, 10), 60))


def budget_seconds(geometry: Geometry, given: TrainOptions) -> float:
    """About how long the run will take on a laptop."""
    steps = given.steps or (given.epochs or 0) * len(geometry.image_sizes) / 4
    limits = [limit for limit in (60 * (given.minutes or 0), steps * _SECONDS_A_STEP) if limit]
    return min(limits, default=60 * usual_minutes(len(geometry.image_sizes)))


def _encoding_share(geometry: Geometry, patches: int, given: TrainOptions) -> float:
    seconds = geometry.image_sizes.prod(1).sum() * (patches / 32) ** 2 * _SECONDS_A_PATCH
    return float(seconds / budget_seconds(geometry, given))


def _predicting_seconds(geometry: Geometry, views: list[int]) -> float:
    pixels = np.median(geometry.image_sizes.prod(1))
    overlap = 1.5 if pixels > BLOCK**2 else 1
    return float(overlap * pixels * sum((n / 32) ** 2 for n in views) * _SECONDS_A_PATCH)
