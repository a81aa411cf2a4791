"""`Crew`: the processes of one run, which claim their work through files in the journal.

One of them, the *writer*, writes the results. A process group would end with its first dead member.
"""

import hashlib
import os
import shutil
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from maskwright.core.files import writing_to
from maskwright.inference.journal.heartbeat import beating, rewrite
from maskwright.inference.journal.journal import Journal
from maskwright.inference.journal.sections import Run
from maskwright.runtime.process import is_running

_SILENT_SECONDS = 30
"""A process on another machine is taken for dead after so long without a heartbeat."""
_DONE = " done"


class Crew:
    """One process's view of the crew of the journal's run.

    A claim only saves work. If two processes do the same, or none does, the results are the same.
    """

    def __init__(self, journal: Journal) -> None:
        self.folder = self.folder_of(journal, journal.run)
        self._machine = _hashed(socket.gethostname())
        self.name = f"{os.getpid()}-{self._machine}"
        self._work = self.folder / "work"
        self._heard: dict[str, tuple[bytes, float]] = {}

    @staticmethod
    def folder_of(journal: Journal, run: Run) -> Path:
        return journal.folder / "crews" / run.tag

    @contextmanager
    def leading(self) -> Iterator[None]:
        """Be the writer during the block, and then tell the others how it ended."""
        with writing_to(self.folder):
            self._work.mkdir(parents=True, exist_ok=True)
            self.post("writer", self.name.encode())
        outcome = b"stopped"
        try:
            with self.present():
                yield
            outcome = b"finished"
        finally:
            with suppress(OSError):
                rewrite(self.folder / "outcome", outcome)
            shutil.rmtree(self._work, ignore_errors=True)

    def dismiss_earlier(self) -> None:
        """Delete the files of earlier crews, which ends any of their processes that are left."""
        for folder in self.folder.parent.glob("*"):
            if folder != self.folder:
                shutil.rmtree(folder, ignore_errors=True)

    @contextmanager
    def present(self) -> Iterator[None]:
        """Show the others that this process is alive, during the block."""
        beats = count()
        with beating(lambda: self.post(self.name, str(next(beats)).encode())):
            yield

    @property
    def outcome(self) -> str:
        """How the run ended: "finished" or "stopped". Empty while it goes on."""
        with suppress(OSError):
            return (self.folder / "outcome").read_text("ascii")
        return "" if self.folder.exists() else "stopped"

    def post(self, name: str, content: bytes) -> None:
        """Leave a note for the others, unless the run has ended."""
        with suppress(FileNotFoundError):
            rewrite(self._work / name, content)

    def note(self, name: str) -> bytes:
        """Read a note. Empty if there is none."""
        with suppress(OSError):
            return (self._work / name).read_bytes()
        return b""

    def claim(self, task: str) -> bool:
        """Take on a task, unless another process has, or the run has ended."""
        with (
            writing_to(self._work),
            suppress(FileExistsError, FileNotFoundError),
            (self._work / _hashed(task)).open("x", encoding="ascii") as file,
        ):
            return bool(file.write(self.name))
        return False

    def finish(self, task: str) -> None:
        """Record that this process has done what it can of a task."""
        with (
            writing_to(self._work),
            suppress(FileNotFoundError),
            (self._work / _hashed(task)).open("a", encoding="ascii") as file,
        ):
            file.write(_DONE)

    def owner_of(self, task: str) -> str | None:
        """The process that has a task in hand: "" if it is unclaimed, and None if it is done."""
        try:
            claim = (self._work / _hashed(task)).read_text("ascii")
        except FileNotFoundError:
            return ""
        return None if claim.endswith(_DONE) else claim or "unknown"

    def is_alive(self, name: str) -> bool:
        """Whether a process runs. It goes by the local clock alone, since others may differ."""
        pid, _, machine = name.partition("-")
        if name == self.name:
            return True
        if machine == self._machine and not is_running(int(pid)):
            return False
        beat, now = self.note(name), time.monotonic()
        if name not in self._heard or self._heard[name][0] != beat:
            self._heard[name] = beat, now
        return now - self._heard[name][1] < _SILENT_SECONDS


def _hashed(text: str) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()[:20]
