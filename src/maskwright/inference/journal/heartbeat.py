"""Signs of life: a small file that a thread rewrites every second."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from maskwright.core.files import rename

_SECONDS = 1


@contextmanager
def beating(beat: Callable[[], None]) -> Iterator[None]:
    """Call `beat` now, and then every second from a thread until the block ends."""
    ended = threading.Event()

    def go_on() -> None:
        while not ended.wait(_SECONDS):
            with suppress(OSError):  # The work itself will say that the disk is full.
                beat()

    beat()
    (thread := threading.Thread(target=go_on, name="maskwright-heartbeat", daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def rewrite(file: Path, content: bytes) -> None:
    """Replace a file's content at one stroke, without waiting for the disk."""
    scratch = file.with_name(f"{file.name}.{os.getpid()}")
    scratch.write_bytes(content)
    rename(scratch, file)
