"""The table of commands, and what becomes of their errors."""

import io
import sys
from collections.abc import Callable, Sequence

from cyclopts import App, CycloptsError, Parameter

from maskwright.cli import display
from maskwright.cli.datasets import check, convert
from maskwright.cli.doctor import doctor
from maskwright.cli.evaluate import evaluate
from maskwright.cli.interop import export, import_weights
from maskwright.cli.models import demo, predict, train
from maskwright.core.errors import MaskwrightError

_COMMANDS: dict[str, Callable[..., int | None]] = {
    "demo": demo,
    "check": check,
    "convert": convert,
    "train": train,
    "eval": evaluate,
    "predict": predict,
    "import": import_weights,
    "export": export,
    "doctor": doctor,
}


def main(words: Sequence[str] | None = None) -> int:
    """Run a command. Returns 0 when done, 1 when refused, 2 for a wrong command line."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a legacy code page can't spell every name
            stream.reconfigure(errors="backslashreplace")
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
            return command(*arguments.args, **arguments.kwargs) or 0
    except CycloptsError as error:
        display.show_error(str(error))
        return 2
    except (MaskwrightError, OSError) as error:
        display.show_error(str(error))
    except KeyboardInterrupt:
        display.show_error("Interrupted.")
    return 1
