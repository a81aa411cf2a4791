"""The draft: a dataset as a reader parsed it, before validation and repair."""

from __future__ import annotations

import struct
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from math import nan
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskwright.core.images import Origin
from maskwright.core.labels.instances import Kind
from maskwright.core.labels.keypoints import Skeleton, extents_of
from maskwright.core.labels.sample import Stored
from maskwright.core.options.read_options import ReadOptions
from maskwright.core.wording import some
from maskwright.datasets.records.fields import FieldLedger
from maskwright.datasets.records.findings import Finding, Problem
from maskwright.datasets.records.geometry import rectangle
from maskwright.datasets.records.mask_store import MaskStore, StoredMask, offsets_of
from maskwright.datasets.records.poses import Pose, PoseStore
from maskwright.datasets.records.values import MALFORMED, class_name, explain, number

IGNORE = "__ignore__"
"""The class name of don't-care regions and void pixels."""
UNNAMED = "object"
"""The class of a format that names none."""
BACKGROUND_NAMES = ("_background_", "__background__")
"""The names that tools give to what is no object."""
NO_BOX = (nan, nan, nan, nan)

# Objects are packed as they come: a million of them as Python values would take gigabytes.
_pack_row = struct.Struct("4i5f").pack


@lru_cache(1024)
def _packer(coordinates: int) -> Callable[..., bytes]:
    return struct.Struct(f"{coordinates}f").pack


@dataclass(frozen=True)
class ClassList:
    """A list of class names, read from the file or the flag `source`.

    Attributes:
        numbers: each name's id, if the list gives them.
        colours: each name's colour as 0xRRGGBB, if the list gives them.
    """

    source: str
    names: list[str]
    numbers: list[int] | None = None
    colours: list[int] | None = None

    @property
    def by_number(self) -> dict[int, str]:
        return dict(zip(self.numbers or range(len(self.names)), self.names, strict=True))


@dataclass(slots=True, eq=False)
class ImageRecord:
    """One image, as its annotation describes it.

    Attributes:
        name: the image's path or, if it is missing, what the annotation calls it.
        source: the annotation file.
        declared: the (width, height) that the annotation states.
        pixels: the image, unless it is the file `name`.
        lost: a fault rules the image out.
        skipped: it is left out on purpose, which is no loss.
        painted: `declared` is a mask image's size, and so beyond doubt.
        label_map: gives positions in the draft's classes.
        class_pixels: the label map's area for each such position.
        origin: where `pixels` came from, if the caller says.
        is_partly_labelled: its ignore regions stand for parts that nobody has labelled yet.
    """

    name: str
    source: str
    split: str | None = None
    declared: tuple[float, float] | None = None
    pixels: NDArray[Any] | Stored | None = None
    lost: bool = False
    skipped: bool = False
    painted: bool = False
    label_map: NDArray[Any] | Stored | None = None
    class_pixels: dict[int, int] | None = None
    origin: Origin | None = None
    is_partly_labelled: bool = False

    @property
    def used(self) -> bool:
        return not (self.lost or self.skipped)


