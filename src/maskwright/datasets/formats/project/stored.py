"""The files of a labelling project: one about the whole, one a labelled image, and one a round.

Every later release must open what this one wrote. Unknown fields are refused, since a release that
passed over them would drop them when it saves; so a new field raises `FORMAT_VERSION` too.
Versions 2 and 3 only added fields with defaults, so earlier files are read as they are.
"""

import hashlib
import unicodedata
from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar

import msgspec
import numpy as np
from msgspec import UNSET, Meta, Struct, UnsetType, field

from maskwright.core.errors import MaskwrightError
from maskwright.core.labels.keypoints import Skeleton
from maskwright.core.labels.masks import Bitmap
from maskwright.core.labels.tasks import TASKS, Task, TaskSpec
from maskwright.core.options.checking import Count, Natural, Share
from maskwright.datasets.files.folder import PROJECT_FILE

FORMAT_VERSION = 3
LABELS = "labels"
MAX_MASK_PIXELS = 1 << 28

Id = Annotated[str, Meta(pattern=r"\A[0-9a-z]{1,32}\Z")]
Colour = Annotated[str, Meta(pattern=r"\A#[0-9a-f]{6}\Z")]
ClassName = Annotated[str, Meta(min_length=1, max_length=1000)]
_Place = Annotated[float, Meta(ge=0, le=1e9)]
Box = tuple[_Place, _Place, _Place, _Place]
"""x0, y0, x1, y1 in continuous pixels of the upright image."""
Split = Literal["train", "val", "test"]
T = TypeVar("T")


