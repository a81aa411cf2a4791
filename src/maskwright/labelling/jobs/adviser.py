"""Running the model in the background, for proposals, the next image and likely label mistakes."""

import hashlib
import logging
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from heapq import nlargest, nsmallest
from typing import NamedTuple

from msgspec import json, structs

from maskwright.core.errors import CancelledError, MaskwrightError
from maskwright.datasets.formats.project.stored import LabelledObject, Round
from maskwright.labelling.jobs.mistakes import Suspect
from maskwright.labelling.jobs.proposing import Proposals, core_around, propose
from maskwright.labelling.jobs.snapshot import Snapshot
from maskwright.labelling.jobs.suggesting import Descriptor, descriptor_of, most_informative
from maskwright.labelling.jobs.worker import Worker
from maskwright.labelling.project.listing import file_key
from maskwright.labelling.project.pictures import Picture, Pictures, PixelBox
from maskwright.labelling.project.progress import Progress
from maskwright.labelling.project.rounds import Rounds

logger = logging.getLogger(__name__)
_NICENESS, _MOST_MISTAKES = 10, 500
_CANDIDATES, _FINISHED_COMPARED, _PROPOSALS_KEPT = 24, 48, 64
_Task = Callable[[], None]


class _Model(NamedTuple):
    """The model that proposes: a round, with the project's settings that change what it finds."""

    trained: Round
    quick: bool
    pixel_size: str | None

    @property
    def key(self) -> str:
        """A string that is the same for two models only if they predict the same."""
        return f"{self.trained.number} {self.quick} {self.pixel_size}"


@dataclass(frozen=True)
class _Record:
    """What is kept of one prediction, with the model and the labels' revision that it used."""

    model_key: str = ""
    revision: int = 0
    uncertainty: float = 0.0
    suspects: Sequence[Suspect] = ()


