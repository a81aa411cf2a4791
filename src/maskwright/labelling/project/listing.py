"""The images of a project's folder. The page knows them by key, and never gives a path."""

import logging
import os
import re
import threading
import time
from pathlib import Path, PurePosixPath

from maskwright.core.errors import MaskwrightError
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.paths import natural_key
from maskwright.datasets.formats.project.stored import key_of

logger = logging.getLogger(__name__)
_LEAST_SECONDS_BETWEEN, _SHARE_OF_TIME = 2, 0.02


class UnknownImageError(MaskwrightError):
    """A key that no image of the folder has."""


def file_key(key: str) -> str:
    """Return the key of an image's file, which all planes of a stack share."""
    return key.partition("-")[0]


class Listing:
    """The image files of a project's folder.

    `names` maps each file's key to its path below `root`, in the order that people count.
    """

    def __init__(self, root: Path, excluded: list[str]) -> None:
        self.root, self._excluded = root, set(excluded)
        self.names: dict[str, str] = {}
        self.version, self._due = 0, 0.0
        self._keys: dict[str, str | None] = {}
        self._scanning = threading.Lock()
        self.scan()

    def place(self, key: str) -> tuple[Path, int]:
        """Return the file and plane of the image with this key."""
        parts = re.fullmatch(r"(\w+)(?:-([1-9][0-9]{0,5}))?", key)
        # Checked each time, since a file may have been replaced by a link.
        if parts and (name := self.names.get(parts[1])) and self._is_inside(name):
            return self.root / name, int(parts[2] or 0)
        raise UnknownImageError(f"That image is no longer in {self.root}.")

    def keep_fresh(self) -> None:
        """Look for new images in the background, unless that was done a moment ago."""
        if time.monotonic() > self._due and not self._scanning.locked():
            threading.Thread(target=self.scan, daemon=True).start()

    def scan(self) -> None:
        """Read the folder again, and raise `version` if its images have changed."""
        with self._scanning:
            started, found = time.thread_time(), images_below(self.root)
            cost = time.thread_time() - started
            if self._keys.keys() != set(found):
                keys = {n: self._keys[n] if n in self._keys else self._key(n) for n in found}
                ordered = sorted(found, key=natural_key)
                self.names = {key: name for name in ordered if (key := keys[name])}
                self._keys, self.version = keys, self.version + 1
            self._due = time.monotonic() + max(cost / _SHARE_OF_TIME, _LEAST_SECONDS_BETWEEN)

    def _key(self, name: str) -> str | None:
        """Return a file's key, or None if it is not to be labelled."""
        if self._excluded & {name, *map(str, PurePosixPath(name).parents)}:
            return None
        if not self._is_inside(name):
            logger.warning("%s is left out: it is a link to outside %s.", name, self.root)
            return None
        try:
            return key_of(name)
        except UnicodeEncodeError:
            logger.warning("%r is left out: its name is not valid Unicode. Rename it.", name)
            return None

    def _is_inside(self, name: str) -> bool:
        """Whether a file, with links followed, lies in the folder."""
        return Path(os.path.realpath(self.root / name)).is_relative_to(self.root)


def images_below(root: Path) -> list[str]:
    """List the images below a folder by relative path; none if the folder can't be opened."""
    try:
        folder = Folder(root, {})
    except MaskwrightError:
        return []
    return [image[len(folder.given) + 1 :] for image in folder.images if folder.was_given(image)]
