"""From the user's options to a trained model: read the data, plan or resume, fit, train."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import torch

from maskwright.core import events
from maskwright.core.errors import CancelledError, MaskwrightError
from maskwright.core.options.model_table import MODELS
from maskwright.core.options.read_options import ReadOptions
from maskwright.core.options.train_options import TrainOptions
from maskwright.datasets import Dataset
from maskwright.datasets.files.class_lists import given_classes
from maskwright.models.backbones.dinov2 import FrozenDinov2
from maskwright.models.backbones.pretrained import pretrained_state
from maskwright.models.model_file import ModelCard, load_card, load_model
from maskwright.models.network import Network
from maskwright.models.registry import build_network
from maskwright.ops import using_kernel_choices
from maskwright.planning.budget import budget_in_words
from maskwright.planning.plan import Hardware, Plan
from maskwright.runtime.blas import one_blas_thread
from maskwright.runtime.devices import refusing_when_full, training_precision
from maskwright.runtime.memory import release_freed_memory
from maskwright.training.data.feature_cache import FeatureCache
from maskwright.training.data.loader import Loader
from maskwright.training.data.sampler import rare_class_repeats
from maskwright.training.distributed.context import DistributedContext
from maskwright.training.engine.budget import Budget, TrainerState
from maskwright.training.engine.guards import stop_requests
from maskwright.training.engine.train_step import TrainStep
from maskwright.training.engine.validation import Validation
from maskwright.training.engine.windows import portions_of, samples_of
from maskwright.training.memory.fitting import MemoryManager
from maskwright.training.run.appearance import store_appearance
from maskwright.training.run.finetuning import (
    carry_over,
    first_model,
    own_model,
    read_like,
    warn_of_forgotten_options,
    warn_of_unlearnt_keypoints,
)
from maskwright.training.run.measuring import measured_plan
from maskwright.training.run.one_pass import fit_in_one_pass
from maskwright.training.run.reporting import Reporter
from maskwright.training.run.resuming import (
    catch_up_with_model,
    digests,
    require_same_data,
    resumed_settings,
)
from maskwright.training.run.run_folder import Checkpoint, RunFolder
from maskwright.training.run.split import (
    Split,
    TrainingData,
    decode_seconds,
    new_split,
    resumed_split,
)
from maskwright.training.run.tensorboard_logger import require_tensorboard
from maskwright.training.run.threshold import store_threshold
from maskwright.training.run.trainer import Trainer
from maskwright.training.run.trials.int8 import check_int8
from maskwright.training.run.trials.passes import try_fewer_passes
from maskwright.training.run.trials.sam import try_sam
from maskwright.training.run.verdict import sum_up

logger = logging.getLogger(__name__)


@dataclass
class _Start:
    """The plan and the split data, which rank 0 works out and broadcasts."""

    plan: Plan
    split: Split
    saved: Checkpoint | None
    reasons: Sequence[str] = ()
    """Those of a new plan."""


@one_blas_thread()
def run_session(
    data: TrainingData,
    out: Path,
    given: TrainOptions,
    resume: bool,
    dist: DistributedContext,
    started: float,
    cancel: threading.Event,
) -> None:
    if given.tensorboard:
        require_tensorboard()
    folder = RunFolder(out)
    full = (
        f"{dist.device} has run out of memory. Free some, or set a lower --memory-limit or another "
        "--device, and go on with --resume."
    )
    with refusing_when_full(full), ExitStack() as stack:

        def begin() -> _Start:
            stack.enter_context(folder.claimed(resume))
            if saved := folder.load():
                return _resumed(data, folder, given, dist, saved)
            return _planned(data, folder, given, dist)

        start = dist.run_on_main(begin)
        stack.enter_context(using_kernel_choices(start.saved.kernels if start.saved else {}))
        if MODELS[start.plan.card.architecture.model].is_fitted:
            with stop_requests() as asked:
                parts = start.plan, start.split, start.saved, start.reasons, folder, dist.device
                fit = partial(fit_in_one_pass, *parts, started)
                dist.run_on_main(lambda: fit(lambda: asked.is_set() or cancel.is_set()))
            return
        trainer = _assemble(start, folder, dist, started, stack)
        counts = len(start.split.training), len(start.split.validating)
        events.send(events.Planned(trainer.plan.settings.given(), *counts))
        with stop_requests() as signalled:

            def is_stopped() -> bool:
                return signalled.is_set() or cancel.is_set()

            _encode_ahead(trainer, is_stopped)
            try:
                trainer.run(is_stopped)
            except CancelledError:
                _note_appearance(trainer)
                raise
            release_freed_memory()  # or the model that is loaded next would raise the peak
            _try_shortcuts(trainer, is_stopped)
            model, outcome = _note_appearance(trainer), ""
            if trainer.plan.recipe.tries_sam and dist.is_main:
                model = None  # The trial needs the memory, and may rewrite the file.
                outcome = try_sam(trainer, is_stopped)
            if dist.is_main and trainer.plan.settings.max_miss_rate:
                outcome = f"{outcome} {store_threshold(trainer, model)}".strip()
    if dist.is_main:
        sum_up(trainer, outcome)


def _try_shortcuts(trainer: Trainer, is_stopped: Callable[[], bool]) -> None:
    """Decide how a new model predicts. One that has its appearance has been through this."""
    model, validation, training = trainer.folder.model, trainer.validation, trainer.loader.dataset
    if trainer.dist.is_main and model.exists() and not load_card(model).appearance:
        data = validation.dataset if len(validation.dataset) else training
        check_int8(model, samples_of(data, portions_of(data, trainer.plan.card)))
        try_fewer_passes(model, trainer.plan, training, validation, trainer.state, is_stopped)


def _note_appearance(trainer: Trainer) -> tuple[ModelCard, Network] | None:
    """Store how the images look in the run's model, and return that, if there is one here."""
    if not (trainer.dist.is_main and trainer.folder.model.exists()):
        return None
    recipe, datasets = trainer.plan.recipe, [trainer.loader.dataset, trainer.validation.dataset]
    draws = trainer.state.step * recipe.batch_size
    return store_appearance(
        trainer.folder.model, datasets, draws, recipe.hflip, trainer.dist.device
    )


