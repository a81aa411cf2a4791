"""The confidence interval of a score, by a bootstrap over groups of related images."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Weights = NDArray[np.float32]
"""(resamples, images) how often each image is drawn."""
_RESAMPLES, _MIN_GROUPS = 200, 4
_MAX_IMAGES = 1000
"""Above this many images no interval is computed: it would be narrow, and slow to find."""


@dataclass(frozen=True)
class Interval:
    """A 95% confidence interval, in percent.

    Args:
        groups: how many independent groups of images the score rests on.
        within_groups: they were too few to resample, so single images were. The interval then
            holds only for more images of the same stacks, films or specimens.
    """

    low: float
    high: float
    groups: int
    within_groups: bool = False

    def __str__(self) -> str:
        scope = " for more of the same specimens" if self.within_groups else ""
        return f"95% interval {self.low:.1f} to {self.high:.1f}{scope}"


def bootstrap_interval(
    score: float, resampled: Callable[[Weights], NDArray[Any]], groups: list[int]
) -> Interval | None:
    """Estimate a score's 95% confidence interval by resampling groups of images.

    It is Student's t interval with the bootstrap's standard error.

    The bootstrap's own percentiles are far too close together on a handful of images.

    Args:
        resampled: gives the score for each row of weights, or NaN where there is none.
        groups: a number for each image, equal for those that are drawn together.

    Returns:
        None for a single image, and for more than a thousand.
    """
    from scipy.special import stdtrit

    if not 1 < len(groups) <= _MAX_IMAGES:
        return None
    distinct, units = np.unique(groups, return_inverse=True)
    within_groups = len(distinct) < min(_MIN_GROUPS, len(groups))
    if within_groups:
        units = np.arange(len(groups))
    count = int(units.max()) + 1
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    error = float(np.nanstd(resampled(draws[:, units].astype(np.float32))))
    half_width = float(stdtrit(count - 1, 0.975)) * error * math.sqrt(count / (count - 1))
    low, high = max(score - half_width, 0.0), min(score + half_width, 100.0)
    if error < 1e-6:  # All resamples agree, so bound the unseen share by the rule of three.
        others = 1 - 0.05 ** (1 / count)
        low, high = score * (1 - others), score + (100 - score) * others
    return Interval(low, high, len(distinct), within_groups)


def mean_of_defined(shares: NDArray[Any]) -> NDArray[np.float64]:
    """Return the mean of each row in percent, ignoring NaNs. A row of NaNs gives NaN."""
    with np.errstate(invalid="ignore"):
        return 100 * np.nansum(shares, 1) / np.isfinite(shares).sum(1)


def resampled_ap(
    weights: Weights,
    objects: NDArray[Any],
    images: NDArray[np.intp],
    hits: NDArray[np.bool_],
    recall_points: int | None,
) -> NDArray[np.float64]:
    """Compute one class's average precision, from 0 to 1, in each bootstrap resample.

    It is NaN for a resample that has no objects of the class.

    Args:
        objects: (images,) the number of true objects.
        images: the image of each hit and false alarm, from the highest score down.
        hits: which of those are hits.
        recall_points: at how many recalls the precision is averaged. None is the whole curve.
    """
    totals = weights @ objects.astype(np.float64)
    # Precision only peaks at a hit, so what follows the last one can't matter.
    ranks = np.flatnonzero(hits)
    drawn = weights[:, images[: ranks.max(initial=-1) + 1]]
    found = drawn[:, ranks].cumsum(1, dtype=np.float64)
    precision = found / np.maximum(drawn.cumsum(1)[:, ranks], 1)
    envelope = np.maximum.accumulate(precision[:, ::-1], 1)[:, ::-1]
    covered = found / np.maximum(totals, 1)[:, None]
    if recall_points:
        covered = (np.floor(covered * (recall_points - 1) + 1e-9) + 1) / recall_points
    return np.where(totals > 0, (envelope * np.diff(covered, prepend=0)).sum(1), np.nan)
