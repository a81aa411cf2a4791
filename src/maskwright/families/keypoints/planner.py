"""The planner of Keypoint R-CNN: a small detector, and as many pixels as the points can use."""

import math
from dataclasses import replace

import numpy as np

from maskwright.core.labels.tasks import TASKS, task_of_objects
from maskwright.families.keypoints.config import Config, TopDownConfig
from maskwright.families.rcnn import config as rcnn_config
from maskwright.families.rcnn import planner as rcnn
from maskwright.families.rcnn.config import KeypointHeadConfig
from maskwright.families.rcnn.presets import RCNN_PRESETS
from maskwright.models.architecture import BackboneConfig
from maskwright.models.model_file import ModelCard
from maskwright.planning.choices import Choices
from maskwright.planning.geometry import multiple_of_32, rounded, scale_factors
from maskwright.planning.plan import Hardware, Plan
from maskwright.planning.presets import PRESETS
from maskwright.planning.statistics.poses import (
    classes_without_points,
    face_any_way,
    pose_symmetries,
    reach_of,
)
from maskwright.planning.statistics.profile import Profile

_CROP_SIDES = ((0, 192), (90, 256), (20 * 60, 320))
"""By the least budget in laptop seconds, the side of a square of as many pixels as a crop."""
_LEAST_CROP_SIDE, _MOST_ENLARGEMENT = 64, 2
_SEEN_WHOLE_AT_STRIDE_16 = 192
_MOST_SHRINK, _SPARE_PIXELS = 6, 1.25
"""The finer image has some pixels to spare, since training zooms it out and resamples it twice."""
_MOST_CROPS, _CROP_PIXELS_ON_CPU = 4, 320**2
"""From each training image. On a CPU, more steps teach more than larger ones."""
_BACKBONE_LR_SHARE = 0.6
"""Twice a detector's: pretrained features have learnt to ignore where exactly a part lies."""
_UPRIGHT_ROTATION = 25.0
_FILLS_THE_IMAGE, _ERASED_SHARE = 0.5, 0.125
"""Where the objects typically cover the first share of an image, the second is shown without."""