def _encode_ahead(trainer: Trainer, is_stopped: Callable[[], bool]) -> None:
    """Fill the cache of DINOv2's features, for at most half of the time that is left."""
    budget, state = trainer.budget, trainer.state
    deadline = time.monotonic() + (budget.seconds - state.seconds) / 2
    trainer.loader.encode_ahead(
        state.step, budget.steps, lambda: time.monotonic() < deadline and not is_stopped()
    )


def _resumed(
    data: TrainingData,
    folder: RunFolder,
    given: TrainOptions,
    dist: DistributedContext,
    saved: Checkpoint,
) -> _Start:
    settings = resumed_settings(given, saved.plan)
    split = resumed_split(data.read(settings, decode_seconds(settings)), settings, saved)
    skeleton, now = saved.plan.card.skeleton, split.training.skeleton
    if skeleton and (now and now.names) != skeleton.names:
        raise MaskwrightError(
            f"The keypoints were {list(skeleton.names)} when this run began, and are now "
            f"{list(now.names if now else ())}. Start a new run from this one with --init."
        )
    require_same_data(split.by_role, saved.data, bool(skeleton))
    has_own_classes = saved.plan.card.architecture.has_catch_all_class
    if list(split.training.classes) != saved.plan.card.classes and not has_own_classes:
        raise MaskwrightError(
            f"The classes were {saved.plan.card.classes} when this run began, and are now "
            f"{list(split.training.classes)}. Start a new run from this one with --init."
        )
    if saved.plan.recipe.batch_size < dist.world_size:
        raise MaskwrightError(
            f"This run's batches of {saved.plan.recipe.batch_size} can't be shared among "
            f"{dist.world_size} devices. Lower --devices."
        )
    budgets = [(s.minutes, s.steps, s.epochs) for s in (settings, saved.plan.settings)]
    portions = len(portions_of(split.validating, saved.plan.card))
    state = catch_up_with_model(saved.state, folder)
    judged_among = state.validation_portions or len(split.validating)
    affords_others = budgets[0] != budgets[1] and state.validation_images < portions
    if affords_others or judged_among != portions:
        # Scores on other validation images, or on other parts of them, don't compare.
        state.best_images = state.validation_images or state.best_images
        state.validation_images, state.validation_seconds = 0, 0.0
    logger.info("Resuming %s after step %d.", folder.path, saved.state.step)
    return _Start(replace(saved.plan, settings=settings), split, replace(saved, state=state))


