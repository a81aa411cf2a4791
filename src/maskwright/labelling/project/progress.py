"""How far the labelling of each file has come, kept up to date at the cost of the changes alone."""

import threading
from contextlib import suppress

from maskwright.core.errors import MaskwrightError
from maskwright.core.images import ImageReader
from maskwright.labelling.project.listing import Listing, file_key
from maskwright.labelling.project.store import Project

_UNFINISHED, _PARTLY, _FINISHED = range(3)


class Progress:
    """Tracks which files are finished.

    A file is finished when all of every plane is, and used when any part of it is finished.
    """

    def __init__(self, project: Project, listing: Listing) -> None:
        self._project, self._listing, self._lock = project, listing, threading.RLock()
        self._planes: dict[str, int] = {}
        self._labelled: dict[str, set[str]] = {}
        self._files: list[str] = []
        self._places: dict[str, int] = {}
        self._states = bytearray()
        self._versions = -1, -1

    def planes(self, key: str) -> int:
        """Return the number of planes in an image's file. Only a stack is opened, and only once."""
        file, summary = file_key(key), self._project.summaries.get(key)
        if summary and summary.is_plane and file not in self._planes:
            self._planes[file] = 1
            with suppress(MaskwrightError), ImageReader(self._listing.place(file)[0]) as reader:
                self._planes[file] = reader.plane_count
        return self._planes.get(file, 1)

    def is_used(self, file: str) -> bool:
        """Whether any part of a file is finished."""
        with self._lock:
            self._catch_up()
            return file in self._places and self._states[self._places[file]] != _UNFINISHED

    def unused(self) -> set[str]:
        """Return the files of which no part is finished."""
        with self._lock:
            self._catch_up()
            if _UNFINISHED not in self._states:
                return set()
            return {f for f, state in zip(self._files, self._states, strict=True) if not state}

    def next_unfinished(self, here: str) -> str | None:
        """Return an unfinished plane's key: of the next unused file, or else of a used one."""
        with self._lock:
            self._catch_up()
            at = self._places.get(here, -1)
            for state in (_UNFINISHED, _PARTLY):
                for span in ((at + 1, len(self._states)), (0, max(at, 0))):
                    if (found := self._states.find(state, *span)) >= 0:
                        return self._unfinished_plane(self._files[found])
            return None

    def _catch_up(self) -> None:
        """Update the states of the files whose labels changed, or of all if the listing did."""
        (seen, listed), versions = self._versions, (self._project.version, self._listing.version)
        if listed == versions[1]:
            keys = self._project.changed_since(seen)
        else:
            keys, self._files = list(self._project.summaries), list(self._listing.names)
            self._places = {file: at for at, file in enumerate(self._files)}
            self._states = bytearray(len(self._files))
        for key in keys:
            self._labelled.setdefault(file_key(key), set()).add(key)
        for file in {*map(file_key, keys)} & self._places.keys():
            self._states[self._places[file]] = self._state(file)
        self._versions = versions

    def _state(self, file: str) -> int:
        """Work out whether a file is unfinished, partly finished or finished."""
        if not any(self._project.summaries[key].is_used for key in self._labelled[file]):
            return _UNFINISHED
        return _PARTLY if self._unfinished_plane(file) else _FINISHED

    def _unfinished_plane(self, file: str) -> str | None:
        """Return the key of a file's first plane that is not finished, if any."""
        summaries = self._project.summaries
        for plane in range(max(map(self.planes, self._labelled.get(file, [file])))):
            key = f"{file}-{plane}" if plane else file
            if key not in summaries or summaries[key].state != "finished":
                return key
        return None
