"""From the user's options to a running loop: read the data, plan or resume, fit, train."""

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import torch

from maskwright.core import events
from maskwright.core.errors import MaskwrightError
from maskwright.core.read_options import ReadOptions
from maskwright.core.train_options import TrainOptions
from maskwright.datasets import Dataset, hold_out, read_checked
from maskwright.datasets.files.class_lists import given_classes
from maskwright.models.backbones.pretrained import pretrained_state
from maskwright.models.model_file import load_card, load_model
from maskwright.models.network import Network
from maskwright.models.registry import build_network
from maskwright.ops import using_kernel_choices
from maskwright.runtime.devices import training_precision
from maskwright.training.data.loader import Loader
from maskwright.training.data.sampler import rare_class_repeats
from maskwright.training.distributed.context import DistributedContext
from maskwright.training.engine.budget import Budget, TrainerState
from maskwright.training.engine.train_step import TrainStep
from maskwright.training.engine.trainer import Trainer
from maskwright.training.engine.validation import Validation
from maskwright.training.engine.windows import portions_of
from maskwright.training.memory.fitting import Memory
from maskwright.training.planning.plan import Hardware, Plan, make_plan
from maskwright.training.planning.profile import profile_of
from maskwright.training.run.finetuning import carry_over, first_model
from maskwright.training.run.reporting import Reporter
from maskwright.training.run.resuming import digests, require_same_data, resumed_settings
from maskwright.training.run.run_folder import Checkpoint, RunFolder
from maskwright.training.run.tensorboard_logger import TensorBoardLogger, require_tensorboard

logger = logging.getLogger(__name__)
Reader = Callable[[TrainOptions, float | None], Dataset]
"""Reads the training data, decoding images for at most so many seconds."""
_USUAL_FRACTION, _MOST_HELD_OUT = 0.1, 500


@dataclass
class _Start:
    """What the first process works out for all."""

    plan: Plan
    training: Dataset
    validating: Dataset
    saved: Checkpoint | None
    reasons: Sequence[str] = ()
    """Those of a new plan."""

    @property
    def parts(self) -> dict[str, Dataset]:
        return {"training": self.training, "validation": self.validating}


def run_session(
    read: Reader,
    out: Path,
    given: TrainOptions,
    resume: bool,
    team: DistributedContext,
    started: float,
    cancel: threading.Event,
) -> None:
    if given.tensorboard:
        require_tensorboard()
    folder = RunFolder(out)
    with ExitStack() as stack:

        def begin() -> _Start:
            stack.enter_context(folder.claimed(resume))
            return _decide(read, folder, given, team)

        start = team.from_leader(begin)
        stack.enter_context(using_kernel_choices(start.saved.kernels if start.saved else {}))
        loop = _assemble(start, folder, team, started)
        stack.enter_context(closing(loop.loader))
        if loop.board:
            stack.enter_context(closing(loop.board))
        events.send(events.Planned(loop.plan.settings.given(), *map(len, start.parts.values())))
        loop.run(cancel)
    tally = loop.tally
    summary = f"Done at step {tally.step}. The model is {folder.model}"
    if tally.best_score is not None:
        summary += f", from step {tally.best_step}: validation {tally.score_name} "
        summary += f"{tally.best_score:.1f}"
    logger.info("%s.", summary)
    events.send(events.RunEnded(tally.step, tally.best_score, f"{summary}."))
    if loop.reporter and loop.reporter.has_written:
        logger.info("Open %s in a browser to see how it does.", folder.report)


def _decide(
    read: Reader, folder: RunFolder, given: TrainOptions, team: DistributedContext
) -> _Start:
    if saved := folder.load():
        settings = resumed_settings(given, saved.plan)
        training, validating, _ = _split(read, settings)
        start = _Start(replace(saved.plan, settings=settings), training, validating, saved)
        require_same_data(start.parts, saved.data)
        if list(training.classes) != saved.plan.card.classes:
            raise MaskwrightError(
                f"The classes were {saved.plan.card.classes} when this run began, and are now "
                f"{list(training.classes)}. Start a new run from this one with --init."
            )
        if saved.plan.recipe.batch_size < team.size:
            raise MaskwrightError(
                f"This run's batches of {saved.plan.recipe.batch_size} can't be shared among "
                f"{team.size} devices. Lower --devices."
            )
        budgets = [(s.minutes, s.steps, s.epochs) for s in (settings, saved.plan.settings)]
        portions = len(portions_of(validating, saved.plan.card))
        judged_among = saved.tally.validation_portions or len(validating)
        affords_others = budgets[0] != budgets[1] and saved.tally.validation_images < portions
        if affords_others or judged_among != portions:
            # Scores on other validation images, or on other parts of them, don't compare.
            saved.tally.validation_images, saved.tally.validation_seconds = 0, 0.0
            saved.tally.best_score = None
        logger.info("Resuming %s after step %d.", folder.path, saved.tally.step)
        return start

    if folder.settings.exists():
        logger.info("%s has no checkpoint yet, so it starts from the beginning.", folder.path)
        given = given.over(TrainOptions.from_file(folder.settings))
    training, validating, given = _split(read, given)
    source = load_card(first_model(given, training.task)) if given.init else None
    hardware = Hardware(team.device.type == "cuda", team.size)
    plan, reasons = make_plan(profile_of(training), hardware, given, source)
    if repeated := int((rare_class_repeats(training.class_presence()) > 1).sum()):
        logger.info("The %d images that show rare classes are drawn more often.", repeated)
    logger.info("The plan, on %s:\n%s", team.device, "\n".join(reasons))
    seen = sorted({*training.fingerprints.tolist(), *(source.trained_on if source else ())})
    card = replace(plan.card, trained_on=seen, reading=_portable_reading(given, training))
    return _Start(replace(plan, card=card), training, validating, None, reasons)


