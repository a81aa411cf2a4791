"""Putting a results folder in order after a run was killed."""

import shutil
from pathlib import Path

from maskwright.core.files import files_in, rename
from maskwright.core.results.file_names import OVERLAYS
from maskwright.datasets.files.predicted import MARKER, marker_of
from maskwright.inference.writers.manifest import OutputManifest
from maskwright.inference.writers.registry import EVERY_FORMAT, STANDARD_FILES
from maskwright.inference.writers.replacement import TRASH, unlisted_results

_SECONDS_UNSURE = 5
"""How long after its last heartbeat a run may have lived."""


def adopt_results(out: Path, killed_at: float) -> None:
    """Enter in the manifest what a killed run wrote straight into `out`, and delete its scraps.

    If any file is older than the run, or was changed, copied in or renamed after its death, none
    is entered, so that all get set aside.
    """
    if not (out / MARKER).exists():
        return
    formats = [format for format in EVERY_FORMAT if (out / marker_of(format.name)).exists()]
    for name in {*STANDARD_FILES, *(name for format in formats for name in format.names)}:
        shutil.rmtree(out / name / ".partial", ignore_errors=True)
        for scrap in (out / f"{name}.partial", *(out / name).rglob("*.partial")):
            if scrap.is_file():
                scrap.unlink()
    for name in {format.name for format in formats if format.has_manifest}:
        entries = OutputManifest(out / name, out / marker_of(name)).entries.values()
        listed = {out / name / file for files in entries for file in files}
        for file in files_in(out / name):
            if file not in listed and abs(file.stat().st_mtime - killed_at) < _SECONDS_UNSURE:
                file.unlink()
    first, last = (out / MARKER).stat().st_mtime - _SECONDS_UNSURE, killed_at + _SECONDS_UNSURE
    (out / MARKER).write_bytes(b"")
    files = [*unlisted_results(out)]
    # Copying or renaming a file keeps its time of change, but not its ctime.
    if all(first < s.st_mtime < last and s.st_ctime < last for s in map(Path.stat, files)):
        names = (file.relative_to(out).as_posix() for file in files)
        OutputManifest(out, out / MARKER).enter({name: [name] for name in names})


def restore_markers(out: Path, staging: Path) -> None:
    """Put back the manifests that a run had moved away when it was killed."""
    for marker in (staging / TRASH).glob(marker_of("*")):
        if not (out / marker.name).exists():
            rename(marker, out / marker.name)


def save_overlays(staging: Path, pictures: Path) -> None:
    """Move the overlays of an unfinished run to `pictures`, where a later run looks for them."""
    for file in files_in(staging / OVERLAYS):
        kept = pictures / file.relative_to(staging / OVERLAYS)
        kept.parent.mkdir(parents=True, exist_ok=True)
        rename(file, kept)
