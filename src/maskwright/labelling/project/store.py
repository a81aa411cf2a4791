"""An open project. Each change is on disk, whole, before the call that makes it returns."""

import shutil
import threading
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from maskwright.core.errors import MaskwrightError
from maskwright.core.files import replacing
from maskwright.core.images import MAX_PIXELS
from maskwright.core.images.resampling import Size
from maskwright.datasets.files.folder import PROJECT_FILE
from maskwright.datasets.formats.project.locating import MOST_DIGESTS, digests_of, image_folder
from maskwright.datasets.formats.project.stored import (
    LABELS,
    ImageLabels,
    ProjectSettings,
    Record,
    Split,
    label_files,
    read_record,
    read_settings,
)
from maskwright.datasets.formats.project.truth import unfinished_boxes
from maskwright.labelling.project.changes import Additions, Change, applied

CACHE = "cache"
State = Literal["untouched", "started", "partly", "finished", "damaged"]


@dataclass(frozen=True)
class Summary:
    """What is kept in memory of an image's labels."""

    state: State = "damaged"
    size: Size = (1, 1)
    revision: int = 0
    split: Split | None = None
    counts: Counter[int | None] = field(default_factory=Counter)
    is_imported: bool = False
    is_plane: bool = False
    is_presumed_empty: bool = False
    point_ids: frozenset[int] = frozenset()

    @property
    def is_used(self) -> bool:
        """Whether training or validation reads the image."""
        return self.state in ("partly", "finished")


