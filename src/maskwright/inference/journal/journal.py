"""`Journal`: the hidden folder in `--out` that lets a run go on, or be shared out.

It holds memos, and no state of the run. A resumed run goes through every input again, and finds
the costly results there. So its tables are those of an unbroken run, whatever was added or changed.
"""

import json
import logging
import os
import secrets
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec

from maskwright.core.files import uninterrupted, writing_to
from maskwright.core.images import stored_at
from maskwright.core.wording import counted, some
from maskwright.inference.journal.fingerprints import input_fingerprint, stamp_of
from maskwright.inference.journal.heartbeat import beating, rewrite
from maskwright.inference.journal.packing import digest_of
from maskwright.inference.journal.sections import SECTION_LENGTH, Run, Section, SectionMemo
from maskwright.inference.memo import NO_MEMO, Memo
from maskwright.inference.sources.inputs import Input

logger = logging.getLogger(__name__)
JOURNAL = ".maskwright-journal"
_Stamps = dict[str, tuple[int, int]]


class Memos:
    """Gives the memos of one input. Without a `stem` for their files, they keep nothing."""

    def __init__(self, stem: Path | None = None, run: Run | None = None) -> None:
        self._stem, self._run = stem, run
        self._open: dict[str, tuple[int, Section]] = {}

    def of(self, number: int, part: str = "") -> Memo:
        """Return the memo of the plane or tile with this number, or of a slide's other `part`."""
        if not (self._stem and self._run):
            return NO_MEMO
        at = number // SECTION_LENGTH
        if part not in self._open or self._open[part][0] != at:
            self._open[part] = at, Section(Path(f"{self._stem}-{part}{at}"), self._run)
        return SectionMemo(self._open[part][1], number)


@dataclass(frozen=True)
class _State:
    """What the last run was, and how far it came.

    Args:
        basis, options: as for `Journal`.
        count, reached: how many results it had written, and the last one's name.
        shown_basis, shown_count: the same, of the results that are to be seen in `--out`.
        alive_at: the time of its last heartbeat, while it writes straight into `--out`.
    """

    tag: str = ""
    basis: dict[str, str] = field(default_factory=dict)
    options: dict[str, str] = field(default_factory=dict)
    count: int = 0
    reached: str = ""
    is_finished: bool = False
    shown_basis: dict[str, str] = field(default_factory=dict)
    shown_count: int = 0
    alive_at: float | None = None


