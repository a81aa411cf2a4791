"""Typed progress events. The library sends them, and whoever listens draws them.

A training run sends one `Planned`, a `StepTaken` after each step, a `Validated` after each
validation, and a `RunEnded` unless it raises. A listener is called on the working thread.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Progress:
    """An event that reports how far `activity` has come. It is over when `done` is `total`."""

    activity: str
    done: float
    total: float
    note: str = ""
    seconds_left: float | None = None


@dataclass(frozen=True, kw_only=True)
class StepTaken(Progress):
    """The event sent after each training step, with `total` 1 and a smoothed `loss`."""

    step: int
    loss: float


@dataclass(frozen=True)
class Planned:
    """The event sent once a run is planned, with its settings and the sizes of its split."""

    settings: Mapping[str, Any]
    training_images: int
    validation_images: int


@dataclass(frozen=True)
class Validated:
    """The event sent after a validation, with its scores from 0 to 100 by name.

    The one named `headline` picks the best model.
    """

    step: int
    scores: Mapping[str, float]
    headline: str


@dataclass(frozen=True)
class RunEnded:
    """The event sent when the model file is final, with its headline score and a summary."""

    step: int
    score: float | None
    summary: str


Event = Progress | Planned | Validated | RunEnded
Listener = Callable[[Event], object]
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    """Send the events of this block, on this thread, to `listener` or to nobody."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def send(event: Event) -> None:
    """Pass an event to the current listener, if there is one."""
    if listener := _listener.get():
        listener(event)


def track(items: Iterable[T], activity: str, total: int, prefix: str = "") -> Iterator[T]:
    """Yield `items`, sending a progress event for each, and a last one even on an early exit.

    `total` may be too low, as a video's length can be. `prefix` begins each event's note.
    """
    pace = _Pace()
    try:
        for done, item in enumerate(items):
            total = max(total, done + 1)
            left = pace.seconds_for(total - done, done, time.monotonic())
            send(Progress(activity, done, total, f"{prefix}{done:,} of {total:,}", left))
            yield item
    finally:
        send(Progress(activity, total, total))


class _Pace:
    """Estimates the time left from the later half of the time so far.

    The start misleads: a first item compiles kernels, and a resumed run skips what is done.
    """

    def __init__(self) -> None:
        self._start = 0.0
        self._marks = deque[tuple[float, int]]()

    def seconds_for(self, left: int, done: int, now: float) -> float | None:
        """Note that so many items are done by now, and estimate the seconds for those left."""
        marks = self._marks
        if not marks:
            self._start = now
        while len(marks) > 1 and marks[1][0] <= (self._start + now) / 2:
            marks.popleft()
        if not marks or now - marks[-1][0] > (now - self._start) / 100:
            marks.append((now, done))
        then, done_then = marks[0]
        if done == done_then or now - self._start < 1:
            return None
        return (now - then) / (done - done_then) * left
