"""`Planner`: the steps of a plan that are the same for every model."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar

from maskwright.core.errors import MaskwrightError
from maskwright.core.labels.tasks import BOXES, TASKS
from maskwright.core.options.checking import flag
from maskwright.core.options.model_table import MODELS, default_model
from maskwright.core.options.train_options import Freeze, TrainOptions
from maskwright.core.preprocessing import Preprocessing
from maskwright.models.architecture import Architecture, BackboneConfig, NeckConfig
from maskwright.models.backbones import pvanet
from maskwright.models.backbones.pretrained import input_statistics, published_weights
from maskwright.models.backbones.timm_models import require_known
from maskwright.models.model_file import ModelCard
from maskwright.planning import anomalies
from maskwright.planning.budget import budget_seconds, plan_budget
from maskwright.planning.choices import Choices
from maskwright.planning.geometry import (
    CROP_SLACK,
    Geometry,
    Resolution,
    at_one_pixel_size,
    kept_scale,
    multiple_of_32,
    plan_scale,
    rounded,
)
from maskwright.planning.plan import Hardware, Plan, Recipe
from maskwright.planning.presets import PRESETS, Preset
from maskwright.planning.statistics.profile import Profile

_MOST_EMPTY = 0.25
_GPU_SPEED = 20
"""In laptops. It is a cautious guess, and only decides whether there is time for DINOv2."""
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
_FAMILY_OPTIONS = (
    *("pooler", "ohem", "anchor_sizes", "anchor_ratios"),
    *("detections", "image_levels", "class_balance", "false_alarm_rate"),
)


def make_plan(
    profile: Profile, hardware: Hardware, given: TrainOptions, source: ModelCard | None = None
) -> tuple[Plan, list[str]]:
    """Plan a run, and explain each choice in a line. `source` is the model of `--init`."""
    planner = planner_for(profile, hardware, given, source)
    return planner.plan(), planner.choices.explanation()


def planner_for(
    profile: Profile, hardware: Hardware, given: TrainOptions, source: ModelCard | None = None
) -> "Planner":
    """Choose the model, and return its family's planner."""
    choices, task = Choices(given), TASKS[profile.task]
    usual = default_model(task.name)
    if (
        source
        and source.architecture.model in MODELS[usual].extends
        and given.model in (None, usual)
    ):
        model = choices.pick("model", usual, f"that of --init, with a new head for the {task.noun}")
    elif source:
        model = choices.adopt("model", source.architecture.model)
    elif profile.for_anomalies.is_suited:
        model = choices.pick("model", anomalies.MODEL, profile.for_anomalies.reason)
    else:
        reason = f"the labels are {task.noun}"
        if doubt := profile.for_anomalies.reason:
            reason = f"most images are empty, but {doubt}; to inspect parts, see --model anomaly"
        model = choices.pick("model", usual, reason)
    fitting = [name for name, spec in MODELS.items() if spec.task in task.trains]
    if not (len(profile.object_labels) or model == anomalies.MODEL):
        raise MaskwrightError(
            f"The training images hold nothing to learn for {model}. `maskwright check` shows what "
            "was read. To learn what sound parts look like, choose --model anomaly."
        )
    if model not in fitting and not (model == anomalies.MODEL and task == BOXES):
        raise MaskwrightError(
            f"{model} can't learn from these labels, which are {task.noun}. Choose "
            f"--model {' or '.join(fitting)}; or, if the labels are mask images "
            "that were taken the wrong way, set --masks-as."
        )
    return MODELS[model].part("planner:Planner")(profile, hardware, choices, source)