def _planned(
    data: TrainingData, folder: RunFolder, given: TrainOptions, dist: DistributedContext
) -> _Start:
    if folder.settings.exists():
        logger.info("%s has no checkpoint yet, so it starts from the beginning.", folder.path)
        given = given.over(TrainOptions.from_file(folder.settings))
    source = load_card(path) if (path := own_model(given)) else None
    model = source.architecture.model if source else given.model
    if model and not given.unlabelled and "unlabelled" in data.options:
        given = replace(given, unlabelled=MODELS[model].unlabelled)
    dataset, given = read_like(source, data, given)
    if given.init:
        source = source or load_card(first_model(given, dataset.task))
        warn_of_forgotten_options(source, given, dataset.classes)
    split = new_split(dataset, given, source)
    training, given = split.training, split.options
    hardware = Hardware(dist.device.type == "cuda", dist.world_size)
    plan, reasons = measured_plan(split, hardware, given, source)
    warn_of_unlearnt_keypoints(plan.card, training, given)
    is_fitted = MODELS[plan.card.architecture.model].is_fitted
    if not is_fitted and (
        repeated := int((rare_class_repeats(training.class_presence()) > 1).sum())
    ):
        logger.info("The %d images that show rare classes are drawn more often.", repeated)
    logger.info(
        "It will train %s on %s, for up to %s. The plan, with a reason for each choice:\n%s",
        *(plan.card.architecture.model, dist.device, budget_in_words(plan.settings)),
        "\n".join(reasons),
    )
    card = replace(split.recorded_in(plan.card, source), reading=_portable_reading(given, training))
    return _Start(replace(plan, card=card), split, None, reasons)


def _portable_reading(given: TrainOptions, training: Dataset) -> dict[str, Any]:
    """The reading options, in a form that holds on another machine."""
    options = {option.name: getattr(given, option.name) for option in fields(ReadOptions)}
    options["masks"] = None  # Other data has other masks.
    options["channels"] = training.channels and list(training.channels)
    if given.classes:  # may be a file
        options["classes"] = given_classes(list(given.classes)).names
    return {name: value for name, value in options.items() if value is not None}


def _first_network(plan: Plan) -> Network:
    card, settings = plan.card, plan.settings
    pretrained = None
    if settings.backbone_weights not in (None, "none"):
        pretrained = pretrained_state(card.architecture.backbone.name, settings.backbone_weights)
    network = build_network(card.architecture, len(card.classes), pretrained, plan.recipe.seed)
    has_dinov2 = False
    if settings.init:
        source_card, source = load_model(first_model(settings, card.task), quick=True)
        carry_over(source, source_card, network, card)
        has_dinov2 = bool(source_card.architecture.dinov2)
    if card.architecture.dinov2 and not has_dinov2:
        cast(FrozenDinov2, network.dinov2).load_published()
    return network


def _assemble(
    start: _Start, folder: RunFolder, dist: DistributedContext, started: float, stack: ExitStack
) -> Trainer:
    """Build the trainer from a run's parts. `stack` closes those that hold on to something."""
    plan, training, saved = start.plan, start.split.training, start.saved
    asked = plan.settings.precision
    precision = getattr(torch, asked) if asked else training_precision(dist.device)

    def first_state() -> dict[str, torch.Tensor]:
        return dist.run_on_main(
            lambda: TrainStep(_first_network(plan), plan.recipe, torch.device("cpu")).state_dict()
        )

    if saved or dist.world_size > 1:
        network = build_network(plan.card.architecture, len(plan.card.classes))
        train_step = TrainStep(network, plan.recipe, dist.device, precision)
        train_step.load_state_dict(saved.tensors if saved else first_state())
        if saved:
            saved.tensors.clear()
    else:
        train_step = TrainStep(_first_network(plan), plan.recipe, dist.device, precision)

    memory = stack.enter_context(closing(MemoryManager(train_step, dist, plan, training)))
    plan = memory.fit(plan, saved.batching if saved else None)
    loader = stack.enter_context(closing(Loader(training, plan, dist)))
    loader.images.reset(memory.cache_bytes)
    if plan.card.architecture.dinov2:
        encoder = cast(FrozenDinov2, train_step.network.dinov2)
        loader.features = FeatureCache(encoder, loader.images, memory.feature_bytes)
    budget = Budget.of(plan.settings, len(training), plan.recipe.batch_size)
    step_pixels = plan.recipe.batch_size * loader.sampler.typical_pixels()
    state = saved.state if saved else TrainerState()
    dist.run_on_main(lambda: folder.write_settings(plan.settings))
    validation = Validation(
        start.split.validating, plan.card, budget, dist, step_pixels, plan.settings.group_by
    )
    reporter = None
    if dist.is_main:
        reporter = stack.enter_context(closing(Reporter(folder, plan, start.reasons, validation)))
        reporter.rewind(state)
    roles, has_points = start.split.by_role.items(), bool(plan.card.skeleton)
    data = saved.data if saved else {role: digests(d, has_points) for role, d in roles}
    parts = train_step, loader, memory, validation, folder, reporter
    return Trainer(plan, state, *parts, data, first_state, started - state.seconds)
