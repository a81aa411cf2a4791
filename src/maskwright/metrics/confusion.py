"""A confusion matrix that is small enough to read."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MAX_CLASSES = 16


def condensed(table: NDArray[np.int64], classes: Sequence[str]) -> dict[str, Any]:
    """Shrink a confusion matrix to the classes that occur, or to the 16 most confused.

    `table` is true class by predicted class, after a first row and column for "no class". In
    the result's `counts` those come last, after one for all `others` if any were left out.
    """
    occurring = np.flatnonzero(table[1:].sum(1) + table[:, 1:].sum(0))
    mixed_up = table[1:, 1:].sum(0) + table[1:, 1:].sum(1) - 2 * table.diagonal()[1:]
    worst_first = occurring[np.lexsort((-table[1:].sum(1)[occurring], -mixed_up[occurring]))]
    named = np.sort(worst_first[:_MAX_CLASSES])
    others = len(occurring) - len(named)
    side = len(named) + bool(others) + 1
    places = np.full(len(table), len(named))
    places[0], places[named + 1] = side - 1, np.arange(len(named))
    counts = np.zeros((side, side), np.int64)
    np.add.at(counts, np.ix_(places, places), table)
    return {"names": [classes[n] for n in named], "others": others, "counts": counts.tolist()}
