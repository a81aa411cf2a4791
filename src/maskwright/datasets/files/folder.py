"""A dataset's files, listed once and indexed by suffix, stem and format."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, wraps
from itertools import chain, takewhile
from pathlib import Path
from typing import TypeVar
from weakref import WeakKeyDictionary

from maskwright.core.errors import MaskwrightError
from maskwright.core.grouping import group_by
from maskwright.core.images import (
    IMAGE_SUFFIXES,
    images_in,
    is_instrument_image,
    is_zarr,
    stored_at,
)
from maskwright.datasets.files.paths import fitting, folded, parent_of, stem_of
from maskwright.datasets.files.predicted import holds_predictions, not_for_training
from maskwright.datasets.files.roles import (
    holds_labels,
    is_generic,
    mask_words,
    split_named,
    without_roles,
)
from maskwright.datasets.files.sniffing import Sniffers, peek

T = TypeVar("T")
MAX_DEPTH = 12
MAX_FILES = 10_000_000
PROJECT_FILE = "maskwright-project.json"

_CLUTTER = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "node_modules")


def _has_images_folder(place: Path) -> bool:
    return any((place / name).is_dir() for name in ("images", "Images", "JPEGImages"))


def _place_and_pattern(given: str) -> tuple[str, str]:
    """Split a value of `--masks` into a full path, and the rest from its first name with a `*`."""
    path = Path(given).expanduser()
    plain = [*takewhile(lambda name: "*" not in name, path.parts)]
    return Path(*plain).resolve().as_posix(), "/".join(path.parts[len(plain) :])


def once_a_folder(work: Callable[["Folder"], T]) -> Callable[["Folder"], T]:
    """Cache a function's result for each folder, for as long as that folder lives."""
    results: WeakKeyDictionary[Folder, T] = WeakKeyDictionary()

    @wraps(work)
    def remembered(folder: "Folder") -> T:
        if folder not in results:
            results[folder] = work(folder)
        return results[folder]

    return remembered


