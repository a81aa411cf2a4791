"""YOLO: a text file an image, a line an object, in fractions of the image's width and height."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from maskwright.core.errors import MaskwrightError
from maskwright.core.labels.instances import Instances, Kind, masks_of
from maskwright.core.wording import counted, some
from maskwright.datasets.files.class_lists import class_list_near, read_class_list
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.parsing import read_lines
from maskwright.datasets.files.paths import parent_of
from maskwright.datasets.files.sniffing import evenly_sampled, first_lines
from maskwright.datasets.formats.lines import yolo_config
from maskwright.datasets.formats.lines.line_files import NUMBERS_LINE, read_line_files
from maskwright.datasets.formats.lines.yolo_config import SETTINGS_FILE, YoloConfig, settings_text
from maskwright.datasets.formats.lines.yolo_keypoints import (
    KeypointFormat,
    keypoint_text,
    layout_of,
)
from maskwright.datasets.formats.writer import BOXES_AMONG_MASKS, Writer
from maskwright.datasets.records.contours import outlines
from maskwright.datasets.records.draft import UNNAMED, ClassList, Draft
from maskwright.datasets.records.findings import Problem
from maskwright.datasets.records.geometry import bridged, rectangle
from maskwright.datasets.records.values import MALFORMED, number

SUFFIXES = (".txt",)
_DOUBTS = {
    "keypoints": "taken as boxes with keypoints, and not as polygons, because "
    "every line is a box and then points. kpt_shape in the YAML file confirms that",
    "unsure": "taken as polygons, though every line could be a box and keypoints inside it. If "
    "they are, put kpt_shape in the YAML file",
}
_ANGLE_CURE = "If it is an angle, write each box's four corners, as Ultralytics' OBB format does"
_SAMPLED_FILES = 100
_LARGEST_FRACTION = 2
"""The largest coordinate of an object that runs past the edge. A larger one is in pixels."""


def sniff(text: str, path: str) -> bool:
    return not parent_of(path).endswith("/label_2") and any(
        map(NUMBERS_LINE.fullmatch, first_lines(text))
    )


def read(folder: Folder, files: list[str], draft: Draft) -> None:
    draft.in_fractions = True
    settings = yolo_config.settings_in(folder)
    homes = {parent_of(file): file for file in files}
    names = {home: _ClassNames(folder, file, settings, draft) for home, file in homes.items()}
    draft.fields.check(yolo_config.FIELDS, settings.values, settings.file)
    points, layout = None, "keypoints"
    if "kpt_shape" in settings.values:
        points = KeypointFormat.stated(settings.values, settings.names, settings.file)
    elif (layout := layout_of(sample := _sample_lines(files))) in _DOUBTS:
        draft.report(Problem.UNSURE_INTERPRETATION, parent_of(files[0]), _DOUBTS[layout])
        points = KeypointFormat.guessed(sample) if layout == "keypoints" else None

    def add_line(image: int, position: int, line: str) -> None:
        own_names = names[parent_of(draft.entries[image].source)]
        _add(draft, image, position, line, own_names, layout, points)

    read_line_files(folder, files, draft, add_line)
    if not any(known.source for known in names.values()):
        if list(draft.classes) == ["0"]:
            draft.classes, draft.ids = {UNNAMED: 0}, {UNNAMED: 0}
        elif draft.classes:
            detail = "no file names the classes, so their numbers do; --classes names them"
            draft.report(Problem.INTERPRETATION, folder.given, detail)
    yolo_config.apply_splits(folder, settings, draft)


class _ClassNames:
    """Maps YOLO's class numbers to the draft's labels, for one folder of label files."""

    def __init__(self, folder: Folder, file: str, settings: YoloConfig, draft: Draft) -> None:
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


def _sample_lines(files: list[str]) -> list[list[float]]:
    """Read the coordinates of a sample of the objects, skipping damaged files."""
    lines = []
    for file in evenly_sampled(files, _SAMPLED_FILES):
        with suppress(*MALFORMED):
            lines += [_numbers(line)[1:] for _, line in read_lines(file)[:20]]
    return [line for line in lines if np.isfinite(line).all()]


def _pass_over_after_box(draft: Draft, image: int, values: list[float], first: int = 6) -> None:
    """Note the score or the track's number after a box. Any other number may be an angle."""
    for column, value in enumerate(values, first):
        is_known = 0 <= value <= 1 or (value > 0 and value.is_integer())
        reason = "It is taken for a score or a track's number" if is_known else _ANGLE_CURE
        file = draft.entries[image].source
        draft.fields.pass_over("a line", f"column {column}", value, file, reason, not is_known)


