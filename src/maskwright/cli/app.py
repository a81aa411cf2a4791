"""The entry point: the table of commands, and how errors become messages and exit codes."""

import io
import logging
import os
import sys
import warnings
from collections.abc import Callable, Sequence

from cyclopts import App, CycloptsError, Parameter, UnusedCliTokensError

from maskwright.cli import display, startup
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
# `train` loads it on its own clock.
_NEED_TORCH = (demo, evaluate, predict, import_weights, export, doctor)


def main(words: Sequence[str] | None = None) -> int:
    """Run a command. Returns 0 when done, 1 when refused, 2 for a wrong command line."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a legacy code page can't spell every name
            stream.reconfigure(errors="backslashreplace")
    # Decoders remark on harmless flaws, and name no file. Only a command may silence them.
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
                startup.import_torch(only_infers=command in (predict, evaluate))
            status = command(*arguments.args, **arguments.kwargs) or 0
        sys.stdout.flush()
        return status
    except CycloptsError as error:
        display.show_error(_explained(error))
        return 2
    except BrokenPipeError:
        # The reader has all it wants, as `head` has. Python would flush once more on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (MaskwrightError, OSError) as error:
        display.show_error(str(error))
    except KeyboardInterrupt:
        display.show_error("Interrupted.")
    return 1


def _explained(error: CycloptsError) -> str:
    problem = str(error)
    if isinstance(error, UnusedCliTokensError):
        problem = (
            f"{' '.join(error.unused_tokens or ())} is left over. Keep all inputs together, put "
            "quotes round a name with spaces, and commas between several values of an option."
        )
    command = " ".join(["maskwright", *(error.command_chain or ())])
    return f"{problem}\nSee `{command} --help`."
