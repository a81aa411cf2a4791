"""Matching annotation files and the names in them to image files.

A match is a list of the images that fit best: none if it is missing, several if ambiguous.
"""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import product
from urllib.parse import unquote

from maskwright.core.images import IMAGE_SUFFIXES, images_in, is_instrument_image
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.parsing import read_json
from maskwright.datasets.files.paths import folded, name_of, parent_of, stem_of, suffix_of
from maskwright.datasets.files.roles import holds_labels, mask_words, split_named, without_roles
from maskwright.datasets.records.fields import plain_key

_UPLOAD_HASH = re.compile(r"^(?!\d{8})[0-9a-f]{8}(?:-|__)")


class ImageFinder:
    """Finds images for the annotation files of one directory and split."""

    def __init__(self, folder: Folder, annotation: str, split: str | None = None) -> None:
        self._folder = folder
        self._home = parent_of(annotation)
        self._place = folder.place_of(annotation)
        self._split = split or folder.split_of(annotation)
        self._verdicts: dict[tuple[str, str], bool] = {}

    def named(self, name: str) -> list[str]:
        """Find the images that best fit a file name, which may be a path on another machine."""
        # Most names are those of files, and no other image has the stem.
        only = self._folder.images_by_stem.get(name.rpartition(".")[0].lower(), ())
        if len(only) == 1 and name_of(only[0]) == name and self._plausible(only, ""):
            return list(only)
        name = name.strip().replace("\\", "/")
        directory, _, file = name.rpartition("/")
        is_image = suffix_of(file) in IMAGE_SUFFIXES
        # A path that starts with two slashes would make Windows call another machine.
        if directory and is_image and not name.startswith("//"):
            is_absolute = name.startswith("/") or name[1:3] == ":/"
            for base in (self._home, parent_of(self._home), f"{self._home}/images"):
                path = posixpath.normpath(name if is_absolute else f"{base}/{name}")
                if os.path.isfile(path):  # noqa: PTH113
                    return [path]
        candidates = self._folder.images_by_stem.get(folded(stem_of(file) if is_image else file))
        if candidates:
            return self._best(self._plausible(candidates, directory), name)
        from_url = unquote(name.rpartition("?d=")[2].partition("?")[0])
        return self.named(from_url) if from_url != name else []

    def all_named(self, names: Sequence[str]) -> list[list[str]]:
        """Find the images for each name, without matching a missing a.jpg to a listed a.png."""
        matches = [self.named(name) for name in names]
        exact = [
            bool(match) and name.endswith(name_of(match[0]))
            for name, match in zip(names, matches, strict=True)
        ]
        taken = {match[0] for match, is_exact in zip(matches, exact, strict=True) if is_exact}
        return [
            match if is_exact or taken.isdisjoint(match) else []
            for match, is_exact in zip(matches, exact, strict=True)
        ]

    def beside(self, label_file: str, name: str = "") -> list[str]:
        """Find the image of a per-image label file, by the file's stem or the `name` in it.

        The file's own stem counts for more: people rename pairs without editing them.
        """
        folder, stem = self._folder, stem_of(label_file)
        if suffix_of(stem) in IMAGE_SUFFIXES and folded(stem) not in folder.images_by_stem:
            name, stem = stem, stem_of(stem)  # As in photo.jpg.xml.
        own = name_of(name.replace("\\", "/"))
        wanted = own if folded(stem_of(own)) == folded(stem) else f"{stem}."
        candidates = folder.images_by_place.get((self._place, folded(stem))) or self._plausible(
            folder.images_by_stem.get(folded(stem), ()), ""
        )
        if match := self._best(candidates, wanted):
            return match
        # A copied file still names the original's image, which has a file of its own.
        twin = f"{self._home}/{stem_of(own)}{suffix_of(label_file)}"
        is_copy = twin != label_file and twin in folder.formats
        if name and not is_copy and (match := self.named(name)):
            return match
        # Label Studio spells label files as URLs, and puts a hash before an upload's name.
        plain = unquote(stem) if "%" in stem else _UPLOAD_HASH.sub("", stem)
        return self.beside(f"{self._home}/{plain}.txt") if plain != stem and plain else []

    def _plausible(self, candidates: Sequence[str], named_directory: str) -> list[str]:
        """Drop the candidates that only share a name, and lie in another part of the dataset."""
        kept = []
        for image in candidates:
            key = parent_of(image), named_directory
            if key not in self._verdicts:
                self._verdicts[key] = self._is_likeliest(*key)
            if self._verdicts[key]:
                kept.append(image)
        return kept

    def _is_likeliest(self, directory: str, named_directory: str) -> bool:
        last = folded(name_of(named_directory))
        asked = bool(without_roles(last)), bool(self._place), self._split is not None

        def claims(other: str) -> tuple[bool, ...]:
            inside = self._folder.relative(other + "/")
            return (
                asked[0] and folded(name_of(other)) == last,
                asked[1] and f"{without_roles(inside)}/".startswith(f"{self._place}/"),
                asked[2] and self._folder.split_of(other + "/") == self._split,
            )

        own = claims(directory)
        return own == asked or all(claims(d) <= own for d in self._folder.image_directories)

    def _best(self, candidates: Sequence[str], name: str) -> list[str]:
        if len(candidates) == 1 and name_of(candidates[0]) == name_of(name):
            return list(candidates)
        wanted = folded(name).split("/")[::-1]
        candidates = [image for image in candidates if not self._is_mask(image, wanted[0])]
        if len(candidates) < 2:
            return candidates

        def rank(image: str) -> tuple[int, ...]:
            parts = folded(image).split("/")[::-1]
            return (
                _shared_start(wanted[1:], parts[1:]),
                parts[0] == wanted[0],
                parts[0] == wanted[0] and self._folder.was_given(image),
                -len(mask_words(parent_of(self._folder.relative(image)))),
                _shared_start(self._home.split("/"), image.split("/")),
                stem_of(image) == stem_of(name),
                bool(re.search("image|img", parts[1])),
                parts[1] == "image_2",  # KITTI labels the left one of its two cameras.
                -len(parts),
            )

        best = max(map(rank, candidates))
        return [image for image in candidates if rank(image) == best]

    def _is_mask(self, image: str, wanted: str) -> bool:
        """Whether a candidate is a mask with the wanted image's stem, and so no match for it."""
        if suffix_of(image) not in (".png", ".gif") or folded(name_of(image)) == wanted:
            return False
        return parent_of(image) != self._home and holds_labels(parent_of(image))


