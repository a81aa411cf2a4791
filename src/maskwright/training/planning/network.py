"""The part of the plan that chooses the network's architecture."""

import math
from dataclasses import replace

import numpy as np

from maskwright.core.errors import MaskwrightError
from maskwright.core.options.checking import flag
from maskwright.core.options.model_table import MODELS, default_model
from maskwright.core.tasks import TASKS
from maskwright.models.architecture import (
    Architecture,
    BackboneConfig,
    BoxHeadConfig,
    DecoderConfig,
    ImagePyramidConfig,
    MaskHeadConfig,
    NeckConfig,
    Pooler,
    RPNConfig,
)
from maskwright.models.backbones import pvanet
from maskwright.models.backbones.backbone import require_known
from maskwright.training.planning.choices import Choices
from maskwright.training.planning.context import has_context, plan_context
from maskwright.training.planning.geometry import Geometry, plan_anchors
from maskwright.training.planning.presets import Preset
from maskwright.training.planning.profile import Profile

_DETECTOR_OPTIONS = (
    "pooler",
    "ohem",
    "anchor_sizes",
    "anchor_ratios",
    "detections",
    "image_levels",
)
_TRUNK_OPTIONS = ("neck", "deformable", "max_stride")
_SEEN_WHOLE_AT_STRIDE_16 = 128
"""With some context: the third stage of a ResNet-18 sees 211 pixels."""


def plan_network(
    profile: Profile, geometry: Geometry, preset: Preset, choices: Choices
) -> Architecture:
    task = TASKS[profile.task]
    model = choices.pick("model", default_model(task.name), f"the labels are {task.noun}")
    _require_labels(model, profile)
    return _PLANNERS[task.targets](model, profile, geometry, preset, choices)


def adopt_network(
    source: Architecture, profile: Profile, geometry: Geometry, preset: Preset, choices: Choices
) -> Architecture:
    """The architecture of the model that is being fine-tuned, with limits for the new data."""
    source = source.for_fine_tuning()
    fixed: dict[str, object] = {"model": source.model, "backbone": source.backbone.name}
    if source.neck:
        fixed["neck"] = "fpn" if source.neck.pyramid else "none"
        fixed["deformable"] = source.backbone.deformable
    if source.box_head:
        fixed["pooler"] = source.box_head.pooler
    fixed["max_stride"] = source.backbone.max_stride
    if source.rpn:
        fixed["anchor_sizes"] = [size for level in source.rpn.anchor_sizes for size in level]
        fixed["anchor_ratios"] = source.rpn.anchor_ratios
    _refuse(choices, source.model, *(("class_balance",) if source.rpn else _DETECTOR_OPTIONS))
    if choices.given.backbone_weights not in (None, "none"):
        raise MaskwrightError(
            "--init and --backbone-weights both give the first weights; drop one."
        )
    for option, value in fixed.items():
        if choices.pick(option, value, "from --init") != value:
            raise MaskwrightError(
                f"--init {choices.given.init} has {flag(option)} {value}, and its architecture "
                f"is adopted whole. Leave out {flag(option)}."
            )
    _require_labels(source.model, profile)
    if profile.channels != source.backbone.channels:
        raise MaskwrightError(
            f"--init {choices.given.init} takes {source.backbone.channels} channels, but these "
            f"images have {profile.channels}. Pick as many with --channels."
        )
    if not source.rpn or not source.box_head:
        return source
    detections = _detections(profile, geometry, choices)
    ohem = source.box_head.ohem if choices.given.ohem is None else choices.given.ohem
    return replace(
        source,
        rpn=replace(source.rpn, proposals=_proposals(detections, geometry.levels, preset, choices)),
        box_head=replace(source.box_head, detections=detections, ohem=ohem),
        image_pyramid=_image_pyramid(geometry, preset, choices),
    )


def _require_labels(model: str, profile: Profile) -> None:
    task = TASKS[profile.task]
    fitting = [name for name, spec in MODELS.items() if spec.task in task.trains]
    if model not in fitting:
        raise MaskwrightError(
            f"{model} can't learn from these labels, which are {task.noun}. Choose "
            f"--model {' or '.join(fitting)}; or, if the labels are mask images "
            "that were taken the wrong way, set --masks-as."
        )


