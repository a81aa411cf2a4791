"""The processes of one `predict` run: those that `--devices` starts, and those of torchrun."""

import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from itertools import count
from pathlib import Path
from typing import Any

import torch
from torch.distributed.rendezvous import rendezvous

from maskwright.core.errors import MaskwrightError
from maskwright.inference.journal.journal import Journal
from maskwright.inference.journal.sections import Run
from maskwright.inference.pipeline.sharing.crew import Crew
from maskwright.runtime.devices import devices_for

logger = logging.getLogger(__name__)
_PATIENCE = timedelta(hours=1)
"""For the first process, while it lists and arranges a great many inputs."""
_SECONDS_TO_SHOW = 90
"""A network file system may take a minute to show what another machine has written."""
_calls = count()


@contextmanager
def started(
    request: Mapping[str, Any], devices: Sequence[torch.device], journal: Journal
) -> Iterator[None]:
    """Start a helping process for each device but the first, and end them after the block.

    They end by themselves if this process dies. On the CPU, all share this one's threads.
    """
    environment = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    words = [sys.executable, "-m", f"{__package__}.helper_process"]
    with ExitStack() as stack:
        for number, device in enumerate(devices[1:], 2):
            errors = stack.enter_context(tempfile.TemporaryFile())
            process = subprocess.Popen(words, env=environment, stdin=subprocess.PIPE, stderr=errors)
            stack.enter_context(process)
            stack.callback(process.kill)
            stack.callback(_report, process, errors, f"Process {number} of {len(devices)}")
            assert process.stdin
            own = {**request, "device": str(device), "launcher": os.getpid()}
            own |= {"run": journal.run, "basis": journal.basis}
            process.stdin.write(json.dumps(own).encode() + b"\n")
            process.stdin.flush()
        yield


def _report(process: subprocess.Popen[bytes], errors: Any, name: str) -> None:
    """Log why a helping process failed, if it did and said so."""
    errors.seek(0)
    lines = errors.read().decode(errors="replace").splitlines()
    if (process.poll() or 0) > 0 and lines and lines[-1] != "KeyboardInterrupt":
        logger.warning("%s failed, and the others took on its work: %s", name, lines[-1])


@contextmanager
def sharing_threads(processes: int) -> Iterator[None]:
    """Keep to one process's share of the threads during the block."""
    threads = torch.get_num_threads()
    torch.set_num_threads(max(threads // processes, 1))
    try:
        yield
    finally:
        torch.set_num_threads(threads)


class Torchrun:
    """This process's rank in a torchrun job.

    Its store carries only one message, in which rank 0 names the run. The rest goes through files.
    """

    def __init__(self) -> None:
        self.rank, self.size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        self.restarts = int(os.environ.get("TORCHELASTIC_RESTART_COUNT", "0"))
        self._key, self._has_spoken = f"maskwright/{self.restarts}/{next(_calls)}", False
        try:
            self._store = next(rendezvous("env://", timeout=_PATIENCE))[0]
        except RuntimeError as error:
            raise MaskwrightError(f"Process {self.rank} can't reach the others: {error}") from None

    @classmethod
    def joined(cls) -> "Torchrun | None":
        """Join the job of several processes that this one is part of, if there is one."""
        is_in_job = {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys()
        return cls() if is_in_job and int(os.environ["WORLD_SIZE"]) > 1 else None

    @staticmethod
    def device(name: str | None) -> str:
        """Choose this rank's device among those of its machine."""
        own = int(os.environ.get("LOCAL_RANK", "0"))
        neighbours = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
        return str(devices_for(name, max(neighbours, own + 1))[own])

    @contextmanager
    def leading(self, out: Path) -> Iterator[None]:
        """Make sure that the others hear from rank 0, even if its run is refused."""
        try:
            yield
        finally:
            if not self.rank and not self._has_spoken:
                self._store.set(self._key, json.dumps([str(out), None, None]))

    @contextmanager
    def summon(self, journal: Journal) -> Iterator[None]:
        """Name the run to the other ranks."""
        if not self.rank:
            settings = journal.basis | journal.options
            self._store.set(self._key, json.dumps([str(journal.out), journal.run, settings]))
            self._has_spoken = True
        yield

    def run_to_join(self, journal: Journal) -> Run | None:
        """Wait for rank 0 to begin, and return its run. None if that is for another folder."""
        try:
            out, run, settings = json.loads(self._store.get(self._key))
        except RuntimeError as error:
            raise MaskwrightError(
                f"Process {self.rank} heard nothing from process 0: {error}"
            ) from None
        if out != str(journal.out):
            return None
        if run is None:
            raise MaskwrightError("Process 0 has stopped, and says why.")
        if settings != journal.basis | journal.options:
            raise MaskwrightError(
                f"Process {self.rank} has another model, other options or another version of "
                "maskwright than process 0. Give every machine the same command."
            )
        deadline = time.monotonic() + _SECONDS_TO_SHOW
        while not Crew.folder_of(journal, Run(*run)).exists():
            if time.monotonic() > deadline:
                raise MaskwrightError(
                    f"Process {self.rank} doesn't see what process 0 writes to {out}. Choose an "
                    "--out on a disk that all the machines share."
                )
            time.sleep(0.2)
        return Run(*run)
