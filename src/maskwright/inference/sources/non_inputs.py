"""Telling the pictures in a folder from what lies among them: earlier results, and labels."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from maskwright.core.errors import MaskwrightError
from maskwright.core.images import IMAGE_SUFFIXES, ImageReader
from maskwright.datasets.files.predicted import result_folders
from maskwright.datasets.files.roles import holds_labels, is_preview, mask_words, without_roles
from maskwright.datasets.files.sniffing import evenly_sampled

_FILES_SAMPLED, _SIDE_SAMPLED = 3, 2048


def earlier_results(folder: Path, files: Sequence[Path]) -> set[Path]:
    """Those of the files below `folder` that `predict` wrote, into whichever `--out`."""
    parents = {file.parent for file in files}
    between = {folder / above for parent in parents for above in parent.relative_to(folder).parents}
    written = {results for place in between for results in result_folders(place)}
    inside = {parent for parent in parents if not written.isdisjoint([parent, *parent.parents])}
    return {file for file in files if file.parent in inside}


def label_images(folder: Path, files: Sequence[Path]) -> set[Path]:
    """Those of the files below `folder` that are the masks of the others, or previews of masks.

    A word such as "mask" in a path is not enough, since there are photos of masks and of labels.
    Their folder must be named for nothing else, or they must be named after the other pictures;
    and they must look like masks.
    """
    groups: dict[tuple[Path, bool, str], list[Path]] = defaultdict(list)
    pictures = set()
    for file in files:
        name = file.relative_to(folder).as_posix()
        if file.suffix.lower() in IMAGE_SUFFIXES and (mask_words(name) or is_preview(name)):
            groups[file.parent, is_preview(name), " ".join(mask_words(file.stem))].append(file)
        else:
            pictures.add(_subject(file))
    found: set[Path] = set()
    for (parent, are_previews, _), group in groups.items():
        namesakes = [file for file in group if _subject(file) in pictures]
        if are_previews:
            found.update(namesakes)
            continue
        is_folder_of_labels = any(map(holds_labels, parent.relative_to(folder).parts))
        suspects = group if is_folder_of_labels or 2 * len(namesakes) > len(group) else []
        verdicts = [_looks_like_mask(file) for file in evenly_sampled(suspects, _FILES_SAMPLED)]
        if 2 * sum(verdicts) > len(verdicts):
            found.update(suspects)
    return found if len(found) < len(files) else set()


def _subject(file: Path) -> str:
    """What `a.png`, `a_mask.png`, `a.jpg.png` and Cellpose's `a_cp_masks.png` have in common."""
    stem = Path(file.stem)
    name = stem.stem if stem.suffix.lower() in IMAGE_SUFFIXES else stem.name
    return without_roles(name.replace("_cp_masks", "").removesuffix("_flows"))


def _looks_like_mask(file: Path) -> bool:
    """In a photo, a pixel that differs from the one before differs from the next too."""
    try:
        with ImageReader(file) as reader:
            width, height = (min(side, _SIDE_SAMPLED) for side in reader.size)
            pixels = np.atleast_3d(reader.read((0, 0, width, height)))
    except MaskwrightError:  # `predict` names it when its turn comes.
        return False
    if file.suffix.lower() in (".jpg", ".jpeg"):  # which blurs the edges of a black and white mask
        return bool(((pixels < 8) | (pixels > 247)).mean() > 0.97)
    changes = (pixels[:, 1:] != pixels[:, :-1]).any(2)
    return bool(2 * (changes[:, 1:] & changes[:, :-1]).sum() <= changes.sum())
