"""The record of what the plan decided, and why."""

from typing import Any, TypeVar

from maskwright.core.errors import MaskwrightError
from maskwright.core.options.checking import flag
from maskwright.core.options.train_options import TrainOptions

T = TypeVar("T")
_MAIN_TOPICS = ("model", "preset", "minutes", "steps", "epochs", "false-alarm-rate")


class Choices:
    """Records the plan's decisions, each with its reason. An option that the user gave always
    wins."""

    def __init__(self, given: TrainOptions) -> None:
        self.given = given
        self.decided: dict[str, Any] = {}
        self.reasons: dict[str, tuple[Any, str]] = {}

    def pick(self, option: str, value: T, reason: str) -> T:
        """Decide an option: the user's value if there is one, else this value."""
        if (given := getattr(self.given, option)) is not None:
            value, reason = given, "as you set it"
        self.decided[option] = value
        return self.note(option.replace("_", "-"), value, reason)

    def adopt(self, option: str, value: T) -> T:
        """Record the value that the model of `--init` has, and refuse an option that differs."""
        if self.pick(option, value, "from --init") != value:
            raise MaskwrightError(
                f"--init {self.given.init} has {flag(option)} {value}, and its architecture "
                f"is adopted whole. Leave out {flag(option)}."
            )
        return value

    def note(self, topic: str, value: T, reason: str) -> T:
        """Record a decision that no option sets, and return its value."""
        self.reasons[topic] = value, reason
        return value

    def settings(self) -> TrainOptions:
        """Merge the options that were given with those that were decided."""
        return TrainOptions.of(self.given.given() | self.decided)

    def explanation(self) -> list[str]:
        """A line for each decision: its topic, its value and its reason. Those that a user is
        likeliest to change come first."""
        ranked = sorted(self.reasons.items(), key=lambda each: each[0] not in _MAIN_TOPICS)
        rows = [(topic, _shown(value), why) for topic, (value, why) in ranked]
        return [f"  {topic:<17} {value:<17}  {why}" for topic, value, why in rows]


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(_shown, value))
    return f"{value:g}" if isinstance(value, float) else str(value)
