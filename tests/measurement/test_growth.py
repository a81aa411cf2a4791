"""Doubling times, against growth that is known."""

import numpy as np
import pytest

from maskwright.measurement.growth import fit_growth


def test_exact_doubling_and_none():
    times = np.arange(20) * 1.5
    assert fit_growth(times, 40 * 2 ** (times / 7)).doubling_times == pytest.approx([7, 7, 7])
    for amounts in (np.full(20, 43), 99 - times):
        assert np.isnan(fit_growth(times, amounts).doubling_times).all()
    assert fit_growth(times, 0 * times) is None


def test_the_interval_holds_the_rate_of_random_divisions_nineteen_times_in_twenty():
    rng, counts = np.random.default_rng(0), [np.full(400, 40)]
    for _ in range(39):
        counts.append(counts[-1] + rng.binomial(counts[-1], 0.02))
    fits = [fit_growth(np.arange(40), own) for own in np.transpose(counts)]
    held = np.mean([fit.lowest_rate < np.log(1.02) < fit.highest_rate for fit in fits])
    assert 0.9 < held < 0.98
