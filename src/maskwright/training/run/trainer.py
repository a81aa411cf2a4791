"""The training loop. It knows no task, and every rank runs the same one."""

import copy
import logging
import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta

import torch

from maskwright.core import events
from maskwright.core.errors import CancelledError, MaskwrightError
from maskwright.evaluation.review import Review
from maskwright.inference.predictor import Predictor
from maskwright.metrics import Scores
from maskwright.models.model_file import ModelCard, load_model, save_model
from maskwright.models.network import Network
from maskwright.ops import kernel_choices
from maskwright.planning.plan import Plan
from maskwright.runtime.devices import is_out_of_memory
from maskwright.training.data.loader import Loader, LocalBatch
from maskwright.training.distributed.context import DistributedError
from maskwright.training.engine.budget import TrainerState, in_words, lr_schedule, peak_lr
from maskwright.training.engine.guards import reporting_stalls
from maskwright.training.engine.train_step import TrainStep
from maskwright.training.engine.validation import Validation
from maskwright.training.memory.fitting import MemoryManager
from maskwright.training.run.reporting import Reporter
from maskwright.training.run.resuming import catch_up_with_model
from maskwright.training.run.run_folder import Checkpoint, RunFolder
from maskwright.training.run.trials.passes import trial_steps

logger = logging.getLogger(__name__)
_CHECKPOINT_SECONDS = 120
_EXPLOSION = 100
"""A loss this many times the lowest so far, and above this, is as useless as an infinite one."""
_MOST_RECENT_SKIPS, _MOST_ROLLBACKS = 3.5, 3
_CHANCE, _MOST_CHANCE = 10, 2
"""In points: by how much the scores of equal models differ on one object, and at most. A label
map counts as 50 objects."""
_NORM_IMAGES = 32
_SAM_TRIAL_SECONDS = 25
_STEPS_BETWEEN_RETRIES = 200
_STEPS_TO_FORECAST = 8, 150
"""On a CPU; and on a GPU, whose first step on each shape of canvas is many times slower."""
_WORTH_A_FORECAST_SECONDS = 120


