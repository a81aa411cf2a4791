"""The plan: a pure function from the data's statistics, the hardware and the user's options to
every setting of a run."""

import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from maskwright.core.errors import MaskwrightError
from maskwright.core.options.model_table import MODELS
from maskwright.core.options.train_options import Freeze, TrainOptions
from maskwright.core.tasks import TASKS, background_of
from maskwright.models.architecture import Architecture
from maskwright.models.backbones.pretrained import input_statistics
from maskwright.models.model_file import ModelCard
from maskwright.training.planning.choices import Choices
from maskwright.training.planning.context import (
    MOST_SECONDS_AN_IMAGE,
    budget_seconds,
    label_map_preset,
    tiled_for_context,
    usual_minutes,
)
from maskwright.training.planning.geometry import Geometry, log_aspects, plan_geometry, rounded
from maskwright.training.planning.network import adopt_network, plan_network
from maskwright.training.planning.overlaps import planned_overlaps
from maskwright.training.planning.presets import PRESETS, Preset, with_small_views
from maskwright.training.planning.profile import Profile

_MOST_EMPTY = 0.25
_OWN_NETWORK = (
    "model",
    "backbone",
    "backbone_weights",
    "neck",
    "deformable",
    "max_stride",
    "freeze",
)
"""Whoever sets one of these gets no other pretrained model without asking."""
_LEAST_FOR_ACCURATE = 180
"""Seconds of budget."""
_SECONDS_A_PIXEL, _SAM_SECONDS = 1.5e-6, 3
"""Of an accurate detector on two cores of a laptop; and of SAM for each tile."""


@dataclass(frozen=True)
class Hardware:
    """What the plan needs to know of the machine: whether it has a GPU, and how many devices."""

    accelerated: bool
    devices: int
    reaches_dinov2: bool = True
    reaches_sam: bool = True
    """Whether their weights can be fetched."""


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The hyperparameters of training: optimiser, sampling and augmentation."""

    seed: int
    batch_size: int
    rate: float
    """The peak learning rate."""
    backbone_rate_share: float
    orthogonal_rate_share: float = 0.0
    """Muon's rate for the hidden layers outside the backbone; 0 leaves them to AdamW."""
    orthogonal_backbone: bool = False
    """The backbone is not pretrained, so Muon serves its layers too."""
    freeze: Freeze
    crop: int
    """The side of the training crops, in scaled pixels; 0 for whole images."""
    centred_share: float
    """Of the crops, those that are placed on an object."""
    empty_share: float
    """Of the images drawn, those that have no object."""
    mirror: bool
    """Flip horizontally."""
    turn: bool
    """Also flip upside down, and transpose."""
    vary: bool
    """Scale jitter and colour jitter."""
    class_weights: list[float] | None
    copy_paste: float = 0.0
    """The share of the views that get objects from other images."""
    tries_sam: bool = False
    """At the end, SAM's masks are scored against the model's own, and kept if they are better."""


