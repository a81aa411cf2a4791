"""The planner of Faster R-CNN, R-FCN and Mask R-CNN."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from maskwright.core.errors import MaskwrightError
from maskwright.core.preprocessing import Preprocessing
from maskwright.families.rcnn.config import (
    BoxHeadConfig,
    Config,
    ImagePyramidConfig,
    MaskHeadConfig,
    Pooler,
    RPNConfig,
)
from maskwright.families.rcnn.ladder import LadderPlanner
from maskwright.models.architecture import BackboneConfig, NeckConfig
from maskwright.planning.geometry import (
    CROP_SLACK,
    LARGE,
    SMALL,
    Resolution,
    multiple_of_32,
    rounded,
    scale_factors,
)
from maskwright.planning.objects import ROOM_AROUND_OBJECTS

_SEEN_WHOLE_AT_STRIDE_16 = 128
"""With some context: the third stage of a ResNet-18 sees 211 pixels."""
_VARIED = 0.4
"""The deviation of the log of a class's sizes above which unseen ones, too, will be of any size."""
_COMFORTABLE_OBJECT = 64
"""Where no object is larger than this, a coarser level of the image has nothing to add."""


class Planner(LadderPlanner):
    """Chooses an R-CNN's image pyramid, anchors, heads and limits."""

    options = ("pooler", "ohem", "anchor_sizes", "anchor_ratios", "detections", "image_levels")

    def adapt_preset(self) -> None:
        super().adapt_preset()
        neck = self.source.architecture.neck if self.source else None
        self.has_one_map = (
            not neck.pyramid if neck else self.given.neck == "none" or self.model == "rfcn"
        )
        self.has_small_views = self.needs_small_views(self.given.backbone)
        if self.has_small_views:
            self.preset = replace(self.preset, crop=160, longest_whole_image=192)
            self.heads = replace(self.heads, finest_image=0)

    def resolution(self) -> Resolution:
        """Say how many pixels the smallest objects need: about two cells, on a single map."""
        usual = super().resolution()
        return (
            replace(usual, pixels=20 if self.has_small_views else 32) if self.has_one_map else usual
        )

    def image_levels(self, scaling: Preprocessing) -> tuple[Preprocessing, int]:
        profile, choices, heads = self.profile, self.choices, self.heads
        if self.given.image_size or self.given.scale:
            return scaling, choices.pick("image_levels", 1, "the one size that you set")
        if self.preset.as_published or self.has_one_map:
            return scaling, choices.pick("image_levels", 1, "as published")
        sizes = profile.object_sizes * scale_factors(scaling, profile)[profile.object_images]
        logs, labels = np.log(sizes), profile.object_labels
        means = np.bincount(labels, logs) / np.maximum(np.bincount(labels), 1)
        needed = self._levels_for_large_objects(scaling, sizes)
        if (logs - means[labels]).std() < _VARIED:
            reason = "the objects of a class are of one size, so one look is enough"
            if needed > 1:
                reason = "the classes differ in size, so the image is also seen smaller"
            return scaling, choices.pick("image_levels", needed, reason)

        levels, zoom, most = max(needed, 2), 1.0, self.given.image_levels or 3
        if (side := scaling.image_size) and most > 1:
            # Things that come at any distance will also come smaller than those that were labelled.
            finest = max(side, min(heads.finest_image, multiple_of_32(profile.typical_side)))
            has_more = finest == heads.finest_image and profile.typical_side > 1.5 * finest
            if heads.magnified and most > 2 and has_more:
                levels, finest = 3, 2 * finest
            if (zoom := finest / side) > 1:
                reason = "pixels on the longer side, so that small and far objects show"
                scaling = Preprocessing(image_size=choices.pick("image_size", finest, reason))
        low, high = (zoom * profile.quantile(sizes, share) for share in (0.02, 0.98))
        reason = f"sizes of the image are searched, for objects of {low:.0f} to {high:.0f} pixels"
        levels = levels if high > _COMFORTABLE_OBJECT or levels > 2 else 1
        return scaling, choices.pick("image_levels", levels, reason)

    def _levels_for_large_objects(self, scaling: Preprocessing, sizes: NDArray[np.float64]) -> int:
        """Count the image levels, up to three, that it takes for large objects to fit in the usual
        crop. A crop that held them at full size would make every step several times as slow."""
        large = (
            ROOM_AROUND_OBJECTS
            * self.profile.quantile(sizes, LARGE)
            / (CROP_SLACK * self.preset.crop)
        )
        images = self.profile.image_sizes.max(1) * scale_factors(scaling, self.profile)
        excess = min(large, float(np.median(images)) / self.preset.longest_whole_image)
        return min(max(1 + math.ceil(math.log2(excess)), 1), 3)

    def architecture(self) -> Config:
        preset, heads, is_rfcn = self.preset, self.heads, self.model == "rfcn"
        backbone, neck = self._backbone_and_neck()
        pooler = self._pooler(neck)
        sizes, ratios = self._anchors(neck)
        detections = self.detections()
        rpn = RPNConfig(
            anchor_sizes=sizes,
            anchor_ratios=ratios,
            training_proposals=heads.training_proposals,
            proposals=self._proposals(detections),
        )
        box_head = BoxHeadConfig(
            position_sensitive=is_rfcn,
            width=heads.box_head_width if is_rfcn or neck.width else preset.vgg_head_width,
            pooler=pooler,
            level_size=heads.level_size,
            box_weights=[10.0, 10.0, 5.0, 5.0],
            boxes_by_class=heads.outputs_by_class and not is_rfcn,
            regions_sampled=heads.regions_sampled,
            foreground_share=heads.foreground_share,
            class_balanced=not preset.as_published and len(self.profile.classes) > 1,
            jittered_copies=heads.jittered_copies,
            score_by_overlap=not preset.as_published,
            ohem=bool(self.given.ohem),
            iterative_refinement=not preset.as_published,
            nms_iou=0.5 if preset.as_published else 0.7,
            soft_nms=not preset.as_published,
            detections=detections,
        )
        mask_head = MaskHeadConfig(
            width=heads.mask_head_width,
            convolutions=heads.mask_convolutions,
            masks_by_class=heads.outputs_by_class,
            regions_sampled=heads.regions_sampled // (8 if heads.refining_width else 4),
            refining_width=heads.refining_width,
            weighs_scores=not preset.as_published,
        )
        config = Config(
            model=self.model,
            backbone=backbone,
            neck=neck,
            rpn=rpn,
            box_head=box_head,
            mask_head=mask_head if self.task.has_masks else None,
            image_pyramid=self._image_pyramid(),
        )
        return self.with_larger_backbone(self.with_dinov2(config))

    def adopted(self, source: Config) -> Config:
        """Keep the config, but for its limits and image pyramid, which follow the new data."""
        super().adopted(source)
        rpn, box_head = source.rpn, source.box_head
        self.choices.adopt("pooler", box_head.pooler)
        self.choices.adopt("anchor_sizes", [size for level in rpn.anchor_sizes for size in level])
        self.choices.adopt("anchor_ratios", rpn.anchor_ratios)
        detections = self.detections()
        ohem = box_head.ohem if self.given.ohem is None else self.given.ohem
        config = replace(
            source,
            rpn=replace(rpn, proposals=self._proposals(detections)),
            box_head=replace(box_head, detections=detections, ohem=ohem),
            image_pyramid=self._image_pyramid(),
        )
        # Whoever moves a model up to `accurate` gets DINOv2, which at first adds nothing to it.
        is_moved_up = self.source and self.source.preset != "accurate" and not source.toolkit
        return self.with_dinov2(config) if is_moved_up and not source.dinov2 else config

    def _backbone_and_neck(self) -> tuple[BackboneConfig, NeckConfig]:
        if self.model == "rfcn":  # It narrows the map in its own head.
            self.refuse("neck")
            backbone, neck = self.backbone_and_neck(neck="none")
            return backbone, replace(neck, width=None)
        # With several levels, the last stage would run on all of them, to serve only the coarsest.
        longest = _SEEN_WHOLE_AT_STRIDE_16 * (1.25 if self.geometry.levels > 1 else 1)
        if (long := self.geometry.long_object) < longest and not self.preset.as_published:
            return self.backbone_and_neck(
                16, f"objects of {long:.0f} pixels don't need the backbone's last layers"
            )
        return self.backbone_and_neck()

    def _pooler(self, neck: NeckConfig) -> Pooler:
        is_classic = not neck.pyramid and self.model != "mask-rcnn"
        pooler: Pooler = "pool" if is_classic else "align"
        reason = "how an object's features are cut out; as published"
        if is_classic and self.model != "rfcn" and self.resolution().pixels < 2 * neck.strides[0]:
            pooler, reason = "align", "RoIPool's whole cells are too coarse for these small views"
        pooler = self.choices.pick("pooler", pooler, reason)
        if self.model == "rfcn" and pooler == "align":
            raise MaskwrightError("rfcn pools by position: choose --pooler pool or deformable.")
        return pooler

    def _anchors(self, neck: NeckConfig) -> tuple[list[list[float]], list[float]]:
        """Choose the anchors' sizes for each level of the neck, and their ratios."""
        profile, geometry, fewest = self.profile, self.geometry, len(neck.strides)
        levels = fewest + (
            neck.pyramid and (self.preset.as_published or geometry.large_object > 256)
        )
        low, high = (profile.quantile(geometry.object_sizes, share) for share in (0.05, 0.98))
        # A finer level of the image answers for objects of more than the comfortable size.
        high = max(high, min(high * 2 ** (geometry.levels - 1), 1.5 * _COMFORTABLE_OBJECT))
        if levels > 1:
            smallest = min(max(low, 8), 32)
            spread = np.geomspace(smallest, max(smallest * 2 ** (levels - 1), high / 1.3), levels)
        else:
            smallest = max(low, 16)
            largest = max(high, 2 * smallest)
            spread = np.geomspace(
                smallest, largest, math.ceil(1.5 * math.log2(largest / smallest)) + 1
            )
        reason = f"first guesses at a box; most objects are {low:.0f} to {high:.0f} scaled pixels"
        sizes = self.choices.pick("anchor_sizes", spread.round().tolist(), reason)
        if not (counts := [n for n in (fewest, fewest + neck.pyramid) if len(sizes) % n == 0]):
            raise MaskwrightError(
                f"--anchor-sizes has {len(sizes)} sizes, but each level of the pyramid needs as "
                f"many as the others. Give a multiple of {fewest} or {fewest + 1}."
            )

        flat, tall = (math.exp(profile.quantile(profile.log_aspects, q)) for q in (0.05, 0.95))
        middle, reach = math.sqrt(flat * tall), max(math.sqrt(tall / flat), 1.5)
        # Neighbouring ratios are at most threefold apart, or some objects would match no anchor.
        each_way = min(math.floor(math.log(reach, 3)) + 1, 2 if self.preset.as_published else 4)
        ratios = map(rounded, np.geomspace(middle / reach, middle * reach, 2 * each_way + 1))
        reason = f"their shapes; most objects are {flat:.2g} to {tall:.2g} times as tall as wide"
        by_level = np.reshape(sorted(sizes), (counts[0], -1)).tolist()
        return by_level, self.choices.pick("anchor_ratios", [*ratios], reason)

    def _proposals(self, detections: int) -> int:
        proposals = max(self.heads.proposals // min(self.geometry.levels, 2), 2 * detections)
        return self.choices.note(
            "proposals", proposals, "likely places get a closer look in each image"
        )

    def _image_pyramid(self) -> ImagePyramidConfig | None:
        hflip, levels = self.heads.hflip and self.symmetries.hflip, self.geometry.levels
        if not hflip and levels == 1:
            return None
        small = self.profile.quantile(self.geometry.object_sizes, SMALL) * 2 ** (levels - 1)
        is_needed = levels > 2 and small < 1.5 * self.preset.small_object
        return ImagePyramidConfig(levels=levels, hflip=hflip, trains_finest=is_needed)
