"""A helping process of `predict --devices`. It reads its request as a line of JSON."""

import json
import os
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any

from maskwright.api.waiting import loading_torch
from maskwright.core.errors import MaskwrightError
from maskwright.inference.options import PredictOptions
from maskwright.runtime.process import is_running


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The process that started this one ends it.
    request = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_launcher, args=[request["launcher"]], daemon=True).start()
    try:
        _help(request)
    except MaskwrightError as error:
        sys.exit(str(error))


def _end_with_launcher(pid: int) -> None:
    while is_running(pid):
        time.sleep(0.2)
    os._exit(0)


def _help(request: dict[str, Any]) -> None:
    with loading_torch():
        from maskwright.api.prediction.model import predictor_of
        from maskwright.inference.journal.sections import Run
        from maskwright.inference.pipeline.batch_run import BatchRun
        from maskwright.inference.sources.inputs import find_inputs
        from maskwright.runtime.devices import current_device

    out, options = Path(request["out"]), PredictOptions(**request["options"])
    predictor = predictor_of(request["model"], request["device"], options.quick)
    run = BatchRun(predictor, out, request["formats"], options, request["channels"], resume=True)
    if not run.journal or run.journal.basis != request["basis"]:
        raise MaskwrightError(f"{request['model']} has changed since the run began.")
    with current_device(predictor.device):
        run.assist(find_inputs([*map(Path, request["inputs"])], out), Run(*request["run"]))


if __name__ == "__main__":
    main()
