"""How far a run has come, and the learning rate at that point."""

import math
from dataclasses import dataclass

from maskwright.core.train_options import TrainOptions

STARTED_VARIABLE = "MASKWRIGHT_STARTED"
"""Tells the processes of `--devices` when, in seconds since 1970, their command began."""
_HIGHEST_SANE_RATE = 0.01
_WARM_UP, _DECAY_FROM, _LAST_RATE = 0.05, 0.3, 0.02


@dataclass
class TrainerState:
    """Where a run stands. With the weights and the plan, this is all that resuming needs: the
    order of the data and every random draw follow from the step."""

    step: int = 0
    seconds: float = 0.0
    """Since the command began, over all sittings."""
    first_step_began: float = 0.0
    step_seconds: float = 0.0
    loss: float | None = None
    """A running mean."""
    lowest_loss: float | None = None
    recent_skips: float = 0.0
    setbacks: int = 0
    """How often the run went back to an earlier state, each time at a tenth of the rate."""
    validated_step: int = 0
    validation_seconds: float = 0.0
    validation_images: int = 0
    validation_portions: int = 0
    """How many images or windows those were taken from; 0 stands for the whole images."""
    score_name: str = ""
    score: float | None = None
    best_score: float | None = None
    best_step: int = 0
    metrics_bytes: int = 0


@dataclass(frozen=True)
class Budget:
    """Whichever runs out first ends the run."""

    steps: float
    seconds: float

    @classmethod
    def of(cls, settings: TrainOptions, images: int, batch_size: int) -> "Budget":
        by_epochs = (
            math.ceil(settings.epochs * images / batch_size) if settings.epochs else math.inf
        )
        return cls(min(settings.steps or math.inf, by_epochs), 60 * (settings.minutes or math.inf))

    def progress(self, tally: TrainerState, reserve: float, ahead: float = 0.0) -> float:
        """From 0 to 1, `ahead` steps from now, with `reserve` seconds kept back for the end."""
        by_steps = (tally.step + ahead) / self.steps
        if not tally.step or self.seconds == math.inf:
            return by_steps
        spent = tally.seconds + ahead * tally.step_seconds - tally.first_step_began
        return max(by_steps, spent / max(self.seconds - reserve - tally.first_step_began, 1e-9))

    def expected_steps(self, tally: TrainerState) -> float:
        if not tally.step_seconds:
            return self.steps
        return min(self.steps, self.seconds / tally.step_seconds)

    def seconds_left(self, tally: TrainerState) -> float:
        return max(
            min((self.steps - tally.step) * tally.step_seconds, self.seconds - tally.seconds), 0
        )


def peak_rate(planned: float, tally: TrainerState) -> float:
    """A tenth for each setback; and after the first, never a rate that no network could stand."""
    return min(planned, _HIGHEST_SANE_RATE) / 10**tally.setbacks if tally.setbacks else planned


def rate_share(progress: float) -> float:
    """Up, level, then down in a straight line."""
    rising = max(progress / _WARM_UP, _LAST_RATE)
    return min(rising, 1.0, max((1 - progress) / (1 - _DECAY_FROM), _LAST_RATE))


def in_words(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.1f} hours"
