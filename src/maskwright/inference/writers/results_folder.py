"""The `--out` folder of `predict`, which always holds the results of one run.

The first run writes straight into it. A later run writes into a hidden folder inside it, and its
results take the place of the earlier ones only when it ends or is stopped with Ctrl-C.
"""

import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from maskwright.core.errors import MaskwrightError
from maskwright.core.files import files_in, require_ours, uninterrupted, writing_to
from maskwright.datasets.files.predicted import MARKER, marker_of
from maskwright.inference.journal.journal import Journal
from maskwright.inference.sources.inputs import Input
from maskwright.inference.writers.leftovers import adopt_results, restore_markers, save_overlays
from maskwright.inference.writers.manifest import OutputManifest
from maskwright.inference.writers.registry import STANDARD_FILES, OutputFormat
from maskwright.inference.writers.replacement import replace_results

logger = logging.getLogger(__name__)
_LOCK, _STAGING = ".maskwright-lock", ".maskwright-partial"


class ResultsFolder:
    """Manages the folder `out` for one run: it locks it, and replaces earlier results safely.

    Args:
        journal: is kept up to date. With it, a killed run's files are known for that run's own.
    """

    def __init__(self, out: Path, formats: Sequence[OutputFormat], journal: Journal | None) -> None:
        self.out, self._journal, self._has_results = out, journal, False
        self._claims = {MARKER: STANDARD_FILES} | {marker_of(f.name): f.names for f in formats}
        self._plain_names = [*STANDARD_FILES]
        self._plain_names += [name for f in formats if not f.has_manifest for name in f.names]
        self._lock = FileLock(out / _LOCK)  # The system frees it if this process dies.

    @contextmanager
    def claimed(self, inputs: Sequence[Input]) -> Iterator[Path]:
        """Lock `out` against other runs, and yield the folder to write in; or refuse at once."""
        self._acquire()
        try:
            journal = self._journal
            with writing_to(self.out):
                restore_markers(self.out, self.out / _STAGING)
                if journal and (killed_at := journal.killed_at()):
                    adopt_results(self.out, killed_at)
                is_rerun = any((self.out / marker).exists() for marker in self._claims)
                self._require_replaceable()
            with (
                journal.running(inputs, in_place=not is_rerun) if journal else nullcontext(),
                self._staged() if is_rerun else self._first() as folder,
            ):
                yield folder
        finally:
            self._lock.release()

    def note_written(self, name: str) -> None:
        """Count a result. Until the run has written one, it replaces nothing."""
        self._has_results = True
        if self._journal:
            self._journal.note_written(name)

    def _acquire(self) -> None:
        if self.out.exists() and not self.out.is_dir():
            raise MaskwrightError(f"--out {self.out} is a file. Give a folder.")
        with writing_to(self.out), suppress(Timeout):
            self.out.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(blocking=False)
        if not self._lock.is_locked:
            raise MaskwrightError(
                f"Another run is writing to {self.out}. Wait for it to end, or choose another "
                "--out."
            )

    def _require_replaceable(self) -> None:
        """Refuse to start if the run would overwrite a file that isn't ours, was edited, or is
        open.

        A table holds all images, so a person's changes to it can't be kept beside new rows.
        """
        for marker, names in self._claims.items():
            require_ours(self.out, marker, names)
        manifest = OutputManifest(self.out, self.out / MARKER)
        for name in (name for name in self._plain_names if (self.out / name).is_file()):
            if manifest.entries and manifest.changed(name, [name]):
                raise MaskwrightError(
                    f"{self.out / name} was changed after it was written, so it won't be "
                    "overwritten. Rename or delete it, or choose another --out."
                )
            with writing_to(self.out / name):  # Windows refuses this while Excel has it open.
                (self.out / name).open("r+b").close()

    @contextmanager
    def _first(self) -> Iterator[Path]:
        self._mark(self.out)
        try:
            yield self.out
        except BaseException:
            with uninterrupted(), suppress(OSError):  # The first error says what is wrong.
                self._vouch(self.out)
                if not self._has_results:
                    replace_results(self.out, self._fresh_staging())
            raise
        with uninterrupted(), writing_to(self.out):
            self._vouch(self.out)

    @contextmanager
    def _staged(self) -> Iterator[Path]:
        staging = self._fresh_staging()
        try:
            self._mark(staging)
            yield staging
        except BaseException as error:
            journal = self._journal
            has_more = self._has_results and not (journal and journal.is_behind)
            if isinstance(error, KeyboardInterrupt) and has_more:
                self._publish(staging, keeps_earlier=not (journal and journal.goes_on))
            else:
                with uninterrupted(), suppress(OSError):
                    self._clear(staging)
                logger.info("The earlier results in %s are left as they were.", self.out)
            raise
        self._publish(staging)

    def _fresh_staging(self) -> Path:
        staging = self.out / _STAGING
        with writing_to(staging):
            if staging.exists():  # from a run that was killed
                self._clear(staging)
            staging.mkdir()
        return staging

    def _clear(self, staging: Path) -> None:
        if self._journal:
            save_overlays(staging, self._journal.pictures)
        shutil.rmtree(staging)

    def _mark(self, folder: Path) -> None:
        with writing_to(folder):
            for marker in self._claims:
                (folder / marker).touch()

    def _vouch(self, folder: Path) -> None:
        """Record in the folder's manifest the files whose writers keep none of their own."""
        files = (file for name in self._plain_names for file in files_in(folder / name))
        names = [file.relative_to(folder).as_posix() for file in files]
        OutputManifest(folder, folder / MARKER).enter({name: [name] for name in names})

    def _publish(self, staging: Path, *, keeps_earlier: bool = False) -> None:
        with uninterrupted(), writing_to(self.out):
            self._vouch(staging)
            replace_results(self.out, staging, is_complete=not keeps_earlier)
            if self._journal:
                self._journal.note_shown()