def _add(
    draft: Draft,
    image: int,
    at: int,
    line: str,
    names: _ClassNames,
    layout: str,
    points: KeypointFormat | None,
) -> None:
    index, *values = _numbers(line)
    if not index.is_integer():
        raise ValueError(f"its class, {index:g}, is not a whole number")
    pose = None
    if points and len(values) > 5:
        pose, rest = points.split(int(index), values[4:])
        _pass_over_after_box(draft, image, rest, len(values) + 2 - len(rest))
        values = values[:4]
    elif len(values) == 5 or layout == "tracked boxes":
        _pass_over_after_box(draft, image, values[4:])
        values = values[:4]
    if len(values) < 4 or len(values) % 2:
        cause = f"it has {counted(len(values), 'coordinate')}, not 4 or pairs of x and y"
        # Dropping the odd one would hide a line that was cut off.
        cure = ". If the last is a score, save the labels without (Ultralytics' save_conf=False)"
        raise ValueError(cause + cure * (len(values) > 5))
    if (label := names.label(int(index))) is None:
        known = f"{min(names.names, default=0)} to {max(names.names, default=0)}"
        known += f" ({some(names.names.values(), 4)})"
        detail = f"it has class {index:g}, but {names.source} names {known}"
        draft.report_on(image, Problem.UNKNOWN_CLASS, detail, at)
    elif _LARGEST_FRACTION < max(values) < np.inf:
        draft.report_on(image, Problem.PIXEL_COORDINATES, f"{line:.60}", at)
    elif len(values) == 4:
        x, y, width, height = values
        box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        draft.add(image, label, at, box, pose=pose)
    else:
        draft.add(image, label, at, rings=_parts(values))


def _parts(values: list[float]) -> list[list[float]]:
    """Split a line's coordinates into rings. Each part of an object repeats its first point."""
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


class YoloWriter(Writer):
    """Writes a text file an image in the folder `path`. Classes count from 0, in their order.

    Scores are left out, since YOLO's trainers refuse a line that ends in one. With a skeleton, a
    line is a box and its keypoints.
    """

    labels_at, images_at, holds_ignore_regions = "labels/{split}", "images/{split}", False
    holds_keypoints = True

    def index_files(self, stems: dict[str, list[str]]) -> dict[str, str]:
        folders = {split: f"images/{split}" for split in stems}
        return {SETTINGS_FILE: settings_text(self.classes, folders, self.skeleton)}

    def add(self, file_name: str, size: tuple[int, int], instances: Instances) -> None:
        lines, keypoints = [], self.labelled_points(instances)
        if keypoints is not None and instances.masks is not None:
            masked = sum(mask is not None for mask in instances.masks)
            self.losses["masks are left out, since a line holds either one or keypoints"] += masked
            instances = instances.with_columns(masks=None)
        for row, mask in enumerate(masks_of(instances)):
            if instances.kinds[row] in (Kind.CROWD, Kind.DONT_CARE):
                self.losses["crowds and ignore regions are left out"] += 1
                continue
            is_difficult = int(instances.kinds[row] == Kind.DIFFICULT)
            self.losses["difficult objects become ordinary ones"] += is_difficult
            rings = [] if mask is None else outlines(mask)
            if instances.masks is not None and not rings:  # Trainers refuse a mix of the two.
                rings = [np.reshape(rectangle(instances.boxes[row].tolist()), (-1, 2))]
                self.losses[BOXES_AMONG_MASKS] += 1
            if rings:
                points = bridged(rings)
                self.losses["masks in several parts become one joined outline"] += len(rings) > 1
            else:
                low, high = instances.boxes[row].reshape(2, 2)
                points = np.array([(low + high) / 2, high - low])
            values = [f"{value:.7f}" for value in (points / np.array(size)).ravel()]
            if keypoints is not None:
                values += keypoint_text(keypoints[row], size)
            lines.append(f"{instances.labels[row]} {' '.join(values)}\n")
        self.file_for(file_name, ".txt").write_text("".join(lines), encoding="ascii")
