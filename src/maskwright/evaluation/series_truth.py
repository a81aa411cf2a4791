"""Reading the truth of a film or a volume: label images, and the challenge's list of tracks."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from maskwright.core.errors import MaskwrightError
from maskwright.core.images import IMAGE_SUFFIXES, naming, open_image, upright
from maskwright.datasets.files.paths import natural_key

TRACK_LIST = "man_track.txt"


class LabelledFilm(NamedTuple):
    """A film's folder or file, and the folder with its `man_track.txt` and label images."""

    frames: Path
    truth: Path


def labelled_films(data: Path, truth: Path | None) -> list[LabelledFilm]:
    """Find the films at `data` that have the challenge's truth, as `01` has `01_GT`."""
    if truth:
        films = [LabelledFilm(data, folder) for folder in (truth, truth / "TRA")]
    else:
        candidates = [data.absolute(), *(sorted(data.iterdir()) if data.is_dir() else ())]
        films = [LabelledFilm(one, one.parent / f"{one.name}_GT" / "TRA") for one in candidates]
    if not (films := [film for film in films if (film.truth / TRACK_LIST).is_file()]):
        raise MaskwrightError(
            f"There is no {TRACK_LIST} for {data}. --track scores against the Cell Tracking "
            "Challenge's truth: put 01_GT/TRA beside the folder 01, or name it with --masks."
        )
    return films


def read_parents(file: Path) -> dict[int, int]:
    """Read each track's parent, or 0, from lines of its number, first and last frame and parent."""
    parents = {}
    for number, line in enumerate(file.read_text("utf-8-sig", "replace").splitlines(), 1):
        if not (words := line.split()):
            continue
        if len(words) != 4 or not all(word.isdecimal() for word in words):
            raise MaskwrightError(
                f"{file}, line {number}, can't be read. Each line must be four whole numbers with "
                "spaces between: a track, its first frame, its last frame and its parent."
            )
        parents[int(words[0])] = int(words[3])
    return parents


def label_files(path: Path) -> list[Path]:
    """List a folder's label images in natural order, or else the one file."""
    if not path.exists():
        raise MaskwrightError(
            f"{path} doesn't exist. Give a label stack or a folder of its slices."
        )
    files = [f for f in path.iterdir() if f.name[0] != "."] if path.is_dir() else [path]
    images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    return sorted(images, key=lambda file: natural_key(file.name))


def label_planes(files: Sequence[Path]) -> Iterator[NDArray[np.int64]]:
    """Yield every plane of these files as numbers. Each colour is a number of its own."""
    for file in files:
        with naming(str(file)), open_image(file) as image:
            for plane in range(image.plane_count):
                values: Any = upright(image.values(plane), image.orientation).astype(np.int64)
                if image.is_rgb:
                    yield values[..., :3] @ (1 << 16, 1 << 8, 1)
                elif image.count == 1:
                    yield values[..., 0]
                else:  # Some writers mark the planes of a stack of masks as channels.
                    yield from np.moveaxis(values, 2, 0)
