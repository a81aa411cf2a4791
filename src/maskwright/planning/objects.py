"""`ObjectPlanner`: what boxes and instance masks decide, whichever detector learns them."""

import math
from dataclasses import replace

import numpy as np

from maskwright.models.architecture import Architecture
from maskwright.models.model_file import ModelCard
from maskwright.planning.geometry import Resolution, multiple_of_32, rounded
from maskwright.planning.plan import Recipe
from maskwright.planning.planner import Planner
from maskwright.planning.statistics.overlaps import planned_overlaps

ROOM_AROUND_OBJECTS = 1.4
"""The side of a crop, as a multiple of a large object's."""
_STRETCH = 1.4


class ObjectPlanner(Planner):
    """Base class of the detectors' planners. It sizes the scale, crops and tiles by the objects."""

    cpu_batch = 2

    def resolution(self) -> Resolution:
        return Resolution("small objects", self.preset.small_object, 2.0)

    def crop_side(self) -> tuple[int, str]:
        sizes, large, preset = self.geometry.image_sizes, self.geometry.large_object, self.preset
        side = min(max(preset.crop, multiple_of_32(ROOM_AROUND_OBJECTS * large)), preset.tile)
        if sizes.max() <= preset.longest_whole_image:
            side = multiple_of_32(math.sqrt(sizes.prod(1).max())) + 32
        return side, f"training sees squares this wide, which hold objects of {large:.0f} pixels"

    def seam_width(self, crop: int) -> float:
        return 1.5 * self.geometry.large_object * 2 ** (self.geometry.levels - 1)

    def completed(self, card: ModelCard) -> ModelCard:
        labelled = self.profile.overlaps[card.task]
        return replace(
            card, overlaps=planned_overlaps(labelled, card.classes, card.task, self.source)
        )

    def recipe(self, architecture: Architecture, crop: int) -> Recipe:
        recipe, choices = super().recipe(architecture, crop), self.choices
        if crop:
            shown = (crop / architecture.training_zoom[1]) ** 2 / self.geometry.image_sizes.prod(1)
            counts = self.profile.object_counts
            missed = float(np.exp(-(counts * shown)[counts > 0]).mean())
            reason = f"this share is aimed at objects; at random, {missed:.0%} would hold none"
            share = choices.note("crops on objects", rounded(0.5 + 0.4 * missed), reason)
            recipe = replace(recipe, centred_share=share)
        geometry, profile = self.geometry, self.profile
        has_depth = recipe.jitter and geometry.scaling.image_size and geometry.levels > 1
        if has_depth and profile.is_colour and not recipe.vflip:
            reason = "photographs: another viewpoint makes things wider or narrower"
            recipe = replace(recipe, stretch=choices.note("aspect jitter", _STRETCH, reason))
        if not self.task.has_masks:
            return recipe
        # Under an instrument, a patch from another image would stand out by its lighting alone.
        are_photos = profile.has_mixed_sizes and profile.is_colour
        # DINOv2's cached features would not show what was pasted.
        if are_photos and has_depth and not architecture.dinov2:
            reason = "photographs: training pastes objects into other scenes"
            recipe = replace(recipe, copy_paste=choices.note("copy-paste", 0.7, reason))
        if self.preset_name == "accurate" and self.may_add_weights and self.hardware.reaches_sam:
            choices.note(
                "SAM", "on trial", "a pretrained outliner; kept if it fits your labels better"
            )
            recipe = replace(recipe, tries_sam=True)
        return recipe

    def detections(self) -> int:
        """Choose the limit on objects in a tile: twice as many as the most crowded one has."""
        in_view = np.minimum(self.tile**2 / self.geometry.image_sizes.prod(1), 1)
        most = (self.profile.object_counts * in_view).max()
        reason = f"room for so many objects; the fullest view has {math.ceil(most)}"
        return self.choices.pick("detections", 100 * math.ceil(2 * most / 100), reason)
