"""How long a run trains, and how long prediction may take."""

import math

from maskwright.core.options.train_options import TrainOptions
from maskwright.planning.choices import Choices

MOST_SECONDS_AN_IMAGE = 8
"""For prediction. Like every time in the plan, it is for two cores of a laptop."""
_SECONDS_A_STEP = 0.2


def plan_budget(images: int, batch: int, accelerated: bool, choices: Choices) -> None:
    """Record the budget that was given, or choose one."""
    given = [name for name in ("minutes", "steps", "epochs") if getattr(choices.given, name)]
    for name in given:
        choices.pick(name, None, "")
    if given:
        return
    if accelerated:
        steps = max(math.ceil(12 * images / batch), 3000)
        choices.pick("steps", steps, "twelve epochs, or 3,000 steps if that is more")
    else:
        reason = f"a first model from {images:,} images; longer may do better"
        choices.pick("minutes", _usual_minutes(images), reason)


def budget_in_words(settings: TrainOptions) -> str:
    """Say how long a run trains, as in "10 minutes"."""
    amounts = {"minute": settings.minutes, "step": settings.steps, "epoch": settings.epochs}
    spelt = (f"{n:,g} {unit}{'s' * (n != 1)}" for unit, n in amounts.items() if n)
    return " or ".join(spelt)


def budget_seconds(images: int, given: TrainOptions, speed: float = 1) -> float:
    """About how long a laptop would take for a run that a machine of this `speed` makes."""
    steps = given.steps or (given.epochs or 0) * images / 4
    limits = [
        limit for limit in (60 * speed * (given.minutes or 0), steps * _SECONDS_A_STEP) if limit
    ]
    return min(limits, default=60 * speed * _usual_minutes(images))


def _usual_minutes(images: int) -> float:
    return float(min(max(images // 50, 10), 60))