class Draft:
    """The images, classes and objects that a reader adds; validation works on its `table()`.

    Attributes:
        noun: what the format's files call an object, for messages.
        classes: name to position. `ids` has the dataset's own number for each that has one.
        in_fractions: coordinates are fractions of the image's width and height.
        loose_boxes: a box may be larger than its mask, as around a half-hidden object.
        named_by_user: `--classes` was spent on naming, and so does not select.
        keeps_unused: a class with no objects stays in the list.
        keeps_numbered: so does one that the dataset gives a number, and in its usual place.
        truncated: the rows of the objects that have VOC's flag of that name.
        poses: the keypoints of the objects that have any.
        fields: the fields of the annotation files that the reader does not use.
        accounted: files that were used or knowingly passed over, such as masks and previews.
    """

    def __init__(self, options: ReadOptions, given_classes: ClassList | None = None) -> None:
        self.options = options
        self.given_classes = given_classes
        self.noun = "object"
        self.entries: list[ImageRecord] = []
        self.findings: list[Finding] = []
        self.classes: dict[str, int] = {}
        self.ids: dict[str, int] = {}
        self.in_fractions = self.loose_boxes = self.named_by_user = self.keeps_unused = False
        self.keeps_numbered = False
        self.truncated: list[int] = []
        self.poses = PoseStore()
        self.fields = FieldLedger(options)
        self.accounted: set[str] = set()
        self.unreadable_objects = 0
        self._id_sources: dict[str, dict[str, None]] = defaultdict(dict)
        self._noted: set[str] = set()
        self._items: list[object] = []
        self._rows = bytearray()
        self._points = bytearray()
        self._ring_ends = array("q", [0])
        self._rasters: dict[int, StoredMask | None] = {}
        self._rectangles: list[int] = []

    def report(
        self, problem: Problem, file: str, detail: str = "", image: str = "", item: object = None
    ) -> None:
        what = "" if item is None else f"{self.noun} {item!s:.200}"
        self.findings.append(Finding(problem, file, detail, image, what))

    def report_on(
        self, image: int, problem: Problem, detail: str = "", item: object = None
    ) -> None:
        entry = self.entries[image]
        self.report(problem, entry.source, detail, entry.name, item)

    def note_once(self, detail: str, file: str, problem: Problem = Problem.INTERPRETATION) -> None:
        """Report a note on how the labels were read, for the first file that it applies to."""
        if detail not in self._noted:
            self._noted.add(detail)
            self.report(problem, file, detail)

    def label(self, name: Any, number: int | None = None, file: str = "") -> int:
        """Return a class's position, adding it if it is new. `number` is its id in `file`."""
        name = class_name(name)
        if number is not None:
            first, sources = self.ids.setdefault(name, number), self._id_sources[name]
            # Within one file, a name that is listed twice is simply one class.
            if first != number and file not in sources:
                detail = f"{name} is {number} here, but {first} in {next(iter(sources))}"
                self.report(Problem.NUMBERED_DIFFERENTLY, file, detail)
            sources[file] = None
        return self.classes.setdefault(name, len(self.classes))

    def names_for_numbers(self, own: ClassList | None) -> ClassList | None:
        """Choose the list that names the class numbers: the dataset's own, or `--classes`."""
        given = self.given_classes
        if not given or not own:
            return given or own
        owns, givens = own.by_number, given.by_number
        shared = {*given.names} & {*own.names, *self.options.renamings.values()}
        moves = any(owns.get(at) != name for at, name in givens.items() if name in shared)
        # Names that the dataset has already choose among its classes, and never swap them.
        if moves or shared == {*given.names}:
            return own
        changes = [
            f"{owns[at]} becomes {new}" for at, new in givens.items() if owns.get(at, new) != new
        ]
        if changes and all(found.problem is not Problem.CLASSES_RENAMED for found in self.findings):
            self.report(Problem.CLASSES_RENAMED, own.source, some(changes))
        return given

    def add_image(self, entry: ImageRecord) -> int:
        self.entries.append(entry)
        return len(self.entries) - 1

    def add_match(self, match: Sequence[str], name: str, source: str, split: str | None) -> int:
        """Add the image that was matched to `name`. With no match or several, add it as lost."""
        if len(match) == 1:
            return self.add_image(ImageRecord(match[0], source, split))
        problem = Problem.AMBIGUOUS_IMAGE if match else Problem.MISSING_IMAGE
        self.report(problem, source, some(match, 3), name)
        return self.add_image(ImageRecord(name, source, split, lost=True))

    def add_damaged(self, file: str, cause: str, match: Sequence[str]) -> None:
        """Report an image's damaged annotation file, and add the image as lost, not as empty."""
        self.report(Problem.DAMAGED_LABEL_FILE, file, cause)
        self.add_image(ImageRecord(match[0] if match else file, file, lost=True))

    def declare_size(self, image: int, width: Any, height: Any) -> None:
        """Record the size that an annotation states, unless it is missing, zero or no number."""
        try:
            size = number(width), number(height)
        except MALFORMED:
            return
        if 0 < size[0] < 1e9 and 0 < size[1] < 1e9:
            self.entries[image].declared = size

    def mark_unlabelled(self, image: int, convention: str) -> None:
        """Skip an image with no annotation or keep it empty, by `--unlabelled` or `convention`."""
        entry = self.entries[image]
        if entry.used:
            entry.skipped = (self.options.unlabelled or convention) == "skip"
            problem = Problem.UNLABELLED_SKIPPED if entry.skipped else Problem.UNLABELLED_EMPTY
            self.report(problem, entry.name)

    @contextmanager
    def reading_file(self, file: str) -> Iterator[None]:
        """Catch damage in a file about many images, and report it as a refusal."""
        try:
            yield
        except MALFORMED as error:
            self.report(Problem.DAMAGED_DATASET_FILE, file, explain(error))

    @contextmanager
    def reading_object(self, image: int, item: object) -> Iterator[None]:
        """Catch damage in one object, and report that object as left out."""
        try:
            yield
        except MALFORMED as error:
            self.reject(image, item, error)

    def reject(self, image: int, item: object, error: Exception) -> None:
        """Report an object that can't be read, and count it as lost."""
        self.unreadable_objects += 1
        self.report_on(image, Problem.DAMAGED_OBJECT, explain(error), item)

    def add(
        self,
        image: int,
        label: int,
        item: object,
        box: Sequence[float] = NO_BOX,
        rings: Sequence[Sequence[Any]] = (),
        raster: StoredMask | None = None,
        kind: int = Kind.NORMAL,
        area: float = nan,
        truncated: bool = False,
        pose: Pose | None = None,
    ) -> None:
        """Add one object, or raise one of `MALFORMED` and add nothing.

        Args:
            item: its number or id in the annotation file.
            box: x0, y0, x1, y1. Default: that of its mask, or else one around its keypoints.
            rings: outlines, each x, y, x, y, ...
            area: as the annotation states it.
        """
        outlines, keypoints = [], pose and pose.packed()
        for ring in rings:
            if (length := len(ring)) & 1:
                raise ValueError("its outline has an odd count of coordinates")
            if length >= 6:
                try:
                    outlines.append(_packer(length)(*ring))
                except struct.error:
                    outlines.append(_packer(length)(*map(number, ring)))
        row = _pack_row(image, label, kind, len(outlines), area, *box)
        if len(outlines) < len(rings):
            if not outlines:
                raise ValueError("its outline has under three corners")
            self.report_on(image, Problem.SLIVER, item=item)
        for outline in outlines:
            self._points += outline
            self._ring_ends.append(len(self._points))
        if raster is not None:
            self._rasters[len(self._items)] = raster
        if truncated:
            self.truncated.append(len(self._items))
        if pose and keypoints:
            self.poses.add(len(self._items), pose.skeleton, keypoints)
        self._rows += row
        self._items.append(item)

    def add_rectangle(
        self,
        image: int,
        label: int,
        item: object,
        box: Sequence[float],
        kind: int = Kind.NORMAL,
        pose: Pose | None = None,
    ) -> None:
        """Add a drawn rectangle: a mask among other shapes, and a box if all are rectangles."""
        self.add(image, label, item, rings=[rectangle(box)], kind=kind, pose=pose)
        self._rectangles.append(len(self._items) - 1)

    def table(self) -> ObjectTable:
        """Return the objects as columns. Nothing can be added after this."""
        rows = np.frombuffer(self._rows, [("counts", np.int32, 4), ("measures", np.float32, 5)])
        images, labels, kinds, ring_counts = rows["counts"].T.astype(np.int64, order="C")
        areas, boxes = rows["measures"][:, 0].copy(), rows["measures"][:, 1:].copy()
        masks = MaskStore(
            np.frombuffer(self._points, np.float32).reshape(-1, 2),
            np.array(self._ring_ends, np.int64) // 8,
            offsets_of(ring_counts),
            self._rasters,
        )
        if self._rectangles:
            shaped = masks.present() & (labels != self.classes.get(IGNORE, -1))
            shaped[self._rectangles] = False
            if not shaped.any():
                boxes[self._rectangles] = masks.extents()[self._rectangles]
                masks.others |= dict.fromkeys(self._rectangles)
        keypoints = self.poses.column(len(rows))
        return ObjectTable(
            self,
            images,
            labels,
            kinds.astype(np.uint8),
            boxes,
            areas,
            masks,
            keypoints,
            self._items,
        )