@dataclass
class Trainer:
    """The training loop: it takes steps until the budget is spent.

    It validates, checkpoints, keeps the best model, skips a step with a non-finite loss, and rolls
    back a run that diverges.
    """

    plan: Plan
    state: TrainerState
    train_step: TrainStep
    loader: Loader
    memory: MemoryManager
    validation: Validation
    folder: RunFolder
    reporter: Reporter | None
    data: dict[str, list[int]]
    first_state: Callable[[], dict[str, torch.Tensor]]
    """Makes the state of step 0 again."""
    started: float
    """When the run would have begun, by `time.monotonic`, had it never been stopped."""

    def __post_init__(self) -> None:
        self.budget, self.dist = self.validation.budget, self.validation.dist
        self._saved_at, self._saving_seconds = self.state.seconds, 0.0
        self._failed_step = -math.inf
        self._saved_step, self._steps_taken = self.state.step, 0

    def run(self, is_stopped: Callable[[], bool]) -> None:
        """Train until the budget is spent. If it is stopped first, save a checkpoint and raise."""
        try:
            while not self._is_over(is_stopped()):
                with self._watchdog(f"Step {self.state.step + 1}"):
                    self._take_step()
            with self._watchdog("The last validation"):
                self._finish()
        except DistributedError:
            if self.dist.is_main and self.state.step > self._saved_step:
                self._write_checkpoint()
            raise
        finally:
            events.send(events.Progress("Training", 1, 1))

    def note_sam_trial(self) -> None:
        """Record in the checkpoint that SAM lost its trial, so that resuming doesn't try it
        again."""
        self.state.sam_trial_step = self.state.step
        self._write_checkpoint()
        self.folder.previous.unlink(missing_ok=True)

    def _progress(self, ahead: float = 0.0) -> float:
        reserve = self.validation.seconds(self.state) + 2 * self._saving_seconds + 1
        if self.train_step.has_batch_norm:
            reserve += self._norm_steps() * self.state.step_seconds / 3
        # The estimates come from the first steps, which may be far slower than the rest.
        reserve = min(reserve, 0.15 * self.budget.seconds)
        if self.plan.settings.max_miss_rate:  # for which every held-out image is scored
            steps = len(self.validation.portions) * self.validation.steps_an_image
            reserve += min(steps * self.state.step_seconds, 0.2 * self.budget.seconds)
        reserve += trial_steps(self.plan, self.validation, self.state) * self.state.step_seconds
        if self.plan.recipe.tries_sam:
            reserve += min(_SAM_TRIAL_SECONDS, 0.1 * self.budget.seconds)
        return self.budget.progress(self.state, reserve, ahead)

    def _watchdog(self, what: str) -> AbstractContextManager[None]:
        usual = 20 * self.state.step_seconds + 3 * self.validation.seconds(self.state)
        return reporting_stalls(what, max(usual, 300))

    def _is_spent(self) -> bool:
        return self._progress(ahead=0.5) >= 1

    def _is_over(self, asked_to_stop: bool) -> bool:
        """Whether the budget is spent. On a request to stop or a lack of memory, every rank saves
        and raises."""
        if self._is_spent():
            return True
        reason = "on request" if asked_to_stop else ""
        if not reason and not self._make_room():
            reason = "because too little memory is free for another step"
        if reason := max(self.dist.all_gather(reason)):
            self._save()
            if self.reporter:
                self.reporter.write(self.state, "Training was stopped")
            raise (CancelledError if reason == "on request" else MaskwrightError)(
                f"Stopped after step {self.state.step} {reason}. The run is saved in "
                f"{self.folder.path}; go on with --resume."
            )
        return False

    def _make_room(self) -> bool:
        if self.memory.is_short():
            self.loader.forget()
        while self.memory.is_short():
            if not self.memory.shrink():
                return False
        return True

    def _take_step(self) -> None:
        state, began = self.state, self._clock()
        # The first step compiles kernels, and its time would use up the warm-up.
        if is_early := state.step <= 1:
            state.first_step_began = began
        progress = (state.step + 0.5) / self.budget.steps if is_early else self._progress(ahead=0.5)
        lr = peak_lr(self.plan.recipe.lr, state) * lr_schedule(progress)
        asked_at = time.perf_counter()
        local = self.loader.batch_of(state.step)
        waited = time.perf_counter() - asked_at
        parts = self.dist.all_gather(self._gradients(local))
        losses = {name: sum(p.get(name, 0) for p in parts) for name in max(parts, key=len)}
        norm = self._reduced_gradient_norm(sum(losses.values())) if losses else None
        seconds = self._clock() - began
        if norm is not None:
            self._validate_or_save()  # only now are the last step's weights known to be sound
            self.train_step.update(lr, norm, state.step + 1)

        state.step += 1
        # The first step is slow, with kernels to compile, and is forgotten at the second.
        weight = max(1 / max(state.step - 1, 1), 0.05)
        state.step_seconds += weight * (seconds - state.step_seconds)
        state.recent_skips *= 0.95
        if norm is not None:
            self._log_step(losses, lr, weight, waited)
        elif losses:
            self._skip(local, sum(losses.values()))
        else:  # none of its images could be read, as the loader has said
            self._log(skipped=local.names)
        if self.reporter:
            self.reporter.after_step(local.views, self.state)
        self._steps_taken += 1
        is_due = self._steps_taken == _STEPS_TO_FORECAST[self.dist.device.type == "cuda"]
        if is_due and self.budget.steps < math.inf:
            self._forecast()

    def _forecast(self) -> None:
        left = self.budget.seconds_left(self.state)
        if left > _WORTH_A_FORECAST_SECONDS:
            end = datetime.now() + timedelta(seconds=left)
            when = f"{end:%H:%M}" if end.date() == date.today() else f"{end:%H:%M on %A %d %B}"
            logger.info("At this pace, training ends in %s, at about %s.", in_words(left), when)

    def _reduced_gradient_norm(self, loss: float) -> torch.Tensor | None:
        """All-reduce the gradients, and return their norm. None if the step must not be taken."""
        if not loss < _EXPLOSION * max(self.state.lowest_loss or math.inf, 1):
            return None
        self.dist.all_reduce_gradients(self.train_step.trainable.values())
        norm = self.train_step.gradient_norm()
        return norm if norm.isfinite() else None

    def _log_step(self, losses: dict[str, float], lr: float, weight: float, waited: float) -> None:
        state, step, loss = self.state, self.state.step, sum(losses.values())
        state.loss = loss if state.loss is None else state.loss + weight * (loss - state.loss)
        state.lowest_loss = min(state.loss, state.lowest_loss or math.inf)
        parts = {f"{name}_loss": value for name, value in losses.items()}
        self._log(loss=loss, **parts, lr=lr, waiting_seconds=round(waited, 4))
        score = "" if state.score is None else f"  val {state.score_name} {state.score:.1f}"
        note = f"step {step}  loss {state.loss:.3f}  lr {lr:.1e}{score}"
        done, left = min(self._progress(), 0.999), self.budget.seconds_left(state)
        events.send(events.StepTaken("Training", done, 1, note, left, step=step, loss=state.loss))

    def _gradients(self, local: LocalBatch) -> dict[str, float]:
        while True:
            try:
                return self.train_step.gradients(local, self.memory.batching.micro_batch)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if not self.memory.shrink():
                    raise MaskwrightError(
                        f"Step {self.state.step + 1} doesn't fit in the device's memory even in "
                        "the smallest micro-batches. Free some and go on with --resume, or start "
                        "again with a smaller --crop."
                    ) from None

    def _skip(self, local: LocalBatch, loss: float) -> None:
        logger.warning(
            "Step %d is skipped, as its loss (%.3g) or its gradient is out of all bounds. "
            "Its images: %s",
            *(self.state.step, loss, ", ".join(local.names)),
        )
        self._log(skipped=local.names)
        self.state.recent_skips += 1
        # At the very end there are no more steps to tell bad luck from broken weights.
        suspect = self.state.loss is None or self.state.recent_skips > 1.5
        if self.state.recent_skips > _MOST_RECENT_SKIPS or (suspect and self._is_spent()):
            self._roll_back()

    def _roll_back(self) -> None:
        """Go back to the last checkpoint, or else to the start, and go on at a lower learning
        rate."""
        rollbacks = self.state.rollbacks + 1
        if rollbacks > _MOST_ROLLBACKS:
            raise MaskwrightError(
                "Training diverges even at a learning rate of "
                f"{peak_lr(self.plan.recipe.lr, self.state):g}. Look at the images named "
                "above and at --backbone-weights, and start again."
            )
        saved = self.dist.run_on_main(self.folder.load)
        self.train_step.load_state_dict(saved.tensors if saved else self.first_state())
        earlier = saved.state if saved else TrainerState()
        self.state = replace(earlier, rollbacks=rollbacks, recent_skips=0)
        self.state = self.dist.run_on_main(lambda: catch_up_with_model(self.state, self.folder))
        self._saved_step = self.state.step
        if self.reporter:
            self.reporter.rewind(self.state)
        self._clock()
        back = self.state.step, peak_lr(self.plan.recipe.lr, self.state)
        logger.warning("Training has diverged. It goes back to step %d, with --lr %g.", *back)

    def _validate_or_save(self) -> None:
        """Validate and save, if it is time to."""
        state, every = self.state, self.plan.settings.checkpoint_steps
        pause = max(_CHECKPOINT_SECONDS, 30 * self._saving_seconds)
        due = state.step % every == 0 if every else state.seconds - self._saved_at > pause
        may_retry = state.step - self._failed_step >= _STEPS_BETWEEN_RETRIES
        if may_retry and self.validation.is_due(state, self._progress()):
            self._save(validate=True)
        elif due and state.step > self._saved_step:
            self._save()

    def _finish(self) -> None:
        self.train_step.capture(False)
        if len(self.validation.dataset) and not self.validation.images(self.state):
            logger.info("There is no time to validate on images this large; `eval` can, later.")
        self._save(validate=self.state.validated_step < self.state.step)
        self.dist.run_on_main(lambda: self.folder.previous.unlink(missing_ok=True))
        if self.reporter:
            self.reporter.write(self.state, "Training has ended")

    def _save(self, *, validate: bool = False) -> None:
        """Write the checkpoint; and the model, unless a better one has been seen."""
        state = self.state
        validate = validate and self.validation.images(state) > 0
        # Weights that were validated give way only to others that were, and did as well.
        keep_model = not state.best_step and state.step > state.validated_step
        if self.train_step.has_batch_norm and (validate or keep_model):
            parts = map(self.loader.batch_of, range(state.step, state.step + self._norm_steps()))
            self.train_step.update_ema_batch_norm(parts, self.memory.batching.micro_batch)
        judged = self._validate() if validate else None
        if judged:
            keep_model = self._note_if_best(*judged)

        def write() -> None:
            if keep_model:
                self._write_model(judged)
            self._write_checkpoint()

        began = self._clock()
        self.dist.run_on_main(write)
        self._saved_at, self._saved_step = self._clock(), state.step
        self._saving_seconds = self._saved_at - began

    def _validate(self) -> tuple[Review, Scores] | None:
        """Score the EMA weights. None if no validation image could be read, or scored in time."""
        state, began = self.state, self._clock()
        review = self._review(self.plan.card, self.train_step.ema)
        scores = review.with_interval(review.scores(), self.validation.groups)
        if not scores.images or (self.validation.unreadable and not scores.overall):
            self._failed_step = state.step
            return None
        state.validated_step, state.validation_seconds = state.step, self._clock() - began
        self._log(**{f"val_{name}": value for name, value in scores.overall.items()})
        state.score_name, state.score = scores.headline, scores.overall.get(scores.headline)
        events.send(events.Validated(state.step, scores.overall, scores.headline))
        return review, scores

    def _review(self, card: ModelCard, network: Network) -> Review:
        return self.validation.review(Predictor(card, network, self.dist.device), self.state)

    def _note_if_best(self, review: Review, scores: Scores) -> bool:
        """Record the latest weights as the best if their score is within chance of the highest, and
        return whether it is.

        On a few images an early model often leads by luck, and then does worse on new ones.
        """
        state = self.state
        is_partial = scores.images != state.validation_images
        if state.best_step and (is_partial or state.best_images or state.best_score is None):
            saved = self._saved_models_scores()
            state.best_score = saved.overall.get(saved.headline)
            state.best_interval, state.top_score = str(saved.interval or ""), 0.0
        state.best_images = scores.images if is_partial else 0
        chance = min(_CHANCE / math.sqrt(review.objects() or 50 * scores.images), _MOST_CHANCE)
        state.top_score = max(state.top_score, state.best_score or 0, state.score or 0)
        if state.best_step and (state.score or 0) < state.top_score - chance:
            return False
        state.best_score, state.best_interval = state.score, str(scores.interval or "")
        state.best_step = state.step
        return True

    def _saved_models_scores(self) -> Scores:
        """Score the saved model on the images that validate now, which may not be those that chose
        it."""
        weights = self.dist.run_on_main(
            lambda: load_model(self.folder.model, quick=True)[1].state_dict()
        )
        network = copy.deepcopy(self.train_step.ema)
        network.load_state_dict(weights)
        review = self._review(self.plan.card, network)
        return review.with_interval(review.scores(), self.validation.groups)

    def _write_model(self, judged: tuple[Review, Scores] | None) -> None:
        """Save the EMA weights as the model, with the best threshold from their validation if there
        was one."""
        state = self.state
        card = replace(self.plan.card, validated_step=state.step if judged else 0)
        state.threshold_objects = 0
        if judged and (threshold := judged[0].best_threshold()):
            # A few windows show too little of the background to warrant a lower one.
            portions = len(self.validation.portions)
            in_part = len(self.validation.dataset) < portions > judged[1].images
            card = replace(card, min_score=max(threshold, card.min_score * in_part))
            state.threshold_objects = judged[0].objects()
        state.best_recall = judged[0].recall(card.min_score) if judged else None
        save_model(self.folder.model, card, self.train_step.ema)
        if self.reporter:
            self.reporter.describe(state.step, judged, card.min_score)

    def _write_checkpoint(self) -> None:
        run = self.plan, self.state, self.memory.planned, self.data
        self.folder.save(Checkpoint(*run, kernel_choices(), self.train_step.state_dict()))

    def _norm_steps(self) -> int:
        """How many batches the statistics of batch norm are measured on."""
        wanted = math.ceil(_NORM_IMAGES / self.plan.recipe.batch_size)
        return min(wanted, self.state.step // 4 + 1)

    def _log(self, **values: object) -> None:
        if self.reporter:
            self.reporter.log(self.state, values)

    def _clock(self) -> float:
        """Update and return the seconds spent so far, as the highest of all processes' clocks."""
        self.state.seconds = max(self.dist.all_gather(time.monotonic() - self.started))
        return self.state.seconds