class Planner(ABC):
    """Decides every setting of one run.

    Each task extends it with what its labels decide, and each family extends that with its
    `architecture`.
    """

    options: ClassVar[tuple[str, ...]] = ()
    """Those of `_FAMILY_OPTIONS` that the family reads. The others are refused."""
    cpu_batch: ClassVar[int]
    # `use_preset` decides these, before the architecture is asked for.
    preset_name: str
    preset: Preset
    geometry: Geometry
    crop: int
    tile: int

    def __init__(
        self, profile: Profile, hardware: Hardware, choices: Choices, source: ModelCard | None
    ) -> None:
        self.profile, self.hardware, self.choices, self.source = profile, hardware, choices, source
        self.given, self.model = choices.given, choices.decided["model"]
        self.task = TASKS[MODELS[self.model].task]
        self.symmetries = profile.symmetries.allowed_by(self.given.augment)
        speed = _GPU_SPEED * hardware.devices if hardware.accelerated else hardware.speed
        self.budget_seconds = budget_seconds(len(profile.image_sizes), self.given, speed)
        is_own = any(getattr(self.given, option) is not None for option in _OWN_NETWORK)
        self.may_add_weights = self.given.preset == "accurate" or not is_own

    def plan(self) -> Plan:
        """Make the plan."""
        profile, choices, source = self.profile, self.choices, self.source
        self.refuse(*(option for option in _FAMILY_OPTIONS if option not in self.options))
        self.use_preset(self.pick_preset())
        crop = self.crop
        if source:
            architecture = self.adopted(source.architecture.for_fine_tuning())
            mean, std = source.preprocessing.mean, source.preprocessing.std
        else:
            architecture = self.architecture()
            mean, std = input_statistics(architecture.backbone.name, profile.channels)
        architecture = replace(architecture, flipped_classes=self.symmetries.flipped_classes)
        if architecture.dinov2:
            architecture = replace(architecture, dinov2=architecture.dinov2.fed_with(mean, std))
        recipe = self.recipe(architecture, crop)
        plan_budget(len(profile.image_sizes), recipe.batch_size, self.hardware.accelerated, choices)
        steps = replace(self.geometry.scaling, typical_side=profile.typical_side)
        card = ModelCard(
            architecture=architecture,
            preset=self.preset_name,
            classes=profile.classes,
            class_ids=profile.class_ids,
            preprocessing=replace(steps, ranges=profile.ranges, mean=mean, std=std),
            tile=self.tile,
            tile_overlap=min(max(multiple_of_32(self.seam_width(crop)), 96), self.tile // 3),
        )
        return Plan(choices.settings(), self.completed(card), recipe, self.given.given())

    def use_preset(self, name: str) -> None:
        """Take a preset's numbers, and plan the scale, the crops and the tiles with them."""
        self.preset_name, self.preset = name, PRESETS[name]
        self.adapt_preset()
        kept = self.source and kept_scale(self.source.preprocessing, self.profile, self.choices)
        scaling = kept or plan_scale(self.profile, self.preset, self.resolution(), self.choices)
        scaling, levels = self.image_levels(scaling)
        scaling = at_one_pixel_size(scaling, self.profile, self.choices)
        self.geometry = Geometry.of(self.profile, scaling, levels)
        self.crop = self._crop()
        self.tile = max(self.preset.tile, self.crop or math.ceil(self.geometry.image_sizes.max()))
        if levels > 2:  # the coarser levels are of no use on a part of a photograph
            self.tile = max(self.tile, scaling.image_size or 0)

    def laptop_preset(self) -> tuple[str, str]:
        """Choose `accurate` if it suits this data and budget, else `fast`; and say why."""
        trial = planner_for(self.profile, self.hardware, self.given)
        trial.use_preset("accurate")
        return trial.suited_preset()

    @abstractmethod
    def architecture(self) -> Architecture:
        """Choose the config of a new network."""

    def adopted(self, source: Any) -> Any:
        """Take over the config of the model of `--init`, and refuse options that contradict it."""
        self.adopted_backbone(source.backbone)
        if source.neck:
            self.choices.adopt("neck", "fpn" if source.neck.pyramid else "none")
            self.choices.adopt("deformable", source.backbone.deformable)
        self.choices.adopt("max_stride", source.backbone.max_stride)
        return source

    def adopted_backbone(self, source: BackboneConfig) -> BackboneConfig:
        """Take over the backbone of `--init`, and refuse options and images that don't fit it."""
        if self.given.backbone_weights not in (None, "none"):
            raise MaskwrightError(
                "--init and --backbone-weights both give the first weights; drop one."
            )
        self.choices.adopt("backbone", source.name)
        if self.profile.channels != source.channels:
            raise MaskwrightError(
                f"--init {self.given.init} takes {source.channels} channels, but these "
                f"images have {self.profile.channels}. Pick as many with --channels."
            )
        return source

    @abstractmethod
    def resolution(self) -> Resolution:
        """How finely the smallest things must be seen."""

    @abstractmethod
    def crop_side(self) -> tuple[int, str]:
        """The side that training crops should have, and why."""

    @abstractmethod
    def seam_width(self, crop: int) -> float:
        """How far tiles should overlap, in scaled pixels."""

    @abstractmethod
    def completed(self, card: ModelCard) -> ModelCard:
        """Fill in those fields of the model's card that belong to the task."""

    def suited_preset(self) -> tuple[str, str]:
        """With `accurate` in use, judge whether it suits the data: its name or `fast`, and why."""
        return "fast", "for a laptop"

    def adapt_preset(self) -> None:  # noqa: B027
        """Change `preset` to suit the network, before the geometry is planned."""

    def image_levels(self, scaling: Preprocessing) -> tuple[Preprocessing, int]:
        """The finest scale, and how many sizes of the image the network looks at."""
        return scaling, 1

    def recipe(self, architecture: Architecture, crop: int) -> Recipe:
        """Choose the optimiser's settings, the sampling and the augmentation."""
        choices, preset, devices = self.choices, self.preset, self.hardware.devices
        each = 4 if self.hardware.accelerated else self.cpu_batch
        batch = choices.pick(
            "batch_size",
            each * devices,
            f"{each} images in each step" + " on each device" * (devices > 1),
        )
        if batch < devices:
            raise MaskwrightError(f"--batch-size is over all devices: make it {devices} or more.")
        lr = choices.pick(
            "lr", rounded(preset.lr * math.sqrt(batch / 2)), "the learning rate, to suit the batch"
        )
        from_scratch = choices.decided.get("backbone_weights") == "none"
        freeze = self._freeze(from_scratch)
        augment = choices.pick(
            "augment", "full", "training varies the images: flips, zoom and colour"
        )
        if augment != "none":
            choices.note("reflections", str(self.symmetries), self.symmetries.reason)
        return Recipe(
            seed=choices.pick("seed", 0, "it fixes the random start and the images' order"),
            batch_size=batch,
            lr=lr,
            backbone_lr_share=1.0 if from_scratch else preset.backbone_lr_share,
            muon_lr_share=preset.muon_lr_share,
            muon_backbone=from_scratch,
            freeze=freeze,
            crop=crop,
            centred_share=0.5,
            empty_share=self._empty_share(),
            hflip=self.symmetries.hflip,
            vflip=self.symmetries.vflip,
            transpose=self.symmetries.transpose,
            jitter=augment == "full",
            class_weights=None,
        )

    def refuse(self, *options: str) -> None:
        """Refuse any of these options that was given, as not applying to the model."""
        for option in options:
            if getattr(self.given, option) not in (None, False, "none"):
                raise MaskwrightError(
                    f"{flag(option)} doesn't apply to {self.model}. Leave it out."
                )

    def backbone(self, default: str) -> BackboneConfig:
        """Choose the backbone and its first weights."""
        choices, channels = self.choices, self.profile.channels
        name = choices.pick(
            "backbone", default, "the part that reads the image; the usual one here"
        )
        require_known(name)
        if name != pvanet.NAME:
            reason = "it has learnt from photographs already, so it needs few labels"
            weights = choices.pick("backbone_weights", published_weights(name), reason)
        elif (
            weights := choices.pick("backbone_weights", "none", "PVANet learns from scratch")
        ) != "none":
            raise MaskwrightError("pvanet has no pretrained weights. Leave out --backbone-weights.")
        return BackboneConfig(name=name, channels=channels, frozen_norm=weights != "none")

    def backbone_and_neck(
        self, max_stride: int = 32, reason: str = "all of the backbone is used", neck: str = "fpn"
    ) -> tuple[BackboneConfig, NeckConfig]:
        """Choose a backbone, and an FPN up to `max_stride` or else one map at stride 16."""
        backbone, preset = self.backbone(self.preset.backbone), self.preset
        is_vgg = backbone.name.startswith("vgg")
        purpose = "it joins fine and coarse features" if neck == "fpn" else "as published"
        pyramid = self.choices.pick("neck", neck, purpose) == "fpn"
        if not pyramid or is_vgg:
            max_stride, reason = (
                16,
                "VGG's last convolutions" if pyramid else "the one map's stride",
            )
        stride = self.choices.pick("max_stride", max_stride, reason)
        if stride not in (16, 32, max_stride):
            raise MaskwrightError(f"--max-stride must be 16 or 32, not {stride}.")
        backbone = replace(
            backbone,
            max_stride=stride,
            dilated=not pyramid and preset.as_published and "resne" in backbone.name,
            deformable=self.given.deformable or "none",
            hyper_feature=backbone.name == pvanet.NAME and not pyramid and stride == 16,
        )
        if pyramid:
            strides = [s for s in (4, 8, 16, 32) if s <= stride]
            return backbone, NeckConfig(pyramid=True, strides=strides, width=preset.width)
        # VGG's fully connected layers expect the map as it is.
        width = None if is_vgg and preset.as_published else max(preset.width, 128)
        return backbone, NeckConfig(pyramid=False, strides=[stride], width=width)

    def needs_small_views(self, backbone: str | None) -> bool:
        """Whether the network is as heavy as a VGG, and has no pretrained weights."""
        is_untrained_vgg = (backbone or "").startswith(
            "vgg"
        ) and self.given.backbone_weights == "none"
        if self.source or self.preset.as_published or not (is_untrained_vgg or backbone == "none"):
            return False
        self.choices.note("views", "small", "a heavy network from scratch needs many steps")
        return True

    def pick_preset(self) -> str:
        """Choose the preset: that of `--init`, else by the hardware, the budget and the data."""
        choices = self.choices
        if self.source:
            return choices.pick("preset", self.source.preset, "from --init")
        if self.hardware.accelerated:
            return choices.pick("preset", "accurate", "for a GPU")
        if not self.may_add_weights:
            return choices.pick("preset", "fast", "for a laptop")
        return choices.pick("preset", *self.laptop_preset())

    def _crop(self) -> int:
        if self.given.image_size:
            return self.choices.pick("crop", 0, "whole images, as --image-size asks")
        side, reason = self.crop_side()
        if side * CROP_SLACK >= math.sqrt(self.geometry.image_sizes.prod(1).max()):
            side, reason = 0, "none: the images are small enough to train on whole"
        return self.choices.pick("crop", side, reason)

    def _freeze(self, from_scratch: bool) -> Freeze:
        choices = self.choices
        if from_scratch:
            choices.decided["freeze"] = "none"
            return choices.note(
                "freeze", "none", "with no pretrained weights, every layer must learn"
            )
        if self.profile.channels != 3:
            return choices.pick("freeze", "none", "the first layer must learn these channels")
        return choices.pick(
            "freeze", "stage1", "the first layers suit any image, and are not trained"
        )

    def _empty_share(self) -> float:
        if not (share := self.profile.empty_share):
            return 0.0
        reason = f"their share of what training sees; {share:.0%} of the images are empty"
        return self.choices.note("empty images", rounded(min(share, _MOST_EMPTY)), reason)
