"""Pass or fail by image: the miss rate and the false-alarm rate, and a threshold for the first.

An image is *defective* if its labels hold anything to find, and *sound* if they hold nothing. Its
score is the highest in it, and it is *flagged* if that reaches the threshold.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass
from typing import Self

import numpy as np

from maskwright.core.wording import counted

CONFIDENCE = 0.95
_USUAL_THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_FEW_IMAGES = 30


@dataclass(frozen=True)
class Rate:
    """A proportion, `count` images of `total`, in percent and with its 95% confidence interval."""

    count: int
    total: int
    percent: float
    low: float
    high: float

    @classmethod
    def of(cls, count: int, total: int, parts: int | None = None) -> Self:
        """Compute a rate with its Clopper-Pearson interval, which holds for few images too.

        If the images show only so many `parts`, the interval allows for a part's images all
        having the same verdict.
        """
        from scipy.special import betaincinv

        tail = (1 - CONFIDENCE) / 2
        yes, no = (each * (parts or total) / total for each in (count, total - count))
        low = betaincinv(yes, no + 1, tail) if yes else 0
        high = betaincinv(yes + 1, no, 1 - tail) if no else 1
        return cls(count, total, 100 * count / total, 100 * float(low), 100 * float(high))

    def __str__(self) -> str:
        shares = f"{self.percent:.1f}%, {self.low:.1f} to {self.high:.1f}"
        return f"{self.count:,} of {self.total:,} ({shares})"


@dataclass(frozen=True)
class OperatingPoint:
    """The miss rate and the false-alarm rate of whole images at one threshold."""

    threshold: float
    missed: Rate
    false_alarms: Rate


@dataclass(frozen=True)
class PassFail(OperatingPoint):
    """The pass or fail rates at the threshold in use, or at the one for `max_miss_rate`.

    Args:
        curve: the rates at this and the usual thresholds, from the lowest up.
        cautions: whatever makes the figures or the threshold doubtful.
        auroc: the area under the ROC curve, in percent.
        claim: the miss rate that the threshold was chosen for, now or earlier.
        defects_needed: how many more defective images must be caught, with none missed, before the
            miss rate's interval lies below `claim`.
    """

    max_miss_rate: float | None
    curve: list[OperatingPoint]
    cautions: list[str]
    auroc: float | None = None
    claim: float | None = None
    defects_needed: int | None = None

    @property
    def caught(self) -> Rate:
        """The defective images that fail."""
        return Rate.of(self.missed.total - self.missed.count, self.missed.total)

    def claim_in_words(self) -> str:
        """Say whether these images bear out the `claim`, or how many more it takes."""
        if not self.claim:
            return ""
        claim = f"a miss rate of at most {100 * self.claim:g}%, with {CONFIDENCE:.0%} confidence"
        if not self.defects_needed:
            return f"These images bear out {claim}."
        more = "more" if self.max_miss_rate is None else "new"
        return (
            f"To claim {claim}, `eval` must see {self.defects_needed:,} {more} defective "
            f"image{'s' * (self.defects_needed > 1)} and miss none of them."
        )


def defects_to_choose(miss_rate: float) -> int:
    """The fewest defective images on which a threshold for this miss rate can be chosen."""
    return math.ceil(1 / miss_rate - 1 - 1e-9)


def defects_for_claim(miss_rate: float, missed: int, total: int) -> int:
    """How many more defective images must be caught to bring the interval below a miss rate."""

    def is_enough(more: int) -> bool:
        return total + more > 0 and Rate.of(missed, total + more).high <= 100 * miss_rate

    return bisect_left(range(math.ceil(10 * (missed + 1) / miss_rate)), True, key=is_enough)


class ImageScores:
    """Gathers the scores of defective and of sound images.

    Attributes:
        suspects: those of images that have no label, but look defective. They have no say in a
            threshold. But they count as sound in the rates, which would flatter the model without
            the very images that are likeliest to fail.
    """

    def __init__(self) -> None:
        self.defective: list[float] = []
        self.sound: list[float] = []
        self.suspects: list[float] = []

    @property
    def _counted_as_sound(self) -> list[float]:
        return self.sound + self.suspects

    def merge(self, other: Self) -> None:
        self.defective += other.defective
        self.sound += other.sound
        self.suspects += other.suspects

    def auroc(self) -> float | None:
        """The area under the ROC curve, in percent; None without both kinds of image."""
        if not (self.defective and self._counted_as_sound):
            return None
        sound = np.sort(self._counted_as_sound)
        below = sound.searchsorted(self.defective) + sound.searchsorted(self.defective, "right")
        return float(50 * below.mean() / len(sound))

    def pass_fail(
        self, threshold: float, max_miss_rate: float | None = None, claim: float | None = None
    ) -> PassFail | None:
        """Compute the miss and false-alarm rates; None without both defective and sound images.

        With `max_miss_rate`, the threshold is chosen to meet it, and `threshold` is not used.
        `claim` is the miss rate that `threshold` was chosen for, on other images.
        """
        if not (self.defective and (sound := self._counted_as_sound)):
            return None
        cautions: list[str] = []
        if max_miss_rate is not None:
            threshold, cautions = self._threshold_for(max_miss_rate)
        if min(len(self.defective), len(sound)) < _FEW_IMAGES:
            cautions.append(
                f"With only {len(self.defective)} defective and {len(sound)} sound images, "
                "go by the intervals, and not by the rates."
            )
        if self.suspects:
            cautions.append(
                f"The sound images include {counted(len(self.suspects), 'suspect')}. If a suspect "
                "shows a defect, label it, and there will be fewer false alarms."
            )
        curve = [self._at(t) for t in sorted({*_USUAL_THRESHOLDS, threshold})]
        here = self._at(threshold)
        claim = claim if max_miss_rate is None else max_miss_rate
        # Images that chose a threshold can't confirm it, so a claim then starts from none.
        checked = (here.missed.count, here.missed.total) if max_miss_rate is None else (0, 0)
        needed = defects_for_claim(claim, *checked) if claim else None
        rates = here.missed, here.false_alarms
        return PassFail(
            threshold, *rates, max_miss_rate, curve, cautions, self.auroc(), claim, needed
        )

    def _at(self, threshold: float) -> OperatingPoint:
        missed = np.array(self.defective) < threshold
        flagged = np.array(self._counted_as_sound) >= threshold
        rates = (Rate.of(int(wrong.sum()), len(wrong)) for wrong in (missed, flagged))
        return OperatingPoint(threshold, *rates)

    def _threshold_for(self, share: float) -> tuple[float, list[str]]:
        """Choose a threshold that is expected to miss at most `share` of new defective images.

        Returns it with any cautions.

        A new image is as likely to land in one gap between the n scores as in another, so with k
        of them below the threshold it is missed with a chance of at most (k + 1) / (n + 1). This
        is split conformal prediction; k / n would promise too much.
        """
        scores, cautions = sorted(self.defective), []
        allowed = math.floor(share * (len(scores) + 1) + 1e-9) - 1
        if allowed < 0:
            needed = f"That takes {defects_to_choose(share)} or more." if share else ""
            cautions.append(
                f"{len(scores)} defective images are too few to vouch for a miss rate of "
                f"{100 * share:g}%: even with none of them missed, the average to expect is up "
                f"to {100 / (len(scores) + 1):.1f}%. {needed}".strip()
            )
        limit = scores[min(max(allowed, 0), len(scores) - 1)]
        if not limit:
            cautions.append(
                f"No threshold can vouch for a miss rate of {100 * share:g}%: the model finds "
                f"nothing at all in {scores.count(0)} of the {len(scores)} defective images. "
                "Train it for longer, or on more defects."
            )
            limit = next((score for score in scores if score), _USUAL_THRESHOLDS[0])
        # Down to the next sound image, a lower threshold misses less and costs nothing.
        next_sound = max((score for score in self.sound if score < limit), default=0.0)
        middle = (next_sound + limit) / 2
        rounded = (round(middle, digits) for digits in range(2, 13))
        return next(
            (t for t in rounded if abs(t - middle) < (limit - next_sound) / 4), limit
        ), cautions
