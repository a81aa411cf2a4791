"""Processes: whether one is alive, and process-wide settings that last for a block."""

import logging
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager

import psutil


def is_running(pid: int) -> bool:
    """Whether a process on this machine is alive. One that only waits to be reaped is not."""
    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.Error as error:
        return isinstance(error, psutil.AccessDenied)


@contextmanager
def borrowing(
    environment: Mapping[str, str] = {},
    log_levels: Mapping[str, int] = {},
    signals: Iterable[signal.Signals] = (),
    handler: Callable[[int, object], None] | None = None,
) -> Iterator[None]:
    """Set environment variables, log levels and signal handlers for a block, then undo it.

    Variables that the user has set are left alone.

    `signals` go to `handler`, or to whatever the block installs. Only the main thread can handle
    signals, so on another they are left alone.
    """
    with ExitStack() as undo:
        for name in environment.keys() - os.environ.keys():
            os.environ[name] = environment[name]
            undo.callback(os.environ.pop, name)
        for name, level in log_levels.items():
            undo.callback(logging.getLogger(name).setLevel, logging.getLogger(name).level)
            logging.getLogger(name).setLevel(level)
        for number in signals if threading.current_thread() is threading.main_thread() else ():
            undo.callback(signal.signal, number, signal.getsignal(number))
            signal.signal(number, handler or signal.getsignal(number))
        yield
