"""A confusion matrix that is small enough to read."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MOST_CLASSES = 16


def condensed(table: NDArray[np.int64], classes: Sequence[str]) -> dict[str, Any]:
    """The `counts` among the classes that occur or, of many, among those that are most mixed up.

    `table` is true class by predicted class, after a first row and column for nothing. In
    `counts` those come last, after one for all the `others` if any were left out.
    """
    occurring = np.flatnonzero(table[1:].sum(1) + table[:, 1:].sum(0))
    mixed_up = table[1:, 1:].sum(0) + table[1:, 1:].sum(1) - 2 * table.diagonal()[1:]
    worst_first = occurring[np.lexsort((-table[1:].sum(1)[occurring], -mixed_up[occurring]))]
    named = np.sort(worst_first[:_MOST_CLASSES])
    others = len(occurring) - len(named)
    side = len(named) + bool(others) + 1
    places = np.full(len(table), len(named))
    places[0], places[named + 1] = side - 1, np.arange(len(named))
    counts = np.zeros((side, side), np.int64)
    np.add.at(counts, np.ix_(places, places), table)
    return {"names": [classes[n] for n in named], "others": others, "counts": counts.tolist()}