def _refuse(choices: Choices, model: str, *options: str) -> None:
    for option in options:
        if getattr(choices.given, option) not in (None, False, "none"):
            raise MaskwrightError(f"{flag(option)} doesn't apply to {model}. Leave it out.")


def _backbone(default: str, profile: Profile, choices: Choices) -> BackboneConfig:
    name = choices.pick("backbone", default, "the usual one for this model and preset")
    require_known(name)
    if name == pvanet.NAME:
        if choices.pick("backbone_weights", "none", "PVANet learns from scratch") != "none":
            raise MaskwrightError("pvanet has no pretrained weights. Leave out --backbone-weights.")
        return BackboneConfig(name=name, channels=profile.channels, frozen_norm=False)
    weights = choices.pick("backbone_weights", "imagenet", "far fewer labels are needed")
    return BackboneConfig(name=name, channels=profile.channels, frozen_norm=weights != "none")


def _segmenter(
    model: str, profile: Profile, geometry: Geometry, preset: Preset, choices: Choices
) -> Architecture:
    spec, neck = MODELS[model], None
    _refuse(choices, model, *_DETECTOR_OPTIONS, *(_TRUNK_OPTIONS if spec.encoder else ()))
    context = plan_context(geometry, choices) if has_context(model, profile, choices) else None
    if spec.encoder is None:
        backbone, neck = _trunk(model, profile, geometry, preset, choices, bool(context))
    elif spec.encoder == "none":
        _refuse(choices, model, "backbone", "backbone_weights")
        choices.pick("backbone_weights", "none", f"{model} has no pretrained encoder")
        backbone = BackboneConfig(name="none", channels=profile.channels, frozen_norm=False)
    else:
        backbone = _backbone(spec.encoder, profile, choices)
    width = spec.decoder_width
    decoder = DecoderConfig(width=getattr(preset, width)) if width else None
    return Architecture(model=model, backbone=backbone, neck=neck, decoder=decoder, context=context)


def _trunk(
    model: str,
    profile: Profile,
    geometry: Geometry,
    preset: Preset,
    choices: Choices,
    only_edges: bool = False,
) -> tuple[BackboneConfig, NeckConfig]:
    backbone = _backbone(preset.backbone, profile, choices)
    is_vgg = backbone.name.startswith("vgg")
    if model == "rfcn":
        _refuse(choices, model, "neck")
    pyramid = choices.pick("neck", "none" if model == "rfcn" else "fpn", "as published") == "fpn"
    # With several levels, the last stage would run on all of them, to serve only the coarsest.
    longest = _SEEN_WHOLE_AT_STRIDE_16 * (1.25 if geometry.levels > 1 else 1)
    small = profile.has_instances and geometry.long_object < longest
    if not pyramid or is_vgg:
        stride, reason = 16, "the one map's stride" if not pyramid else "VGG's last convolutions"
    elif only_edges:
        stride, reason = 8, "the backbone need only find the edges"
    elif small and not preset.as_published:
        reason = f"objects of {geometry.long_object:.0f} pixels don't need the last stage"
        stride = 16
    else:
        stride, reason = 32, "every stage of the backbone"
    stride = choices.pick("max_stride", stride, reason)
    if stride not in (16, 32) and not (stride == 8 and only_edges and pyramid):
        raise MaskwrightError(f"--max-stride must be 16 or 32, not {stride}.")
    backbone = replace(
        backbone,
        max_stride=stride,
        dilated=not pyramid and preset.as_published and "resne" in backbone.name,
        deformable=choices.given.deformable or "none",
        hyper_feature=backbone.name == pvanet.NAME and not pyramid and stride == 16,
    )
    if pyramid:
        strides = [s for s in (4, 8, 16, 32) if s <= stride]
        return backbone, NeckConfig(pyramid=True, strides=strides, width=preset.width)
    # R-FCN narrows the map in its own head; VGG's fully connected layers expect it as it is.
    whole = model == "rfcn" or (is_vgg and preset.as_published)
    width = None if whole else max(preset.width, 128)
    return backbone, NeckConfig(pyramid=False, strides=[stride], width=width)


