"""A progress event for the seconds that importing torch takes."""

from collections.abc import Iterator
from contextlib import contextmanager

from maskwright.core import events


@contextmanager
def loading_torch() -> Iterator[None]:
    """For the block that first imports torch and timm, which takes seconds."""
    activity = "Loading PyTorch"
    events.send(events.Progress(activity, 0, 1))
    try:
        yield
    finally:
        events.send(events.Progress(activity, 1, 1))
