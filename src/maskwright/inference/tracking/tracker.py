"""`Tracker`: from each frame's objects to track numbers and lineages, a few frames behind.

It is a deterministic function of the frames' `Detections` and times, and holds only the last few.
"""

from collections import deque
from collections.abc import Iterator
from itertools import count
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from maskwright.inference.tracking.detections import Array, Detections
from maskwright.inference.tracking.divisions import LOOKAHEAD, Split, is_division
from maskwright.inference.tracking.linker import Linked, Linker

Item = TypeVar("Item")


class Tracked(NamedTuple, Generic[Item]):
    """A frame whose tracks are settled.

    Args:
        item: what was handed in with it.
        ids: (N,) each object's track, numbered from 1 in order of appearance. It is 0 for a faint
            object that is on no sure track.
        parents: the mother of each daughter that begins in this frame.
    """

    item: Item
    ids: Array
    parents: dict[int, int]


class Tracker(Generic[Item]):
    """Follows objects through a film. A mother's track ends where her daughters' two begin."""

    def __init__(self) -> None:
        self._linker: Linker | None = None
        self._waiting: deque[tuple[Item, Detections, Linked]] = deque()
        self._numbers: dict[int, int] = {}
        self._next_number, self._time = count(1), 0.0

    def add(self, found: Detections, time: float, item: Item) -> list[Tracked[Item]]:
        """Take the next frame, and return the earlier one that is now settled, if any.

        Args:
            time: in usual steps from one frame to the next, so a dropped frame makes a jump of 2.
        """
        self._linker = self._linker or Linker(found.positions.shape[1])
        linked = self._linker.update(found, max(time - self._time, 0.01))
        self._waiting.append((item, found, linked))
        self._time = time
        return [self._settled()] if len(self._waiting) == LOOKAHEAD else []

    def finish(self) -> Iterator[Tracked[Item]]:
        """Yield the frames that are still held, at the end of the film."""
        while self._waiting:
            yield self._settled()

    def _settled(self) -> Tracked[Item]:
        """Judge the splits of the oldest frame, and number its tracks."""
        item, _, linked = self._waiting[0]
        mothers: dict[int, int] = {}
        for split in linked.splits:
            if not (mother := self._numbers.pop(split.mother, 0)):
                continue
            if is_division(split, frames := self._frames_after(split)):
                mothers |= dict.fromkeys(split.daughters, mother)
            else:
                self._numbers[_heir(split, frames)] = mother
        sure = {one for _, found, on in self._waiting for one in on.ids[~found.is_faint].tolist()}
        self._waiting.popleft()
        for tracklet in linked.ids.tolist():
            if tracklet not in self._numbers and (tracklet in sure or tracklet in mothers):
                self._numbers[tracklet] = next(self._next_number)
        ids = np.array([self._numbers.get(one, 0) for one in linked.ids.tolist()], np.int64)
        return Tracked(item, ids, {self._numbers[one]: mother for one, mother in mothers.items()})

    def _frames_after(self, split: Split) -> list[tuple[Detections, Array]]:
        """List the held frames with their tracklet ids, up to a daughter's own split."""
        frames = []
        for _, found, linked in self._waiting:
            if any(later.mother in split.daughters for later in linked.splits):
                break
            frames.append((found, linked.ids))
        return frames


def _heir(split: Split, frames: list[tuple[Detections, Array]]) -> int:
    """Choose the part that goes on as the same track: the one that is seen more, and larger."""
    return max(
        split.daughters, key=lambda one: sum(f.amounts[ids == one].sum() for f, ids in frames)
    )
