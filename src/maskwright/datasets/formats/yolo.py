"""YOLO: a text file an image, a line an object, in fractions of the image's width and height."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from maskwright.core.errors import MaskwrightError
from maskwright.core.instances import Instances, Kind
from maskwright.datasets.class_lists import ClassList, class_list_near, read_class_list
from maskwright.datasets.draft import UNNAMED, Draft, Entry
from maskwright.datasets.findings import Problem, counted, some
from maskwright.datasets.folder import SPLITS, Folder, name_of, parent_of, split_named, stem_of
from maskwright.datasets.formats.line_files import read_line_files
from maskwright.datasets.formats.writer import Writer
from maskwright.datasets.formats.yolo_keypoints import are_keypoints
from maskwright.datasets.geometry import bridged, outlines
from maskwright.datasets.matching import ImageFinder, label_files
from maskwright.datasets.parsing import (
    MALFORMED,
    class_name,
    explain,
    is_set,
    number,
    read_lines,
    read_yaml,
)
from maskwright.datasets.sniffing import peek

_DARKNET_LISTS = ("train.txt", "val.txt", "valid.txt", "test.txt")
_SAMPLED_FILES = 100
_LARGEST_FRACTION = 2
"""An object may run past the edge, but a larger number is in pixels."""


@dataclass
class _Settings:
    """A dataset's YAML file."""

    file: str = ""
    values: dict[str, Any] = field(default_factory=dict)
    names: dict[int, str] = field(default_factory=dict)

    @classmethod
    def read(cls, file: str) -> "_Settings":
        try:
            values = read_yaml(file)
            names = values.get("names") or {}
            if isinstance(names, str):
                raise ValueError("its names are not a list")
            pairs = names.items() if isinstance(names, dict) else enumerate(names)
            return cls(file, values, {int(at): class_name(name) for at, name in pairs})
        except MALFORMED as error:
            raise MaskwrightError(f"{file}: {explain(error)}. Correct it.") from None

    def places(self, split: str) -> list[str]:
        """The folders and list files of a split, where they are on this machine."""
        return [place for entry in self.entries(split) if (place := self.locate(entry))]

    def entries(self, split: str) -> list[str]:
        """The same, as they are written."""
        entries = self.values.get(split) or self.values.get(f"{split}id") or []
        listed = entries if isinstance(entries, list) else [entries]
        return [entry for entry in listed if isinstance(entry, str)]

    def locate(self, entry: str) -> str | None:
        home, base = Path(self.file).parent, self.values.get("path")
        parts = [part for part in re.split(r"[\\/]", entry) if part]
        # A path may be the author's own, or start with "../" as Roboflow's do: try its ends.
        tries = [home.joinpath(*parts[at:]) for at in range(len(parts)) if parts[at] != ".."]
        for written in (f"{base}/{entry}" if isinstance(base, str) else entry, entry):
            if not (written := written.replace("\\", "/")).startswith("//"):
                tries.append(home / written)
        # Links stay as they are, as in the folder's own listing.
        paths = (posixpath.normpath(place.as_posix()) for place in tries)
        return next(filter(os.path.exists, paths), None)


def folder_of(settings_file: Path) -> Folder:
    """The folder that a YAML file describes."""
    file = settings_file.parent.resolve() / settings_file.name
    settings, top = _Settings.read(file.as_posix()), file.parent
    places = [Path(place) for split in SPLITS for place in settings.places(split)]
    if places and not places[0].is_relative_to(top):
        above = [p.parent for p in (places[0], *places[0].parents) if p.name == "images"]
        top = above[0] if above else places[0].parent
        top = top.parent if split_named(top.name) else top
    return Folder(top, file.as_posix())


def find(folder: Folder) -> list[str]:
    return label_files(folder, "yolo", ".txt")


def read(folder: Folder, files: list[str], draft: Draft) -> None:
    draft.in_fractions = True
    settings = _settings(folder)
    homes = {parent_of(file): file for file in files}
    names = {home: _Names(folder, file, settings, draft) for home, file in homes.items()}
    has_keypoints = "kpt_shape" in settings.values
    if not has_keypoints and (has_keypoints := are_keypoints(_some_lines(files))):
        detail = (
            "taken as boxes with keypoints, which are not used, and not as polygons, because every "
            "line is a box and then points inside it. kpt_shape in the YAML file confirms that"
        )
        draft.report(Problem.UNSURE_INTERPRETATION, parent_of(files[0]), detail)

    def add_line(image: int, position: int, line: str) -> None:
        own_names = names[parent_of(draft.entries[image].source)]
        _add(draft, image, position, line, own_names, has_keypoints)

    read_line_files(folder, files, draft, add_line)
    if not any(known.source for known in names.values()):
        if list(draft.classes) == ["0"]:
            draft.classes, draft.ids = {UNNAMED: 0}, {UNNAMED: 0}
        elif draft.classes:
            detail = "no file names the classes, so their numbers do; --classes names them"
            draft.report(Problem.INTERPRETATION, folder.given, detail)
    _add_backgrounds(folder, settings, draft)


