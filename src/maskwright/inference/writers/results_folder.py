"""The `--out` folder of `predict`, which always holds the results of one run.

The first run writes straight into it. A later run writes into a hidden folder inside it, and its
results take the place of the earlier ones only when it ends or is stopped with Ctrl-C.
"""

import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from maskwright.core.errors import MaskwrightError
from maskwright.core.files import files_in, require_ours, uninterrupted, writing_to
from maskwright.datasets.files.predicted import MARKER, marker_of
from maskwright.inference.writers.manifest import OutputManifest
from maskwright.inference.writers.registry import STANDARD_FILES, OutputFormat
from maskwright.inference.writers.replacement import replace_results

logger = logging.getLogger(__name__)
_LOCK, _STAGING = ".maskwright-lock", ".maskwright-partial"


class ResultsFolder:
    """Manages the folder `out` for one run: it locks it, and replaces earlier results safely.

    Attributes:
        has_results: the run sets it once it has written any. Until then it replaces nothing.
    """

    def __init__(self, out: Path, formats: Sequence[OutputFormat]) -> None:
        self.out, self.has_results = out, False
        self._claims = {MARKER: STANDARD_FILES} | {marker_of(f.name): f.names for f in formats}
        self._plain_names = [*STANDARD_FILES]
        self._plain_names += [name for f in formats if not f.has_manifest for name in f.names]
        self._lock = FileLock(out / _LOCK)  # The system frees it if this process dies.

    @contextmanager
    def claimed(self) -> Iterator[Path]:
        """Lock `out` against other runs, and yield the folder to write in; or refuse at once."""
        self._acquire()
        try:
            with writing_to(self.out):
                is_rerun = any((self.out / marker).exists() for marker in self._claims)
                self._require_replaceable()
            with self._staged() if is_rerun else self._first() as folder:
                yield folder
        finally:
            self._lock.release()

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
                if not self.has_results:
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
            if isinstance(error, KeyboardInterrupt) and self.has_results:
                self._publish(staging, is_complete=False)
            else:
                shutil.rmtree(staging, ignore_errors=True)
                logger.info("The earlier results in %s are left as they were.", self.out)
            raise
        self._publish(staging)

    def _fresh_staging(self) -> Path:
        staging = self.out / _STAGING
        with writing_to(staging):
            if staging.exists():  # from a run that was killed
                shutil.rmtree(staging)
            staging.mkdir()
        return staging

    def _mark(self, folder: Path) -> None:
        with writing_to(folder):
            for marker in self._claims:
                (folder / marker).touch()

    def _vouch(self, folder: Path) -> None:
        """Record in the folder's manifest the files whose writers keep none of their own."""
        files = (file for name in self._plain_names for file in files_in(folder / name))
        names = [file.relative_to(folder).as_posix() for file in files]
        OutputManifest(folder, folder / MARKER).enter({name: [name] for name in names})

    def _publish(self, staging: Path, *, is_complete: bool = True) -> None:
        with uninterrupted(), writing_to(self.out):
            self._vouch(staging)
            replace_results(self.out, staging, is_complete=is_complete)