class Folder:
    """The listing of the files under the path that the user gave.

    Attributes:
        given: that path, a folder or an annotation file.
        root: where images are looked for: further up if `given` holds only labels.
        images: every image under `root`, masks too.
        masks: the images and arrays in the folders that `--masks` names, wherever those lie.
        unopened: broken links, and folders that are closed to the user or too deep to search.
        settings_file: the YOLO file through which the user named this folder.
    """

    def __init__(
        self,
        path: Path,
        sniffers: Sniffers,
        settings_file: str | None = None,
        masks: Sequence[str] = (),
    ) -> None:
        if not path.exists():
            raise MaskwrightError(f"{path} does not exist. Give a dataset's folder.")
        self._sniffers, self.settings_file = sniffers, settings_file
        self.is_file = not path.is_dir() or is_zarr(str(path))
        top = (path.parent if self.is_file else path).resolve()
        self.given = (top / path.name if self.is_file else top).as_posix()
        chosen = [*map(_place_and_pattern, masks)]
        self._mask_folders = [place for place, _ in chosen]
        self._list(top)
        self.masks = sorted({file for each in chosen for file in self._masks_in(*each)})
        if masks:
            return
        # A folder of labels, or one inside it, has its images further up.
        is_flat = all(parent_of(image) == self.root for image in self.images)
        labels = next((place for place in (top.parent, top) if holds_labels(place.name)), None)
        if labels and is_flat and (labels == top or _has_images_folder(labels.parent)):
            self._list(labels.parent)
        elif self.is_file and not self.images:
            self._list(top.parent)

    def _list(self, top: Path) -> None:
        self.root = top.as_posix().rstrip("/")
        self._files: dict[str, list[str]] = defaultdict(list)
        self.unopened: list[str] = []
        for count, file in enumerate(self._walk(self.root, (os.path.realpath(top),))):
            if count == MAX_FILES:
                raise MaskwrightError(
                    f"{top} is past the limit of {MAX_FILES:,} files. Give a folder inside it."
                )
            self._files[file[file.rfind(".") :].lower()].append(file)
        # A GIF is a mask in some datasets, and in the others only decorates their description.
        has_gif_masks = any(mask_words(self.relative(file)) for file in self._files[".gif"])
        suffixes = IMAGE_SUFFIXES | {".gif"} if has_gif_masks else IMAGE_SUFFIXES
        files = [file for end in suffixes for file in self._files[end]]
        others = (file for end in self._files.keys() - suffixes for file in self._files[end])
        files += filter(is_instrument_image, others)  # DICOM files often have no suffix.
        self.images = sorted(chain.from_iterable(map(images_in, files)))

    def _masks_in(self, place: str, pattern: str) -> list[str]:
        """List the files at or below a path that can be masks, and that fit any pattern. Refuses a
        path that has none."""
        is_folder = Path(place).is_dir() and not is_zarr(place)
        files = self._walk(place, (os.path.realpath(place),)) if is_folder else [place]
        suffixes = (*IMAGE_SUFFIXES, ".gif", ".npy")
        masks = [mask for f in files if f.lower().endswith(suffixes) for mask in images_in(f)]
        if not (masks and stored_at(place).exists()):
            cause = "holds no images" if stored_at(place).exists() else "does not exist"
            raise MaskwrightError(f"--masks {place} {cause}. Give the folder of the mask images.")
        if pattern and not (masks := fitting(masks, f"{place}/{pattern}")):
            raise MaskwrightError(f"--masks {place}/{pattern} fits no image in {place}.")
        return masks

    def _walk(self, directory: str, above: tuple[str, ...]) -> Iterator[str]:
        try:
            with os.scandir(directory + "/") as listing:
                entries = {entry.name: entry for entry in listing}
        except OSError as error:
            if len(above) == 1:
                raise MaskwrightError(f"{directory} can't be opened: {error.strerror}.") from None
            self.unopened.append(directory)
            return
        is_ours = PROJECT_FILE in entries or {"settings.toml", "metrics.jsonl"} <= entries.keys()
        is_prediction = holds_predictions(entries)
        if len(above) > 1 and (is_ours or is_prediction or "pyvenv.cfg" in entries):
            return
        passed_over = {*_CLUTTER, *(not_for_training(entries) if is_prediction else ())}
        for name in sorted(entries):
            path = f"{directory}/{name}"
            if name[0] == "." or (name in passed_over and path != self.given):
                continue
            try:
                is_file, is_directory = entries[name].is_file(), entries[name].is_dir()
            except OSError:
                is_file = is_directory = False  # A link that leads to itself.
            if is_file or (is_directory and is_zarr(path)):
                yield path
            elif is_directory and len(above) <= MAX_DEPTH:
                real = os.path.realpath(path)
                if not any(f"{seen}{os.sep}".startswith(real + os.sep) for seen in above):
                    yield from self._walk(path, (*above, real))
            else:
                self.unopened.append(path)

    def all_files(self) -> Iterator[str]:
        """Every file that was given, in no order."""
        files = (file for files in self._files.values() for file in files)
        return files if self.given == self.root else filter(self.was_given, files)

    def files(self, *suffixes: str, anywhere: bool = False) -> list[str]:
        """The files with these suffixes among those given, or anywhere under the root."""
        found = sorted(file for suffix in suffixes for file in self._files[suffix])
        return (
            found
            if anywhere or self.given == self.root
            else [file for file in found if self.was_given(file)]
        )

    def was_given(self, file: str) -> bool:
        return file == self.given or file.startswith(self.given + "/")

    def relative(self, path: str) -> str:
        if path.startswith(self.root) and path[len(self.root) : len(self.root) + 1] in "/":
            return path[len(self.root) + 1 :]
        # The name of a folder of masks that lies elsewhere has a meaning, but not those above it.
        top = next((top for top in self._mask_folders if path.startswith(f"{top}/")), path)
        return path[len(parent_of(top)) + 1 :]

    def split_of(self, file: str) -> str | None:
        """Return the split that a file's folders name, or None."""
        directory = parent_of(self.relative(file)) + "/"
        return split_named(directory.removeprefix(self._wrapper))

    def split_of_match(self, match: Sequence[str]) -> str | None:
        """Return the split of the image that an annotation was matched to, or None."""
        return self.split_of(match[0]) if match else None

    def split_of_list(self, file: str) -> str | None:
        """Return the split of a file about many images, by its folders or else by its own name."""
        return self.split_of(file) or split_named(stem_of(file))

    @cached_property
    def _wrapper(self) -> str:
        """The folders around every image that only name the dataset, as `bend test/` does."""
        shared = self.relative(os.path.commonprefix(self.images))  # noqa: RUF071 (cut at a slash)
        names = takewhile(lambda name: not is_generic(name), shared.split("/")[:-1])
        return "".join(f"{name}/" for name in names)

    def nearby(self, file: str, names: Sequence[str], above_root: int = 0) -> str | None:
        """The nearest file with one of these names, beside `file` or in a folder above it."""
        depth = self.relative(file).count("/") + 1 + above_root
        places = (place / name for place in Path(file).parents[:depth] for name in names)
        return next((place.as_posix() for place in places if os.path.isfile(place)), None)  # noqa: PTH113

    def place_of(self, file: str) -> str:
        """Reduce a file's folder to the part that images and their labels share.

        Both `images/train` and `labels/train` give `train`.
        """
        return without_roles(parent_of(self.relative(file)))

    def is_mask_of_another(self, image: str) -> bool:
        """Whether an image is named as another's mask, as `a_mask.png` is for `a.jpg`."""
        base, ending = re.split(r"[-_ .](?=[^-_ .]*$)|$", stem_of(image), maxsplit=1)
        return holds_labels(ending) and folded(base) in self.images_by_stem

    @cached_property
    def images_by_stem(self) -> dict[str, list[str]]:
        return group_by(self.images, lambda image: folded(stem_of(image)))

    @cached_property
    def images_by_place(self) -> dict[tuple[str, str], list[str]]:
        """The images, indexed by the `place_of` their folder and by their stem."""
        return group_by(self.images, lambda image: (self.place_of(image), folded(stem_of(image))))

    @cached_property
    def image_directories(self) -> dict[str, list[str]]:
        return group_by(self.images, parent_of)

    @cached_property
    def formats(self) -> dict[str, str | None]:
        """The format that each of the given text files appears to be in."""
        return {
            file: next((format for format, sniff in tests.items() if sniff(text, file)), None)
            for suffix, tests in self._sniffers.items()
            for file in self.files(suffix)
            for text in [peek(file)]
        }

    @cached_property
    def _files_by_format(self) -> dict[str | None, list[str]]:
        return group_by(self.formats, self.formats.get)

    def files_in(self, format: str | None, *suffixes: str) -> list[str]:
        """The given files that were sniffed as this format, or as none."""
        files = self._files_by_format.get(format, ())
        return sorted(file for file in files if file.lower().endswith(suffixes))
