"""The plan: a pure function from the data's statistics, the hardware and the user's options to
every setting of a run."""

import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from maskwright.core.errors import MaskwrightError
from maskwright.core.train_options import Freeze, TrainOptions
from maskwright.models.backbones.pretrained import input_statistics
from maskwright.models.model_file import ModelCard
from maskwright.training.planning.choices import Choices
from maskwright.training.planning.context import label_map_preset, tiled_for_context
from maskwright.training.planning.geometry import Geometry, log_aspects, plan_geometry, rounded
from maskwright.training.planning.network import adopt_network, plan_network
from maskwright.training.planning.presets import PRESETS, Preset
from maskwright.training.planning.profile import Profile

_MOST_EMPTY = 0.25


@dataclass(frozen=True)
class Hardware:
    """What the plan needs to know of the machine: whether it has a GPU, and how many devices."""

    accelerated: bool
    devices: int
    offline: bool = False
    """The large pretrained models of `accurate` can't be fetched."""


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
    geometry = plan_geometry(profile, preset, choices)
    if source:
        architecture = adopt_network(source.architecture, profile, geometry, preset, choices)
        mean, std = source.preprocessing.mean, source.preprocessing.std
    else:
        architecture = plan_network(profile, geometry, preset, choices)
        mean, std = input_statistics(architecture.backbone.name, profile.channels)
    recipe = _recipe(profile, geometry, hardware, preset, choices)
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
        tile=geometry.tile,
        tile_overlap=geometry.tile_overlap,
    )
    plan = Plan(choices.settings(), tiled_for_context(card), recipe, given.given())
    return plan, choices.explanation()


def _preset(
    profile: Profile, hardware: Hardware, source: ModelCard | None, choices: Choices
) -> str:
    if source:
        return choices.pick("preset", source.preset, "from --init")
    if hardware.offline:
        choices.decided["preset"] = "fast"
        return choices.note("preset", "fast", "what accurate stands on is out of reach")
    if hardware.accelerated:
        return choices.pick("preset", "paper", "for a GPU")
    if profile.has_instances:
        return choices.pick("preset", "fast", "for a laptop")
    geometry = plan_geometry(profile, PRESETS["accurate"], Choices(choices.given))
    return choices.pick("preset", *label_map_preset(profile, geometry, choices.given))


def _recipe(
    profile: Profile, geometry: Geometry, hardware: Hardware, preset: Preset, choices: Choices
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
        seed=choices.pick("seed", 0, "the same seed gives the same run"),
        batch_size=batch,
        rate=rate,
        backbone_rate_share=1.0 if from_scratch else preset.backbone_rate_share,
        orthogonal_rate_share=preset.orthogonal_rate_share,
        freeze=freeze,
        crop=geometry.crop,
        centred_share=_centred_share(profile, geometry, choices),
        empty_share=_empty_share(profile, choices),
        mirror=augment != "none",
        turn=turn and augment == "full",
        vary=augment == "full",
        class_weights=_class_weights(profile, choices),
    )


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


def _centred_share(profile: Profile, geometry: Geometry, choices: Choices) -> float:
    if not geometry.crop or not profile.has_instances:
        return 0.5
    counts = np.bincount(profile.object_images, minlength=len(profile.image_sizes))
    expected = counts * geometry.crop**2 / geometry.image_sizes.prod(1)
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
        minutes = float(min(max(images // 50, 10), 60))
        choices.pick(
            "minutes", minutes, f"a first model from {images:,} images; longer does better"
        )
