"""Finding the images and videos to predict on, and giving each a name of its own."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from maskwright.core.errors import MaskwrightError
from maskwright.core.images import (
    IMAGE_SUFFIXES,
    first_channel_file,
    images_in,
    is_instrument_image,
    is_zarr,
    stored_at,
)
from maskwright.core.results.file_names import LABELS, OVERLAYS
from maskwright.core.wording import counted, some
from maskwright.datasets.files.copying import unique_stems
from maskwright.datasets.files.paths import folded
from maskwright.datasets.files.predicted import SET_ASIDE, result_folders
from maskwright.inference.sources.non_inputs import earlier_results, label_images
from maskwright.inference.sources.series import Membership, Series
from maskwright.inference.sources.video import VIDEO_SUFFIXES

logger = logging.getLogger(__name__)
_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES


@dataclass(frozen=True)
class Input:
    """A file to predict on, with the names that its results take."""

    path: Path
    name: Path
    """Its path below the folder that all the inputs share."""
    keeps_suffix: bool
    """Another input differs from it only by suffix or case."""
    stem: str
    """Its name where all lie in one folder. For a video, how the names of its frames begin."""
    membership: Membership | None = None
    """Where it lies in a film or a volume, with `--track` or `--volume`."""
    group: str = ""
    """Its row in groups.csv."""

    @property
    def series(self) -> tuple[Series, ...]:
        return self.membership.series if self.membership else ()

    @property
    def is_video(self) -> bool:
        return _is_video(self.path)

    def output(self, folder: Path, suffix: str) -> Path:
        """Build the path of its result in `folder`, and make the folders on the way."""
        path = folder / self.output_name(suffix)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def output_name(self, suffix: str) -> Path:
        """The path of its result below any folder of results."""
        name = self.name
        return name.with_name((name.name if self.keeps_suffix else name.stem) + suffix)


def find_inputs(paths: Sequence[Path], out: Path) -> list[Input]:
    """List the named files and those in the named folders, without results and masks."""
    written = [folder.resolve() for folder in (out / OVERLAYS, out / LABELS, *result_folders(out))]
    written = [folder for folder in written if not folder.name.startswith(SET_ASIDE)]
    files: dict[Path, Path] = {}
    for path in paths:
        if not stored_at(path).exists():
            raise MaskwrightError(f"{path} doesn't exist. Give images, videos or folders of them.")
        if any(path.resolve().is_relative_to(folder) for folder in written):
            raise MaskwrightError(f"Results would be written over {path}. Choose another --out.")
        for file in _inputs_at(path):
            files[Path(os.path.abspath(file))] = file  # noqa: PTH100 (a link keeps its own name)
    files = _one_for_each_set(files)
    if not files:
        raise MaskwrightError(
            f"There are no images or videos in {', '.join(map(str, paths))}. "
            f"These kinds are read: {', '.join(sorted(_SUFFIXES))}."
        )
    levels = zip(*(file.parent.parts for file in files), strict=False)
    shared = len(list(takewhile(lambda folders: len(set(folders)) == 1, levels)))
    names = [Path(*file.parts[max(shared, 1) :]) for file in files]
    places = Counter(map(_place, names))
    return [
        Input(file, name, places[_place(name)] > 1, stem)
        for file, name, stem in zip(files.values(), names, _flat_stems(names), strict=True)
    ]


def _one_for_each_set(files: dict[Path, Path]) -> dict[Path, Path]:
    """Leave out the files of an OME-TIFF set that only add channels to another input."""
    firsts = {file: Path(first_channel_file(str(file))) for file in files}
    kept = {f: given for f, given in files.items() if firsts[f] == f or firsts[f] not in files}
    if len(kept) < len(files):
        others = counted(len(files) - len(kept), "OME-TIFF file")
        logger.info("Read as further channels of other files, and not on their own: %s.", others)
    return kept


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def _place(name: Path) -> tuple[str, bool]:
    """The key under which two inputs' results would collide: the path less suffix and case."""
    return name.with_suffix("").as_posix().casefold(), _is_video(name)


def _flat_stems(names: Sequence[Path]) -> list[str]:
    """Give each input a unique stem: `x` for `a/x.png`, or `a_x`. A video's ends in `_`."""
    counts = Counter(folded(name.stem) for name in names)
    spelt = ["_".join(n.parts) if counts[folded(n.stem)] > 1 else n.name for n in names]
    stems = unique_stems(spelt)
    numbered = {folded(stem).rstrip("0123456789") for stem in stems}
    for at in (at for at, name in enumerate(names) if _is_video(name)):
        stems[at] += "_"
        while folded(stems[at]) in numbered:  # Its frames may lie beside it, as images.
            stems[at] += "_"
        numbered.add(folded(stems[at]))
    return stems


def _inputs_at(path: Path) -> list[Path]:
    """List the images, series and videos at or below a path. Results and masks are left out."""
    is_store = is_zarr(str(path))
    found = sorted(_walk(path)) if path.is_dir() and not is_store else [path]
    files = [Path(series) for file in found for series in images_in(str(file))]
    if not path.is_dir():
        return files
    folder = path.parent if is_store else path
    for find, what in ((earlier_results, "earlier results"), (label_images, "masks or labels")):
        if left_out := find(folder, files):
            files = [file for file in files if file not in left_out]
            logger.info(
                "Left out as %s: %s in %s. To predict on any, give its own folder or its name.",
                what,
                counted(len(left_out), "file"),
                some(map(str, sorted({file.parent for file in left_out}))),
            )
    return files


def _walk(folder: Path) -> Iterator[Path]:
    """Yield the image and video files at any depth, hidden ones aside. A Zarr store is one."""
    for parent, folders, files in os.walk(folder):
        stores = [name for name in folders if is_zarr(f"{parent}/{name}")]
        folders[:] = [name for name in folders if name[0] != "." and name not in stores]
        for path in (Path(parent, name) for name in (*files, *stores) if name[0] != "."):
            is_known = path.suffix.lower() in _SUFFIXES
            if (path.is_file() or path.name in stores) and (
                is_known or is_instrument_image(str(path))
            ):
                yield path
