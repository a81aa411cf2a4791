"""An image's verdict, and the record of how a model's threshold for it was chosen."""

from dataclasses import dataclass, field
from typing import Literal

Verdict = Literal["pass", "fail", "check"]
VERDICTS: tuple[Verdict, ...] = "pass", "fail", "check"
"""In the order of their numbers in an ONNX graph."""
FALSE_ALARM_RATE = 0.05
"""The share of sound images that an anomaly model may fail, unless the user sets it."""


@dataclass(frozen=True, kw_only=True)
class VerdictRule:
    """Marks a model whose `min_score` decides between pass and fail, and says how it was chosen.

    Args:
        max_miss_rate: the share of defective images that it was chosen to miss at most.
        false_alarm_rate: the share of sound images that it was chosen to fail at most.
        chosen_on: the fingerprints of the images that it was chosen on, which can't check it.
    """

    max_miss_rate: float | None = None
    false_alarm_rate: float | None = None
    chosen_on: list[int] = field(default_factory=list)


def verdict_of(has_defects: bool, warning: str) -> Verdict:
    """`check` if there is a warning, else `fail` if anything was found, else `pass`."""
    return "check" if warning else "fail" if has_defects else "pass"
