"""The contingency table of two label images."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def shared_pixels(truth: NDArray[Any], found: NDArray[Any]) -> dict[tuple[int, int], int]:
    """Count the pixels of each pair of a true and a found number. 0 is the background of both."""
    either = (truth > 0) | (found > 0)
    keys = truth[either].astype(np.int64) << 32 | found[either].astype(np.int64)
    pairs, counts = np.unique(keys, return_counts=True)
    return {divmod(key, 1 << 32): n for key, n in zip(pairs.tolist(), counts.tolist(), strict=True)}
