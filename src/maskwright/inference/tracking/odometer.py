"""`Odometer`: the length of an object's path, without the wobble of its outline while it rests.

An outline that wobbles changes in size by about as much as its centre shifts, whereas motion leaves
the size alone. So an object's changes in size tell how far its centre strays when it is still.
"""

import math
from collections.abc import Sequence

_REACH = 4
"""A still object's centre stays within so many times its mean change in size between frames."""
_MOST_WOBBLE = 0.1
"""Of the size. A greater change, as when an object is half hidden, counts only as this much."""
_STEPS_AT_REST = 8
"""An object rests if it stays within reach for more steps. A wandering cell seldom does."""


class Odometer:
    """Sums the steps of one object. A rest counts as the straight line from its start to its end.

    Args:
        point: the object's first centre.
        size: the root of its area or its volume, in the same unit.
    """

    def __init__(self, point: Sequence[float], size: float) -> None:
        self.start = self.end = self._anchor = point
        self._size, self._changes, self._steps = size, 0.0, 0
        self._length = 0.0  # up to the anchor
        self._steps_since, self._length_since = 0, 0.0  # from there on, all within reach of it

    def add(self, point: Sequence[float], size: float) -> None:
        """Take the object's next centre and size."""
        self._changes += min(abs(size - self._size), _MOST_WOBBLE * size)
        self._steps += 1
        self._steps_since += 1
        self._length_since += math.dist(self.end, point)
        self.end, self._size = point, size
        if math.dist(self._anchor, point) > _REACH * self._changes / self._steps:
            self._length, self._anchor = self.length, point
            self._steps_since, self._length_since = 0, 0.0

    @property
    def length(self) -> float:
        if self._steps_since > _STEPS_AT_REST:
            return self._length + math.dist(self._anchor, self.end)
        return self._length + self._length_since

    @property
    def displacement(self) -> float:
        return math.dist(self.start, self.end)
