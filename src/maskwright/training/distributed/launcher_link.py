"""What a process of `--devices` knows of the one that started it."""

import os
import threading
from pathlib import Path

import psutil

_PROCESS_VARIABLE, _STOP_VARIABLE = "MASKWRIGHT_LAUNCHER", "MASKWRIGHT_STOP"


class LauncherLink(threading.Event):
    """An event that tells a process of `--devices` to stop: it is set once the launcher has made
    `stop_file`, or has died.

    A signal wouldn't do: on Windows, one sent to a single process kills it before it can save.
    """

    def __init__(self, pid: int, stop_file: Path) -> None:
        super().__init__()
        self.pid, self.stop_file = pid, stop_file

    @classmethod
    def inherited(cls) -> "LauncherLink | None":
        if _PROCESS_VARIABLE not in os.environ:
            return None
        # Not the parent: in a virtual environment on Windows, another program lies between.
        return cls(int(os.environ[_PROCESS_VARIABLE]), Path(os.environ[_STOP_VARIABLE]))

    def variables(self) -> dict[str, str]:
        return {_PROCESS_VARIABLE: str(self.pid), _STOP_VARIABLE: str(self.stop_file)}

    def launcher_bytes(self) -> int:
        try:
            return psutil.Process(self.pid).memory_info().rss
        except psutil.NoSuchProcess:
            return 0

    def set(self) -> None:
        self.stop_file.touch()

    def is_set(self) -> bool:
        return self.stop_file.exists() or not psutil.pid_exists(self.pid)