class ImageFinders(dict[str, ImageFinder]):
    """An `ImageFinder` for each directory, for annotation files that each label one image."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def __missing__(self, directory: str) -> ImageFinder:
        return self.setdefault(directory, ImageFinder(self._folder, directory + "/"))

    def beside(self, label_file: str, name: str = "") -> list[str]:
        return self[parent_of(label_file)].beside(label_file, name)

    def loosely_beside(self, label_file: str, marks: re.Pattern[str]) -> list[str]:
        """Find the image of a label file that was named by hand, ignoring the words in `marks`.

        Examples are `a_RoiSet.zip`, and `RoiSet.zip` beside a lone image.
        """
        home, stem = parent_of(label_file), stem_of(label_file)
        if match := self._series_named(stem, marks):
            return match
        bare = marks.sub("", stem).strip("-_ .")
        # QuPath and Fiji call a series of a file "slide.svs - Series 1".
        wholes = [stem[: dash.start()] for dash in re.finditer(" - ", stem)][::-1]
        for whole, name in product(wholes, (stem, bare)):  # A series of a LIF is listed on its own.
            namesakes = self._folder.images_by_stem.get(folded(name[len(whole) + 3 :]), ())
            if match := [image for image in namesakes if name_of(parent_of(image)) == whole]:
                return [image for image in match if image.startswith(f"{home}/")] or match
        wholes += [f"{whole}.ome" for whole in wholes] + [bare.partition(" - ")[0]]
        for name in filter(None, (stem, bare, f"{bare}.ome", *wholes)):
            if match := self.beside(f"{home}/{name}.txt"):
                return match
        return [] if bare else self._folder.image_directories.get(home, [])

    def _series_named(self, stem: str, marks: re.Pattern[str]) -> list[str]:
        """Find the series of an instrument's file that a stem like `plate.lif - Well 2` names."""
        match = []
        for dash in re.finditer(" - ", stem):
            for file in self._files_of_series.get(folded(stem[: dash.start()]), ()):
                # Bio-Formats may repeat the file's name, and calls a nameless one "(series 1)".
                own = stem[dash.end() :].removeprefix(name_of(file))
                series = list(enumerate(images_in(file), 1))
                for wanted in map(plain_key, (own, marks.sub("", own))):
                    found = [name for _, name in series if plain_key(stem_of(name)) == wanted]
                    if number := re.search(r"\(series (\d+)\)", own):
                        found = [name for at, name in series if at == int(number[1])]
                    if found:
                        match += found
                        break
        return match

    @cached_property
    def _files_of_series(self) -> dict[str, list[str]]:
        """The instruments' files that have several series, by name and by stem."""
        index = defaultdict(list)
        for file in filter(is_instrument_image, self._folder.image_directories):
            for name in {name_of(file), stem_of(file)}:
                index[folded(name)].append(file)
        return index


def dataset_files(folder: Folder, format: str) -> list[str]:
    """List the JSON files of a format that has one for many images, damaged ones included."""
    if not (sure := folder.files_in(format, ".json")):
        return []
    names = {name_of(file) for file in sure}

    def is_damaged(file: str) -> bool:
        if name_of(file) not in names and not folder.split_of_list(file):
            return False
        try:
            read_json(file)
        except ValueError:
            return True
        return False

    return sorted(sure + [file for file in folder.files_in(None, ".json") if is_damaged(file)])


def label_files(folder: Folder, format: str, suffix: str) -> list[str]:
    """List the files of a format that has one for each image, empty and damaged ones included."""
    if not (sure := folder.files_in(format, suffix)):
        return []
    homes = {without_roles(name_of(parent_of(file))) for file in sure}
    finders = ImageFinders(folder)

    def belongs(file: str) -> bool:
        home = parent_of(file)
        name = name_of(home)
        is_near = without_roles(name) in homes or split_named(name) or holds_labels(home)
        return bool(is_near and "ImageSets" not in home and finders.beside(file))

    return sorted(sure + [file for file in folder.files_in(None, suffix) if belongs(file)])


def _shared_start(first: Sequence[str], second: Sequence[str]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(first), len(second)))
