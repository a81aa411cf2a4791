"""The statistics of an anomaly model's sound images: the usual, the suspects and the threshold."""

import math

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]
_SUSPECT_HEAT = 4.0
"""The heat above which an image with no label is a suspect."""
_MOST_SUSPECTS = 0.1
_FEW_IMAGES = 10
_HEAT_FOR_FEW = 3.0


def usual_and_spread(highest: Values, least_spread: float) -> tuple[float, float]:
    """Estimate the middle and the deviation of images' highest values, despite a few outliers."""
    usual = float(np.median(highest))
    spread = 1.4826 * float(np.median(abs(highest - usual)))
    return usual, max(spread, least_spread * (2 if len(highest) < _FEW_IMAGES else 1))


def suspects_among(heats: Values) -> NDArray[np.intp]:
    """Pick the supposedly sound images that stand far out, worst first: a tenth at most."""
    worst = np.argsort(-heats, kind="stable")[: int(_MOST_SUSPECTS * len(heats))]
    return worst[heats[worst] > _SUSPECT_HEAT]


def threshold_for(heats: Values, false_alarm_rate: float, suspects: int) -> tuple[float, float]:
    """Choose a heat that new sound images reach at most this often. Returns it with the rate that
    so many images can vouch for.

    A new image is as likely to land in one gap between the n heats as in another, so it lies above
    the k-th highest with a chance of k / (n + 1). This is split conformal prediction.

    The highest few heats are of `suspects`. They never lift the threshold above themselves, in case
    they are defective, and they count as false alarms, in case they are not.
    """
    ranked = np.sort(heats)[::-1]
    rank = math.floor(false_alarm_rate * (len(ranked) + 1) + 1e-9)
    rate = max(false_alarm_rate, (suspects + 1) / (len(ranked) + 1))
    if rank < 1:
        return max(float(ranked[suspects]) + 0.5, _HEAT_FOR_FEW), rate
    rank = max(rank, suspects + 1)
    limit = float(ranked[rank - 1])
    # Clear of that image, so that rounding on another machine doesn't turn its verdict.
    gap = float(ranked[rank - 2]) - limit if rank > 1 else 1.0
    return limit + min(max(gap / 2, 0.02), 0.25), rate