class Journal:
    """The journal of the results folder `out`. Only the process that writes the results calls
    `running`.

    Args:
        basis: all that every memo depends on, by the words for a change in it.
        options: all of the run's, to tell the user which differ from the earlier run's.

    Attributes:
        run: a helping process takes on that of the process which writes.
        pictures: where overlays wait that a helping process or a killed run has drawn.
    """

    def __init__(
        self, out: Path, basis: Mapping[str, str], options: Mapping[str, object], *, resume: bool
    ) -> None:
        self.out, self.folder, self.run = out, out / JOURNAL, Run(secrets.token_hex(8), resume)
        self.pictures, self._sections = self.folder / "pictures", self.folder / "sections"
        self.basis = {**basis, "another version of maskwright": version("maskwright")}
        self.options = {name: str(value) for name, value in options.items()}
        self._stems: dict[Path, str] = {}
        self._state, self._count, self._reached = _State(), 0, ""

    def memos(self, input: Input) -> Memos:
        """Return the memos of an input as it is now. They keep nothing if it can't be read."""
        if input.path not in self._stems:
            try:
                self._stems[input.path] = digest_of(
                    (self.basis, input_fingerprint(input.path))
                ).hex()
            except OSError:
                return Memos()
        return Memos(self._sections / self._stems[input.path], self.run)

    def killed_at(self) -> float | None:
        """When a run that wrote straight into `out` was last alive, if it was killed."""
        return self._read("state.json", _State, _State()).alive_at

    @property
    def goes_on(self) -> bool:
        """Whether this run resumes the one whose results are to be seen in `out`."""
        return self.run.resumes and self._state.shown_basis == self.basis

    @property
    def is_behind(self) -> bool:
        """Whether it has so far written fewer results than that run left there."""
        return self.goes_on and self._count < self._state.shown_count

    def note_written(self, name: str) -> None:
        """Count a result that has been written."""
        self._count, self._reached = self._count + 1, name

    def note_shown(self) -> None:
        """Record that the results so far are those to be seen in `out`."""
        self._state = replace(self._state, shown_basis=self.basis, shown_count=self._count)

    @contextmanager
    def running(self, inputs: Sequence[Input], *, in_place: bool) -> Iterator[None]:
        """Say how this run relates to the earlier one, and record its progress during the block.

        If the block ends well, the memos of other inputs and models are deleted.

        Args:
            in_place: the run writes straight into `out`.
        """
        earlier, stamps = self._read("state.json", _State, _State()), _stamps_of(inputs)
        if self.run.resumes:
            self._compare(earlier, stamps)
        elif (
            not earlier.is_finished and earlier.basis == self.basis and earlier.tag != self.run.tag
        ):
            logger.warning(
                "%s holds a run that was not finished, and this one starts afresh. To go on with "
                "that run, press Ctrl-C and add --resume.",
                self.out,
            )
        is_same = self.run.resumes and earlier.basis == self.basis and not earlier.is_finished
        earlier = earlier if is_same else replace(earlier, count=0, reached="")
        self._state = replace(
            earlier, tag=self.run.tag, basis=self.basis, options=self.options, is_finished=False
        )

        def save(*, is_alive: bool = True) -> None:
            if in_place:
                self.note_shown()
            state = replace(self._state, alive_at=time.time() if is_alive and in_place else None)
            if self._count >= state.count:
                state = replace(state, count=self._count, reached=self._reached)
            rewrite(self.folder / "state.json", json.dumps(asdict(state)).encode())

        with writing_to(self.folder):
            self._sections.mkdir(parents=True, exist_ok=True)
            rewrite(self.folder / "inputs.json", json.dumps(stamps).encode())
            save()
        try:
            with beating(save):
                yield
            self._state = replace(self._state, is_finished=True)
        finally:
            with uninterrupted(), suppress(OSError):
                save(is_alive=False)
        self._prune()

    def _compare(self, earlier: _State, stamps: _Stamps) -> None:
        """Tell the user what `--resume` goes on from, and what has changed since."""
        if not earlier.basis:
            logger.info("There is no run in %s to go on with, so this one starts afresh.", self.out)
            return
        if others := [
            words for words, own in self.basis.items() if earlier.basis.get(words) != own
        ]:
            logger.warning(
                "The run in %s was made with %s, so its predictions are not used.",
                self.out,
                " and ".join(others),
            )
            return
        known = self._read("inputs.json", _Stamps, {})
        changes = {
            "New": [name for name in stamps if name not in known],
            "Modified": [name for name, own in stamps.items() if known.get(name, own) != own],
            "No longer among the inputs": [name for name in known if name not in stamps],
        }
        how_far = f"had reached {earlier.reached}" if earlier.reached else "was stopped"
        line = f"Going on with the run in {self.out}, which "
        line += "was finished." if earlier.is_finished else f"{how_far}."
        for what, names in changes.items():
            line += f" {what}: {counted(len(names), 'file')} ({some(names, 3)})." * bool(names)
        flags = (name for name, own in self.options.items() if earlier.options.get(name) != own)
        if listed := ", ".join(f"--{name.replace('_', '-')}" for name in flags):
            line += f" Other options: {listed}. Whatever depends on them is done again."
        logger.info("%s", line)

    def _prune(self) -> None:
        shutil.rmtree(self.pictures, ignore_errors=True)
        used = set(self._stems.values())
        with suppress(OSError), os.scandir(self._sections) as entries:
            for entry in entries:
                if entry.name.partition("-")[0] not in used:
                    Path(entry).unlink()

    def _read(self, name: str, kind: Any, default: Any) -> Any:
        with suppress(OSError, ValueError, msgspec.ValidationError):
            return msgspec.convert(json.loads((self.folder / name).read_bytes()), kind)
        return default


def _stamps_of(inputs: Sequence[Input]) -> _Stamps:
    stamps = {}
    for input in inputs:
        with suppress(OSError):
            stamps[input.name.as_posix()] = stamp_of(stored_at(input.path))
    return stamps