def _settings(folder: Folder) -> _Settings:
    if folder.settings_file:
        return _Settings.read(folder.settings_file)
    files = folder.files(".yaml", ".yml", anywhere=True)
    # A folder that is one split of a dataset has its settings further up.
    for above in Path(folder.root).parents[:2] if split_named(name_of(folder.root)) else ():
        files = files or sorted(file.as_posix() for file in above.glob("*.y*ml"))
    describes = re.compile(r"""(?m)(^|[{,])\s*["']?(names|nc|train)["']?\s*:""")
    found = [_Settings.read(file) for file in files if describes.search(peek(file))]
    found = [settings for settings in found if settings.names] or found
    if len({(parent_of(each.file), tuple(each.names.items())) for each in found}) > 1:
        raise MaskwrightError(
            f"{folder.given} holds several YOLO datasets: {some(each.file for each in found)}. "
            "Give the path of one of these files."
        )
    return found[0] if found else _darknet_settings(folder)


def _darknet_settings(folder: Folder) -> _Settings:
    """Darknet has no YAML file, but lists the images of each split in `train.txt` and its like."""
    lists = [file for file in folder.files_in(None, ".txt") if name_of(file) in _DARKNET_LISTS]
    values = {split_named(stem_of(file)) or "": name_of(file) for file in lists}
    if "train" not in values or len(values) < 2 or len(set(map(parent_of, lists))) > 1:
        return _Settings()
    return _Settings(f"{parent_of(lists[0])}/train.txt", values)


class _Names:
    """The class for each number, in one folder of labels."""

    def __init__(self, folder: Folder, file: str, settings: _Settings, draft: Draft) -> None:
        self._draft = draft
        own = ClassList(settings.file, [*settings.names.values()], [*settings.names])
        chosen = draft.names_for_numbers(own if own.names else class_list_near(folder, file))
        self.source, self.names = (chosen.source, chosen.by_number) if chosen else ("", {})
        draft.named_by_user |= chosen is not None and chosen is draft.given_classes
        self._labels = {at: draft.label(name, at, self.source) for at, name in self.names.items()}
        # labelImg saves the list that it numbered by beside the labels.
        if own.names and (beside := Path(file).with_name("classes.txt")).is_file():
            with suppress(MaskwrightError):
                _compare(own, read_class_list(beside.as_posix()), draft)

    def label(self, index: int) -> int | None:
        if not self.source and index >= 0:
            return self._draft.label(str(index), index)
        return self._labels.get(index)


def _compare(used: ClassList, other: ClassList, draft: Draft) -> None:
    names = used.by_number
    for at, name in other.by_number.items():
        if name in used.names and names.get(at) != name:
            detail = f"{at} is {name} here, but {names.get(at, 'nothing')} in {used.source}"
            draft.report(Problem.LISTS_DISAGREE, other.source, detail)


def _numbers(line: str) -> list[float]:
    fields = line.partition("#")[0].replace(", ", " ").replace(";", " ").split()
    return list(map(number, fields[0].split(",") if len(fields) == 1 else fields))


