"""A child process at low priority, so that clicks stay quick and a crash leaves the server whole.

Calls and answers are pickled over the child's standard input and output. `multiprocessing` would
make every script that calls `label` need a `__main__` guard.
"""

import gc
import logging
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

import psutil

from maskwright.core import events
from maskwright.core.errors import CancelledError, MaskwrightError

logger = logging.getLogger(__name__)
P = ParamSpec("P")
T = TypeVar("T")
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


@dataclass(frozen=True)
class _Answer:
    """The result of a call in the worker: its value, or the message of its failure."""

    value: Any = None
    failure: str | None = None


class Worker:
    """Runs one function at a time, and stays for the next, since loading PyTorch takes seconds."""

    def __init__(self, niceness: int) -> None:
        self._niceness, self._lock, self._is_closed = niceness, threading.Lock(), False
        self.process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Start the child process at low priority, unless it is running."""
        if self.process and self.process.poll() is not None:
            self.stop()
        with self._lock:
            if not self.process and not self._is_closed:
                command, pipe = [sys.executable, "-c", _START, *sys.path], subprocess.PIPE
                self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe)
                with suppress(psutil.Error):
                    child = psutil.Process(self.process.pid)
                    windows = getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", None)
                    child.nice(windows or min(child.nice() + self._niceness, 19))

    def run(self, function: Callable[P, T], *arguments: P.args, **keywords: P.kwargs) -> T:
        """Call a function in the child and return its result. Events and warnings pass on."""
        if not (process := self.process):
            raise CancelledError("Stopped.")
        assert process.stdin and process.stdout
        try:
            pickle.dump((function, arguments, keywords), process.stdin)
            process.stdin.flush()
            while not isinstance(message := pickle.load(process.stdout), _Answer):
                if isinstance(message, str):
                    logger.warning("%s", message)
                else:
                    events.send(message)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            if process is not self.process:
                raise CancelledError("Stopped.") from None
            self.stop()
            raise MaskwrightError(
                f"The model's process ended without warning (status {process.returncode}). If "
                "memory ran out, close other programs. Your labels are safe; try again."
            ) from None
        if message.failure is not None:
            raise MaskwrightError(message.failure)
        return message.value

    def stop(self) -> None:
        """Kill the child. A call that is under way raises CancelledError."""
        with self._lock:
            process, self.process = self.process, None
        if process:
            with suppress(OSError), process:  # which closes the pipes, and waits
                process.kill()

    def close(self) -> None:
        """Kill the child, and never start another."""
        self._is_closed = True
        self.stop()


def serve() -> None:
    """Run the child's loop: answer each pickled call, and exit when the server closes the input."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.set_threshold(50_000)  # or sweeping for garbage takes a fifth of the time to load PyTorch
    # Libraries may read and print as they like, on other descriptors than these.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    calls: queue.SimpleQueue[Any] = queue.SimpleQueue()
    sending = threading.Lock()

    def send(message: object) -> None:
        with sending:
            pickle.dump(message, answers)
            answers.flush()

    def listen() -> None:
        try:
            while True:
                calls.put(pickle.load(requests))
        finally:
            os._exit(0)

    class Forwarding(logging.Handler):
        """Sends the worker's log messages to the server."""

        def emit(self, record: logging.LogRecord) -> None:
            send(self.format(record))

    logging.getLogger("maskwright").addHandler(Forwarding(logging.WARNING))
    threading.Thread(target=listen, daemon=True).start()
    while True:
        function, arguments, keywords = calls.get()
        try:
            with events.listening(send):
                answer = _Answer(function(*arguments, **keywords))
        except (MaskwrightError, OSError) as error:
            answer = _Answer(failure=str(error))
        except Exception as error:
            logger.exception("A job failed.")
            answer = _Answer(failure=f"That failed ({error!r}). The terminal has the details.")
        send(answer)
