"""The model's advice, gathered in the background: proposals, the next image, likely mistakes."""

import logging
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from maskwright.core.errors import CancelledError, MaskwrightError
from maskwright.datasets.formats.project.stored import Round
from maskwright.labelling.jobs.mistakes import Suspect
from maskwright.labelling.jobs.proposing import Opinion, core_around, propose
from maskwright.labelling.jobs.snapshot import Snapshot
from maskwright.labelling.jobs.suggesting import Descriptor, descriptor_of, most_telling
from maskwright.labelling.jobs.worker import Worker
from maskwright.labelling.project.listing import file_key
from maskwright.labelling.project.pictures import Picture, Pictures, PixelBox
from maskwright.labelling.project.rounds import Rounds

logger = logging.getLogger(__name__)
_NICENESS = 10
_CANDIDATES, _FINISHED_COMPARED, _OPINIONS_KEPT = 24, 48, 64
_Task = Callable[[], None]


@dataclass(frozen=True)
class _Note:
    """What is kept of an opinion: by which round, on which revision of the labels."""

    round: int = 0
    revision: int = 0
    doubt: float = 0.0
    suspects: tuple[Suspect, ...] = ()


class Adviser:
    """Runs the current model on the project's images, and keeps its `Opinion` of each.

    One thread serves the image on screen first, and surveys others while no job is running.
    """

    def __init__(self, rounds: Rounds, pictures: Pictures, is_busy: Callable[[], bool]) -> None:
        self._rounds, self._project, self._is_busy = rounds, rounds.project, is_busy
        self._pictures, self._listing = pictures, pictures.listing
        self._worker, self._wake, self._is_closed = Worker(_NICENESS), threading.Event(), False
        self._lock = threading.Lock()
        self._wanted: tuple[str, PixelBox] | None = None
        self._opinions: OrderedDict[tuple[int, str, PixelBox], Opinion | str] = OrderedDict()
        self._notes: dict[str, _Note] = {}
        self._descriptors: dict[str, Descriptor | None] = {}
        self._visited: set[str] = set()
        self._on_screen = ""
        # Replaced only when a survey ends, or SAM would encode ahead for each passing favourite.
        self._doubts: dict[str, float] = {}
        self._surveyed: tuple[Round | None, str] | None = None
        threading.Thread(target=self._work, daemon=True).start()

    def close(self) -> None:
        self._is_closed = True
        self._worker.close()
        self._wake.set()

    @property
    def is_idle(self) -> bool:
        return self._surveyed == (self._rounds.current, self._on_screen)

    def opinion(self, key: str, x: int, y: int) -> tuple[Round, Opinion] | None:
        """None while it is being worked out; ask again."""
        if not (trained := self._rounds.current):
            raise MaskwrightError("There is no model yet.")
        core = core_around(self._pictures[key].reader, x, y)
        with self._lock:
            known = self._opinions.get((trained.number, key, core))
            if isinstance(known, str):  # a failure, which is told once and then tried again
                del self._opinions[trained.number, key, core]
                raise MaskwrightError(known)
            if not known:
                self._wanted = key, core
                self._wake.set()
        return (trained, known) if known else None

    def suggestion(self, on_screen: str) -> str | None:
        """The image to label after this one. Those that were looked at and left come last."""
        names, used, here = self._listing.names, self._used(), file_key(on_screen)
        if here in names:
            self._visited.add(here)
            self._on_screen = here
        self._wake.set()
        fresh = {
            key: (doubt, descriptor)
            for key, doubt in self._doubts.items()
            if key in names and key not in used and key not in self._visited
            if (descriptor := self._descriptors.get(key)) is not None
        }
        seen = [d for key in (*used, here) if (d := self._descriptors.get(key)) is not None]
        if fresh:
            return most_telling(fresh, seen)
        keys = list(names)
        start = keys.index(here) + 1 if here in names else 0
        return next((k for k in keys[start:] + keys[:start] if k not in used and k != here), None)

    def suspects(self) -> Iterator[tuple[str, Suspect]]:
        trained = self._rounds.current
        for key, note in list(self._notes.items()):
            if trained and note.round == trained.number:
                yield from ((key, suspect) for suspect in note.suspects)

    def _used(self) -> set[str]:
        return {file_key(key) for key, each in self._project.summaries.items() if each.is_used}

    def _work(self) -> None:
        while self._wake.wait() and not self._is_closed:
            self._wake.clear()
            state = self._rounds.current, self._on_screen
            with suppress(CancelledError):
                self._serve()
                for task in self._survey(*state):
                    if self._is_busy() or self._is_closed or state[0] != self._rounds.current:
                        break
                    task()
                    self._serve()
                else:
                    self._surveyed = state

    def _serve(self) -> None:
        with self._lock:
            wanted, self._wanted, trained = self._wanted, None, self._rounds.current
            if not (wanted and trained) or (trained.number, *wanted) in self._opinions:
                return
        self._consult(trained, *wanted)

    def _survey(self, trained: Round | None, on_screen: str) -> Iterator[_Task]:
        """What is still to do, the most urgent first."""
        used, summaries = self._used(), self._project.summaries
        imported = [key for key, each in summaries.items() if each.is_imported and each.is_used]
        # Keys are hashes, so their order is a fair draw from the folder.
        candidates = sorted(self._listing.names.keys() - used - self._visited)[:_CANDIDATES]
        for key in candidates and [on_screen, *candidates, *sorted(used)[:_FINISHED_COMPARED]]:
            if key not in self._descriptors:
                yield partial(self._describe, key)
        yield from self._consultations(trained, [*{on_screen} & {*imported}, *candidates])
        self._doubts = {key: self._notes.get(key, _Note()).doubt for key in candidates}
        yield from self._consultations(trained, imported)

    def _consultations(self, trained: Round | None, keys: list[str]) -> Iterator[_Task]:
        for key in keys:
            note, summary = self._notes.get(key, _Note()), self._project.summaries.get(key)
            was_mended = summary and summary.is_imported and note.revision < summary.revision
            if trained and (note.round != trained.number or was_mended):
                yield partial(self._consult, trained, key, None)

    def _describe(self, key: str) -> None:
        self._descriptors[key] = None
        with suppress(MaskwrightError):
            self._descriptors[key] = descriptor_of(Picture(*self._listing.place(key)))

    def _consult(self, trained: Round, key: str, core: PixelBox | None) -> None:
        project, summary = self._project, self._project.summaries.get(key)
        note = _Note(trained.number, summary.revision if summary else 0)
        answer: Opinion | str
        try:
            labels = project.labels(key) if summary and summary.is_imported else None
            snapshot, place = Snapshot(project.folder, project.settings), self._listing.place(key)
            self._worker.start()
            answer = self._worker.run(propose, snapshot, trained, place, core and core[:2], labels)
            note = replace(note, doubt=answer.doubt, suspects=tuple(answer.suspects))
            core = answer.core
        except CancelledError:
            raise
        except MaskwrightError as error:
            logger.warning("%s", answer := str(error))
        with self._lock:
            self._notes[key] = note
            if core:
                self._opinions[trained.number, key, core] = answer
            while len(self._opinions) > _OPINIONS_KEPT:
                self._opinions.popitem(last=False)
