"""A project as a worker sees it: a dataset, and models with today's class names."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np

from maskwright.core.options.read_options import ReadOptions
from maskwright.datasets import Dataset
from maskwright.datasets.formats.project.locating import image_folder
from maskwright.datasets.formats.project.stored import ProjectSettings, Round, Split, key_of
from maskwright.datasets.reading import inspect
from maskwright.datasets.records.findings import Outcome, grouped
from maskwright.datasets.splitting.hold_out import choose_sides
from maskwright.datasets.splitting.relations import Relations
from maskwright.labelling.project.rounds import MODEL_FILE, round_folder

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
        options = ReadOptions(channels=channels)
        read = partial(inspect, [self.folder], options, decode_seconds=_DECODING_SECONDS)
        inspection = read(keep_unused_classes=keep_unused_classes)
        lost = [g for g in grouped(inspection.findings) if g.problem.outcome is Outcome.DROPPED]
        losses = "".join(f" {group.headline} First: {group.findings[0]}." for group in lost)
        return cast(Dataset, inspection.usable()), losses

    def choose_validation(
        self, splits: dict[str, Split | None], wanted: int, channels: Sequence[int | str] | None
    ) -> list[str]:
        """Choose about `wanted` validation images as `train` would, keeping earlier `splits`."""
        dataset, root = self.read(channels)[0], image_folder(self.folder, self.settings)
        places = ((o.file or root, o.plane or 0) for o in map(dataset.origin, range(len(dataset))))
        keys = np.array(
            [key_of(file.relative_to(root).as_posix(), plane) for file, plane in places]
        )
        so_far = np.array([splits.get(key, "test") for key in keys])
        dataset, keys, so_far = dataset.select(used := so_far != "test"), keys[used], so_far[used]
        sides = choose_sides(
            dataset,
            Relations.of(dataset),
            wanted / max(len(dataset), 1),
            seed=0,
            seen=so_far == "train",
            preferred=so_far == "val",
            most_of_the_new=1,
        )
        return keys[sides.validation].tolist()

    def class_names(self, trained: Round, old: list[str]) -> list[str]:
        """Return today's name for each class of a round's model, given the names that it stores."""
        now = {each.id: each.name for each in self.settings.classes}
        # A class that was removed must not share its name with one that took it over.
        gone = [f"{name} (removed)" if name in now.values() else name for name in old]
        return [now.get(*pair) for pair in zip(trained.class_ids, gone, strict=True)]

    @contextmanager
    def model_of(self, trained: Round) -> Iterator[Path]:
        """Yield a round's model file or, if classes were renamed, a copy with the new names."""
        from maskwright.models.model_file import load_card, load_model, save_model

        path = round_folder(self.folder, trained.number) / MODEL_FILE
        names = self.class_names(trained, old := load_card(path).classes)
        if names == old:
            yield path
            return
        with tempfile.TemporaryDirectory() as scratch:
            card, network = load_model(path)
            save_model(Path(scratch, MODEL_FILE), replace(card, classes=names), network)
            yield Path(scratch, MODEL_FILE)
