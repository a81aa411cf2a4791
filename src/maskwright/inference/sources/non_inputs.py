"""Telling the pictures in a folder from what lies among them: earlier results, and labels."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from maskwright.core.errors import MaskwrightError
from maskwright.core.images import IMAGE_SUFFIXES, ImageReader
from maskwright.datasets.files.predicted import result_folders
from maskwright.datasets.files.roles import holds_labels, is_preview, mask_words, tokens_of
from maskwright.datasets.files.sniffing import evenly_sampled
from maskwright.datasets.formats.masks.pairing.matching import Matcher
from maskwright.datasets.formats.masks.pairing.sorting import may_belong_together

_FILES_SAMPLED, _MOST_TRIED, _SIDE_SAMPLED = 3, 12, 2048
_JPEG = (".jpg", ".jpeg")
_MOST_EDGES = 0.2
"""Of a mask's pixels. A photo that was enlarged without smoothing has sharp edges too, but more."""


def earlier_results(folder: Path, files: Sequence[Path]) -> set[Path]:
    """Find those of the files below `folder` that `predict` wrote, into whichever `--out`."""
    parents = {file.parent for file in files}
    between = {folder / above for parent in parents for above in parent.relative_to(folder).parents}
    written = {results for place in between for results in result_folders(place)}
    inside = {parent for parent in parents if not written.isdisjoint([parent, *parent.parents])}
    return {file for file in files if file.parent in inside}


def label_images(folder: Path, files: Sequence[Path]) -> set[Path]:
    """Find those of the files below `folder` that are the others' masks, or previews of masks.

    A word such as "mask" in a path is not enough, since there are photos of masks and of labels.
    They must look like masks; and lie in a folder that is named for nothing else, or be named
    after other pictures.
    """
    groups: dict[_Group, list[Path]] = defaultdict(list)
    for file in files:
        name = file.relative_to(folder).as_posix()
        if file.suffix.lower() in IMAGE_SUFFIXES:
            groups[_Group(file.parent, tuple(mask_words(name)), is_preview(name))].append(file)
    plain = [f for key, own in groups.items() if not (key.words or key.are_previews) for f in own]
    matcher = cache(lambda: _matcher(folder, plain))
    found: set[Path] = set()
    namesakes = defaultdict(list)
    for file in plain:
        namesakes[tokens_of(file.stem)].append(file)
    for group, members in groups.items():
        if group.words or group.are_previews:
            # Nothing in a preview's pixels gives it away, so it must have its picture's very name.
            paired = {
                Path(file): Path(match.images[0])
                for file, match in matcher().match([file.as_posix() for file in members]).items()
                if group.words or match.way in ("name", "tag")
            }
        else:
            partners = {file: _another(namesakes[tokens_of(file.stem)], file) for file in members}
            paired = {file: partner for file, partner in partners.items() if partner}
        are_paired = 2 * len(paired) > len(members)
        if group.are_previews:
            found.update(paired)
        elif group.words:
            is_named = any(map(holds_labels, group.folder.relative_to(folder).parts))
            if (is_named or are_paired) and _mostly_masks(members):
                found.update(members)
        elif are_paired and _are_unnamed_masks(paired):
            found.update(paired)
    return found if len(found) < len(files) else set()


class _Group(NamedTuple):
    """The files of a folder whose paths have the same words for labels, or none."""

    folder: Path
    words: tuple[str, ...]
    are_previews: bool


def _another(namesakes: Sequence[Path], file: Path) -> Path | None:
    return next((other for other in namesakes if other != file), None)


def _mostly_masks(files: Sequence[Path]) -> bool:
    """Whether most of a sample of these files look like masks, or are blank."""
    verdicts = [_look_of(file) != "photo" for file in evenly_sampled(files, _FILES_SAMPLED)]
    return 2 * sum(verdicts) > len(verdicts)


def _are_unnamed_masks(partners: dict[Path, Path]) -> bool:
    """Whether every file of a sample looks like a mask, and its namesake like a photo.

    Blank ones are passed over, since the first slices of a volume often hold nothing.
    """
    masks = 0
    for file in evenly_sampled(list(partners), _MOST_TRIED):
        if file.suffix.lower() in _JPEG or (look := _look_of(file)) == "photo":
            return False
        if look == "mask" and (beside := _look_of(partners[file])) != "blank":
            if beside == "mask":
                return False
            if (masks := masks + 1) == _FILES_SAMPLED:
                break
    return masks > 0


def _matcher(folder: Path, pictures: Sequence[Path]) -> Matcher:
    """Make the matcher that pairs masks with these pictures, as in a dataset."""

    def relative(path: str) -> str:
        return path.removeprefix(f"{folder.as_posix()}/")

    return Matcher([picture.as_posix() for picture in pictures], relative, may_belong_together)


def _look_of(file: Path) -> Literal["photo", "mask", "blank"]:
    """Tell a mask, with flat areas and sharp edges, from a photo and from a blank image."""
    try:
        with ImageReader(file) as reader:
            width, height = (min(side, _SIDE_SAMPLED) for side in reader.size)
            pixels = np.atleast_3d(reader.read((0, 0, width, height)))
    except MaskwrightError:  # `predict` names it when its turn comes.
        return "photo"
    changes = (pixels[:, 1:] != pixels[:, :-1]).any(2)
    if not changes.any():
        return "blank"
    if file.suffix.lower() in _JPEG:  # which blurs the edges of a black and white mask
        is_mask = ((pixels < 8) | (pixels > 247)).mean() > 0.97
    else:
        runs_on = (changes[:, 1:] & changes[:, :-1]).sum()
        is_mask = changes.mean() < _MOST_EDGES and 2 * runs_on <= changes.sum()
    return "mask" if is_mask else "photo"
