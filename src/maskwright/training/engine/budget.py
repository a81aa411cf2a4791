"""A run's budget and state, and the learning-rate schedule."""

import math
from dataclasses import dataclass

from maskwright.core.options.train_options import TrainOptions

STARTED_VARIABLE = "MASKWRIGHT_STARTED"
"""Tells the processes of `--devices` when, in seconds since 1970, their command began."""
_HIGHEST_SANE_LR = 0.01
_WARM_UP, _DECAY_FROM, _LAST_LR_SHARE = 0.05, 0.3, 0.02


@dataclass
class TrainerState:
    """A run's progress: its step, its time, its losses and its best score.

    With the weights and the plan, this is all that resuming needs: the order of the data and every
    random draw follow from the step.
    """

    step: int = 0
    seconds: float = 0.0
    """Since the command began, and over all resumptions."""
    first_step_began: float = 0.0
    """When the schedule began. Once there is a second step, it is counted from that."""
    step_seconds: float = 0.0
    loss: float | None = None
    """A running mean."""
    lowest_loss: float | None = None
    recent_skips: float = 0.0
    rollbacks: int = 0
    """How often the run went back to an earlier state, each time at a tenth of the rate."""
    validated_step: int = 0
    validation_seconds: float = 0.0
    validation_images: int = 0
    validation_portions: int = 0
    """How many images or windows those were taken from; 0 stands for the whole images."""
    score_name: str = ""
    score: float | None = None
    best_score: float | None = None
    top_score: float = 0.0
    """The highest of the scores that compare with `best_score`, which may be a little lower."""
    best_interval: str = ""
    """Its confidence interval, in words."""
    best_step: int = 0
    """The step of the weights in the model file, if they were validated; else 0."""
    best_images: int = 0
    """How many images gave `best_score`, if those were not the validation set as it is now; else 0.
    The saved model is then scored again before others are compared with it."""
    best_recall: float | None = None
    """The share of the validation objects that the saved model finds."""
    threshold_objects: int = 0
    """How many objects its threshold was chosen from."""
    sam_trial_step: int = 0
    """The step at which SAM's masks last lost their trial."""
    metrics_bytes: int = 0


@dataclass(frozen=True)
class Budget:
    """The steps and seconds that a run may take. Whichever runs out first ends it."""

    steps: float
    seconds: float

    @classmethod
    def of(cls, settings: TrainOptions, images: int, batch_size: int) -> "Budget":
        by_epochs = math.ceil((settings.epochs or 0) * images / batch_size) or math.inf
        return cls(min(settings.steps or math.inf, by_epochs), 60 * (settings.minutes or math.inf))

    def progress(self, state: TrainerState, reserve: float, ahead: float = 0.0) -> float:
        """The share of the budget that will be spent `ahead` steps from now, with `reserve` seconds
        kept back for the end."""
        by_steps = (state.step + ahead) / self.steps
        if not state.step or self.seconds == math.inf:
            return by_steps
        spent = state.seconds + ahead * state.step_seconds - state.first_step_began
        return max(by_steps, spent / max(self.seconds - reserve - state.first_step_began, 1e-9))

    def expected_steps(self, state: TrainerState) -> float:
        by_time = self.seconds / state.step_seconds if state.step_seconds else math.inf
        return min(self.steps, by_time)

    def seconds_left(self, state: TrainerState) -> float:
        by_steps = (self.steps - state.step) * state.step_seconds
        return max(min(by_steps, self.seconds - state.seconds), 0)


def peak_lr(planned: float, state: TrainerState) -> float:
    """The peak learning rate: as planned, or min(planned, 0.01) / 10**n after n rollbacks."""
    return min(planned, _HIGHEST_SANE_LR) / 10**state.rollbacks if state.rollbacks else planned


def lr_schedule(progress: float) -> float:
    """The share of the peak learning rate: linear warm-up, constant, then linear decay."""
    rising = max(progress / _WARM_UP, _LAST_LR_SHARE)
    return min(rising, 1.0, max((1 - progress) / (1 - _DECAY_FROM), _LAST_LR_SHARE))


def in_words(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.1f} hours"
