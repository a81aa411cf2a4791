"""Print results to standard output, and messages and progress to standard error."""

import json
import logging
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from rich import box, progress
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from maskwright.core import events

_PIPED_SECONDS = 15


def _console(*, stderr: bool = False, width: int | None = None) -> Console:
    """Make a console that prints text as it is, with no markup and no wrapping of lines."""
    plain: dict[str, Any] = {"markup": False, "emoji": False, "highlight": False}
    if not (sys.stderr if stderr else sys.stdout).isatty():
        plain["force_terminal"] = False  # notebooks and CI set FORCE_COLOR, but can't redraw
    return Console(stderr=stderr, width=width, soft_wrap=True, force_jupyter=False, **plain)


def show(result: RenderableType) -> None:
    """Print text or a table to standard output."""
    _console(width=10_000).print(result)


def show_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def show_error(message: str) -> None:
    _console(stderr=True).print(Text.assemble(("error: ", "bold red"), message))


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """Build a table with numeric columns aligned right, and floats shown to one decimal."""
    rows = list(rows)
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column, header in enumerate(headers):
        numeric = any(isinstance(row[column], int | float) for row in rows)
        result.add_column(Text(header), justify="right" if numeric else "left")
    for row in rows:
        result.add_row(*(Text(f"{v:.1f}" if isinstance(v, float) else str(v)) for v in row))
    return result


@contextmanager
def show_progress() -> Iterator[None]:
    """Show the plan, warnings and progress as the command line does, while the block runs."""
    console = _console(stderr=True)
    handler = _Messages(console)
    logger = logging.getLogger("maskwright")
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    bars = _Bars(console)
    draw = bars if console.is_interactive else _Lines(console)
    try:
        with closing(bars), events.listening(lambda e: isinstance(e, events.Progress) and draw(e)):
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


class _Messages(logging.Handler):
    """Prints the library's log records."""

    def __init__(self, console: Console) -> None:
        super().__init__()
        self.console = console

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        self.console.print(Text.assemble((prefix, "yellow"), record.getMessage()))


class _Bars:
    """Draws a live progress bar for each activity that is under way."""

    def __init__(self, console: Console) -> None:
        self.tasks: dict[str, progress.TaskID] = {}
        name = progress.TextColumn("{task.description}", markup=False)
        status = progress.TextColumn("{task.fields[status]}", markup=False)
        row = name, progress.BarColumn(8), status
        self.bars = progress.Progress(*row, console=console, transient=True, refresh_per_second=2)

    def __call__(self, event: events.Progress) -> None:
        if event.activity not in self.tasks:
            self.tasks[event.activity] = self.bars.add_task(event.activity, status="")
            self.bars.start()
        task = self.tasks[event.activity]
        self.bars.update(task, completed=event.done, total=event.total, status=_status(event))
        if event.done >= event.total:
            self.bars.remove_task(self.tasks.pop(event.activity))
        if not self.tasks:
            self.bars.stop()

    def close(self) -> None:
        """Stop any bars that an error left running, which brings the cursor back."""
        if self.tasks:
            self.bars.stop()


class _Lines:
    """Prints progress as a plain line every 15 seconds, for a pipe or a log file."""

    def __init__(self, console: Console) -> None:
        self.console = console
        self.last = time.monotonic()

    def __call__(self, event: events.Progress) -> None:
        if event.done < event.total and time.monotonic() - self.last >= _PIPED_SECONDS:
            self.last = time.monotonic()
            self.console.print(f"{event.activity} {event.done / event.total:.0%}  {_status(event)}")


def _status(event: events.Progress) -> str:
    """Format an event's time left and its note."""
    if event.seconds_left is None:
        return event.note
    minutes, seconds = divmod(round(event.seconds_left), 60)
    left = f"{minutes}:{seconds:02}" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}"
    return f"{left} left  {event.note}"