@dataclass(frozen=True)
class Plan:
    """Everything that is decided before a run starts. A checkpoint stores it whole."""

    settings: TrainOptions
    card: ModelCard
    recipe: Recipe
    asked: dict[str, Any] = field(compare=False)
    """The options as they were given, a few of which the plan may have had to overrule."""

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"settings": self.settings.given()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Plan":
        settings, card = TrainOptions.of(stored["settings"]), ModelCard.from_json(stored["card"])
        return cls(settings, card, Recipe(**stored["recipe"]), stored["asked"])

    def cropped(self, side: int) -> "Plan":
        """The same plan on smaller views, in training and in prediction."""
        tile = min(self.card.tile, 2 * side)
        card = replace(self.card, tile=tile, tile_overlap=min(self.card.tile_overlap, tile // 3))
        settings, recipe = replace(self.settings, crop=side), replace(self.recipe, crop=side)
        return replace(self, settings=settings, card=card, recipe=recipe)


def make_plan(
    profile: Profile, hardware: Hardware, given: TrainOptions, source: ModelCard | None = None
) -> tuple[Plan, list[str]]:
    """The plan, and a line for each choice with its reason. `source` is the model of `--init`."""
    choices = Choices(given)
    preset_name = _preset(profile, hardware, source, choices)
    preset = PRESETS[preset_name]
    if not source and not preset.as_published and _is_heavy_and_untrained(given):
        preset = with_small_views(preset, profile.has_instances)
        choices.note("views", "small", "a heavy network from scratch needs many steps")
    if source and source.architecture.neck and not source.architecture.neck.pyramid:
        choices.decided["neck"] = "none"  # which the scale depends on
    geometry = plan_geometry(profile, preset, choices, source.preprocessing if source else None)
    if source:
        architecture = adopt_network(source.architecture, profile, geometry, preset, choices)
        mean, std = source.preprocessing.mean, source.preprocessing.std
    else:
        architecture = plan_network(profile, geometry, preset, choices)
        mean, std = input_statistics(architecture.backbone.name, profile.channels)
    recipe = _recipe(architecture, profile, geometry, hardware, preset, choices)
    _budget(len(profile.image_sizes), recipe.batch_size, hardware, choices)
    card = ModelCard(
        architecture=architecture,
        preset=preset_name,
        classes=profile.classes,
        class_ids=profile.class_ids,
        preprocessing=replace(
            geometry.scaling,
            typical_side=profile.typical_side,
            ranges=profile.ranges,
            mean=mean,
            std=std,
        ),
        has_background=_has_background(profile),
        tile=geometry.tile,
        tile_overlap=geometry.tile_overlap,
    )
    if overlaps := profile.overlaps.get(card.task):
        card = replace(card, overlaps=planned_overlaps(overlaps, card.classes, card.task, source))
    plan = Plan(choices.settings(), tiled_for_context(card), recipe, given.given())
    return plan, choices.explanation()


def _preset(
    profile: Profile, hardware: Hardware, source: ModelCard | None, choices: Choices
) -> str:
    if source:
        return choices.pick("preset", source.preset, "from --init")
    if not hardware.reaches_dinov2:
        choices.decided["preset"] = "fast"
        return choices.note("preset", "fast", "what accurate stands on is out of reach")
    if hardware.accelerated:
        return choices.pick("preset", "paper", "for a GPU")
    if any(getattr(choices.given, option) is not None for option in _OWN_NETWORK):
        return choices.pick("preset", "fast", "for a laptop")
    return choices.pick("preset", *laptop_preset(profile, choices.given))


def laptop_preset(profile: Profile, given: TrainOptions) -> tuple[str, str]:
    """`accurate` where it suits this data and budget, else `fast`; and why."""
    geometry = plan_geometry(profile, PRESETS["accurate"], Choices(given))
    suited = _detector_preset if profile.has_instances else label_map_preset
    return suited(profile, geometry, given)


def _is_heavy_and_untrained(given: TrainOptions) -> bool:
    """Whether the network works at full resolution, as a VGG does, with no pretrained weights."""
    encoder = given.backbone or (given.model and MODELS[given.model].encoder) or ""
    return encoder == "none" or (encoder.startswith("vgg") and given.backbone_weights == "none")


def _detector_preset(profile: Profile, geometry: Geometry, given: TrainOptions) -> tuple[str, str]:
    if budget_seconds(geometry, given) < _LEAST_FOR_ACCURATE:
        return "fast", "for a short run"
    pixels = float(np.median(geometry.image_sizes.prod(1)))
    tiles = math.ceil(pixels / geometry.tile**2)
    sam = _SAM_SECONDS * tiles * TASKS[profile.task].has_masks
    if (seconds := _SECONDS_A_PIXEL * pixels + sam) > MOST_SECONDS_AN_IMAGE:
        return "fast", f"accurate would take about {seconds:.0f} seconds for each of these images"
    cost = f"up to about {rounded(seconds):g} seconds an image"
    return "accurate", f"it gained 1 to 18 points on public sets, and takes {cost}"


def _recipe(
    architecture: Architecture,
    profile: Profile,
    geometry: Geometry,
    hardware: Hardware,
    preset: Preset,
    choices: Choices,
) -> Recipe:
    each = 2 if profile.has_instances and not hardware.accelerated else 4
    batch = choices.pick("batch_size", each * hardware.devices, f"{each} images a device")
    if batch < hardware.devices:
        raise MaskwrightError(
            f"--batch-size is over all devices: make it {hardware.devices} or more."
        )
    rate = rounded(preset.rate * math.sqrt(batch / 2))
    rate = choices.pick("lr", rate, "by the square root of the batch")

    from_scratch = choices.decided.get("backbone_weights") == "none"
    freeze = _freeze(profile, from_scratch, choices)
    turn = profile.has_instances and len(profile.classes) == 1 and _has_no_upright(profile)
    turns = "flips, quarter turns (the objects have no upright)" if turn else "mirror images"
    augment = choices.pick("augment", "full", f"{turns}, zoom and colour")
    return Recipe(
        seed=choices.pick("seed", 0, "on a CPU, the same seed gives the same run"),
        batch_size=batch,
        rate=rate,
        backbone_rate_share=1.0 if from_scratch else preset.backbone_rate_share,
        orthogonal_rate_share=preset.orthogonal_rate_share,
        orthogonal_backbone=from_scratch,
        freeze=freeze,
        crop=geometry.crop,
        centred_share=_centred_share(profile, geometry, architecture.training_zoom[1], choices),
        empty_share=_empty_share(profile, choices),
        mirror=augment != "none",
        turn=turn and augment == "full",
        vary=augment == "full",
        class_weights=_class_weights(profile, choices),
        copy_paste=_copy_paste(profile, geometry, choices) if augment == "full" else 0,
        tries_sam=hardware.reaches_sam and _tries_sam(choices),
    )


def _has_background(profile: Profile) -> bool:
    """Whether a label map shows things on a ground, and not a scene whose classes are all alike."""
    if profile.class_frequencies is None:
        return False
    ground = background_of(profile.classes)
    is_named = "background" in profile.classes[ground].lower()
    return is_named or len(profile.classes) == 2 or bool(profile.class_frequencies[ground] > 0.5)


def _has_masks(choices: Choices) -> bool:
    return TASKS[MODELS[choices.decided["model"]].task].has_masks


def _tries_sam(choices: Choices) -> bool:
    if choices.decided["preset"] != "accurate" or not _has_masks(choices):
        return False
    choices.note("SAM", "on trial", "kept at the end if its masks are better on your labels")
    return True


def _copy_paste(profile: Profile, geometry: Geometry, choices: Choices) -> float:
    """Under an instrument, a patch from another image would stand out by its lighting alone."""
    are_photos = geometry.scaling.image_size and profile.has_mixed_sizes and profile.is_colour
    if not (are_photos and _has_masks(choices) and geometry.levels > 1):
        return 0
    return choices.note("copy-paste", 0.7, "photographs: objects are moved between scenes")


def _freeze(profile: Profile, from_scratch: bool, choices: Choices) -> Freeze:
    if from_scratch:
        choices.decided["freeze"] = "none"
        return choices.note("freeze", "none", "with no pretrained weights, every layer must learn")
    if profile.channels != 3:
        return choices.pick("freeze", "none", "the first layer must learn these channels")
    return choices.pick("freeze", "stage1", "the first layers suit any image as they are")


def _has_no_upright(profile: Profile) -> bool:
    """Things seen from above are as often tall as wide; things that stand are not."""
    aspects = log_aspects(profile)
    return len(aspects) >= 30 and abs(float(aspects.mean())) < 0.05


def _centred_share(profile: Profile, geometry: Geometry, zoom: float, choices: Choices) -> float:
    if not geometry.crop or not profile.has_instances:
        return 0.5
    counts = np.bincount(profile.object_images, minlength=len(profile.image_sizes))
    expected = counts * (geometry.crop / zoom) ** 2 / geometry.image_sizes.prod(1)
    missed = float(np.exp(-expected[counts > 0]).mean())
    reason = f"about {missed:.0%} of random crops would hold no object"
    return choices.note("crops on objects", rounded(0.5 + 0.4 * missed), reason)


def _empty_share(profile: Profile, choices: Choices) -> float:
    if not profile.empty_share:
        return 0.0
    reason = f"their share of a batch; {profile.empty_share:.0%} of the images are empty"
    return choices.note("empty images", rounded(min(profile.empty_share, _MOST_EMPTY)), reason)


def _class_weights(profile: Profile, choices: Choices) -> list[float] | None:
    if (frequencies := profile.class_frequencies) is None:
        return None
    balance = choices.pick("class_balance", "sqrt", "rare classes count more, but not overmuch")
    present = frequencies > 0
    weights = np.median(frequencies[present]) / np.where(present, frequencies, 1)
    return (present * weights ** {"none": 0, "sqrt": 0.5, "median": 1}[balance]).tolist()


def _budget(images: int, batch: int, hardware: Hardware, choices: Choices) -> None:
    given = [name for name in ("minutes", "steps", "epochs") if getattr(choices.given, name)]
    for name in given:
        choices.pick(name, None, "")
    if given:
        return
    if hardware.accelerated:
        steps = max(math.ceil(12 * images / batch), 3000)
        choices.pick("steps", steps, "twelve epochs, or 3,000 steps if that is more")
    else:
        reason = f"a first model from {images:,} images; longer may do better"
        choices.pick("minutes", usual_minutes(images), reason)
