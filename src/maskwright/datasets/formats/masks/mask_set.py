"""A dataset's mask images as a whole: how to decode them, and what their values stand for."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from maskwright.core.errors import MaskwrightError
from maskwright.core.options.read_options import ReadOptions
from maskwright.core.wording import counted, some
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.paths import parent_of
from maskwright.datasets.formats.masks import mask_images
from maskwright.datasets.formats.masks.mask_images import (
    COLOURED,
    Histogram,
    Reading,
    is_jpeg,
    value_name,
)
from maskwright.datasets.formats.masks.smoothing import Colour, distinct_colours
from maskwright.datasets.formats.masks.strokes import are_strokes
from maskwright.datasets.records.draft import BACKGROUND_NAMES, IGNORE, UNNAMED, ClassList, Draft
from maskwright.datasets.records.findings import Problem

MAX_CLASSES = 4096
_MAX_COLOURS = 256
_FEW_COLOURS = 24
BACKGROUND = "background"
_NO_OBJECTS = (BACKGROUND, *BACKGROUND_NAMES, IGNORE)


@dataclass(frozen=True)
class MaskSet:
    """A dataset's mask images, and what their values stand for.

    Attributes:
        values: the area of each value, over all files, in ascending order of value.
        colours: the colour of each value that is a palette index.
        why_classes: what shows that the values are classes, if their files do.
    """

    files: list[Histogram]
    root: str
    reading: Reading
    values: dict[int, int]
    colours: dict[int, int]
    void: frozenset[int]
    names: ClassList | None
    why_classes: str = ""

    @classmethod
    def survey(
        cls, paths: list[str], folder: Folder, names: ClassList | None, draft: Draft
    ) -> MaskSet:
        """Read every mask's histogram, and settle how to decode them and which values are void."""
        root = folder.root
        reading: Reading = "indices"
        files = mask_images.histograms(paths, root)
        colours = {index: colour for file in files for index, colour in file.palette.items()}
        # Programs that shrink PNGs give every file a palette of its own.
        if any(_disagrees(file, colours) for file in files):
            reading, colours = "colours", {}
            files = mask_images.histograms(paths, root, reading)
        if (restoring := _restoring(files, colours, root, names, draft)) is not None:
            reading, colours = restoring, {}
            files = mask_images.histograms(paths, root, reading)
        elif draft.options.ignore_label is None and _mixes_whites(files):
            reading, colours = "nonzero", {}
            files = mask_images.histograms(paths, root, reading)
            detail = "0/1 and 0/255 masks are taken alike. If 255 is void, use --ignore-label 255"
            draft.report(Problem.UNSURE_INTERPRETATION, parent_of(paths[0]), detail)
        values = _totals(files)
        void = {value for value in values if value < 0 or value == draft.options.ignore_label}
        ids = [value for value in values if value != 255 and value not in void]
        are_small = bool(ids) and 0 < ids[-1] < 254 and (ids[-1] <= 40 or len(ids) > ids[-1] / 2)
        if 255 in values and are_small and not (names and 255 in (names.numbers or ())):
            void.add(255)
        why = ""
        if any(file.layers for file in files):
            names, why = _names_of_layers(files, names), "the masks have a channel for each class"
        elif _may_be_strokes(draft.options) and are_strokes(files, folder):
            why, void = "the masks are ilastik's strokes", void | {0}
            detail = "these look like ilastik's strokes, so 0 is unlabelled and is not learnt. If "
            detail += "it is the background, use --ignore-label 255"
            draft.report(Problem.UNSURE_INTERPRETATION, parent_of(paths[0]), detail)
            if names and not names.numbers and len(names.names) == max(values):
                names = replace(names, numbers=list(range(1, max(values) + 1)))
        return cls(files, root, reading, values, colours, frozenset(void), names, why)

    @property
    def is_binary(self) -> bool:
        """Whether the masks have only one value besides 0, and are not all void."""
        return bool(self.values.keys() - self.void) and len(self.values.keys() - {0}) <= 1

    @property
    def is_black_and_white(self) -> bool:
        return self.is_binary and max(self.values) in (255, 65535)

    @property
    def object_name(self) -> str:
        """The class of numbered objects: a list's only name, if it has just one."""
        names = [name for name in self.names.names if name not in _NO_OBJECTS] if self.names else []
        return names[0] if len(names) == 1 else UNNAMED

    def first_with(self, value: int) -> str:
        """Find the first file that has this value."""
        return next(file.path for file in self.files if value in file.areas)

    def classes(self, draft: Draft, has_background: bool = True) -> dict[int, int]:
        """Add the classes to the draft, and return each value's label. 0 needs `has_background`."""
        values = [value for value in self.values if value not in self.void]
        coloured = any(value >= COLOURED for value in values)
        if len(values) > (_MAX_COLOURS if coloured else MAX_CLASSES):
            busiest = max(self.files, key=lambda file: len(file.areas))
            raise MaskwrightError(
                f"{busiest.path}: the masks have {len(values):,} different values, too many for "
                "classes. If they number objects, use --masks-as instances. If they were smoothed "
                "or saved as JPEG, save them again as PNG, resized by nearest neighbour."
            )
        given = draft.given_classes
        named = self._named(values, draft) if self.names else self._unnamed(values)
        draft.named_by_user |= bool(self.names and given and self.names.source == given.source)
        labels = {value: draft.label(IGNORE) for value in self.void}
        for position, value in enumerate(values):
            if not (value or has_background):
                continue
            name, number = named[value]
            # A colour is no id that a PNG of predictions could hold.
            if number is None:
                number = position if coloured else value
            # --ignore-label names one thing: a value if there is such, and only else an id.
            is_void = number == draft.options.ignore_label and number not in self.void
            labels[value] = draft.label(IGNORE) if is_void else draft.label(name, number)
        return labels

    def _unnamed(self, values: list[int]) -> dict[int, tuple[str, int | None]]:
        """Give each value a class name where no list does: its number or its colour."""
        if self.is_black_and_white:
            return {value: (UNNAMED if value else BACKGROUND, None) for value in values}
        return {value: (value_name(value), None) for value in values}

    def _named(self, values: list[int], draft: Draft) -> dict[int, tuple[str, int | None]]:
        """Give each value its name and id from the list of classes. Refuses a value with none."""
        assert self.names
        names, by_number = self.names.names, self.names.by_number
        known: dict[int, tuple[str, int | None]] = {k: (n, k) for k, n in by_number.items()}
        if self.names.colours:
            rgb = np.array([[c >> 16, c >> 8, c] for c in self.names.colours]).astype(np.uint8)
            by_colour = dict(
                zip(mask_images.colour_values(rgb).tolist(), known.values(), strict=True)
            )
            seen = {value: self.colours.get(value, value) for value in values}
            if all(colour in by_colour for colour in seen.values()):
                return {value: by_colour[colour] for value, colour in seen.items()}
            if any(value >= COLOURED for value in values):
                known = by_colour
        elif names[0] == IGNORE and not self.names.numbers:  # LabelMe's list starts at -1.
            known = {at: (name, at) for at, name in enumerate(names[1:])}
        if all(value in known for value in values):
            return known
        if not self.names.colours and not self.names.numbers:
            if len(names) == 1 and self.is_binary:
                return {value: (names[0] if value else BACKGROUND, None) for value in values}
            if len(names) == len(values):
                pairs = list(zip(values, names, strict=True))
                detail = some((f"{value_name(value)} is {name}" for value, name in pairs), 40)
                draft.report(Problem.INTERPRETATION, self.names.source, detail)
                return {value: (name, None) for value, name in pairs}
        nameless = [value for value in values if value not in known]
        raise MaskwrightError(
            f"{self.first_with(nameless[0])} has the value {value_name(nameless[0])}, which "
            f"has no name: {self.names.source} has {counted(len(names), 'name')}, and the masks "
            f"have {some(map(value_name, values), 24)}. Name every value, the background too, or "
            "mark one as void with --ignore-label. If they number objects, use --masks-as "
            "instances."
        )