def _portable_reading(given: TrainOptions, training: Dataset) -> dict[str, Any]:
    """The reading options, in a form that holds on another machine."""
    options = {option.name: getattr(given, option.name) for option in fields(ReadOptions)}
    options["channels"] = training.channels and list(training.channels)
    if given.classes:  # may be a file
        options["classes"] = given_classes(list(given.classes)).names
    return {name: value for name, value in options.items() if value is not None}


def _split(read: Reader, options: TrainOptions) -> tuple[Dataset, Dataset, TrainOptions]:
    """The training and validation images, and the options with the split as decided."""
    decode_seconds = 6 * options.minutes if options.minutes else None
    dataset = read(options, decode_seconds)
    training = dataset.split(dataset.splits[0])
    if options.val_fraction == 0:
        validating, origin = training[:0], "validation is off"
    elif options.val:
        other = read_checked([Path(options.val)], options, decode_seconds=decode_seconds)
        if (other.task == "label_maps") != (dataset.task == "label_maps"):
            raise MaskwrightError(f"--val {options.val} doesn't hold the same kind of labels.")
        validating = other.split("val") if "val" in other.splits else other
        validating, origin = validating.with_classes(training.classes), f"from {options.val}"
    elif options.val_fraction is None and "val" in dataset.splits[1:]:
        validating, origin = dataset.split("val"), "the dataset's own split"
    else:
        fraction = options.val_fraction or min(_USUAL_FRACTION, _MOST_HELD_OUT / len(training))
        training, validating = hold_out(training, fraction, options.seed or 0)
        options, origin = replace(options, val_fraction=fraction), "held out, class by class"
    if "val" in dataset.splits[1:] and (options.val or options.val_fraction is not None):
        origin += "; the dataset's own val split is not trained on"
    logger.info(
        "Training on %d images, validating on %d (%s).", len(training), len(validating), origin
    )
    return training, validating, options


def _first_network(plan: Plan) -> Network:
    card, settings = plan.card, plan.settings
    pretrained = None
    if settings.backbone_weights not in (None, "none"):
        pretrained = pretrained_state(card.architecture.backbone.name, settings.backbone_weights)
    network = build_network(card.architecture, len(card.classes), pretrained, plan.recipe.seed)
    if settings.init:
        source_card, source = load_model(first_model(settings, card.task))
        carry_over(source, source_card.classes, network, card.classes)
    return network


def _assemble(
    start: _Start, folder: RunFolder, team: DistributedContext, started: float
) -> Trainer:
    plan, training, saved = start.plan, start.training, start.saved
    asked = plan.settings.precision
    precision = getattr(torch, asked) if asked else training_precision(team.device)

    def first_state() -> dict[str, torch.Tensor]:
        return team.from_leader(
            lambda: TrainStep(_first_network(plan), plan.recipe, torch.device("cpu")).state()
        )

    if saved or team.size > 1:
        network = build_network(plan.card.architecture, len(plan.card.classes))
        learner = TrainStep(network, plan.recipe, team.device, precision)
        learner.restore(saved.tensors if saved else first_state())
        if saved:
            saved.tensors.clear()
    else:
        learner = TrainStep(_first_network(plan), plan.recipe, team.device, precision)

    memory = Memory(learner, team, plan, training)
    plan = memory.fit(plan, saved.pieces if saved else None)
    loader = Loader(training, plan, team)
    loader.images.reset(memory.cache_bytes)
    budget = Budget.of(plan.settings, len(training), plan.recipe.batch_size)
    step_pixels = plan.recipe.batch_size * loader.sampler.typical_pixels()
    tally = saved.tally if saved else TrainerState()
    team.from_leader(lambda: folder.write_settings(plan.settings))
    team.from_leader(lambda: folder.rewind_log(tally.metrics_bytes))
    validation = Validation(start.validating, plan.card, budget, team, step_pixels)
    reporter = board = None
    if team.leads:
        reporter = Reporter(folder, plan, start.reasons, validation)
        board = (
            TensorBoardLogger(folder.tensorboard, tally.step) if plan.settings.tensorboard else None
        )
    return Trainer(
        plan=plan,
        budget=budget,
        tally=tally,
        learner=learner,
        loader=loader,
        memory=memory,
        validation=validation,
        team=team,
        folder=folder,
        reporter=reporter,
        board=board,
        data=saved.data if saved else {role: digests(part) for role, part in start.parts.items()},
        first_state=first_state,
        started=started - tally.seconds,
    )