@dataclass(eq=False)
class ObjectTable:
    """A draft's objects as columns, a row each. `kept` turns false for those that are dropped.

    Attributes:
        keypoints: (rows, K, 3) in the order of `skeleton`.
        has_only_points: the rows with neither box nor mask, whose box comes from their keypoints.
    """

    draft: Draft
    images: NDArray[np.int64]
    labels: NDArray[np.int64]
    kinds: NDArray[np.uint8]
    boxes: NDArray[np.float32]
    areas: NDArray[np.float32]
    masks: MaskStore
    keypoints: NDArray[np.float32]
    items: list[object]
    kept: NDArray[np.bool_] = field(init=False)
    skeleton: Skeleton | None = field(init=False)
    has_only_points: NDArray[np.bool_] = field(init=False)

    def __post_init__(self) -> None:
        self.kept = np.ones(len(self.images), bool)
        self.skeleton = self.draft.poses.skeleton()
        has_points = (self.keypoints[..., 2] > 0).any(1)
        # CVAT's box around one point, or around two that are level, has no area.
        is_flat = (abs(self.boxes[:, 2:] - self.boxes[:, :2]) <= 1e-6).any(1)
        bare = has_points & (is_flat | np.isnan(self.boxes).all(1)) & ~self.masks.present()
        self.has_only_points, self.boxes[bare] = bare, extents_of(self.keypoints[bare])

    def report(self, problem: Problem, which: NDArray[np.bool_]) -> None:
        """Report a problem, with the object's box, for each flagged row that is still kept."""
        for row in np.flatnonzero(which & self.kept):
            box = self.boxes[row]
            corners = ", ".join(f"{round(side, 2):g}" for side in box.tolist())
            detail = f"box ({corners})" if np.isfinite(box).any() else ""
            self.draft.report_on(self.images[row], problem, detail, self.items[row])

    def drop(self, problem: Problem, which: NDArray[np.bool_]) -> None:
        self.report(problem, which)
        self.kept &= ~which

    def of_images(self, flags: Sequence[bool]) -> NDArray[np.bool_]:
        """Expand a flag for each image to a flag for each of its objects' rows."""
        return np.array(flags, bool)[self.images]


def row_hashes(numbers: NDArray[np.int64], boxes: NDArray[np.float32]) -> NDArray[np.uint64]:
    """Hash each number together with its box, rounded to pixels."""
    hashes = np.zeros(len(numbers), np.uint64)
    for column in np.column_stack([numbers, boxes.round().astype(np.int64)]).astype(np.uint64).T:
        hashes = (hashes ^ hashes >> np.uint64(29) ^ column) * np.uint64(0x9E3779B97F4A7C15)
    return hashes
