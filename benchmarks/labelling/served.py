"""The labelling app as a process of its own, and requests to it."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

import psutil


class App:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.address, self.process = process.stdout.readline().strip(), psutil.Process(process.pid)
        self._opener = build_opener(ProxyHandler({}))

    def ask(self, path: str, body: object = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        with self._opener.open(Request(f"{self.address}api/{path}", data)) as answer:
            return json.load(answer)

    def at_rest(self, key: str) -> dict[str, Any]:
        """The status, once nothing is running in the background."""
        while not (status := self.ask(f"status?image={key}"))["is_idle"]:
            time.sleep(0.3)
        return status

    def processor_seconds(self) -> float:
        """Of the server and its workers."""
        family = [self.process, *self.process.children(recursive=True)]
        return sum(sum(each.cpu_times()[:4]) for each in family)


@contextmanager
def served(images: Path, project: Path) -> Iterator[App]:
    command = ["-m", "maskwright", "label", images, "--out", project, "--port", "0", "--no-browser"]
    with subprocess.Popen([sys.executable, *command], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield App(process)
        finally:
            process.terminate()
