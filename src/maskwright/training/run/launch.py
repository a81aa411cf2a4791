"""`--devices N`: starting the same training in N processes on this machine.

They get torchrun's variables, but meet through a file. Its own launcher meets through a TCP store
that needs libuv, which PyTorch's older Windows builds lack.
"""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import tomli_w
import torch

from maskwright.core.errors import CancelledError, MaskwrightError
from maskwright.core.options.train_options import TrainOptions
from maskwright.runtime.devices import devices_for
from maskwright.training.distributed.context import STORE_VARIABLE
from maskwright.training.distributed.launcher_link import LauncherLink
from maskwright.training.engine.budget import STARTED_VARIABLE
from maskwright.training.engine.guards import stop_requests

_SECONDS_TO_SAVE = 60
"""What the others are given to save and end, once one process has failed."""


def launch(
    data: Sequence[Path],
    out: Path,
    options: TrainOptions,
    resume: bool,
    started: float,
    cancel: threading.Event,
) -> None:
    count = len(devices_for(options.device, options.devices or 1))
    with tempfile.TemporaryDirectory() as folder, stop_requests() as stop, ExitStack() as stack:
        settings = Path(folder, "settings.toml")
        settings.write_text(tomli_w.dumps(options.given()), encoding="utf-8")
        words = [sys.executable, "-m", "maskwright", "train", *["--resume"] * resume]
        words += [f"--out={out}", f"--config={settings}", *(str(path.absolute()) for path in data)]
        shared = {"OMP_NUM_THREADS": str(max(torch.get_num_threads() // count, 1)), **os.environ}
        shared |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(count))
        shared[STORE_VARIABLE] = "file:///" + Path(folder, "store").as_posix().lstrip("/")
        shared[STARTED_VARIABLE] = str(time.time() - (time.monotonic() - started))
        link = LauncherLink(os.getpid(), Path(folder, "stop"))
        shared |= link.variables()
        ranks = []
        for rank in map(str, range(count)):
            environment = shared | {"RANK": rank, "LOCAL_RANK": rank}
            ranks.append(stack.enter_context(subprocess.Popen(words, env=environment)))
            stack.callback(ranks[-1].kill)
        failed = _first_failure(ranks, lambda: stop.is_set() or cancel.is_set(), link)
    if failed is None:
        return
    if stop.is_set() or cancel.is_set():
        raise CancelledError("Stopped on request. Go on with --resume.")
    ending = "stopped, for the reason above"
    if (status := ranks[failed].returncode) < 0:
        ending = f"was killed by {signal.Signals(-status).name}; go on with --resume"
    raise MaskwrightError(f"Process {failed} of {count} {ending}.")


def _first_failure(
    ranks: list[subprocess.Popen[bytes]], stop: Callable[[], bool], link: LauncherLink
) -> int | None:
    """Wait for the processes, passing on any request to stop, and return the rank that failed, or
    None."""
    while None in (statuses := [rank.poll() for rank in ranks]) and not any(statuses):
        if stop():
            link.set()
        time.sleep(0.1)
    deadline = time.monotonic() + _SECONDS_TO_SAVE
    for rank in ranks:
        with suppress(subprocess.TimeoutExpired):
            rank.wait(max(deadline - time.monotonic(), 0))
    failed = [number for number, status in enumerate(statuses) if status]
    # One that was killed is the cause, and not those that then lost touch with it.
    return min(failed, key=lambda number: ranks[number].returncode, default=None)
