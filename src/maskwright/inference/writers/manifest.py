"""The manifest of written files, which tells them from those that a person has corrected."""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from maskwright.core.files import files_in, rename
from maskwright.datasets.files.paths import folded

Digests = dict[str, str]
"""By each file's path in the manifest's folder."""


class OutputManifest:
    """Records the digests of the files written in a folder, in groups such as an image's, to detect
    later edits.

    It is kept in `file`, a line an entry. A file that it doesn't vouch for is never replaced.

    Attributes:
        entries: each group's files, by its key in lower case.
    """

    def __init__(self, folder: Path, file: Path) -> None:
        self.folder, self.file = folder, file
        self.entries: dict[str, Digests] = {}
        for line in file.read_bytes().splitlines() if file.exists() else ():
            # A line that was cut off or damaged vouches for nothing.
            with suppress(ValueError, TypeError, AttributeError):
                for key, digests in json.loads(line).items():
                    self.entries[key] = {n: d for n, d in digests.items() if stays_inside(n)}

    def changed(self, key: str, names: Iterable[str] = ()) -> Path | None:
        """Return a file that was changed since it was written, among `names` and those under `key`;
        or None."""
        known = self.entries.get(folded(key), {})
        for name in sorted({*names, *known}):
            if (file := self.folder / name).exists() and not self.holds(name, known.get(name, "")):
                return file
        return None

    def holds(self, name: str, digest: str) -> bool:
        file = self.folder / name
        return file.is_file() and file_digest(file) == digest

    def take(self, key: str, staging: Path) -> None:
        """Move all files out of `staging` into the folder, and enter them under `key`."""
        names = [file.relative_to(staging).as_posix() for file in files_in(staging)]
        for name in names:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            rename(staging / name, self.folder / name)
        self.enter({key: names})

    def enter(self, groups: dict[str, list[str]]) -> None:
        """Record the present digests of these files, by group."""
        entries: dict[str, Digests] = {}
        for key, names in groups.items():
            digests = {name: file_digest(self.folder / name) for name in sorted(names)}
            entries.setdefault(folded(key), {}).update(digests)
        self.add(entries)

    def add(self, entries: dict[str, Digests]) -> None:
        self.entries |= entries
        with self.file.open("a", encoding="ascii") as file:
            file.writelines("\n" + json.dumps({key: files}) for key, files in entries.items())


def stays_inside(name: str) -> bool:
    """Whether a name that was read from a results folder leads to a place within it."""
    path = PureWindowsPath(name)  # which splits at both kinds of slash
    return not path.root and ".." not in path.parts and not Path(name).drive


def file_digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