class Adviser:
    """Runs the current model on the project's images, and caches its `Proposals` for each.

    One thread serves the image on screen first, and surveys others while no job is running.
    """

    def __init__(
        self, rounds: Rounds, pictures: Pictures, progress: Progress, is_busy: Callable[[], bool]
    ) -> None:
        self._rounds, self._project, self._is_busy = rounds, rounds.project, is_busy
        self._pictures, self._listing, self._progress = pictures, pictures.listing, progress
        self._worker, self._wake, self._is_closed = Worker(_NICENESS), threading.Event(), False
        self._lock = threading.Lock()
        self._wanted: tuple[str, PixelBox] | None = None
        self._proposals: OrderedDict[tuple[object, ...], Proposals | str] = OrderedDict()
        self._records: dict[str, _Record] = {}
        self._suspicious: dict[str, _Record] = {}
        self._ranked: dict[str | None, list[tuple[str, Suspect]]] = {}
        self._descriptors: dict[str, Descriptor | None] = {}
        self._visited: set[str] = set()
        self._failed: set[str] = set()
        self._on_screen = ""
        # Replaced only when a survey ends, or SAM would encode ahead for each passing favourite.
        self._uncertainties: dict[str, float] = {}
        self._surveyed: tuple[object, ...] = ()
        self._imported = [key for key, each in self._project.summaries.items() if each.is_imported]
        self._unchecked: tuple[_Model | None, int] = None, 0
        self._checked: tuple[_Model | None, int] = None, 0
        threading.Thread(target=self._work, daemon=True).start()

    def close(self) -> None:
        """Stop the background thread and its worker."""
        self._is_closed = True
        self._worker.close()
        self._wake.set()

    @property
    def is_idle(self) -> bool:
        """Whether the background survey is up to date."""
        return self._surveyed == self._state()

    @property
    def proposer(self) -> str | None:
        """The current model's key, which changes whenever the proposals would."""
        return model.key if (model := self._model) else None

    @property
    def checking(self) -> dict[str, int]:
        """How many of the imported images the model has tried, how many failed, and the total."""
        (model, unchecked), total = self._unchecked, len(self._imported)
        done = total - unchecked if model and model == self._model else 0
        return {"done": done, "total": total, "failed": len(self._failed)}

    def proposals(self, key: str, x: int, y: int) -> tuple[Round, str, Proposals] | None:
        """Return the round, its key and its proposals, or else queue them and return None."""
        if not (model := self._model):
            raise MaskwrightError("There is no model yet.")
        core = core_around(self._pictures[key].reader, x, y)
        with self._lock:
            known = self._proposals.get((model.key, key, core))
            if isinstance(known, str):  # a failure, which is told once and then tried again
                del self._proposals[model.key, key, core]
                raise MaskwrightError(known)
            if not known:
                self._wanted = key, core
                self._wake.set()
        return (model.trained, model.key, known) if known else None

    def suggestion(self, on_screen: str) -> str | None:
        """Return the key of the image to label next. Those that were seen and left come last."""
        names, here, is_used = self._listing.names, file_key(on_screen), self._progress.is_used
        if here in names:
            self._visited.add(here)
            self._on_screen = here
        if not self.is_idle:
            self._wake.set()
        known = {key: each for key, each in self._descriptors.copy().items() if each is not None}
        fresh = {
            key: (uncertainty, known[key])
            for key, uncertainty in self._uncertainties.items()
            if key in names and key in known and not is_used(key) and key not in self._visited
        }
        if not fresh:
            return self._progress.next_unfinished(here)
        return most_informative(
            fresh, [d for key, d in known.items() if key == here or is_used(key)]
        )

    def suspects(self) -> list[tuple[str, Suspect]]:
        """Return the model's likeliest label mistakes, the surest first, each with its image."""
        with self._lock:
            if (model_key := self.proposer) not in self._ranked:
                own = [pair for pair in self._suspicious.items() if pair[1].model_key == model_key]
                found = ((key, suspect) for key, record in own for suspect in record.suspects)
                self._ranked[model_key] = nlargest(_MOST_MISTAKES, found, lambda s: s[1].score or 0)
            return self._ranked[model_key]

    @property
    def _model(self) -> _Model | None:
        """The current round, with the settings that affect its predictions, or None."""
        trained, settings = self._rounds.current, self._project.settings
        return _Model(trained, settings.quick, settings.pixel_size) if trained else None

    def _state(self) -> tuple[object, ...]:
        """Return the values whose change makes the survey run again."""
        return self._model, self._on_screen, self._project.version, self._listing.version

    def _work(self) -> None:
        """Run the thread's loop: serve the image on screen first, and survey others in between."""
        while self._wake.wait() and not self._is_closed:
            self._wake.clear()
            state, model = self._state(), self._model
            with suppress(CancelledError):
                self._serve()
                if self._is_busy():
                    continue
                for task in self._survey(model, self._on_screen):
                    if self._is_busy() or self._is_closed or model != self._model:
                        break
                    task()
                    self._serve()
                    # A label that was just mended is checked again before the rest.
                    if self._project.version != state[2]:
                        self._wake.set()
                        break
                else:
                    self._surveyed = state

    def _serve(self) -> None:
        """Predict on the image that the page last asked for, unless that is cached."""
        with self._lock:
            wanted, self._wanted, model = self._wanted, None, self._model
            if not (wanted and model) or (model.key, *wanted) in self._proposals:
                return
        self._predict(model, *wanted)

    def _survey(self, model: _Model | None, on_screen: str) -> Iterator[_Task]:
        """Yield the background tasks that are still to do, the most urgent first."""
        unused = self._progress.unused()
        # Keys are hashes, so their order is a fair draw from the folder.
        candidates = nsmallest(_CANDIDATES, unused - self._visited)
        used = nsmallest(_FINISHED_COMPARED, self._listing.names.keys() - unused) if unused else []
        for key in candidates and [on_screen, *candidates, *used]:
            if key not in self._descriptors:
                yield partial(self._describe, key)
        mended = [key for key in (on_screen, *self._suspicious.copy()) if self._is_imported(key)]
        for key in (*mended, *candidates):
            if model and self._is_due(model, key):
                yield partial(self._predict, model, key, None)
        self._uncertainties = {k: self._records.get(k, _Record()).uncertainty for k in candidates}
        if model:
            # Once all have been checked, only those whose labels changed since can be due.
            (checked_by, since), version = self._checked, self._project.version
            keys = self._project.changed_since(since) if checked_by == model else self._imported
            imported = filter(self._is_imported, dict.fromkeys(keys))
            due = [key for key in imported if self._is_due(model, key)]
            for done, key in enumerate(due):
                self._unchecked = model, len(due) - done
                yield partial(self._predict, model, key, None)
            self._unchecked, self._checked = (model, 0), (model, version)

    def _is_imported(self, key: str) -> bool:
        """Whether an image's labels came with a dataset."""
        return (summary := self._project.summaries.get(key)) is not None and summary.is_imported

    def _is_due(self, model: _Model, key: str) -> bool:
        """Whether this model has not seen the image, or its imported labels have changed since."""
        if (record := self._records.get(key, _Record())).model_key != model.key:
            return True
        return self._is_imported(key) and record.revision < self._project.summaries[key].revision

    def _describe(self, key: str) -> None:
        """Compute and keep an image's descriptor, or None if it can't be read."""
        self._descriptors[key] = None
        with suppress(MaskwrightError):
            self._descriptors[key] = descriptor_of(Picture(*self._listing.place(key)))

    def _predict(self, model: _Model, key: str, core: PixelBox | None) -> None:
        """Run the model on an image in the worker, and cache its proposals or its failure."""
        project, summary = self._project, self._project.summaries.get(key)
        record = _Record(model.key, summary.revision if summary else 0)
        answer: Proposals | str
        try:
            labels = project.labels(key) if self._is_imported(key) else None
            settings = structs.replace(
                project.settings, quick=model.quick, pixel_size=model.pixel_size
            )
            image = self._listing.place(key), core and core[:2], labels
            self._worker.start()
            answer = self._worker.run(
                propose, Snapshot(project.folder, settings), model.trained, *image
            )
            answer = replace(answer, objects=[_with_stable_id(each) for each in answer.objects])
            record = replace(record, uncertainty=answer.uncertainty, suspects=answer.suspects)
            core = answer.core
        except CancelledError:
            raise
        except MaskwrightError as error:
            logger.warning("%s", answer := str(error))
        with self._lock:
            self._records[key] = record
            self._failed.discard(key)
            if isinstance(answer, str) and self._is_imported(key):
                self._failed.add(key)
            if self._suspicious.pop(key, None) or record.suspects:
                self._ranked = {}
            if record.suspects:
                self._suspicious[key] = record
            if core:
                self._proposals[model.key, key, core] = answer
            while len(self._proposals) > _PROPOSALS_KEPT:
                self._proposals.popitem(last=False)


def _with_stable_id(proposal: LabelledObject) -> LabelledObject:
    """Give a proposal an id hashed from its round and shape, the same in every tab and restart."""
    shape = [proposal.box, proposal.mask, *proposal.points]
    facts = json.encode([proposal.round, proposal.class_id, *shape])
    return structs.replace(proposal, id=f"p{hashlib.sha256(facts).hexdigest()[:15]}")
