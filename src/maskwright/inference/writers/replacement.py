"""Putting a run's results in the place of an earlier run's: all of them, or none.

A file is deleted only if a manifest shows that it is just as `predict` wrote it.
"""

import errno
import logging
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

from maskwright.core.errors import WriteError
from maskwright.core.files import files_in, rename
from maskwright.core.results.file_names import (
    BODY_STACKS,
    CTC,
    HEAT_MAPS,
    LABELS,
    OVERLAYS,
    PREDICTIONS,
)
from maskwright.core.wording import counted, some
from maskwright.datasets.files.predicted import (
    DATASET_FORMATS,
    MARKER,
    SET_ASIDE,
    marker_of,
)
from maskwright.inference.writers.manifest import OutputManifest
from maskwright.inference.writers.registry import EVERY_FORMAT, POSE_TABLES, UNCERTAINTY

logger = logging.getLogger(__name__)
TRASH = ".replaced"
"""In the staging folder: the earlier results, until all the new ones are in place."""
_SUFFIXES = {
    OVERLAYS: (".jpg", ".mp4", ".tif"),
    LABELS: (".png", ".tif"),
    BODY_STACKS: (".tif",),
    CTC: (".tif", ".txt"),
    HEAT_MAPS: (".png",),
    UNCERTAINTY.name: (".png",),
    POSE_TABLES.name: (".csv",),
}


def replace_results(out: Path, staging: Path, *, is_complete: bool = True) -> None:
    """Move the results in `staging`, a folder inside `out`, into `out`, and delete `staging`.

    The earlier results are set aside, and not deleted, if the new ones are not complete.
    """
    plan = _Plan(out, staging)
    plan.compare(MARKER, "")
    for name in dict.fromkeys(format.name for format in EVERY_FORMAT if format.has_manifest):
        plan.compare(marker_of(name), name)
    if not is_complete:
        plan.set_aside, plan.outdated = plan.set_aside + plan.outdated, []
    plan.carry_out()
    shutil.rmtree(staging, ignore_errors=True)
    _tidy(out, plan.outdated + plan.set_aside)
    plan.report()


