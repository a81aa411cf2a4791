"""SAM's embeddings of windows on images: the last few in memory, and more on disk."""

import hashlib
import os
import threading
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from maskwright.labelling.project.pictures import Look, Picture, PixelBox

if TYPE_CHECKING:
    from maskwright.models.prompted import Embedding

MOST_BYTES = 1 << 30
_KEPT_IN_MEMORY = 6


class Sight(NamedTuple):
    """What SAM is shown: a window on a `subject`, which is one version of an image in one look."""

    subject: str
    window: PixelBox


def subject_of(picture: Picture, look: Look | None) -> str:
    return hashlib.sha256(f"{picture.stamp} {look}".encode()).hexdigest()[:24]


class EmbeddingCache:
    """A cache of SAM's embeddings, in memory and on disk.

    The disk is only a help: whatever goes wrong there, the window is encoded again.
    """

    def __init__(self, folder: Path, most_bytes: int = MOST_BYTES) -> None:
        self._folder, self._most_bytes, self._lock = folder, most_bytes, threading.Lock()
        self._recent: OrderedDict[Sight, Embedding] = OrderedDict()
        self._stored: set[Sight] = set()
        for file in folder.glob("*_*"):
            with suppress(ValueError):
                subject, x0, y0, x1, y1 = file.name.split("_")
                self._stored.add(Sight(subject, (int(x0), int(y0), int(x1), int(y1))))

    def windows(self, subject: str) -> list[PixelBox]:
        with self._lock:
            sights = {*self._stored, *self._recent}
        return sorted(each.window for each in sights if each.subject == subject)

    def get(self, sight: Sight) -> "Embedding | None":
        from maskwright.models.prompted import Embedding

        with self._lock:
            if sight not in self._recent:
                try:
                    self._remember(sight, Embedding.from_bytes(self._path(sight).read_bytes()))
                    os.utime(self._path(sight))
                except (OSError, ValueError):
                    self._stored.discard(sight)
                    return None
            self._recent.move_to_end(sight)
            return self._recent[sight]

    def put(self, sight: Sight, embedding: "Embedding") -> None:
        with self._lock:
            self._remember(sight, embedding)
        try:
            self._folder.mkdir(exist_ok=True)
            self._path(sight).write_bytes(embedding.to_bytes())
            with self._lock:
                self._stored.add(sight)
                self._trim()
        except OSError:
            with suppress(OSError):
                self._path(sight).unlink()

    def _remember(self, sight: Sight, embedding: "Embedding") -> None:
        self._recent[sight] = embedding
        if len(self._recent) > _KEPT_IN_MEMORY:
            self._recent.popitem(last=False)

    def _trim(self) -> None:
        """The least recently used go first."""
        self._stored = {sight for sight in self._stored if self._path(sight).exists()}
        files = {sight: self._path(sight).stat() for sight in self._stored}
        total = 0
        for sight in sorted(files, key=lambda sight: -files[sight].st_mtime_ns):
            if (total := total + files[sight].st_size) > self._most_bytes:
                self._stored.discard(sight)
                self._path(sight).unlink()

    def _path(self, sight: Sight) -> Path:
        return self._folder / "_".join([sight.subject, *map(str, sight.window)])