def _some_lines(files: list[str]) -> list[list[float]]:
    """The coordinates of a sample of the objects. Damage is reported when all are read."""
    lines = []
    for file in files[:: len(files) // _SAMPLED_FILES + 1]:
        with suppress(*MALFORMED):
            lines += [_numbers(line)[1:] for _, line in read_lines(file)[:20]]
    return [line for line in lines if np.isfinite(line).all()]


def _add(draft: Draft, image: int, at: int, line: str, names: _Names, has_keypoints: bool) -> None:
    index, *values = _numbers(line)
    if not index.is_integer():
        raise ValueError(f"its class, {index:g}, is not a whole number")
    # A sixth field is a score or a track's number.
    values = values[:4] if has_keypoints or len(values) == 5 else values
    if len(values) < 4 or len(values) % 2:
        raise ValueError(f"it has {counted(len(values), 'coordinate')}, not 4 or pairs of x and y")
    if (label := names.label(int(index))) is None:
        known = f"{min(names.names, default=0)} to {max(names.names, default=0)}"
        known += f" ({some(names.names.values(), 4)})"
        detail = f"it has class {index:g}, but {names.source} names {known}"
        draft.report_on(image, Problem.UNKNOWN_CLASS, detail, at)
    elif _LARGEST_FRACTION < max(values) < np.inf:
        draft.report_on(image, Problem.PIXEL_COORDINATES, f"{line:.60}", at)
    elif len(values) == 4:
        x, y, width, height = values
        draft.add(image, label, at, (x - width / 2, y - height / 2, x + width / 2, y + height / 2))
    else:
        draft.add(image, label, at, rings=_parts(values))


def _parts(values: list[float]) -> list[list[float]]:
    """A line's rings: an object in several parts closes each by repeating its first point."""
    if values[0] not in values[6:-2:2]:
        return [values]
    parts = [part for part in _closed_runs(values) if len(part) >= 6]
    corners = [np.reshape(part, (-1, 2)) for part in parts]
    lows, highs = [ring.min(0) for ring in corners], [ring.max(0) for ring in corners]
    nested = any(
        a != b and (lows[a] <= lows[b]).all() and (highs[b] <= highs[a]).all()
        for a in range(len(parts))
        for b in range(len(parts))
    )
    # A part inside another may be a hole, which only a single ring keeps.
    return [bridged(corners).ravel().tolist()] if nested else parts or [values]


def _closed_runs(values: list[float]) -> Iterator[list[float]]:
    points = list(zip(values[::2], values[1::2], strict=True))
    start = 0
    for at, point in enumerate(points):
        if at == start and at and point == points[0]:
            start += 1  # The way back to the first part.
        elif at >= start + 3 and point == points[start]:
            yield values[2 * start : 2 * at]
            start = at + 1
    yield values[2 * start :]


def _add_backgrounds(folder: Folder, settings: _Settings, draft: Draft) -> None:
    """Set the YAML file's splits. An image with no label file is background, by convention."""
    listed = _listed_splits(folder, settings, draft)
    described = set(listed.values())

    def split_of(image: str) -> tuple[str | None, bool]:
        place = image
        while place and place not in listed:
            place = parent_of(place)
        own = folder.split_of(image)
        return listed.get(place, own), bool(place) or (own or "train") not in described

    homes = set()
    for entry in draft.entries:
        if entry.used:
            entry.split, is_listed = split_of(entry.name)
            homes.add(parent_of(entry.name))
            if not is_listed:
                entry.skipped = True
                draft.report(Problem.FILE_PASSED_OVER, entry.source, f"not in {settings.file}")
    labelled = {entry.name for entry in draft.entries}
    convention = "skip" if is_set(settings.values.get("skip_if_label_file_missing")) else "empty"
    for image in folder.images if not folder.is_file else ():
        if image not in labelled and parent_of(image) in homes:
            split, is_listed = split_of(image)
            if is_listed:
                draft.mark_unlabelled(draft.add_image(Entry(image, image, split)), convention)


def _listed_splits(folder: Folder, settings: _Settings, draft: Draft) -> dict[str, str]:
    """The split of each folder or image that the YAML file names."""
    listed: dict[str, str] = {}
    for split in SPLITS:
        for entry in settings.entries(split):
            if not (place := settings.locate(entry)):
                # Exports name a test folder even when they have none.
                if split != "test":
                    draft.report(Problem.MISSING_SPLIT, settings.file, f"{split}: {entry:.200}")
                continue
            members = [place]
            if Path(place).is_file():
                with draft.reading_file(place):
                    names = [line for _, line in read_lines(place)]
                    matches = ImageFinder(folder, place, split).all_named(names)
                    members = [match[0] for match in matches if len(match) == 1]
            for member in members:
                if listed.setdefault(member, split) == "train" != split:
                    detail = f"{member} is in train and in {split}, and is used for training only"
                    draft.report(Problem.LEAKED_IMAGE, settings.file, detail)
    return listed


class YoloWriter(Writer):
    """Writes a text file an image in the folder `path`. Classes count from 0, in their order."""

    def add(self, file_name: str, size: tuple[int, int], instances: Instances) -> None:
        lines = []
        for row, mask in enumerate(instances.masks or [None] * len(instances)):
            if instances.kinds[row] in (Kind.CROWD, Kind.DONT_CARE):
                self.losses["crowds and ignore regions are left out"] += 1
                continue
            is_difficult = int(instances.kinds[row] == Kind.DIFFICULT)
            self.losses["difficult objects become ordinary ones"] += is_difficult
            if rings := [] if mask is None else outlines(mask):
                points = bridged(rings)
                self.losses["masks in several parts become one joined outline"] += len(rings) > 1
            else:
                low, high = instances.boxes[row].reshape(2, 2)
                points = np.array([(low + high) / 2, high - low])
            values = [f"{value:.7f}" for value in (points / np.array(size)).ravel()]
            if instances.scores is not None and not rings:
                values.append(f"{instances.scores[row]:.5f}")
            lines.append(f"{instances.labels[row]} {' '.join(values)}\n")
        self.file_for(file_name, ".txt").write_text("".join(lines), encoding="ascii")


def settings_text(classes: Sequence[str], image_folders: dict[str, str]) -> str:
    """`data.yaml`, given the folder of each split."""
    settings = {**image_folders, "nc": len(classes), "names": list(classes)}
    return yaml.safe_dump(settings, allow_unicode=True, sort_keys=False)