class Record(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The base of all stored records, which are immutable and refuse unknown fields."""


class BoxMask(Record, frozen=True):
    """A mask as run lengths along the rows of its `box`: background first, then alternating."""

    box: tuple[Natural, Natural, Count, Count]
    runs: list[Natural]

    def __post_init__(self) -> None:
        x0, y0, x1, y1 = self.box
        if x1 <= x0 or y1 <= y0 or sum(self.runs) != (x1 - x0) * (y1 - y0):
            raise ValueError("a mask's runs don't fill its box")
        if (x1 - x0) * (y1 - y0) > MAX_MASK_PIXELS:
            raise ValueError(f"an object may span at most {MAX_MASK_PIXELS:,} pixels")

    @classmethod
    def of(cls, bitmap: Bitmap) -> Self:
        """Run-length encode a bitmap."""
        flat = bitmap.pixels.ravel()
        edges = np.flatnonzero(np.diff(flat, prepend=False))
        return cls(bitmap.box, np.diff(edges, prepend=0, append=len(flat)).tolist())

    def bitmap(self) -> Bitmap:
        """Decode the runs into a bitmap."""
        x0, y0, x1, y1 = self.box
        pixels = np.repeat(np.arange(len(self.runs)) % 2 == 1, self.runs)
        return Bitmap(pixels.reshape(y1 - y0, x1 - x0), x0, y0)


class Mark(Record, frozen=True):
    """An object, region or decision placed on an image. An edit replaces it under a new id."""

    id: Id
    box: Box

    def __post_init__(self) -> None:
        if self.box[2] <= self.box[0] or self.box[3] <= self.box[1]:
            raise ValueError("a box has no area")


class Keypoint(Record, frozen=True):
    """A point of an object, by the id of its `PointDefinition`. An unlabelled one is not stored."""

    id: int
    at: tuple[_Place, _Place]
    hidden: bool = False


class LabelledObject(Mark, frozen=True):
    """An object that a person confirmed or, in a label map, an area of one class.

    Attributes:
        origin: what drew it first. "model" is a proposal that was accepted.
            "copied" is a copy of an object in the frame before.
        class_id: None only for a don't-care region.
        edited: a person changed it after that.
        round: that of the model which proposed it, with this `score`.
        kind: a name of `Kind`, in lower case.
        proposal: the id of the proposal that it was made from.
        truncated: VOC's flag, kept for its export.
    """

    origin: Literal["hand", "sam", "model", "imported", "copied"]
    class_id: int | None = field(name="class", default=None)
    mask: BoxMask | None = None
    edited: bool = False
    round: Natural | None = None
    score: Share | None = None
    kind: Literal["normal", "difficult", "crowd", "dont_care"] = "normal"
    proposal: Id | None = None
    truncated: bool = False
    points: tuple[Keypoint, ...] = ()


class ImageLabels(Record, frozen=True):
    """One image's labels, as stored in `labels/<key>.json`.

    Attributes:
        image: its path below the project's image folder, with forward slashes.
        size: width and height when it was labelled.
        revision: counts the changes.
        regions: rectangles in which every object is labelled. All else is neither object nor
            background, and an image with none is not trained on.
        rejected: the ids and boxes of proposals that a person turned down.
        accepted: those of proposals that became objects, or that an object took the place of.
            They stay, whatever then becomes of the object.
        plane: counted from 0, if the file is a stack.
        split: given before the first training that uses the image, and never changed.
        imported: it came with a dataset's labels, which the model then checks for mistakes.
    """

    image: str
    size: tuple[Count, Count]
    revision: Natural
    objects: list[LabelledObject]
    regions: list[Mark]
    rejected: list[Mark]
    plane: Natural | None = None
    split: Split | None = None
    imported: bool = False
    accepted: list[Mark] = field(default_factory=list)

    @property
    def key(self) -> str:
        """The image's key, which also names its label file."""
        return key_of(self.image, self.plane or 0)

    @property
    def is_presumed_empty(self) -> bool:
        """Whether version 0.2 imported it as finished with no labels, which nobody has confirmed.

        By default it did so to images that were merely unlabelled, and stored no sign of which.
        Only its imports call their region "whole".
        """
        return self.imported and not self.objects and [r.id for r in self.regions] == ["whole"]


class LabelClass(Record, frozen=True):
    """A class of the project. Objects name it by its id, so renaming it changes one file."""

    id: int
    name: ClassName
    colour: Colour


class PointDefinition(Record, frozen=True):
    """A keypoint of the project. Objects name it by its id, as they do their class.

    Attributes:
        mirror: the id of its partner in a mirror image, where a dataset or a model has stated it.
        classes: the ids of the classes whose objects are asked for it. None: all.
    """

    id: int
    name: ClassName
    mirror: int | None = None
    classes: list[int] | None = None


class ProjectSettings(Record, frozen=True):
    """A project's task, classes and settings, as stored in `maskwright-project.json`.

    Attributes:
        id: tells this project from others in a browser's storage.
        image_folder: its path from the project, then its whole path, so that the project may
            move with its images or without them.
        background: in label maps, the class of finished pixels that no object covers. With None
            they are void.
        source: the path, from the image folder, of what the project was opened on.
        excluded: files and folders there that are not to be labelled, such as masks.
        highest_class_id: the highest so far. None is used twice, since old models keep theirs.
        digests: a hash of each of a few labelled images, which tells them from their namesakes.
        pixel_size: as `predict` takes it. None: what the files state.
        min_scores: by round, the threshold that a person chose in place of the model's own.
        quick: proposals and exported predictions leave out the slow parts of an accurate model.
        keypoints: in the order in which they are clicked. `edges` join them, by their ids.
        highest_point_id: as `highest_class_id`.
        boxes_from_points: objects are their keypoints alone, and nobody draws their boxes.
    """

    format_version: int
    id: Id
    task: Task
    image_folder: list[str]
    classes: list[LabelClass]
    background: int | None = None
    source: str = "."
    excluded: list[str] = field(default_factory=list)
    highest_class_id: int = 0
    digests: dict[str, str] = field(default_factory=dict)
    pixel_size: str | None = None
    min_scores: dict[int, Share] = field(default_factory=dict)
    quick: bool = True
    keypoints: list[PointDefinition] = field(default_factory=list)
    edges: list[tuple[int, int]] = field(default_factory=list)
    highest_point_id: int = 0
    boxes_from_points: bool = False

    def __post_init__(self) -> None:
        try:
            _ = self.skeleton
        except KeyError as error:
            raise ValueError(f"an edge joins {error}, which is no keypoint's id") from None

    @property
    def skeleton(self) -> Skeleton | None:
        """The keypoints, if there are any. Names give the mirror partners unless all are stored."""
        places: dict[int | None, int] = {each.id: at for at, each in enumerate(self.keypoints)}
        names = tuple(each.name for each in self.keypoints)
        edges = tuple((places[first], places[second]) for first, second in self.edges)
        if not all(each.mirror in places for each in self.keypoints):
            return Skeleton.from_names(names, edges)
        flipped = tuple(places[each.mirror] for each in self.keypoints)
        return Skeleton(names, edges, flipped) if names else None

    @property
    def spec(self) -> TaskSpec:
        """The record of the project's task."""
        return TASKS[self.task]

    def min_score(self, trained: "Round") -> float:
        """Return a round's score threshold for the page and the exports, to two decimals."""
        return max(round(self.min_scores.get(trained.number, trained.min_score), 2), 0.05)


class Round(Record, frozen=True, omit_defaults=False):
    """The outcome of a round of training, as stored in `rounds/<number>/round.json`.

    Attributes:
        kept: it was no worse than the model in use, and took its place.
        class_ids: the project's id for each of the model's classes, whose names may change.
        given: it came from `--model`.
        score: on the images whose keys `validation` lists, by `metric`.
        previous_score: that of the model then in use, on the same labels.
        point_ids: as `class_ids`, for a model with keypoints.
    """

    number: int
    kept: bool
    class_ids: list[int]
    min_score: float
    given: bool = False
    metric: str = ""
    score: float | None = None
    previous_score: float | None = None
    training_images: int = 0
    validation: tuple[str, ...] = ()
    point_ids: list[int] | UnsetType = UNSET


class _Versioned(Struct):
    """Only the version of a project's settings, which is read before the rest."""

    format_version: int


def key_of(image: str, plane: int = 0) -> str:
    """Return an image's key: a short hash of its path, and its plane. It is safe in URLs."""
    digest = hashlib.sha256(unicodedata.normalize("NFC", image).encode()).hexdigest()[:16]
    return f"{digest}-{plane}" if plane else digest


def label_files(project: Path) -> list[Path]:
    """List the project's label files, sorted by name."""
    return sorted((project / LABELS).glob("[!.]*.json"))


def read_settings(project: Path) -> ProjectSettings:
    """Read a project's settings, refusing those of a later format."""
    path = project / PROJECT_FILE
    if read_record(path, _Versioned).format_version > FORMAT_VERSION:
        raise MaskwrightError(f"{path} was written by a later maskwright. Upgrade to open it.")
    return read_record(path, ProjectSettings)


def read_record(path: Path, kind: type[T]) -> T:
    """Read a JSON file as a record of this type, or raise an error that names the file."""
    try:
        return msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=kind)
    except (OSError, ValueError, RecursionError) as error:
        raise MaskwrightError(
            f"{path} can't be read ({error}). Restore it from a backup, or correct it."
        ) from error