def _names_of_layers(files: list[Histogram], given: ClassList | None) -> ClassList:
    """Name the values of masks that have a channel for each class: as given, or as the files do."""
    first, *others = (file for file in files if file.layers)
    if odd := next((file for file in others if file.layers != first.layers), None):
        raise MaskwrightError(
            f"{odd.path} has the channels {some(odd.layers)}, but {first.path} has "
            f"{some(first.layers)}. Export all the masks with the same classes, in one order."
        )
    if given and (given.numbers or len(given.names) != len(first.layers)):
        return given
    names = given.names if given else first.layers
    return ClassList(given.source if given else first.path, [BACKGROUND, *names])


def _may_be_strokes(options: ReadOptions) -> bool:
    """Whether the user has left open both what is void and whether the values are classes."""
    wants_objects = (
        options.masks_as in ("instances", "components") or options.format == "instance-png"
    )
    return options.ignore_label is None and not wants_objects


def _mixes_whites(files: list[Histogram]) -> bool:
    """Whether some masks are 0/1 and the others 0/255, so that 255 can't be void."""
    return {tuple(sorted(file.areas.keys() - {0})) for file in files} - {()} == {(1,), (255,)}


def _disagrees(file: Histogram, colours: dict[int, int]) -> bool:
    """Whether a file gives its values other colours than the rest of the masks do."""
    if file.palette:
        return any(colours[index] != colour for index, colour in file.palette.items())
    return bool(colours) and not file.areas.keys() <= colours.keys()


