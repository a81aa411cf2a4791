"""Making a new run's plan: measuring its data, and fetching the weights that the plan adds."""

import logging
import math
import timeit
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from maskwright.core.options.model_table import MODELS
from maskwright.core.options.train_options import TrainOptions
from maskwright.models.backbones.backbone import Backbone
from maskwright.models.backbones.dinov2 import dinov2_file
from maskwright.models.backbones.pretrained import imagenet_file, pretrained_state
from maskwright.models.hub import DownloadError
from maskwright.models.model_file import ModelCard, load_model
from maskwright.models.prompted.weights import sam_file
from maskwright.planning.dinov2 import NAMES
from maskwright.planning.plan import Hardware, Plan
from maskwright.planning.planner import make_plan
from maskwright.planning.presets import PRESETS
from maskwright.planning.statistics.patches import sampled_patches
from maskwright.planning.statistics.profile import profile_of
from maskwright.planning.statistics.symmetries import symmetries_of
from maskwright.planning.statistics.upright import has_upright
from maskwright.training.run.finetuning import first_model
from maskwright.training.run.split import Split

logger = logging.getLogger(__name__)
_LAPTOP_FLOPS = 200e9
_SPEEDS = 0.5, 4.0
"""A slower reading is likelier a busy moment, and a small batch can't keep more cores at work."""


def measured_plan(
    split: Split, hardware: Hardware, given: TrainOptions, source: ModelCard | None
) -> tuple[Plan, list[str]]:
    """Measure the data and the machine, and return the run's plan with its reasons.

    A pretrained model that can't be fetched is planned without.
    """
    training = split.training
    profile = replace(profile_of(training), for_anomalies=split.for_anomalies)
    is_timed = given.minutes or not (given.steps or given.epochs)
    if is_timed and not hardware.accelerated:
        hardware = replace(hardware, speed=_cpu_speed(hardware.devices))
    draft, reasons = make_plan(profile, hardware, given, source)  # It refuses bad options at once.
    if MODELS[draft.card.architecture.model].is_fitted:
        return draft, reasons
    if not _reaches_backbone(draft, given):
        hardware = replace(hardware, reaches_larger_backbone=False)
        draft = make_plan(profile, hardware, given, source)[0]
    if given.augment != "none":
        patches, steps = sampled_patches(training), draft.card.preprocessing

        def is_upright() -> bool:
            if not (backbone := _pretrained_backbone(draft)):
                return profile.is_colour  # as most photographs are
            squares = [steps.fit_channels(each, "An image") for each in patches.thumbnails]
            return has_upright(squares, steps, backbone)

        profile = replace(profile, symmetries=symmetries_of(patches, profile.classes, is_upright))
    while True:
        plan, reasons = make_plan(profile, hardware, given, source)
        if not (missing := _out_of_reach(plan, source)):
            return plan, reasons
        hardware = replace(hardware, **missing)


def _reaches_backbone(plan: Plan, given: TrainOptions) -> bool:
    """Fetch the backbone's weights if the plan chose a larger one than its preset's, and return
    whether that worked."""
    name = plan.card.architecture.backbone.name
    is_chosen = plan.card.architecture.neck and not (given.backbone or given.init)
    try:
        if is_chosen and name != PRESETS[plan.card.preset].backbone:
            imagenet_file(name)
    except DownloadError as error:
        logger.warning("%s Training goes on with a smaller backbone.", error)
        return False
    return True


def _out_of_reach(plan: Plan, source: ModelCard | None) -> dict[str, Any]:
    """Fetch the weights that a plan adds. If some can't be had, return the change to `Hardware`
    that plans without them."""
    dinov2, change = plan.card.architecture.dinov2, {}
    try:
        if dinov2 and not (source and source.architecture.dinov2):
            # A smaller one may be in the cache.
            change = {"widest_dinov2": max((w for w in NAMES if w < dinov2.width), default=0)}
            dinov2_file(dinov2.width)
        if plan.recipe.tries_sam and not (source and source.architecture.sam):
            change = {"reaches_sam": False}
            sam_file()
    except DownloadError as error:
        logger.warning("%s Training goes on without them.", error)
        return change
    return {}


def _cpu_speed(processes: int) -> float:
    """Time a convolution, and return the speed in laptops, to the nearest power of two."""
    maps, weights = (
        torch.ones(shape, device="cpu").contiguous(memory_format=torch.channels_last)
        for shape in ((1, 128, 34, 34), (128, 128, 3, 3))
    )
    # Many short runs, so that one of them is not interrupted by other programs.
    seconds = min(timeit.repeat(lambda: torch.conv2d(maps, weights), number=1, repeat=20))
    speed = processes * 2 * 32**2 * weights.numel() / seconds / _LAPTOP_FLOPS
    return min(max(2.0 ** round(math.log2(speed)), _SPEEDS[0]), _SPEEDS[1])


def _pretrained_backbone(plan: Plan) -> Callable[[Tensor], Sequence[Tensor]] | None:
    """The backbone with the weights that the run starts from; None if those are random."""
    settings, config = plan.settings, plan.card.architecture.backbone
    if settings.init:
        return load_model(first_model(settings, plan.card.task), quick=True)[1].backbone_maps
    if settings.backbone_weights in (None, "none"):
        return None
    weights = pretrained_state(config.name, settings.backbone_weights)
    with torch.random.fork_rng(devices=[]):
        return Backbone(
            replace(config, max_stride=16, dilated=False, deformable="none"), weights
        ).eval()