class _Plan:
    """Decides which earlier result files are deleted, kept or set aside, and moves the new ones
    in."""

    def __init__(self, out: Path, staging: Path) -> None:
        self._out, self._staging = out, staging
        folders = (out / f"{SET_ASIDE}-{number}" for number in count(1))
        self._aside = next(folder for folder in folders if not folder.exists())
        self.outdated: list[Path] = []
        self.set_aside = [*unlisted_results(out)]
        self._new: list[Path] = []
        self._corrected: list[Path] = []
        self._left: list[Path] = []

    def compare(self, marker: str, folder: str) -> None:
        """Compare the old and the new manifest of one folder, and decide what becomes of each
        file."""
        old = OutputManifest(self._out / folder, self._out / marker)
        new = OutputManifest(self._staging / folder, self._staging / marker)
        set_aside, changes = set(self.set_aside), {}
        for key in sorted(old.entries.keys() | new.entries.keys()):
            digests = new.entries.get(key, {})
            names = [name for name in digests if old.folder / name not in set_aside]
            # Release 0.2 didn't list a dataset's class names. An identical file is no one's work.
            if key not in old.entries and all(old.holds(name, digests[name]) for name in names):
                old.entries[key] = {name: digests[name] for name in names}
            elif changed := old.changed(key, names):
                changes[key] = changed
        # In a dataset that a person has worked on, the unchanged images may have been approved.
        is_in_use = folder in DATASET_FORMATS and bool(changes)
        staying = {}
        for key in sorted(old.entries.keys() | new.entries.keys()):
            earlier, is_new = old.entries.get(key, {}), key in new.entries
            if is_new and key in changes and changes[key].parent == self._out:
                self.set_aside.append(changes.pop(key))  # a table that changed during the run
                earlier = {}
            if key in changes or (is_in_use and not is_new):
                staying[key] = earlier
                (self._corrected if is_new else self._left).append(changes.get(key, old.folder))
            else:
                self.outdated += [file for n in earlier if (file := old.folder / n).exists()]
                self._new += [new.folder / name for name in new.entries.get(key, ())]
        if staying:
            new.add(staying)

    def carry_out(self) -> None:
        """Move the old files out and the new ones in. If a move fails, undo them all.

        Manifests move after the old files and before the new, so that no file is unlisted.
        """
        out, staging, trash = self._out, self._staging, self._staging / TRASH
        markers = [file.name for file in staging.glob(marker_of("*"))]
        moves = [(file, trash / file.relative_to(out)) for file in self.outdated]
        moves += [(file, self._aside / file.relative_to(out)) for file in self.set_aside]
        moves += [(out / name, trash / name) for name in markers if (out / name).exists()]
        moves += [(staging / name, out / name) for name in markers]
        moves += [(file, out / file.relative_to(staging)) for file in self._new]
        for done, (source, target) in enumerate(moves):
            try:
                _move(source, target)
            except OSError as error:
                for earlier_source, earlier_target in reversed(moves[:done]):
                    _move(earlier_target, earlier_source)
                file = target if source.is_relative_to(staging) else source
                raise WriteError(
                    f"{file} can't be replaced ({error.strerror or error}), so the earlier results "
                    f"are left as they were. The new ones are in {staging} until the next run. "
                    "Close any program that has the file open."
                ) from error

    def report(self) -> None:
        new = {self._out / file.relative_to(self._staging) for file in self._new}
        if new and (stale := [file for file in self.outdated if file not in new]):
            logger.info(
                "Removed %s that an earlier run wrote for other inputs or formats: %s. To keep "
                "the results of two runs, give each its own --out.",
                counted(len(stale), "file"),
                some(map(str, stale), 3),
            )
        if self._corrected:
            logger.warning(
                "Your changes to %s were kept, in place of the new results: %s. Delete a file to "
                "have it written again.",
                counted(len(self._corrected), "file"),
                some(map(str, self._corrected), 5),
            )
        if self._left:
            logger.warning(
                "These are from an earlier run, and were kept since you have changed them: %s.",
                some(map(str, sorted(set(self._left))), 5),
            )
        if self.set_aside:
            logger.warning(
                "Moved %s of the earlier results to %s. Delete it if you don't need them.",
                counted(len(self.set_aside), "file"),
                self._aside,
            )


def unlisted_results(out: Path) -> Iterator[Path]:
    """Yield the result files in `out` that no manifest lists, as after release 0.2 or a killed
    first run."""
    if not (out / MARKER).exists() or OutputManifest(out, out / MARKER).entries:
        return
    names = {OVERLAYS, PREDICTIONS if (out / PREDICTIONS).exists() else LABELS}
    for format in EVERY_FORMAT:
        if (out / marker_of(format.name)).exists() and not format.has_manifest:
            names.update(format.names)
    for name in sorted(names):
        suffixes = _SUFFIXES.get(name, (Path(name).suffix,))
        yield from (file for file in files_in(out / name) if file.suffix in suffixes)


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        rename(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:  # A folder of the results may be a link to another disk.
            raise
        shutil.move(source, target)


def _tidy(out: Path, removed: Iterable[Path]) -> None:
    """Delete the folders that are now empty, and the markers of the formats that are gone."""
    folders = {out / folder for file in removed for folder in file.relative_to(out).parents[:-1]}
    for folder in sorted(folders, reverse=True):
        with suppress(OSError):
            folder.rmdir()
    left = {f.name for f in EVERY_FORMAT if any((out / name).exists() for name in f.names)}
    for name in {format.name for format in EVERY_FORMAT} - left:
        (out / marker_of(name)).unlink(missing_ok=True)
    if not any((out / name).exists() for name in (PREDICTIONS, LABELS, OVERLAYS)):
        (out / MARKER).unlink(missing_ok=True)
