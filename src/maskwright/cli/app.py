"""The entry point: the table of commands, and how errors become messages and exit codes."""

import gc
import io
import logging
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from importlib import import_module

from cyclopts import App, CycloptsError, Parameter, UnusedCliTokensError

from maskwright.api.waiting import loading_torch
from maskwright.cli import display
from maskwright.cli.datasets import check, convert
from maskwright.cli.doctor import doctor
from maskwright.cli.evaluate import evaluate
from maskwright.cli.interop import export, import_weights
from maskwright.cli.label import label
from maskwright.cli.models import demo, train
from maskwright.cli.predict import predict
from maskwright.core.errors import MaskwrightError

_COMMANDS: dict[str, Callable[..., int | None]] = {
    "demo": demo,
    "label": label,
    "check": check,
    "convert": convert,
    "train": train,
    "eval": evaluate,
    "predict": predict,
    "import": import_weights,
    "export": export,
    "doctor": doctor,
}
# `train` imports torch itself, so that the wait counts towards --minutes.
_NEED_TORCH = (demo, evaluate, predict, import_weights, export, doctor)


def main(words: Sequence[str] | None = None) -> int:
    """Run a command. Returns 0 when done, 1 when refused, 2 for a wrong command line."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a legacy code page can't spell every name
            stream.reconfigure(errors="backslashreplace")
    # Image decoders warn of harmless flaws without naming the file. The library may not change
    # process-wide filters, so they are silenced here.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    logging.getLogger("tifffile").disabled = True
    app = App(
        name="maskwright",
        help="Train Mask R-CNN and its relatives on your own annotated images.",
        default_parameter=Parameter(negative=()),
    )
    for position, (name, command) in enumerate(_COMMANDS.items()):
        app.command(command, name=name, sort_key=position)
    try:
        command, arguments, _ = app.parse_args(words, exit_on_error=False, print_error=False)
        with display.show_progress():
            if command in _NEED_TORCH:
                _import_torch()
            status = command(*arguments.args, **arguments.kwargs) or 0
        sys.stdout.flush()
        return status
    except CycloptsError as error:
        display.show_error(_explained(error))
        return 2
    except BrokenPipeError:
        # The reader, such as `head`, has closed the pipe. Keep Python's last flush from failing.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (MaskwrightError, OSError) as error:
        display.show_error(str(error))
    except KeyboardInterrupt:
        display.show_error("Interrupted.")
    return 1


def _import_torch() -> None:
    """Import torch and the predictor, keeping the garbage collector from scanning their many
    objects."""
    if "torch" in sys.modules:
        return
    gc.disable()
    try:
        with loading_torch():
            import_module("maskwright.inference.predictor")
    finally:
        gc.freeze()
        gc.enable()


def _explained(error: CycloptsError) -> str:
    """Return the message for a wrong command line, with a pointer to the command's `--help`."""
    problem = str(error)
    if isinstance(error, UnusedCliTokensError):
        problem = (
            f"{' '.join(error.unused_tokens or ())} is left over. Keep all inputs together, put "
            "quotes round a name with spaces, and commas between several values of an option."
        )
    command = " ".join(["maskwright", *(error.command_chain or ())])
    return f"{problem}\nSee `{command} --help`."
