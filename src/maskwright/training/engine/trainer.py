"""The training loop. It knows no task, and every process of a team runs the same one."""

import logging
import math
import threading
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
from maskwright.models.model_file import save_model
from maskwright.ops import kernel_choices
from maskwright.training.data.loader import Loader, LocalBatch
from maskwright.training.distributed.context import DistributedContext, DistributedError
from maskwright.training.engine.budget import Budget, TrainerState, in_words, peak_rate, rate_share
from maskwright.training.engine.guards import reporting_stalls, stop_requests
from maskwright.training.engine.train_step import TrainStep
from maskwright.training.engine.validation import Validation
from maskwright.training.memory.fitting import Memory
from maskwright.training.planning.plan import Plan
from maskwright.training.run.reporting import Reporter
from maskwright.training.run.run_folder import Checkpoint, RunFolder
from maskwright.training.run.tensorboard_logger import TensorBoardLogger

logger = logging.getLogger(__name__)
_CHECKPOINT_SECONDS = 120
_EXPLOSION = 100
"""A loss this many times the lowest so far, and above this, is as useless as an infinite one."""
_MOST_RECENT_SKIPS, _MOST_SETBACKS = 3.5, 3
_NORM_IMAGES = 32
_STEPS_TO_FORECAST, _WORTH_A_FORECAST_SECONDS = 8, 120


