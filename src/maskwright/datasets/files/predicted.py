"""Recognising the folder that `predict` wrote, whose pictures are no training images."""

from collections.abc import Collection
from pathlib import Path

from maskwright.core.errors import MaskwrightError
from maskwright.core.images import IMAGE_SUFFIXES
from maskwright.core.results.file_names import (
    BODY_STACKS,
    CTC,
    HEAT_MAPS,
    LABELS,
    OVERLAYS,
    PREDICTIONS,
    UNCERTAINTY_IMAGES,
)

MARKER = ".maskwright-predictions"
SET_ASIDE = "earlier-results"
"""With a number, the folder for results that a rerun replaced but could not safely delete."""
DATASET_FORMATS = ("coco", "voc", "yolo", "labelme", "instance-png", "label-maps")
"""Each is written as a whole dataset, in a folder of this name."""
_OUTLINE_FOLDERS = {"imagej": "imagej", "qupath": "geojson"}
"""By the format that reads it, each folder of outlines that has no images."""


def marker_of(format: str) -> str:
    return f".maskwright-{format}"


def holds_predictions(names: Collection[str]) -> bool:
    """Whether a folder with these contents was written by `predict`, even with its marker lost."""
    if MARKER in names:
        return any(name in names for name in (OVERLAYS, PREDICTIONS, LABELS))
    return OVERLAYS in names and PREDICTIONS in names


def result_folders(folder: Path) -> list[Path]:
    """List the folders of images that `predict` may have made in this folder, if it wrote here."""
    names = [UNCERTAINTY_IMAGES, BODY_STACKS, CTC, HEAT_MAPS, *DATASET_FORMATS]
    if (folder / MARKER).exists():
        names = [name for name in names if (folder / marker_of(name)).exists()]
    elif not ((folder / OVERLAYS).is_dir() and (folder / PREDICTIONS).is_file()):
        return []
    return [folder / name for name in (OVERLAYS, LABELS, *names)] + _set_aside_in(folder)


def _set_aside_in(folder: Path) -> list[Path]:
    return sorted(folder.glob(f"{SET_ASIDE}-*"))


def not_for_training(names: Collection[str]) -> set[str]:
    """Name what to skip in `predict`'s folder: overlays, and what a dataset there repeats."""
    has_dataset = any(name in names and marker_of(name) in names for name in DATASET_FORMATS)
    pictures = {OVERLAYS, *(name for name in names if name.startswith(f"{SET_ASIDE}-"))}
    pictures |= {name for name in (BODY_STACKS, CTC, HEAT_MAPS) if marker_of(name) in names}
    return pictures | {PREDICTIONS, LABELS} if has_dataset else pictures


def dataset_in(path: Path, format: str | None) -> Path:
    """Return the dataset inside a folder that holds only predictions; for any other, `path`."""
    if not ((path / OVERLAYS).is_dir() or (path / MARKER).exists()):
        return path
    contents = {entry.name: entry for entry in path.iterdir()}
    others = contents.keys() - {*DATASET_FORMATS, LABELS, OVERLAYS, *_OUTLINE_FOLDERS.values()}
    others -= {name for name in (BODY_STACKS, CTC, HEAT_MAPS) if marker_of(name) in contents}
    others -= {folder.name for folder in _set_aside_in(path)}
    if not holds_predictions(contents) or any(
        contents[name].suffix.lower() in IMAGE_SUFFIXES or contents[name].is_dir()
        for name in others
        if not name.startswith(".")
    ):
        return path
    written = [name for name in DATASET_FORMATS if name in contents]
    if written and format in _OUTLINE_FOLDERS:
        return path
    if not written and (outlines := [n for n in _OUTLINE_FOLDERS.values() if n in contents]):
        raise MaskwrightError(
            f"{path} holds predictions, but not their images. To train on them, copy "
            f"{path / outlines[0]} into the images' folder, and give that."
        )
    if not (chosen := [name for name in written if format in (name, None)]):
        wanted = format or ("coco" if PREDICTIONS in contents else "label-maps")
        raise MaskwrightError(
            f"{path} holds predictions, but no {wanted} dataset with its images. To train on "
            f"them, run `maskwright predict` again with --format {wanted}."
        )
    if len(chosen) > 1:
        raise MaskwrightError(
            f"{path} holds predictions as {' and '.join(chosen)}. Give the folder of the one "
            f"to read, such as {path / chosen[-1]}."
        )
    return path / chosen[0]
