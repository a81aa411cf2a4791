"""Importing torch: a progress event for the seconds that it takes, and its threads' settings."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from maskwright.core import events
from maskwright.runtime.process import borrowing

_BRIEF_SPINNING = {"GOMP_SPINCOUNT": "3000", "KMP_BLOCKTIME": "1"}
"""OpenMP reads these once, as torch loads it. By default an idle thread spins for milliseconds, on
a core that the thread it waits for needs as soon as another program is busy."""


@contextmanager
def loading_torch() -> Iterator[None]:
    """Wrap the first import of torch: send progress events, and make OpenMP's idle threads spin
    less."""
    activity = "Loading PyTorch"
    events.send(events.Progress(activity, 0, 1))
    try:
        with borrowing({} if "OMP_WAIT_POLICY" in os.environ else _BRIEF_SPINNING):
            yield
    finally:
        events.send(events.Progress(activity, 1, 1))
