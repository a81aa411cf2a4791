"""Progress events. The library sends them, and whoever listens draws them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Progress:
    """How far `activity` has come. It is over once `done` reaches `total`."""

    activity: str
    done: float
    total: float
    note: str = ""
    seconds_left: float | None = None


Listener = Callable[[Progress], None]
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    """Send the events of this block to `listener`, or to nobody."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def send(event: Progress) -> None:
    if listener := _listener.get():
        listener(event)


def track(items: Iterable[T], activity: str, total: int) -> Iterator[T]:
    """Yield `items` and report each one, and the end even if the caller stops early."""
    try:
        for done, item in enumerate(items):
            send(Progress(activity, done, total, f"{done:,} of {total:,}"))
            yield item
    finally:
        send(Progress(activity, total, total))