class Planner(rcnn.Planner):
    """Plans an R-CNN's detector, and then the keypoint head and the finer image that it reads."""

    def __init__(
        self, profile: Profile, hardware: Hardware, choices: Choices, source: ModelCard | None
    ) -> None:
        # DINOv2 and SAM would serve only the detector, and a larger backbone is untried here.
        hardware = replace(
            hardware, widest_dinov2=0, reaches_sam=False, reaches_larger_backbone=False
        )
        profile = replace(profile, symmetries=pose_symmetries(profile))
        super().__init__(profile, hardware, choices, source)
        assert profile.skeleton
        self.skeleton = profile.skeleton
        tasks = [profile.task, *([source.task] if source else [])]
        self.task = task_of_objects(masks=all(TASKS[t].has_masks for t in tasks), keypoints=True)

    def plan(self) -> Plan:
        """Make the detector's plan, and scale its sizes up to those that the head reads."""
        plan = super().plan()
        card = replace(plan.card, skeleton=self.skeleton)
        factor, steps = card.architecture.shrink, card.preprocessing
        if steps.image_size:
            steps = replace(steps, image_size=factor * steps.image_size)
        else:
            steps = replace(steps, scale=factor * steps.scale)
        tile, overlap = factor * card.tile, factor * card.tile_overlap
        card = replace(card, preprocessing=steps, tile=tile, tile_overlap=overlap)
        return replace(plan, card=card, recipe=replace(plan.recipe, crop=factor * plan.recipe.crop))

    def adapt_preset(self) -> None:
        """Without masks, the top-down head needs only rough boxes, so the detector is small."""
        source = self.source.architecture if self.source else None
        if isinstance(source, Config):
            self.is_top_down = bool(source.top_down)
        else:  # An imported detector's network has a place only for the published head.
            self.is_top_down = not (self.preset.as_published or (source and source.toolkit))
        if self.is_top_down:
            self.preset = replace(self.preset, backbone_lr_share=_BACKBONE_LR_SHARE)
        if not self.is_top_down or self.task.has_masks:
            super().adapt_preset()
            return
        name, self.preset_name = self.preset_name, "fast"
        super().adapt_preset()
        self.preset_name, heads = name, RCNN_PRESETS["fast"]
        self.heads = replace(
            self.heads,
            regions_sampled=heads.regions_sampled // 2,
            training_proposals=heads.training_proposals // 3,
        )
        self.preset = replace(self.preset, small_object=24, shortest_image=96, crop=160, tile=512)
        if not self.profile.has_mixed_sizes:
            self.preset = replace(self.preset, longest_whole_image=224)

    def suited_preset(self) -> tuple[str, str]:
        if self.budget_seconds < _CROP_SIDES[1][0]:
            return "fast", "for a short run"
        return "accurate", "there is time for larger crops of the objects"

    def architecture(self) -> Config:
        return self._with_new_head(super().architecture())

    def _with_new_head(self, detector: rcnn_config.Config) -> Config:
        config = replace(Config(**vars(detector)), model=self.model)
        if self.is_top_down:
            if config.dinov2:
                self.choices.note("DINOv2", "none", "it would serve only the detector of --init")
            return replace(config, dinov2=None, top_down=self._new_top_down(config.backbone))
        head = KeypointHeadConfig(
            keypoints=len(self.skeleton),
            width=2 * self.preset.width,
            convolutions=8,
            regions_sampled=self.heads.regions_sampled // 4,
        )
        return replace(config, keypoint_head=head)

    def adopted(self, source: rcnn_config.Config) -> Config:
        """Keep the keypoint head's layers and fit the rest of it to the new points and objects, or
        add a head if there is none."""
        config, count = super().adopted(source), len(self.skeleton)
        config = replace(config, mask_head=config.mask_head if self.task.has_masks else None)
        if not isinstance(config, Config):
            return self._with_new_head(config)
        head, top_down = config.keypoint_head, config.top_down
        return replace(
            config,
            keypoint_head=head and replace(head, keypoints=count),
            top_down=top_down
            and self._top_down(top_down.backbone, top_down.width, top_down.crop_size),
        )

    def _new_top_down(self, backbone: BackboneConfig) -> TopDownConfig:
        """Choose the crops' size: what the budget affords, and the objects have pixels for."""
        profile = self.profile
        budget = self.budget_seconds
        if self.preset_name == "fast":
            budget = 0
        elif self.hardware.accelerated:
            budget = math.inf
        affordable = max(side for seconds, side in _CROP_SIDES if seconds <= budget)
        flat, tall = (math.exp(profile.quantile(profile.log_aspects, q)) for q in (0.25, 0.75))
        aspect = 1 if face_any_way(profile) else np.clip(np.clip(1, flat, tall), 0.5, 2)
        shape = np.array([aspect**-0.5, aspect**0.5])
        large = profile.quantile((profile.object_sides / shape).max(1), 0.75)
        side = min(affordable, max(_MOST_ENLARGEMENT * large, _LEAST_CROP_SIDE))
        size = [multiple_of_32(side * share) for share in shape]
        if not self.source:  # else it starts as a copy of the detector's
            stride = 32 if side > _SEEN_WHOLE_AT_STRIDE_16 else 16
            backbone = replace(
                backbone, max_stride=stride, dilated=False, deformable="none", hyper_feature=False
            )
        return self._top_down(backbone, PRESETS["fast"].width, size)

    def _top_down(self, backbone: BackboneConfig, width: int, size: list[int]) -> TopDownConfig:
        profile, choices = self.profile, self.choices
        choices.note("keypoint crops", "{}x{}".format(*size), "each object is read at this size")
        padding = rounded(min(max(reach_of(profile) + 0.15, 1.1), 2))
        mirrors = self.preset_name == "accurate" and self.symmetries.hflip
        in_view = np.median(profile.object_counts[profile.object_counts > 0])
        affordable = (
            math.inf if self.hardware.accelerated else _CROP_PIXELS_ON_CPU / math.prod(size)
        )
        return TopDownConfig(
            keypoints=len(self.skeleton),
            backbone=backbone,
            width=width,
            crop_size=size,
            padding=padding,
            detector_shrink=self._shrink(size, padding),
            crops_sampled=max(int(min(in_view, affordable, _MOST_CROPS)), 1),
            max_rotation=self._max_rotation(),
            flipped=list(self.skeleton.flipped or ()) if mirrors else [],
            erased_share=self._erased_share(),
            classes_without_points=classes_without_points(profile),
        )

    def _shrink(self, size: list[int], padding: float) -> int:
        """Choose how many times larger than the detector's the image must be to fill the crops of
        small objects, as far as it has the pixels."""
        profile = self.profile
        factors = scale_factors(self.geometry.scaling, profile)[profile.object_images]
        filled = padding * factors * (profile.object_sides / size).max(1)
        useful = profile.quantile(1 / np.maximum(filled / _SPARE_PIXELS, factors), 0.75)
        shrink = min(max(math.ceil(useful - 0.25), 1), _MOST_SHRINK)
        reason = "points are placed on an image this many times as large"
        return self.choices.note("finer image", shrink, reason)

    def _erased_share(self) -> float:
        """Choose how often to paint the objects out: never, if there is background to learn."""
        profile = self.profile
        areas = np.bincount(profile.object_images, profile.object_sides.prod(1))
        covered = (areas / profile.image_sizes.prod(1)[: len(areas)])[areas > 0]
        if self.given.augment == "none" or np.median(covered) < _FILLS_THE_IMAGE:
            return 0.0
        reason = "of the views have the objects painted out, since they fill most images"
        return self.choices.note("blank views", _ERASED_SHARE, reason)

    def _max_rotation(self) -> float:
        if self.given.augment not in (None, "full"):
            return 0.0
        if face_any_way(self.profile):
            return self.choices.note(
                "rotation", 180.0, "degrees of turning in training; the objects face any way"
            )
        return self.choices.note(
            "rotation",
            _UPRIGHT_ROTATION,
            "degrees of turning in training; the objects have an upright",
        )
