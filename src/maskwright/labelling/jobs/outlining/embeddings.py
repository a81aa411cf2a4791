"""A cache of SAM's image embeddings: the last few in memory, and more on disk."""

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


class EmbeddingKey(NamedTuple):
    """Names one embedding: a window of a `rendering`.

    A rendering is one version of an image, with one set of contrasts.
    """

    rendering: str
    window: PixelBox


def rendering_of(picture: Picture, look: Look | None) -> str:
    """Return a hash of an image's file version and display settings."""
    return hashlib.sha256(f"{picture.stamp} {look}".encode()).hexdigest()[:24]


class EmbeddingCache:
    """A cache of SAM's embeddings, in memory and on disk.

    The disk is only a help: whatever goes wrong there, the window is encoded again.
    """

    def __init__(self, folder: Path, most_bytes: int = MOST_BYTES) -> None:
        self._folder, self._most_bytes, self._lock = folder, most_bytes, threading.Lock()
        self._recent: OrderedDict[EmbeddingKey, Embedding] = OrderedDict()
        self._stored: set[EmbeddingKey] = set()
        for file in folder.glob("*_*"):
            with suppress(ValueError):
                rendering, x0, y0, x1, y1 = file.name.split("_")
                self._stored.add(EmbeddingKey(rendering, (int(x0), int(y0), int(x1), int(y1))))

    def windows(self, rendering: str) -> list[PixelBox]:
        """List the windows of a rendering that have an embedding."""
        with self._lock:
            entries = {*self._stored, *self._recent}
        return sorted(each.window for each in entries if each.rendering == rendering)

    def get(self, entry: EmbeddingKey) -> "Embedding | None":
        """Return an embedding from memory or disk, or None if it is gone or damaged."""
        from maskwright.models.prompted import Embedding

        with self._lock:
            if entry not in self._recent:
                try:
                    self._remember(entry, Embedding.from_bytes(self._path(entry).read_bytes()))
                    os.utime(self._path(entry))
                except (OSError, ValueError):
                    self._stored.discard(entry)
                    return None
            self._recent.move_to_end(entry)
            return self._recent[entry]

    def put(self, entry: EmbeddingKey, embedding: "Embedding") -> None:
        """Keep an embedding in memory, and on disk if that can be written."""
        with self._lock:
            self._remember(entry, embedding)
        try:
            self._folder.mkdir(exist_ok=True)
            self._path(entry).write_bytes(embedding.to_bytes())
            with self._lock:
                self._stored.add(entry)
                self._trim()
        except OSError:
            with suppress(OSError):
                self._path(entry).unlink()

    def _remember(self, entry: EmbeddingKey, embedding: "Embedding") -> None:
        """Keep an embedding in memory, dropping the oldest if there are too many."""
        self._recent[entry] = embedding
        if len(self._recent) > _KEPT_IN_MEMORY:
            self._recent.popitem(last=False)

    def _trim(self) -> None:
        """Delete the least recently used files until the rest fit the size limit."""
        self._stored = {entry for entry in self._stored if self._path(entry).exists()}
        files = {entry: self._path(entry).stat() for entry in self._stored}
        total = 0
        for entry in sorted(files, key=lambda entry: -files[entry].st_mtime_ns):
            if (total := total + files[entry].st_size) > self._most_bytes:
                self._stored.discard(entry)
                self._path(entry).unlink()

    def _path(self, entry: EmbeddingKey) -> Path:
        """Return the file of an embedding."""
        return self._folder / "_".join([entry.rendering, *map(str, entry.window)])
