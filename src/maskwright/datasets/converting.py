"""Writing a whole dataset in another format, with copies of its images."""

from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

import numpy as np

from maskwright.core.errors import MaskwrightError
from maskwright.core.events import track
from maskwright.core.images import plane_name, split_plane_name
from maskwright.core.labels.instances import Instances
from maskwright.core.labels.sample import Sample
from maskwright.core.options.checking import checked
from maskwright.core.options.dataset_formats import Target
from maskwright.datasets.files.copying import copy_upright, unique_stems
from maskwright.datasets.formats.registry import writer_of
from maskwright.datasets.records.dataset import DatasetColumns

PARTLY_LABELLED = "images that are only partly labelled are left out"
D = TypeVar("D", bound=DatasetColumns)


def check_target(to: str, out: Path, source: Path) -> None:
    """Refuse an unknown format or an unsuitable output folder, before anything is read."""
    checked("to", to, Target)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise MaskwrightError(f"{out} is not an empty folder. Give a new one with --out.")
    if out.resolve().is_relative_to(source.resolve()):
        raise MaskwrightError(
            f"{out} is inside the dataset, which would then hold everything twice. Give another "
            "folder with --out."
        )


def labelled_throughout(dataset: D, format: str) -> D:
    """Leave out the partly labelled images, whose unfinished parts would pass for background."""
    is_whole = [dataset.origin(at).labels != "partly" for at in range(len(dataset))]
    if not any(is_whole):
        raise MaskwrightError(f"{format} is for whole images, and none is finished throughout.")
    return dataset.select(is_whole)


def stems_of(names: Iterable[str], may_nest: bool) -> list[str]:
    """Name each image's copy. A plane is `cells/000003` if copies may nest, else `cells_000003`."""
    places = [split_plane_name(name) for name in names]
    if not may_nest:
        flat = (
            f"{file.rpartition('.')[0]}_{plane:06}.tif" if plane is not None else file
            for file, plane in places
        )
        return unique_stems(flat)
    # Images may repeat, as in two splits, but the planes of a stack share one folder.
    keys = [file if plane is not None else at for at, (file, plane) in enumerate(places)]
    files = dict(zip(keys, (file for file, _ in places), strict=True))
    stems = dict(zip(files, unique_stems(files.values()), strict=True))
    planes = (plane for _, plane in places)
    return [
        stems[k] if p is None else plane_name(stems[k], p)
        for k, p in zip(keys, planes, strict=True)
    ]


def write_dataset(
    dataset: DatasetColumns,
    to: Target,
    out: Path,
    relabel: Callable[[Sample], Instances] | None = None,
) -> Counter[str]:
    """Write a dataset and its images into `out`. Returns a count of each kind of loss.

    Args:
        relabel: gives the objects to write in the place of a sample's own.
    """
    if not dataset.spec.has_instances:
        raise MaskwrightError(
            f"These are label maps, and {to} holds objects. --masks-as components makes an object "
            "of each connected region; --masks-as instances makes one of each value."
        )
    losses: Counter[str] = Counter()
    layout = writer_of(to)
    if not layout.holds_keypoints:
        losses["keypoints are left out"] = int(np.count_nonzero(dataset.keypoints[..., 2]))
    if not layout.holds_ignore_regions:
        whole = labelled_throughout(dataset, to)
        dataset, losses[PARTLY_LABELLED] = whole, len(dataset) - len(whole)
    stems, listed = stems_of(dataset.names, layout.names_folder), {}
    for split in dataset.splits:
        labels, images = (at.format(split=split) for at in (layout.labels_at, layout.images_at))
        (out / images).mkdir(parents=True, exist_ok=True)
        members = dataset.in_split(split).nonzero()[0].tolist()
        with layout(out / labels, dataset.classes, dataset.class_ids, dataset.skeleton) as writer:
            for at in track(members, f"Writing {split}", len(members)):
                sample = dataset[at]
                assert sample.instances is not None
                name = copy_upright(sample, out / images, stems[at])
                objects = relabel(sample) if relabel else sample.instances
                writer.add(f"{images}/" * layout.names_folder + name, sample.size, objects)
        losses += writer.losses
        listed[split] = [stems[at] for at in members]
    for name, text in writer.index_files(listed).items():
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_text(text, encoding="utf-8")
    return losses
