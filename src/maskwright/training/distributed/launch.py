"""`--devices N`: starting the same training in N processes, with torchrun's own launcher."""

import logging
import signal
import sys
import tempfile
import time
import uuid
from collections.abc import Sequence
from pathlib import Path

import tomli_w
import torch
from torch.distributed.elastic.multiprocessing.api import DefaultLogsSpecs, SignalException
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
from torch.distributed.launcher.api import LaunchConfig, elastic_launch

from maskwright.core.errors import MaskwrightError
from maskwright.core.train_options import TrainOptions
from maskwright.runtime.process import borrowing
from maskwright.training.distributed.context import require_devices
from maskwright.training.engine.budget import STARTED_VARIABLE

_STOPS = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT")


def launch(
    data: Sequence[Path],
    out: Path,
    options: TrainOptions,
    resume: bool,
    device: torch.device,
    started: float,
) -> None:
    count = options.devices or 1
    require_devices(device, count)
    environment = {
        "OMP_NUM_THREADS": str(max(torch.get_num_threads() // count, 1)),
        STARTED_VARIABLE: str(time.time() - (time.monotonic() - started)),
    }
    # The launcher never gives signals back. What `nohup` has set to be ignored stays so.
    lent = [s for s in signal.Signals if s.name in _STOPS and signal.getsignal(s) != signal.SIG_IGN]
    quiet = {"torch.distributed.elastic": logging.CRITICAL}
    with tempfile.TemporaryDirectory() as folder, borrowing(environment, quiet, lent):
        config = LaunchConfig(
            min_nodes=1,
            max_nodes=1,
            nproc_per_node=count,
            run_id=uuid.uuid4().hex,
            rdzv_backend="c10d",
            rdzv_endpoint="127.0.0.1:0",
            local_addr="127.0.0.1",
            max_restarts=0,
            logs_specs=DefaultLogsSpecs(folder),
            signals_to_handle=",".join(number.name for number in lent),
        )
        settings = Path(folder, "settings.toml")
        settings.write_text(tomli_w.dumps(options.given()), encoding="utf-8")
        words = ["-m", "maskwright", "train", f"--out={out}", f"--config={settings}"]
        words += ["--resume"] * resume + [str(path.absolute()) for path in data]
        try:
            elastic_launch(config, sys.executable)(*words)
        except ChildFailedError as error:
            rank, failure = error.get_first_failure()
            killed = f"was killed by {failure.signal_name()}; go on with --resume"
            ending = killed if failure.exitcode < 0 else "stopped, for the reason above"
            raise MaskwrightError(f"Process {rank} of {count} {ending}.") from None
        except SignalException:
            raise MaskwrightError("Stopped on request. Go on with --resume.") from None
