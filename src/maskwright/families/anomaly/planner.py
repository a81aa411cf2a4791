"""The plan of an anomaly model: its scale, its levels and the size of its memory."""

import math
from dataclasses import replace

import numpy as np

from maskwright.core.errors import MaskwrightError
from maskwright.core.labels.tasks import ANOMALY_CLASS, FEWEST_SOUND
from maskwright.core.preprocessing import Preprocessing
from maskwright.core.results.verdicts import FALSE_ALARM_RATE
from maskwright.core.wording import counted
from maskwright.families.anomaly.config import Config, LevelConfig
from maskwright.families.anomaly.encoder import patch_side
from maskwright.models.backbones import dinov2
from maskwright.models.backbones.pretrained import input_statistics
from maskwright.models.model_file import ModelCard
from maskwright.planning.anomalies import UNUSED_OPTIONS, anomaly_scale
from maskwright.planning.geometry import at_one_pixel_size, rounded, scale_factors
from maskwright.planning.objects import ObjectPlanner
from maskwright.planning.plan import Plan, Recipe

_WHOLE = LevelConfig(zoom=1, taps=[4, 6, 8, 12], window=64, memory=8192, neighbours=8)
_FINE = LevelConfig(zoom=1, taps=[4, 6], window=32, memory=4096, neighbours=8)
"""For a large image's own pixels. Small defects show in the early blocks, at half the cost."""
_MOST_FOR_ONE_LEVEL, _PATCHES_OF_AN_OVERVIEW = 2500, 1024
_HEAD_WIDTH, _TILE, _TILE_OVERLAP = 128, 2560, 112


class Planner(ObjectPlanner):
    """Plans a model of sound parts, with a head if any defect is labelled."""

    options = ("detections",)

    def plan(self) -> Plan:
        profile, choices, source = self.profile, self.choices, self.source
        self.refuse(*UNUSED_OPTIONS)
        if (sound := round(profile.empty_share * len(profile.image_sizes))) < FEWEST_SOUND:
            raise MaskwrightError(
                f"An anomaly model learns from images of sound parts, and needs {FEWEST_SOUND} or "
                f"more to train on; these have {sound}. Add some, which need no labels."
            )
        scaling = at_one_pixel_size(self._scaling(), profile, choices)
        areas = profile.image_sizes.prod(1) * scale_factors(scaling, profile) ** 2
        self._typical_pixels = float(np.median(areas))
        architecture = self.architecture()
        mean, std = input_statistics(architecture.backbone.name, profile.channels)
        steps = replace(scaling, ranges=profile.ranges, mean=mean, std=std)
        classes = self._classes()
        card = ModelCard(
            architecture=architecture,
            preset="fast",
            classes=[*classes],
            class_ids=[*classes.values()],
            preprocessing=replace(steps, typical_side=profile.typical_side),
            tile=_TILE,
            tile_overlap=_TILE_OVERLAP,
        )
        if source and source.architecture.backbone != architecture.backbone:
            self.adopted(source.architecture)  # which names the difference
        recipe = self._recipe(architecture)
        return Plan(choices.settings(), card, recipe, self.given.given())

    def laptop_preset(self) -> tuple[str, str]:
        return "fast", "an anomaly model has one size"

    def architecture(self) -> Config:
        choices, source = self.choices, self.source and self.source.architecture
        if isinstance(source, Config):
            backbone, levels = self.adopted_backbone(source.backbone), source.levels
        else:
            backbone = replace(self.backbone(dinov2.TIMM_NAME), max_stride=16, frozen_norm=True)
            levels = self._levels(patch_side(backbone.name))
        has_head = len(self.profile.object_labels) or getattr(source, "head_width", 0)
        if len(self.profile.object_labels):
            count = np.count_nonzero(self.profile.object_counts)
            choices.note("labelled defects", "learnt too", f"from {counted(int(count), 'image')}")
        regions = choices.pick(
            "detections", 32 * len(levels) ** 2, "the most defects that are outlined in an image"
        )
        return Config(
            model=self.model,
            backbone=backbone,
            levels=levels,
            head_width=_HEAD_WIDTH if has_head else 0,
            regions=regions,
        )

    def _scaling(self) -> Preprocessing:
        choices, given = self.choices, self.given
        size = given.image_size
        scale, reason = anomaly_scale(self.profile.image_sizes, self.profile.object_sides)
        if self.source and not (size or given.scale):  # Its memory holds patches of that scale.
            steps = self.source.preprocessing
            size, scale, reason = steps.image_size, steps.scale, "from --init"
        if size:
            return Preprocessing(image_size=choices.pick("image_size", size, reason))
        return Preprocessing(scale=choices.pick("scale", scale, reason))

    def _levels(self, patch: int) -> list[LevelConfig]:
        """One level; or, for large images, one for small defects and one for the whole part."""
        patches, levels = self._typical_pixels / patch**2, [_WHOLE]
        if patches > _MOST_FOR_ONE_LEVEL:
            zoom = rounded(math.sqrt(_PATCHES_OF_AN_OVERVIEW / patches))
            reason = "windows keep small defects, and an overview shows large ones"
            self.choices.note("levels", [1, zoom], reason)
            levels = [_FINE, replace(_WHOLE, zoom=zoom)]
        images = len(self.profile.image_sizes)
        sizes = [
            min(each.memory, math.ceil(images * patches * each.zoom**2) + 8) for each in levels
        ]
        self.choices.note(
            "memory", sizes, "patches of sound parts are kept, to compare new parts with"
        )
        return [replace(each, memory=size) for each, size in zip(levels, sizes, strict=True)]

    def _classes(self) -> dict[str, int]:
        """The labelled classes with their ids, or else those of `--init`; and last the class for
        any other defect."""
        owner = self.profile if len(self.profile.object_labels) else self.source
        ids = dict(zip(owner.classes, owner.class_ids, strict=True)) if owner else {}
        last = ids.pop(ANOMALY_CLASS, max(ids.values(), default=0) + 1)
        return ids | {ANOMALY_CLASS: last}

    def _recipe(self, architecture: Config) -> Recipe:
        choices, given = self.choices, self.given
        if given.steps:
            choices.pick("steps", None, "")
        if given.minutes or not given.steps:
            minutes = 3.0 if len(architecture.levels) == 1 else 5.0
            choices.pick("minutes", minutes, "at most; it ends once it has seen every image")
        if not given.max_miss_rate:
            choices.pick(
                "false_alarm_rate",
                FALSE_ALARM_RATE,
                "the share of sound parts that fail, on average",
            )
        flips = given.augment != "none"
        return Recipe(
            seed=choices.pick("seed", 0, "it fixes which patches and held-out images are picked"),
            batch_size=self.hardware.devices,
            lr=given.lr or 1e-3,
            backbone_lr_share=0,
            freeze="backbone",
            crop=0,
            centred_share=0,
            empty_share=self.profile.empty_share,
            hflip=flips,
            vflip=flips,
            transpose=False,
            jitter=False,
            class_weights=None,
        )