class Project:
    """An open labelling project: its settings and labels, read from and saved to its folder.

    Threads may share it: `settings` and `summaries` are replaced whole, and never changed.

    Attributes:
        images: the folder that the images are in.
        class_counts: the number of objects of each class id, in all images.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.settings = folder, read_settings(folder)
        self.images, self.lock = image_folder(folder, self.settings), threading.RLock()
        self._changed: list[str] = []
        self._recent_changes: deque[str | None] = deque(maxlen=1000)
        self.summaries: dict[str, Summary] = {}
        for file in label_files(folder):
            try:
                if (labels := read_record(file, ImageLabels)).key == file.stem:
                    self.summaries[file.stem] = _summary(labels)
            except MaskwrightError:
                self.summaries[file.stem] = Summary()
        self.class_counts: Counter[int | None] = Counter()
        for summary in self.summaries.values():
            self.class_counts.update(summary.counts)

    @property
    def version(self) -> int:
        """The number of changes to labels since the project was opened."""
        return len(self._changed)

    def labels(self, key: str) -> ImageLabels | None:
        """Read an image's labels, or return None if it has none."""
        # Under the lock, since Windows can't replace a file that is being read.
        with self.lock:
            path = label_file(self.folder, key)
            return read_record(path, ImageLabels) if path.exists() else None

    def change(self, key: str, change: Change, blank: Callable[[], ImageLabels]) -> int:
        """Apply and save a change, and return the revision. `blank` makes the first labels."""
        with self.lock:
            old = self.labels(key) or blank()
            # A copy that was held up on its way must not undo what has been done since.
            if change.id and change.id in self._recent_changes:
                return old.revision
            self._check(change.add, old.size)
            new = applied(change, old)
            revision = old.revision if new == old else self._save_labels(new)
            self._recent_changes.append(change.id)
            if not old.revision:
                self.note_images([old.image])
            return revision

    def changed_since(self, version: int) -> list[str]:
        """Return the keys of the images saved after a version, or of all if it is below 0."""
        return list(self.summaries) if version < 0 else self._changed[version:]

    def note_images(self, names: list[str]) -> None:
        """Store the digests of these labelled images, while the project has only a few."""
        with self.lock:
            known = self.settings.digests
            wanted = [name for name in names if name not in known][: MOST_DIGESTS - len(known)]
            if wanted and (new := digests_of(self.images, wanted)):
                self.save_settings(replace(self.settings, digests=known | new))

    def set_split(self, key: str, split: Split) -> None:
        """Store which split an image belongs to."""
        with self.lock:
            if labels := self.labels(key):
                self._save_labels(replace(labels, split=split))

    def settle_presumed_empty(self, are_empty: bool) -> None:
        """Confirm as finished, or else reopen, each image that `is_presumed_empty`."""
        for key in [key for key, each in self.summaries.items() if each.is_presumed_empty]:
            with self.lock:
                if (old := self.labels(key)) and old.is_presumed_empty:
                    regions = [replace(old.regions[0], id="confirmed")] if are_empty else []
                    self._save_labels(replace(old, regions=regions))

    def save_settings(self, settings: ProjectSettings) -> None:
        """Write new settings to disk, and start using them."""
        with self.lock:
            self.save(self.folder / PROJECT_FILE, settings)
            self.settings = settings

    def save(self, path: Path, record: Record) -> None:
        """Write a record atomically. If that fails, delete the cache for room and try again."""
        try:
            write_record(path, record)
        except OSError:
            # Labels come before anything that can be worked out again.
            shutil.rmtree(self.folder / CACHE, ignore_errors=True)
            write_record(path, record)

    def _save_labels(self, labels: ImageLabels) -> int:
        """Write an image's labels under the next revision, update the summaries, and return it."""
        labels = replace(labels, revision=labels.revision + 1)
        self.save(label_file(self.folder, labels.key), labels)
        old, new = self.summaries.get(labels.key, Summary()), _summary(labels)
        self.summaries = self.summaries | {labels.key: new}
        self.class_counts = self.class_counts - old.counts + new.counts
        self._changed.append(labels.key)
        return labels.revision

    def _check(self, add: Additions, size: Size) -> None:
        """Raise if new marks have an unknown class or point, lack a mask, or pass the image."""
        if size[0] * size[1] > MAX_PIXELS and not self.settings.spec.has_instances:
            raise MaskwrightError(
                f"A label map may have at most {MAX_PIXELS:,} pixels. Export parts of this slide "
                "as images, or label its areas as outlines in another project."
            )
        known = {each.id for each in self.settings.classes}
        point_ids = {each.id for each in self.settings.keypoints}
        for item in add.objects:
            if len(point_ids.intersection(each.id for each in item.points)) < len(item.points):
                raise MaskwrightError("One of its keypoints has been removed from the list.")
            if item.class_id not in known and item.kind != "dont_care":
                raise MaskwrightError("Its class has been removed. Choose another.")
            if not (item.mask or self.settings.spec.has_instances):
                raise MaskwrightError("An area of a label map needs a mask.")
        boxes = [mark.box for mark in (*add.objects, *add.regions)]
        boxes += [item.mask.box for item in add.objects if item.mask]
        boxes += [(*each.at, *each.at) for item in add.objects for each in item.points]
        if any(x1 > size[0] or y1 > size[1] for _, _, x1, y1 in boxes):
            raise MaskwrightError(f"It reaches past the image's {size[0]} x {size[1]} pixels.")


def _summary(labels: ImageLabels) -> Summary:
    """Summarise an image's labels."""
    state: State = "started" if labels.objects else "untouched"
    if labels.regions:
        state = "partly" if unfinished_boxes(labels) else "finished"
    counts = Counter(item.class_id for item in labels.objects)
    facts = labels.size, labels.revision, labels.split
    flags = labels.imported, labels.plane is not None, labels.is_presumed_empty
    point_ids = frozenset(each.id for item in labels.objects for each in item.points)
    return Summary(state, *facts, counts, *flags, point_ids)


def label_file(project: Path, key: str) -> Path:
    """Return the path of an image's label file."""
    return project / LABELS / f"{key}.json"


def write_record(path: Path, record: object) -> None:
    """Write a record as JSON, atomically."""
    path.parent.mkdir(exist_ok=True)
    with replacing(path) as scratch:
        scratch.write_bytes(msgspec.json.encode(record) + b"\n")