def _totals(files: list[Histogram]) -> dict[int, int]:
    """Add up the area of each value over these files, in ascending order of value."""
    totals: Counter[int] = Counter()
    for file in files:
        totals.update(file.areas)
    return dict(sorted(totals.items()))


def _restoring(
    files: list[Histogram],
    colours: dict[int, int],
    root: str,
    names: ClassList | None,
    draft: Draft,
) -> Reading | None:
    """Choose how to read masks that JPEG or anti-aliasing has smeared; None if they are clean."""
    painted = [file for file in files if len(file.areas) > 1]
    smeared = [f for f in painted if f.smear.found or (is_jpeg(f.path) and len(f.areas) > 2)]
    totals, top = _totals(files), max(_totals(smeared), default=255)
    if top < 32:
        raise MaskwrightError(
            f"{smeared[0].path}: JPEG has mixed up this mask's small values beyond repair. Save "
            "the masks again as PNG, from the program that made them."
        )
    is_evident = any(is_jpeg(file.path) or len(file.areas) > 16 for file in smeared)
    is_smeared = is_evident or len(smeared) > len(painted) / 2
    grey = sum(file.smear.grey_px for file in files)
    white = sum(file.smear.white_px for file in files)
    is_white = _is_smoothed(totals, colours) or (is_smeared and 224 <= max(totals) <= 255)
    if is_white and grey <= white / 200:
        draft.report(Problem.SMOOTHED_MASK, parent_of(files[0].path))
        return "threshold"
    if not is_smeared:
        return None
    paths = [file.path for file in smeared]
    restored = mask_images.histograms(paths, root, ())
    for before, after in zip(smeared, restored, strict=True):
        detail = f"{len(before.areas):,} shades became {counted(len(after.areas), 'colour')}"
        draft.report(Problem.SMEARED_MASK, before.path, detail)
    # Each file's colours are a little off, and must come out the same in all.
    exact = _totals([f for f in painted if not (f.smear.found or is_jpeg(f.path))])
    named = [COLOURED + colour for colour in (names.colours or ())] if names else []
    found = _totals(restored)
    known = _rgb([*named, *exact])
    palette = distinct_colours(_rgb(sorted(found, key=found.__getitem__, reverse=True)), known)
    # Where objects have colours of their own, two in one image may both be near a third elsewhere.
    return tuple(palette) if len(palette) <= len(known) + _FEW_COLOURS else ()


def _rgb(values: list[int]) -> list[Colour]:
    return [tuple(rgb) for rgb in mask_images.rgb_of(np.array(values, np.int64)).tolist()]


def _is_smoothed(areas: dict[int, int], colours: dict[int, int]) -> bool:
    """Whether masks are black and white, with a thin fringe of many greys."""
    if len(areas) < 12 or any(colours.get(value, value) > 255 for value in areas):
        return False
    greys = [(colours.get(value, value), area) for value, area in areas.items()]
    white = sum(area for grey, area in greys if grey >= 240)
    fringe = sum(area for grey, area in greys if 16 <= grey < 240)
    return sum(grey >= 240 for grey, _ in greys) >= 3 and white > fringe / 2
