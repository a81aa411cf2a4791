"""How large an R-CNN to train: a longer budget, or a faster machine, affords a larger model."""

import math
from dataclasses import replace
from typing import NamedTuple

from maskwright.families.rcnn.config import Config
from maskwright.families.rcnn.presets import RCNN_PRESETS
from maskwright.models.architecture import Architecture, Dinov2Config
from maskwright.models.model_file import ModelCard
from maskwright.planning.budget import MOST_SECONDS_AN_IMAGE, budget_seconds
from maskwright.planning.dinov2 import (
    BLOCK,
    MOST_ENCODING,
    NAMES,
    TAPS,
    encoding_seconds,
    predicting_seconds,
)
from maskwright.planning.geometry import multiple_of_32
from maskwright.planning.objects import ObjectPlanner
from maskwright.planning.plan import Recipe

_PATCHES, _SMALLEST_FOR_DINOV2 = 2, 40
"""DINOv2's patches along 32 pixels; and the median object, in scaled pixels, that it helps from."""
_CHEAP_ENCODING = 0.25
"""Within this share of the budget, every reflection of the images is encoded."""
_LEAST_FOR_ACCURATE = 180
"""Seconds of budget."""
_SECONDS_A_PIXEL, _SAM_SECONDS = 1.5e-6, 3
"""Of an accurate detector on two cores of a laptop; and of SAM for each tile."""
_LARGER_BACKBONE_SECONDS_A_PIXEL = 3e-6
"""What the ladder's larger backbone adds to that."""
_SIZE_REASON = "by the classes, the budget and this machine's speed"


class Rung(NamedTuple):
    """One of the network sizes that `accurate` chooses among, by the budget.

    Args:
        seconds: the least budget that it pays off in, on two cores of a laptop.
        width: of the pyramid.
        head_width: of the mask head. The box head is four times as wide.
        dinov2_width: 384 for DINOv2-small, and 768 for DINOv2-base.
        backbone: a larger one than the preset's, if any.
    """

    name: str
    seconds: float
    width: int
    head_width: int
    dinov2_width: int
    backbone: str = ""


LADDER = (
    Rung("small", 0, 64, 64, 384),
    Rung("medium", 8 * 60, 128, 64, 384),
    Rung("large", 20 * 60, 128, 128, 768),
    Rung("largest", 60 * 60, 128, 128, 768, "resnet50"),
)
_MANY_CLASSES = 8
"""So many classes need the medium width, however short the run."""


def rungs_within(seconds: float, classes: int) -> list[Rung]:
    """The rungs that a budget of so many laptop seconds reaches, highest first."""
    seconds = max(seconds, LADDER[classes >= _MANY_CLASSES].seconds)
    return [rung for rung in reversed(LADDER) if rung.seconds <= seconds]


