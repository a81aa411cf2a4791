"""Running one training or export job at a time, with its progress and its outcome."""

import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from maskwright.core import events
from maskwright.core.errors import CancelledError, MaskwrightError
from maskwright.datasets.formats.project.stored import read_record
from maskwright.labelling.jobs.wording import in_page_words
from maskwright.labelling.jobs.worker import Worker
from maskwright.labelling.project.store import write_record

_NICENESS = 15
_OUTCOMES_FILE = ".jobs.json"
_STOPPED = {
    "train": "Stopped. The labels and the model are as they were.",
    "export": "Stopped. Nothing was exported.",
}
_CUT_OFF = {
    "train": "The last round was cut off when maskwright ended, so it made no model. Train again.",
    "export": "The last export was cut off when maskwright ended, so nothing was exported.",
}


class Job(Struct, frozen=True):
    """A job under way. `share` of its `activity` is done."""

    kind: str
    activity: str = "Starting"
    share: float = 0.0
    seconds_left: float | None = None


class Link(Struct, frozen=True):
    """A file that a job wrote, with its address from the page."""

    title: str
    href: str


class Outcome(Struct, frozen=True):
    """How the job with this serial `number` ended."""

    number: int
    kind: str
    message: str
    failed: bool
    links: list[Link]


Result = tuple[str, list[Link]]
"""What to tell the person, and the files to offer."""


class Runner:
    """Runs jobs on a thread, which only waits for the worker.

    Attributes:
        outcome: that of the last job since this server started.
        outcomes: that of the last job of each kind, which outlasts the server.
    """

    def __init__(self, project: Path) -> None:
        self.job: Job | None = None
        self.outcome: Outcome | None = None
        self.outcomes: dict[str, Outcome] = {}
        self._file, self._is_closed = project / _OUTCOMES_FILE, False
        with suppress(MaskwrightError):
            self.outcomes = read_record(self._file, dict[str, Outcome])
        self.worker, self._lock, self._count = Worker(_NICENESS), threading.Lock(), 0

    def start(self, kind: str, work: Callable[[Worker], Result]) -> None:
        """Start a job on a thread, or refuse if one is running."""
        with self._lock:
            if self.job:
                raise MaskwrightError("Another job is running. Wait for it, or stop it.")
            self.worker.start()  # here, so that a stop always finds a process to end
            self.job, self.outcome, self._count = Job(kind), None, self._count + 1
            # This is what a later server finds, unless the job gets to its end.
            self._store(Outcome(0, kind, _CUT_OFF[kind], True, []))
        threading.Thread(target=self._run, args=(kind, work), daemon=True).start()

    def stop(self) -> None:
        """Stop the running job, if there is one."""
        with self._lock:
            if self.job:
                self.worker.stop()

    def close(self) -> None:
        """End the worker for good. A job that this cuts off is reported at the next start."""
        self._is_closed = True
        self.worker.close()

    def _store(self, outcome: Outcome) -> dict[str, Outcome]:
        """Write the outcomes to disk with this one added, and return them."""
        outcomes = self.outcomes | {outcome.kind: outcome}
        with suppress(OSError):  # The job itself will tell of a full disk.
            write_record(self._file, outcomes)
        return outcomes

    def _run(self, kind: str, work: Callable[[Worker], Result]) -> None:
        """Do a job's work, follow its progress, and record how it ended."""

        def follow(event: events.Event) -> None:
            if isinstance(event, events.Progress) and event.done < event.total:
                share, left = float(event.done / event.total), event.seconds_left
                self.job = Job(kind, event.activity, share, None if left is None else float(left))

        result: Result = "That failed. The terminal has the details.", []
        failed = True
        try:
            with events.listening(follow):
                result, failed = work(self.worker), False
        except CancelledError:
            result, failed = (_STOPPED[kind], []), False
        except (MaskwrightError, OSError) as error:
            result = str(error), []
        finally:
            with self._lock:
                message, links = result
                self.outcome = Outcome(self._count, kind, in_page_words(message), failed, links)
                if not (self._is_closed and message == _STOPPED[kind]):
                    self.outcomes = self._store(self.outcome)
                self.job = None
