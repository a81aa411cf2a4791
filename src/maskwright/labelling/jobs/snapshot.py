"""A project as a worker sees it: a dataset, and models with today's names."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

from maskwright.core.options.read_options import ReadOptions
from maskwright.datasets import Dataset
from maskwright.datasets.formats.project.stored import (
    LabelClass,
    PointDefinition,
    ProjectSettings,
    Round,
)
from maskwright.datasets.reading import inspect
from maskwright.datasets.records.findings import Outcome, grouped
from maskwright.labelling.project.rounds import MODEL_FILE, round_folder

if TYPE_CHECKING:
    from maskwright.models.model_file import ModelCard

_DECODING_SECONDS = 5


@dataclass(frozen=True)
class Snapshot:
    """The project's folder, with its settings when a job began."""

    folder: Path
    settings: ProjectSettings

    def read(
        self, channels: Sequence[int | str] | None = None, *, keep_unused_classes: bool = False
    ) -> tuple[Dataset, str]:
        """Read the finished images, and describe in sentences the labels that were left out."""
        options = ReadOptions(channels=channels, unlabelled="empty")  # All may be sound parts.
        read = partial(inspect, [self.folder], options, decode_seconds=_DECODING_SECONDS)
        inspection = read(keep_unused_classes=keep_unused_classes)
        lost = [g for g in grouped(inspection.findings) if g.problem.outcome is Outcome.DROPPED]
        losses = "".join(f" {group.headline} First: {group.findings[0]}." for group in lost)
        return cast(Dataset, inspection.usable()), losses

    def renamed(self, trained: Round, card: "ModelCard") -> "ModelCard":
        """Return the card of a round's model with today's names for its classes and keypoints."""
        classes = _names_now(self.settings.classes, trained.class_ids, card.classes)
        if (skeleton := card.skeleton) and trained.point_ids:
            names = _names_now(self.settings.keypoints, trained.point_ids, skeleton.names)
            skeleton = replace(skeleton, names=tuple(names))
        return replace(card, classes=classes, skeleton=skeleton)

    @contextmanager
    def model_of(self, trained: Round) -> Iterator[Path]:
        """Yield a round's model file or, if anything was renamed, a copy with the new names."""
        from maskwright.models.model_file import load_card, load_model, save_model

        path = round_folder(self.folder, trained.number) / MODEL_FILE
        new = self.renamed(trained, old := load_card(path))
        if (new.classes, new.skeleton) == (old.classes, old.skeleton):
            yield path
            return
        with tempfile.TemporaryDirectory() as scratch:
            card, network = load_model(path)
            save_model(Path(scratch, MODEL_FILE), self.renamed(trained, card), network)
            yield Path(scratch, MODEL_FILE)


def _names_now(
    listed: Sequence[LabelClass | PointDefinition], ids: Sequence[int], old: Sequence[str]
) -> list[str]:
    """Look up the name that each id has now. One that is no longer listed keeps its old name."""
    now = {each.id: each.name for each in listed}
    # One that was removed must not share its name with one that took it over.
    gone = [f"{name} (removed)" if name in now.values() else name for name in old]
    return [now.get(*pair) for pair in zip(ids, gone, strict=True)]
