"""The manifest of written files, which tells them from those that a person has corrected."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from maskwright.core.files import rename
from maskwright.datasets.files.paths import folded


class OutputManifest:
    """For each image of a folder, its files and their digests as they were written.

    It is kept in `file`, a line an entry. A file that it doesn't vouch for is never replaced.
    """

    def __init__(self, folder: Path, file: Path) -> None:
        self._folder, self._file = folder, file
        self._entries: dict[str, dict[str, str]] = {}
        for line in file.read_bytes().splitlines():
            with suppress(ValueError):  # A line that was cut off vouches for nothing.
                self._entries |= json.loads(line)

    def changed(self, key: str, names: set[str]) -> Path | None:
        """A file, of these or of those entered under `key`, that is not as it was written."""
        known = self._entries.get(folded(key), {})
        for name in sorted(names | known.keys()):
            if (file := self._folder / name).exists() and _digest(file) != known.get(name):
                return file
        return None

    def take(self, key: str, staging: Path) -> Path | None:
        """Move all files out of `staging`, in place of those under `key`.

        If one of those was changed, they all stay: that one is returned, and the new are deleted.
        """
        staged = [file for file in staging.rglob("*") if file.is_file()]
        new = {file.relative_to(staging).as_posix(): file for file in staged}
        if changed := self.changed(key, set(new)):
            for file in staged:
                file.unlink()
            return changed
        for name in self._entries.get(folded(key), {}).keys() - new.keys():
            if (outdated := self._folder / name).resolve().is_relative_to(self._folder.resolve()):
                outdated.unlink(missing_ok=True)
        for name, file in new.items():
            (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
            rename(file, self._folder / name)
        self.enter(key, set(new))
        return None

    def enter(self, key: str, names: set[str]) -> None:
        entry = {folded(key): {name: _digest(self._folder / name) for name in sorted(names)}}
        self._entries |= entry
        with self._file.open("a", encoding="ascii") as file:
            file.write("\n" + json.dumps(entry))


def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
