"""Making a new run's plan: measuring its data, and fetching the weights that the plan adds."""

import logging
import math
import timeit
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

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
    # The reflections are measured with the backbone, so it is fetched before the other weights.
    if missing := _out_of_reach(_backbone_downloads(draft, given)):
        hardware = replace(hardware, **missing)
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
        if not (missing := _out_of_reach(_added_downloads(plan, source))):
            return plan, reasons
        hardware = replace(hardware, **missing)


class _Download(NamedTuple):
    """Pretrained weights that a plan chose by itself, and so can do without."""

    fetch: Callable[[], object]
    without: dict[str, Any]
    """The change to `Hardware` that plans without them."""
    goes_on: str = "without them"


def _backbone_downloads(plan: Plan, given: TrainOptions) -> Iterator[_Download]:
    """The backbone, if the plan chose a larger one than its preset's."""
    name = plan.card.architecture.backbone.name
    is_chosen = plan.card.architecture.neck and not (given.backbone or given.init)
    if is_chosen and name != PRESETS[plan.card.preset].backbone:
        without = {"reaches_larger_backbone": False}
        yield _Download(lambda: imagenet_file(name), without, "with a smaller backbone")


def _added_downloads(plan: Plan, source: ModelCard | None) -> Iterator[_Download]:
    """DINOv2 and SAM, unless the model of `--init` has them."""
    dinov2 = plan.card.architecture.dinov2
    if dinov2 and not (source and source.architecture.dinov2):
        # A smaller one may be in the cache.
        smaller = max((width for width in NAMES if width < dinov2.width), default=0)
        yield _Download(lambda: dinov2_file(dinov2.width), {"widest_dinov2": smaller})
    if plan.recipe.tries_sam and not (source and source.architecture.sam):
        yield _Download(sam_file, {"reaches_sam": False})


def _out_of_reach(downloads: Iterable[_Download]) -> dict[str, Any]:
    """Fetch the weights. If some can't be had, return the change that plans without them."""
    for download in downloads:
        try:
            download.fetch()
        except DownloadError as error:
            logger.warning("%s Training goes on %s.", error, download.goes_on)
            return download.without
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