def _detector(
    model: str, profile: Profile, geometry: Geometry, preset: Preset, choices: Choices
) -> Architecture:
    _refuse(choices, model, "class_balance")
    backbone, neck = _trunk(model, profile, geometry, preset, choices)
    classic = not neck.pyramid and model != "mask-rcnn"
    pooler: Pooler = "pool" if classic else "align"
    reason = "as published"
    if classic and model != "rfcn" and preset.small_object_on_one_map < 2 * neck.strides[0]:
        pooler, reason = "align", "RoIPool's whole cells are too coarse for these small views"
    pooler = choices.pick("pooler", pooler, reason)
    if model == "rfcn" and pooler == "align":
        raise MaskwrightError("rfcn pools by position: choose --pooler pool or deformable.")

    levels = len(neck.strides)
    levels += neck.pyramid and (preset.as_published or geometry.large_object > 256)
    sizes, ratios = plan_anchors(profile, geometry, levels, choices)
    detections = _detections(profile, geometry, choices)
    rpn = RPNConfig(
        anchor_sizes=_by_level(sizes, neck),
        anchor_ratios=ratios,
        training_proposals=preset.training_proposals,
        proposals=_proposals(detections, geometry.levels, preset, choices),
    )
    on_vgg_head = model != "rfcn" and neck.width is None
    box_head = BoxHeadConfig(
        position_sensitive=model == "rfcn",
        width=preset.vgg_head_width if on_vgg_head else preset.box_head_width,
        pooler=pooler,
        level_size=preset.level_size,
        box_weights=[10.0, 10.0, 5.0, 5.0],
        boxes_by_class=preset.outputs_by_class and model != "rfcn",
        regions_sampled=preset.regions_sampled,
        jittered_copies=preset.jittered_copies,
        score_by_overlap=preset.score_by_overlap,
        ohem=bool(choices.given.ohem),
        iterative_refinement=preset.iterative_refinement,
        nms_iou=0.5 if preset.as_published else 0.7,
        soft_nms=not preset.as_published,
        detections=detections,
    )
    mask_head = MaskHeadConfig(
        width=preset.width,
        convolutions=preset.mask_convolutions,
        masks_by_class=preset.outputs_by_class,
        regions_sampled=preset.regions_sampled // (8 if preset.refining_width else 4),
        refining_width=preset.refining_width,
    )
    return Architecture(
        model=model,
        backbone=backbone,
        neck=neck,
        rpn=rpn,
        box_head=box_head,
        mask_head=mask_head if TASKS[MODELS[model].task].has_masks else None,
        image_pyramid=_image_pyramid(geometry, preset, choices),
    )


def _image_pyramid(
    geometry: Geometry, preset: Preset, choices: Choices
) -> ImagePyramidConfig | None:
    mirrored = preset.mirrored and choices.given.augment != "none"
    if geometry.levels == 1 and not mirrored:
        return None
    return ImagePyramidConfig(levels=geometry.levels, mirrored=mirrored)


_PLANNERS = {"instances": _detector, "label_map": _segmenter}


def _by_level(sizes: list[float], neck: NeckConfig) -> list[list[float]]:
    fewest = len(neck.strides)
    for levels in (fewest, fewest + neck.pyramid):
        if len(sizes) % levels == 0:
            return np.reshape(sorted(sizes), (levels, -1)).tolist()
    raise MaskwrightError(
        f"--anchor-sizes has {len(sizes)} sizes, but each level of the pyramid needs as many as "
        f"the others. Give a multiple of {fewest} or {fewest + 1}."
    )


def _detections(profile: Profile, geometry: Geometry, choices: Choices) -> int:
    counts = np.bincount(profile.object_images, minlength=len(profile.image_sizes))
    most = (counts * np.minimum(geometry.tile**2 / geometry.image_sizes.prod(1), 1)).max()
    reason = f"up to {math.ceil(most)} objects are in view at once"
    return choices.pick("detections", 100 * math.ceil(2 * most / 100), reason)


def _proposals(detections: int, levels: int, preset: Preset, choices: Choices) -> int:
    proposals = max(preset.proposals // min(levels, 2), 2 * detections)
    return choices.note("proposals", proposals, "at least two for each detection")