@dataclass(kw_only=True)
class Trainer:
    plan: Plan
    budget: Budget
    tally: TrainerState
    learner: TrainStep
    loader: Loader
    memory: Memory
    validation: Validation
    team: DistributedContext
    folder: RunFolder
    reporter: Reporter | None
    board: TensorBoardLogger | None
    data: dict[str, list[int]]
    first_state: Callable[[], dict[str, torch.Tensor]]
    """Makes the state of step 0 again."""
    started: float
    """When the run would have begun, by `time.monotonic`, had it never been stopped."""

    def __post_init__(self) -> None:
        self._saved_at, self._saving_seconds = self.tally.seconds, 0.0
        self._saved_step, self._steps_taken = self.tally.step, 0

    def run(self, cancel: threading.Event) -> None:
        """Train until the budget is spent; or save and raise, on a signal or on `cancel`."""
        try:
            with stop_requests() as stop:
                while not self._is_over(stop.is_set() or cancel.is_set()):
                    with self._watched(f"Step {self.tally.step + 1}"):
                        self._take_step()
                with self._watched("The last validation"):
                    self._finish()
        except torch.OutOfMemoryError:
            raise MaskwrightError(
                f"{self.team.device} ran out of memory between steps. Free some, or set a lower "
                "--memory-limit, and go on with --resume."
            ) from None
        except DistributedError:
            if self.team.leads and self.tally.step > self._saved_step:
                self._write_checkpoint()
            raise
        finally:
            events.send(events.Progress("Training", 1, 1))

    def _progress(self, ahead: float = 0.0) -> float:
        reserve = self.validation.seconds(self.tally) + 2 * self._saving_seconds + 1
        if self.learner.has_live_norm:
            reserve += self._norm_steps() * self.tally.step_seconds / 3
        # The estimates come from the first steps, which may be far slower than the rest.
        return self.budget.progress(self.tally, min(reserve, 0.15 * self.budget.seconds), ahead)

    def _watched(self, what: str) -> AbstractContextManager[None]:
        usual = 20 * self.tally.step_seconds + 3 * self.validation.seconds(self.tally)
        return reporting_stalls(what, max(usual, 300))

    def _is_spent(self) -> bool:
        return self._progress(ahead=0.5) >= 1

    def _is_over(self, asked_to_stop: bool) -> bool:
        """Every process gets the same answer, or the same error."""
        if self._is_spent():
            return True
        reason = "on request" if asked_to_stop else ""
        if not reason and not self._make_room():
            reason = "because too little memory is free for another step"
        if reason := max(self.team.gathered(reason)):
            self._save()
            if self.reporter:
                self.reporter.write(self.tally, "Training was stopped")
            raise (CancelledError if reason == "on request" else MaskwrightError)(
                f"Stopped after step {self.tally.step} {reason}. The run is saved in "
                f"{self.folder.path}; go on with --resume."
            )
        return False

    def _make_room(self) -> bool:
        if self.memory.is_short():
            self.loader.images.reset(0)
        while self.memory.is_short():
            if not self.memory.shrink():
                return False
        return True

    def _take_step(self) -> None:
        tally, began = self.tally, self._clock()
        if not tally.step:
            tally.first_step_began = began
        rate = peak_rate(self.plan.recipe.rate, tally) * rate_share(self._progress(ahead=0.5))
        asked_at = time.perf_counter()
        share = self.loader.batch_of(tally.step)
        waited = time.perf_counter() - asked_at
        parts = self.team.gathered(self._gradients(share))
        losses = {name: sum(p.get(name, 0) for p in parts) for name in max(parts, key=len)}
        norm = self._summed_gradient_norm(sum(losses.values())) if losses else None
        seconds = self._clock() - began
        if norm is not None:
            self._keep_house()  # only now are the last step's weights known to be sound
            self.learner.update(rate, norm, tally.step + 1)

        tally.step += 1
        # The first step is slow, with kernels to compile, and is forgotten at the second.
        weight = max(1 / max(tally.step - 1, 1), 0.05)
        tally.step_seconds += weight * (seconds - tally.step_seconds)
        tally.recent_skips *= 0.95
        if norm is not None:
            self._report(losses, rate, weight, waited)
        elif losses:
            self._skip(share, sum(losses.values()))
        else:  # none of its images could be read, as the loader has said
            self._log(skipped=share.names)
        if self.reporter:
            self.reporter.after_step(share.views, self.tally)
        self._steps_taken += 1
        if self._steps_taken == _STEPS_TO_FORECAST and self.budget.steps < math.inf:
            self._forecast()

    def _forecast(self) -> None:
        left = self.budget.seconds_left(self.tally)
        if left > _WORTH_A_FORECAST_SECONDS:
            end = datetime.now() + timedelta(seconds=left)
            when = f"{end:%H:%M}" if end.date() == date.today() else f"{end:%H:%M on %A %d %B}"
            logger.info("At this pace, training ends in %s, at about %s.", in_words(left), when)

    def _summed_gradient_norm(self, loss: float) -> torch.Tensor | None:
        """Add up the team's gradients. None if the step must not be taken."""
        if not loss < _EXPLOSION * max(self.tally.lowest_loss or math.inf, 1):
            return None
        self.team.sum_gradients(self.learner.trainable.values())
        norm = self.learner.gradient_norm()
        return norm if norm.isfinite() else None

    def _report(self, losses: dict[str, float], rate: float, weight: float, waited: float) -> None:
        tally, loss = self.tally, sum(losses.values())
        tally.loss = loss if tally.loss is None else tally.loss + weight * (loss - tally.loss)
        tally.lowest_loss = min(tally.loss, tally.lowest_loss or math.inf)
        parts = {f"{name}_loss": value for name, value in losses.items()}
        self._log(loss=loss, **parts, lr=rate, waiting_seconds=round(waited, 4))
        score = "" if tally.score is None else f"  val {tally.score_name} {tally.score:.1f}"
        note = f"step {tally.step}  loss {tally.loss:.3f}  lr {rate:.1e}{score}"
        done, left = min(self._progress(), 0.999), self.budget.seconds_left(tally)
        events.send(
            events.StepTaken("Training", done, 1, note, left, step=tally.step, loss=tally.loss)
        )

    def _gradients(self, share: LocalBatch) -> dict[str, float]:
        while True:
            try:
                return self.learner.gradients(share, self.memory.pieces.micro_batch)
            except torch.OutOfMemoryError:
                if not self.memory.shrink():
                    raise MaskwrightError(
                        f"Step {self.tally.step + 1} doesn't fit in the device's memory even in "
                        "the smallest pieces. Free some and go on with --resume, or start again "
                        "with a smaller --crop."
                    ) from None

    def _skip(self, share: LocalBatch, loss: float) -> None:
        logger.warning(
            "Step %d is skipped, as its loss (%.3g) or its gradient is out of all bounds. "
            "Its images: %s",
            self.tally.step,
            loss,
            ", ".join(share.names),
        )
        self._log(skipped=share.names)
        self.tally.recent_skips += 1
        # At the very end there are no more steps to tell bad luck from broken weights.
        suspect = self.tally.loss is None or self.tally.recent_skips > 1.5
        if self.tally.recent_skips > _MOST_RECENT_SKIPS or (suspect and self._is_spent()):
            self._go_back()

    def _go_back(self) -> None:
        """To the last checkpoint, or else to the start, at a lower rate."""
        setbacks = self.tally.setbacks + 1
        if setbacks > _MOST_SETBACKS:
            raise MaskwrightError(
                "Training diverges even at a learning rate of "
                f"{peak_rate(self.plan.recipe.rate, self.tally):g}. Look at the images named "
                "above and at --backbone-weights, and start again."
            )
        saved = self.team.from_leader(self.folder.load)
        self.learner.restore(saved.tensors if saved else self.first_state())
        self.tally = replace(
            saved.tally if saved else TrainerState(), setbacks=setbacks, recent_skips=0
        )
        self._saved_step = self.tally.step
        self.team.from_leader(lambda: self.folder.rewind_log(self.tally.metrics_bytes))
        if self.board:
            self.board.rewind(self.tally.step)
        self._clock()
        logger.warning(
            "Training has diverged. It goes back to step %d, with a learning rate of %g.",
            self.tally.step,
            peak_rate(self.plan.recipe.rate, self.tally),
        )

    def _keep_house(self) -> None:
        """Validate and save, if it is time to."""
        tally, every = self.tally, self.plan.settings.checkpoint_steps
        pause = max(_CHECKPOINT_SECONDS, 30 * self._saving_seconds)
        due = tally.step % every == 0 if every else tally.seconds - self._saved_at > pause
        if self.validation.is_due(tally, self._progress()):
            self._save(validate=True)
        elif due and tally.step > self._saved_step:
            self._save()

    def _finish(self) -> None:
        if len(self.validation.dataset) and not self.validation.images(self.tally):
            logger.info("There is no time to validate on images this large; `eval` can, later.")
        self._save(validate=self.tally.validated_step < self.tally.step)
        self.team.from_leader(lambda: self.folder.previous.unlink(missing_ok=True))
        if self.reporter:
            self.reporter.write(self.tally, "Training has ended")

    def _save(self, *, validate: bool = False) -> None:
        """Write the checkpoint; and the model, unless a better one has been seen."""
        tally = self.tally
        validate = validate and self.validation.images(tally) > 0
        # Weights that have just been validated are in the file already, with their threshold.
        keep_model = tally.step > tally.validated_step and tally.best_score is None
        if self.learner.has_live_norm and (validate or keep_model):
            shares = map(self.loader.batch_of, range(tally.step, tally.step + self._norm_steps()))
            self.learner.measure_norms(shares, self.memory.pieces.micro_batch)
        judged = self._validate() if validate else None
        if judged:
            keep_model = self._note_if_best(judged[1])

        def write() -> None:
            if keep_model:
                self._write_model(judged)
            self._write_checkpoint()

        began = self._clock()
        self.team.from_leader(write)
        self._saved_at, self._saved_step = self._clock(), tally.step
        self._saving_seconds = self._saved_at - began

    def _validate(self) -> tuple[Review, Scores]:
        """Score the averaged weights."""
        tally, began = self.tally, self._clock()
        predictor = Predictor(self.plan.card, self.learner.average, self.team.device)
        review = self.validation.review(predictor, tally)
        scores = review.scores()
        tally.validated_step, tally.validation_seconds = tally.step, self._clock() - began
        self._log(**{f"val_{name}": value for name, value in scores.overall.items()})
        tally.score_name, tally.score = scores.headline, scores.overall.get(scores.headline)
        events.send(events.Validated(tally.step, scores.overall, scores.headline))
        return review, scores

    def _note_if_best(self, scores: Scores) -> bool:
        """Whether the latest score is the best so far."""
        tally = self.tally
        # A score on fewer images, when time ran out, says nothing against a longer training.
        comparable = scores.images == tally.validation_images
        if comparable and (tally.score or 0) < (tally.best_score or 0):
            return False
        tally.best_score, tally.best_step = tally.score if comparable else None, tally.step
        return True

    def _write_model(self, judged: tuple[Review, Scores] | None) -> None:
        """A threshold goes only with the weights that it was measured on."""
        card = self.plan.card
        if judged and (threshold := judged[0].best_threshold()):
            # A few windows show too little of the background to warrant a lower one.
            in_part = (
                len(self.validation.dataset) < len(self.validation.portions) > judged[1].images
            )
            card = replace(card, min_score=max(threshold, card.min_score * in_part))
        save_model(self.folder.model, card, self.learner.average)
        if self.reporter:
            self.reporter.describe(self.tally.step, judged, card.min_score)

    def _write_checkpoint(self) -> None:
        run = self.plan, self.tally, self.memory.planned, self.data
        self.folder.save(Checkpoint(*run, kernel_choices(), self.learner.state()))

    def _norm_steps(self) -> int:
        """How many batches the statistics of batch norm are measured on."""
        wanted = math.ceil(_NORM_IMAGES / self.plan.recipe.batch_size)
        return min(wanted, self.tally.step // 4 + 1)

    def _log(self, **values: object) -> None:
        if self.team.leads:
            record = {"step": self.tally.step, **values, "seconds": round(self.tally.seconds, 2)}
            self.tally.metrics_bytes = self.folder.log(record)
            if self.board:
                self.board.log(record)

    def _clock(self) -> float:
        """The time spent, as all processes agree on it."""
        self.tally.seconds = max(self.team.gathered(time.monotonic() - self.started))
        return self.tally.seconds
