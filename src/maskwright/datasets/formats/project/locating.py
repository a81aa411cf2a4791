"""Finding a project's images, and telling them from other pictures with the same names."""

import hashlib
import io
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from maskwright.core.errors import MaskwrightError
from maskwright.core.images import stored_at
from maskwright.datasets.formats.project.stored import (
    ImageLabels,
    ProjectSettings,
    label_files,
    read_record,
)

MOST_DIGESTS = 20
_CHUNKS, _CHUNK_BYTES = 16, 4096


def image_folder(project: Path, settings: ProjectSettings) -> Path:
    """Return the image folder: by its relative path if the images match, else the absolute one."""
    beside, last = ((project / settings.image_folder[at]).resolve() for at in (0, -1))
    if beside == last or not beside.is_dir():
        return last
    # A project of version 1 has no digests, but its old folder may still be there to compare with.
    digests = settings.digests or digests_of(last, labelled_names(project))
    return beside if has_images(beside, digests) else last


def labelled_names(project: Path) -> list[str]:
    """Return the paths of up to `MOST_DIGESTS` labelled images, relative to the image folder."""
    names = []
    for file in label_files(project)[:MOST_DIGESTS]:
        with suppress(MaskwrightError):
            names.append(read_record(file, ImageLabels).image)
    return names


def digests_of(folder: Path, names: Iterable[str]) -> dict[str, str]:
    """Hash each of these files that can be read. A large file is only sampled, for speed."""
    digests = {}
    for name in names:
        with suppress(OSError), stored_at(folder / name).open("rb") as file:
            length = file.seek(0, io.SEEK_END)
            digest = hashlib.blake2b(b"%d" % length, digest_size=8)
            for place in range(0, length, max(length // _CHUNKS, _CHUNK_BYTES)):
                file.seek(place)
                digest.update(file.read(_CHUNK_BYTES))
            digests[name] = digest.hexdigest()
    return digests


def has_images(folder: Path, digests: Mapping[str, str]) -> bool:
    """Whether at least half of the hashed images are in this folder, unchanged."""
    return 2 * len(digests_of(folder, digests).items() & digests.items()) >= len(digests)
