"""The doubling time of a growing count or area, with its confidence interval."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from maskwright.core.results.summaries import Growth

_FEWEST_FRAMES, _STRETCHES = 5, 8


def fit_growth(times: NDArray[Any], amounts: NDArray[Any]) -> Growth | None:
    """Fit a straight line to the logarithm of the amounts. None if too few are above 0.

    A division raises every later count, so the errors are far from independent, and the usual
    interval of a regression would be several times too narrow. Here they are taken for a random
    walk, whose variance is measured over a few stretches of the film.
    """
    times, logs = times[amounts > 0].astype(float), np.log(amounts[amounts > 0])
    if len(np.unique(times)) < _FEWEST_FRAMES:
        return None
    weights = (times - times.mean()) / ((times - times.mean()) ** 2).sum()
    rate = float(weights @ (logs - logs[0]))
    knots = np.unique(np.linspace(0, len(times) - 1, _STRETCHES + 1).round().astype(int))
    spans, rises = np.diff(times[knots]).clip(1e-12), np.diff(logs[knots])
    freedom = len(spans) - 1
    variance = ((rises - spans * rises.sum() / spans.sum()) ** 2 / spans).sum() / freedom
    error = math.sqrt(variance * (np.cumsum(weights)[:-1] ** 2 @ np.diff(times)))
    margin = float(stdtrit(freedom, 0.975)) * error
    return Growth(math.exp(logs.mean() - rate * times.mean()), rate, rate - margin, rate + margin)
