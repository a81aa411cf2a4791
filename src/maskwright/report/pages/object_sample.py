"""The measurements that a page keeps of one class's objects, in memory that has a limit."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

MOST_SAMPLED = 10_000


class ObjectSample:
    """Keeps a row for every object, until there are too many.

    From then on it keeps a random sample of the objects, and besides those the `extremes` highest
    and lowest of each column, among the objects that the image's edge doesn't cut.

    Args:
        names: of the columns that objects may have.

    Attributes:
        count, on_edge: of all the objects, kept or not.
    """

    def __init__(self, names: list[str], extremes: int) -> None:
        self.names, self._extremes = names, extremes
        self._type = np.dtype(
            [
                *(("ordinal", np.int64), ("picture", object), ("number", np.int64)),
                *(("is_whole", np.bool_), ("draw", np.float32)),
                ("values", np.float32, (len(names),)),
            ]
        )
        self._parts: list[NDArray[Any]] = []
        self._rng, self._share = np.random.default_rng(0), 1.0
        self.count = self.on_edge = self._held = 0

    def add(
        self,
        picture: object,
        numbers: NDArray[Any],
        is_whole: NDArray[np.bool_],
        columns: Mapping[str, NDArray[Any]],
    ) -> None:
        """Add the objects of one picture. A column that they lack is NaN."""
        rows = np.zeros(len(numbers), self._type)
        rows["picture"].fill(picture)
        rows["ordinal"], rows["number"] = self.count + np.arange(len(rows)), numbers
        rows["is_whole"], rows["draw"] = is_whole, self._rng.random(len(rows))
        for at, name in enumerate(self.names):
            rows["values"][:, at] = columns.get(name, np.nan)
        self._parts.append(rows)
        self.count, self._held = self.count + len(rows), self._held + len(rows)
        self.on_edge += int(np.sum(~is_whole))
        if self._held > 2 * MOST_SAMPLED:
            self._thin()

    def rows(self) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """Return the rows that are kept, in order, and which of them are in the random sample."""
        rows = np.concatenate(self._parts)
        return rows, rows["draw"] <= self._share

    def _thin(self) -> None:
        rows = np.concatenate(self._parts)
        self._share = float(np.sort(rows["draw"])[MOST_SAMPLED - 1])
        is_kept = rows["draw"] <= self._share
        for values in rows["values"].T:
            known = np.flatnonzero(rows["is_whole"] & np.isfinite(values))
            order = known[np.argsort(values[known], kind="stable")]
            is_kept[order[: self._extremes]] = is_kept[order[-self._extremes :]] = True
        self._parts, self._held = [rows[is_kept]], int(is_kept.sum())
