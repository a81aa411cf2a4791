"""Finding the images to predict on, and giving each a name of its own."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from maskwright.core.errors import MaskwrightError
from maskwright.core.images import IMAGE_SUFFIXES

_OUTPUT_FOLDERS = ("overlays", "labels")


@dataclass(frozen=True)
class Input:
    path: Path
    name: Path
    """Its path below the folder that all the inputs share."""
    keeps_suffix: bool
    """Another input differs from it only by suffix or case."""

    def output(self, folder: Path, suffix: str) -> Path:
        """Where its result goes; the folders on the way are made."""
        path = folder / self.name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path.with_name((path.name if self.keeps_suffix else path.stem) + suffix)


def find_inputs(paths: Sequence[Path], out: Path) -> list[Input]:
    """The named files, and the images below the named folders except earlier results."""
    written = [(out / folder).resolve() for folder in _OUTPUT_FOLDERS]
    files: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise MaskwrightError(f"{path} doesn't exist. Give images, or folders of them.")
        if any(path.resolve().is_relative_to(folder) for folder in written):
            raise MaskwrightError(f"Results would be written over {path}. Choose another --out.")
        for file in _images_below(path, written) if path.is_dir() else [path]:
            files[Path(os.path.abspath(file))] = file  # noqa: PTH100 (a link keeps its own name)
    if not files:
        raise MaskwrightError(
            f"There are no images in {', '.join(map(str, paths))}. "
            f"These kinds are read: {', '.join(sorted(IMAGE_SUFFIXES))}."
        )
    levels = zip(*(file.parent.parts for file in files), strict=False)
    shared = len(list(takewhile(lambda folders: len(set(folders)) == 1, levels)))
    names = [Path(*file.parts[max(shared, 1) :]) for file in files]
    stems = Counter(_stem(name) for name in names)
    pairs = zip(files.values(), names, strict=True)
    return [Input(file, name, stems[_stem(name)] > 1) for file, name in pairs]


def _stem(name: Path) -> str:
    return name.with_suffix("").as_posix().casefold()


def _images_below(folder: Path, skipped: Sequence[Path]) -> Iterator[Path]:
    for file in sorted(folder.rglob("*")):
        hidden = any(part.startswith(".") for part in file.relative_to(folder).parts)
        is_image = file.suffix.lower() in IMAGE_SUFFIXES and file.is_file() and not hidden
        if is_image and not any(file.resolve().is_relative_to(other) for other in skipped):
            yield file