class LadderPlanner(ObjectPlanner):
    """The part of an R-CNN's planner that weighs time: the preset, the rung, and its DINOv2 and
    backbone."""

    def adapt_preset(self) -> None:
        """Take the widths of the highest rung that the budget reaches."""
        self.heads = RCNN_PRESETS[self.preset_name]
        # A GPU's steps are so quick that any number of them is worth the largest model.
        seconds = math.inf if self.hardware.accelerated else self.budget_seconds
        self.rungs = rungs_within(seconds, len(self.profile.classes))
        if self.preset_name == "accurate" and not self.source:
            # Whether there is time for a larger backbone is only known once the images are scaled.
            rung = next(each for each in self.rungs if not each.backbone)
            self.preset = replace(self.preset, width=rung.width)
            width = rung.head_width
            self.heads = replace(self.heads, box_head_width=4 * width, mask_head_width=width)
            self.choices.note("size", rung.name, _SIZE_REASON)

    def suited_preset(self) -> tuple[str, str]:
        if budget_seconds(len(self.profile.image_sizes), self.given) < _LEAST_FOR_ACCURATE:
            return "fast", "for a short run"
        if (seconds := self._seconds_an_image()) > MOST_SECONDS_AN_IMAGE:
            return (
                "fast",
                f"accurate would take about {seconds:.0f} seconds for each of these images",
            )
        return "accurate", "there is time for it, in training and in prediction"

    def recipe(self, architecture: Architecture, crop: int) -> Recipe:
        recipe = super().recipe(architecture, crop)
        if not (dinov2 := architecture.dinov2):
            return recipe
        reflections = 2 ** (recipe.hflip + recipe.vflip + recipe.transpose)
        share = reflections * self._encoding_share(architecture, dinov2.width)
        # Features that were only reflected would still show the side that the class came from.
        is_needed = bool(architecture.flipped_classes)
        return replace(recipe, encodes_reflections=is_needed or share <= _CHEAP_ENCODING)

    def completed(self, card: ModelCard) -> ModelCard:
        if card.architecture.dinov2:
            # Its features change with the field of view, so a mosaic is cut to about the usual one.
            tile = min(card.tile, max(multiple_of_32(1.5 * self.geometry.image_sizes.max()), BLOCK))
            card = replace(card, tile=tile, tile_overlap=min(card.tile_overlap, tile // 3))
        return super().completed(card)

    def with_dinov2(self, config: Config) -> Config:
        """Add the largest DINOv2 that nothing speaks against, and record the choice."""
        widest = self.hardware.widest_dinov2
        if self.preset_name != "accurate" or not (self.may_add_weights and widest):
            return config
        for width in dict.fromkeys(min(rung.dinov2_width, widest) for rung in self.rungs):
            if not (objection := self._objection_to_dinov2(config, width)):
                reason = "a large pretrained model helps, since the objects are large enough"
                self.choices.note("DINOv2", NAMES[width], reason)
                dinov2 = Dinov2Config(width=width, taps=TAPS, patches=_PATCHES)
                return replace(config, dinov2=dinov2)
        self.choices.note("DINOv2", "none", objection)
        return config

    def with_larger_backbone(self, config: Config) -> Config:
        """Take the backbone of the highest rung, unless prediction would become too slow."""
        rung, given, hardware = self.rungs[0], self.given, self.hardware
        is_open = self.may_add_weights and not (given.backbone or given.backbone_weights)
        is_wanted = rung.backbone and self.preset_name == "accurate" and is_open
        if not (is_wanted and hardware.reaches_larger_backbone):
            return config
        seconds = self._seconds_with_dinov2(config, config.dinov2.width if config.dinov2 else 0)
        seconds += _LARGER_BACKBONE_SECONDS_A_PIXEL * self.geometry.typical_pixels
        if seconds > MOST_SECONDS_AN_IMAGE and not hardware.accelerated:
            return config
        self.choices.note("size", rung.name, _SIZE_REASON)
        reason = "the part that reads the image; there is time for a large one"
        name = self.choices.pick("backbone", rung.backbone, reason)
        return replace(config, backbone=replace(config.backbone, name=name))

    def _objection_to_dinov2(self, config: Config, width: int) -> str:
        """Say why a DINOv2 of this width would not help, or would take too long. Empty if none."""
        geometry, zoom = self.geometry, config.training_zoom[1]
        if self.profile.channels != 3:
            return "it takes one or three channels"
        coarsest = self.profile.quantile(geometry.object_sizes, 0.5)
        if (size := coarsest * 2 ** (geometry.levels - 1) * zoom) < _SMALLEST_FOR_DINOV2:
            return f"objects of {size:.0f} pixels are too small for its patches"
        encodings = 2 if self.symmetries.flipped_classes else 1
        if encodings * self._encoding_share(config, width) > MOST_ENCODING:
            return "it would take too much of the budget to see these images"
        seconds = self._seconds_with_dinov2(config, width)
        is_slow = seconds > MOST_SECONDS_AN_IMAGE and not self.hardware.accelerated
        return "it would take too long on images this large" if is_slow else ""

    def _encoding_share(self, config: Architecture, width: int) -> float:
        """The share of the budget that DINOv2 takes to encode every training image once."""
        patches = _PATCHES * config.training_zoom[1]
        return encoding_seconds(self.geometry, patches, width) / self.budget_seconds

    def _seconds_an_image(self) -> float:
        """About how long `accurate` takes to predict on a typical image, with SAM but no DINOv2."""
        pixels = self.geometry.typical_pixels
        tiles = math.ceil(pixels / self.tile**2)
        return _SECONDS_A_PIXEL * pixels + _SAM_SECONDS * tiles * self.task.has_masks

    def _seconds_with_dinov2(self, config: Config, width: int) -> float:
        """`_seconds_an_image` with a DINOv2 of this width, which is 0 for none."""
        views = [_PATCHES * config.training_zoom[1]] * (1 + self.symmetries.hflip)
        return self._seconds_an_image() + predicting_seconds(self.geometry, views, width, self.tile)
