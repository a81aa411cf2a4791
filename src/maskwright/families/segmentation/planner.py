"""The planner of semantic FPN, SegNet and DeconvNet."""

from dataclasses import replace

import numpy as np

from maskwright.families.segmentation.config import Config
from maskwright.models.architecture import Architecture, BackboneConfig, Dinov2Config
from maskwright.models.model_file import ModelCard
from maskwright.planning.budget import MOST_SECONDS_AN_IMAGE
from maskwright.planning.dinov2 import (
    BLOCK,
    MOST_ENCODING,
    TAPS,
    encoding_seconds,
    predicting_seconds,
)
from maskwright.planning.label_maps import LabelMapPlanner
from maskwright.planning.plan import Recipe

_ENCODERS = {"segnet": "vgg16_bn", "segnet-basic": "none", "deconvnet": "vgg16_bn"}
"""The default backbones of the models that have no neck."""
_USUAL_PATCHES = 3
"""DINOv2's, along 32 pixels."""
_THINNEST = 16
"""In scaled pixels: a patch and a half."""


class Planner(LabelMapPlanner):
    """Chooses the encoder and the decoder's width, and whether and how finely DINOv2 is used."""

    def pick_preset(self) -> str:
        if self.source or self.hardware.widest_dinov2:
            return super().pick_preset()
        self.choices.decided["preset"] = "fast"
        return self.choices.note("preset", "fast", "accurate needs DINOv2, which is out of reach")

    def adapt_preset(self) -> None:
        if self.needs_small_views(self.given.backbone or _ENCODERS.get(self.model)):
            self.preset = replace(self.preset, crop=128, small_object=5, shortest_image=256)

    def suited_preset(self) -> tuple[str, str]:
        profile, geometry = self.profile, self.geometry
        if not profile.is_colour or set(profile.ranges) != {"uint8"}:
            return "fast", "DINOv2 learnt from colour photographs, which these are not"
        # The commonest class is as a rule the ground, which says nothing about what is sought.
        sought = geometry.object_sizes[profile.object_labels != profile.class_frequencies.argmax()]
        if not len(sought) or np.median(sought) < _THINNEST:
            return "fast", "most regions are too thin for DINOv2's patches"
        if self._encoding_share() > MOST_ENCODING:
            return "fast", "the budget is too short for accurate to see these images"
        if predicting_seconds(geometry, [_USUAL_PATCHES]) > MOST_SECONDS_AN_IMAGE:
            return "fast", "DINOv2 would take too long on images this large"
        return "accurate", "the regions are broad and in colour, which suits DINOv2"

    def architecture(self) -> Config:
        model, preset = self.model, self.preset
        with_dinov2 = self.preset_name == "accurate" and self.may_add_weights
        if with_dinov2 and not self.given.preset and (suited := self.suited_preset())[0] == "fast":
            self.choices.note(
                "DINOv2", "none", suited[1]
            )  # On a GPU, the rest of it still applies.
            with_dinov2 = False
        if with_dinov2 and (model in _ENCODERS or self.profile.channels != 3):
            self.choices.note("DINOv2", "none", "it serves semantic-fpn, on one or three channels")
            with_dinov2 = False
        if model in _ENCODERS:
            return self._unpooling_network()
        decoder_width = preset.width // 2 if preset.as_published else preset.width
        if not with_dinov2:
            backbone, neck = self.backbone_and_neck()
            return Config(model=model, backbone=backbone, neck=neck, decoder_width=decoder_width)
        views = self._views()
        backbone, neck = self.backbone_and_neck(8, "the backbone need only find the edges")
        return Config(
            model=model,
            backbone=backbone,
            neck=neck,
            decoder_width=decoder_width,
            dinov2=Dinov2Config(taps=TAPS, patches=views[0]),
            views=views,
        )

    def adopted(self, source: Config) -> Config:
        """Keep the config, but for its mirrored view if the new data can't be flipped."""
        views = source.views if self.symmetries.hflip else source.views[:1]
        return replace(super().adopted(source), views=views)

    def recipe(self, architecture: Architecture, crop: int) -> Recipe:
        # Features that were only reflected would still show the side that the class came from.
        recipe = super().recipe(architecture, crop)
        return replace(recipe, encodes_reflections=bool(architecture.flipped_classes))

    def completed(self, card: ModelCard) -> ModelCard:
        if card.architecture.dinov2:  # Attention is quadratic, and training showed it only blocks.
            card = replace(card, tile=BLOCK, tile_overlap=min(card.tile_overlap, BLOCK // 8))
        return super().completed(card)

    def _unpooling_network(self) -> Config:
        model, preset = self.model, self.preset
        self.refuse("neck", "deformable", "max_stride")
        if model != "segnet-basic":
            width = preset.vgg_head_width if model == "deconvnet" else None
            return Config(
                model=model, backbone=self.backbone(_ENCODERS[model]), decoder_width=width
            )
        self.refuse("backbone", "backbone_weights")
        self.choices.pick("backbone_weights", "none", f"{model} has no pretrained encoder")
        backbone = BackboneConfig(name="none", channels=self.profile.channels, frozen_norm=False)
        return Config(
            model=model, backbone=backbone, decoder_width=64 if preset.as_published else 32
        )

    def _views(self) -> list[int]:
        """Choose the patch densities at which DINOv2 sees an image: one for training, and for
        prediction a finer one too if there is time.

        Each is a number of patches along 32 pixels.
        """
        patches = _USUAL_PATCHES - (self._encoding_share() > MOST_ENCODING)
        views = [patches, patches + 1] if self.symmetries.hflip else [patches]
        if predicting_seconds(self.geometry, views) > MOST_SECONDS_AN_IMAGE:
            views = views[:1]
        seconds = predicting_seconds(self.geometry, views)
        reason = f"frozen; about {seconds:.1f} seconds an image in prediction, on two cores"
        self.choices.note("DINOv2", f"every {32 / patches:.0f} pixels", reason)
        return views

    def _encoding_share(self) -> float:
        return encoding_seconds(self.geometry, _USUAL_PATCHES) / self.budget_seconds
