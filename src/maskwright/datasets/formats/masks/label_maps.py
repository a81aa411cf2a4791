"""Label maps: mask images in which a pixel's value or colour is its class."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from maskwright.core.errors import MaskwrightError
from maskwright.datasets.files.paths import parent_of
from maskwright.datasets.formats.masks import mask_images
from maskwright.datasets.formats.masks.mask_images import COLOURED, Histogram, Reading, value_name
from maskwright.datasets.records.draft import BACKGROUND_NAMES, IGNORE, UNNAMED, ClassList, Draft
from maskwright.datasets.records.findings import Problem, counted, some

MAX_CLASSES = 4096
_MAX_COLOURS = 256
_BACKGROUND = "background"
_NO_OBJECTS = (_BACKGROUND, *BACKGROUND_NAMES, IGNORE)


@dataclass(frozen=True)
class MaskSet:
    """A dataset's mask images, and what their values stand for.

    Attributes:
        values: the area of each value, over all files, in ascending order of value.
        colours: the colour of each value that is a palette index.
    """

    files: list[Histogram]
    root: str
    reading: Reading
    values: dict[int, int]
    colours: dict[int, int]
    void: frozenset[int]
    names: ClassList | None

    @classmethod
    def survey(cls, paths: list[str], root: str, names: ClassList | None, draft: Draft) -> MaskSet:
        reading: Reading = "indices"
        files = mask_images.histograms(paths, root)
        colours = {index: colour for file in files for index, colour in file.palette.items()}
        # Programs that shrink PNGs give every file a palette of its own.
        if any(_disagrees(file, colours) for file in files):
            reading, colours = "colours", {}
            files = mask_images.histograms(paths, root, reading)
        if _is_smoothed(_totals(files), colours):
            reading, colours = "threshold", {}
            files = mask_images.histograms(paths, root, reading)
            draft.report(Problem.SMOOTHED_MASK, parent_of(paths[0]))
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
        return cls(files, root, reading, values, colours, frozenset(void), names)

    @property
    def is_binary(self) -> bool:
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
        return next(file.path for file in self.files if value in file.areas)

    def classes(self, draft: Draft, has_background: bool = True) -> dict[int, int]:
        """The draft's label for each value; for 0, only if the background is a class."""
        values = [value for value in self.values if value not in self.void]
        coloured = any(value >= COLOURED for value in values)
        if len(values) > (_MAX_COLOURS if coloured else MAX_CLASSES):
            busiest = max(self.files, key=lambda file: len(file.areas))
            raise MaskwrightError(
                f"{busiest.path}: the masks have {len(values):,} different values, too many for "
                "classes. If they number objects, use --masks-as instances. If they were smoothed "
                "or saved as JPEG, save them again as PNG, resized by nearest neighbour."
            )
        named = self._named(values, draft) if self.names else self._unnamed(values)
        draft.named_by_user |= self.names is not None and self.names is draft.given_classes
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
        if self.is_black_and_white:
            return {value: (UNNAMED if value else _BACKGROUND, None) for value in values}
        return {value: (value_name(value), None) for value in values}

    def _named(self, values: list[int], draft: Draft) -> dict[int, tuple[str, int | None]]:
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
                return {value: (names[0] if value else _BACKGROUND, None) for value in values}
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


def _mixes_whites(files: list[Histogram]) -> bool:
    """Some masks are 0/1 and others 0/255: a void 255 would lie beside a 1 somewhere."""
    return {tuple(sorted(file.areas.keys() - {0})) for file in files} - {()} == {(1,), (255,)}


def _disagrees(file: Histogram, colours: dict[int, int]) -> bool:
    if file.palette:
        return any(colours[index] != colour for index, colour in file.palette.items())
    return bool(colours) and not file.areas.keys() <= colours.keys()


def _totals(files: list[Histogram]) -> dict[int, int]:
    totals: Counter[int] = Counter()
    for file in files:
        totals.update(file.areas)
    return dict(sorted(totals.items()))


def _is_smoothed(areas: dict[int, int], colours: dict[int, int]) -> bool:
    """Black and white, with a thin fringe of many greys."""
    if len(areas) < 12 or any(colours.get(value, value) > 255 for value in areas):
        return False
    greys = [(colours.get(value, value), area) for value, area in areas.items()]
    white = sum(area for grey, area in greys if grey >= 240)
    fringe = sum(area for grey, area in greys if 16 <= grey < 240)
    return sum(grey >= 240 for grey, _ in greys) >= 3 and white > fringe / 2


@dataclass(frozen=True, eq=False)
class _LabelMapFile:
    """A label map that stays in its file; `values` and `labels` map pixels to classes."""

    path: str
    reading: Reading
    values: NDArray[np.int64]
    labels: NDArray[np.int16]

    def read(self) -> NDArray[np.int16]:
        pixels = mask_images.read_values(self.path, self.reading)
        if pixels.dtype == np.uint8:
            return self._labelled(np.arange(256))[pixels]
        return self._labelled(pixels)

    def _labelled(self, pixels: NDArray[np.integer]) -> NDArray[np.int16]:
        """A value that was not there when the file was checked is void."""
        places = np.searchsorted(self.values, pixels).clip(max=len(self.values) - 1)
        return np.where(self.values[places] == pixels, self.labels[places], np.int16(-1))


def read(masks: MaskSet, images: list[int], draft: Draft) -> None:
    labels = dict(sorted(masks.classes(draft).items()))
    values, positions = np.array(list(labels), np.int64), np.array(list(labels.values()), np.int16)
    for image, file in zip(images, masks.files, strict=True):
        entry = draft.entries[image]
        entry.label_map = _LabelMapFile(file.path, masks.reading, values, positions)
        if mask_images.accept(draft, image, file):
            entry.class_pixels = Counter()
            for value, area in file.areas.items():
                entry.class_pixels[labels[value]] += area
    if assumed := masks.void - {draft.options.ignore_label}:
        detail = f"{some(sorted(assumed))} is void; --ignore-label names the void value"
        draft.report(Problem.INTERPRETATION, parent_of(masks.files[0].path), detail)
