"""An open project. Each change is on disk, whole, before the call that makes it returns."""

import shutil
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from maskwright.core.errors import MaskwrightError
from maskwright.core.files import replacing
from maskwright.core.images import MAX_PIXELS
from maskwright.core.preprocessing import Size
from maskwright.datasets.files.folder import PROJECT_FILE
from maskwright.datasets.formats.project.stored import (
    LABELS,
    Id,
    ImageLabels,
    LabelledObject,
    Mark,
    ProjectSettings,
    Record,
    Split,
    label_files,
    read_record,
    read_settings,
)
from maskwright.datasets.formats.project.truth import unfinished_boxes

CACHE = "cache"
State = Literal["untouched", "started", "partly", "finished", "damaged"]


class Additions(Record, frozen=True):
    """New marks, by the list that they go in."""

    objects: tuple[LabelledObject, ...] = ()
    regions: tuple[Mark, ...] = ()
    rejected: tuple[Mark, ...] = ()


class Change(Record, frozen=True):
    """Marks to add, and the ids of marks to remove.

    Making a change twice is making it once, and changes from two tabs both take effect.
    """

    add: Additions = msgspec.field(default_factory=Additions)
    remove: tuple[Id, ...] = ()


@dataclass(frozen=True)
class Summary:
    """What is kept in memory of an image's labels. `version` is the project's when they changed."""

    version: int
    state: State = "damaged"
    size: Size = (1, 1)
    revision: int = 0
    split: Split | None = None
    counts: Counter[int | None] = field(default_factory=Counter)
    is_imported: bool = False

    @property
    def is_used(self) -> bool:
        """Whether training or validation reads the image."""
        return self.state in ("partly", "finished")


class Project:
    """An open labelling project: its settings and labels, read from and saved to its folder.

    Threads may share it: `settings` and `summaries` are replaced whole, and never changed.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.settings = folder, read_settings(folder)
        self.lock, self.version = threading.RLock(), 0
        self.summaries: dict[str, Summary] = {}
        for file in label_files(folder):
            try:
                if (labels := read_record(file, ImageLabels)).key == file.stem:
                    self.summaries[file.stem] = _summary(labels, 0)
            except MaskwrightError:
                self.summaries[file.stem] = Summary(0)

    def labels(self, key: str) -> ImageLabels | None:
        # Under the lock, since Windows can't replace a file that is being read.
        with self.lock:
            path = label_file(self.folder, key)
            return read_record(path, ImageLabels) if path.exists() else None

    def change(self, key: str, change: Change, blank: Callable[[], ImageLabels]) -> int:
        """Returns the image's new revision. `blank` gives its labels if it has none yet."""
        with self.lock:
            old, add = self.labels(key) or blank(), change.add
            self._check(add, old.size)
            gone = {*change.remove, *(m.id for m in (*add.objects, *add.regions, *add.rejected))}
            lists = {
                name: [mark for mark in getattr(old, name) if mark.id not in gone]
                + [*getattr(add, name)]
                for name in Additions.__struct_fields__
            }
            return self._save_labels(replace(old, **lists))

    def set_split(self, key: str, split: Split) -> None:
        with self.lock:
            if labels := self.labels(key):
                self._save_labels(replace(labels, split=split))

    def save_settings(self, settings: ProjectSettings) -> None:
        with self.lock:
            self.save(self.folder / PROJECT_FILE, settings)
            self.settings = settings

    def class_counts(self) -> Counter[int | None]:
        total: Counter[int | None] = Counter()
        for summary in self.summaries.values():
            total.update(summary.counts)
        return total

    def save(self, path: Path, record: Record) -> None:
        """Raises OSError, and leaves the old file, if the disk won't take it."""
        try:
            write_record(path, record)
        except OSError:
            # Labels come before anything that can be worked out again.
            shutil.rmtree(self.folder / CACHE, ignore_errors=True)
            write_record(path, record)

    def _save_labels(self, labels: ImageLabels) -> int:
        labels = replace(labels, revision=labels.revision + 1)
        self.save(label_file(self.folder, labels.key), labels)
        self.summaries = self.summaries | {labels.key: _summary(labels, self.version + 1)}
        self.version += 1
        return labels.revision

    def _check(self, add: Additions, size: Size) -> None:
        if size[0] * size[1] > MAX_PIXELS and not self.settings.spec.has_instances:
            raise MaskwrightError(
                f"A label map may have at most {MAX_PIXELS:,} pixels. Export parts of this slide "
                "as images, or label its areas as outlines in another project."
            )
        known = {each.id for each in self.settings.classes}
        for item in add.objects:
            if item.class_id not in known and item.kind != "dont_care":
                raise MaskwrightError("Its class has been removed. Choose another.")
            if not (item.mask or self.settings.spec.has_instances):
                raise MaskwrightError("An area of a label map needs a mask.")
        boxes = [mark.box for mark in (*add.objects, *add.regions)]
        boxes += [item.mask.box for item in add.objects if item.mask]
        if any(x1 > size[0] or y1 > size[1] for _, _, x1, y1 in boxes):
            raise MaskwrightError(f"It reaches past the image's {size[0]} x {size[1]} pixels.")


def _summary(labels: ImageLabels, version: int) -> Summary:
    state: State = "started" if labels.objects else "untouched"
    if labels.regions:
        state = "partly" if unfinished_boxes(labels) else "finished"
    counts = Counter(item.class_id for item in labels.objects)
    facts = labels.size, labels.revision, labels.split
    return Summary(version, state, *facts, counts, labels.imported)


def label_file(project: Path, key: str) -> Path:
    return project / LABELS / f"{key}.json"


def write_record(path: Path, record: Record) -> None:
    path.parent.mkdir(exist_ok=True)
    with replacing(path) as scratch:
        scratch.write_bytes(msgspec.json.encode(record) + b"\n")
