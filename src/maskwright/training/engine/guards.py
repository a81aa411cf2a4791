"""Noticing a request to stop, and a step that takes far too long."""

import logging
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from maskwright.runtime.process import borrowing

logger = logging.getLogger(__name__)


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Turn Ctrl-C and SIGTERM into an event, so that the step can finish and be saved."""
    requested, interrupts = threading.Event(), 0

    def handle(number: int, frame: object) -> None:
        nonlocal interrupts
        requested.set()
        interrupts += number == signal.SIGINT
        # A launcher passes on the terminal's Ctrl-C, so a second one may not be the user's.
        if interrupts > 2:
            raise KeyboardInterrupt

    with borrowing(signals=(signal.SIGINT, signal.SIGTERM), handler=handle):
        yield requested


@contextmanager
def reporting_stalls(what: str, seconds: float) -> Iterator[None]:
    """Log a warning with the thread's stack if the block takes longer than `seconds`."""
    thread = threading.get_ident()

    def report() -> None:
        stack = "".join(traceback.format_stack(sys._current_frames()[thread])[-8:])
        logger.warning(
            "%s has taken over %.0f seconds. It is waiting here:\n%s", what, seconds, stack
        )

    timer = threading.Timer(seconds, report)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
