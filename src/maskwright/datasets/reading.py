"""Reading and checking datasets, from paths or from memory."""

import gc
import logging
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import cast

from maskwright.core.errors import MaskwrightError
from maskwright.core.images import split_plane_name
from maskwright.core.labels.keypoints import Skeleton
from maskwright.core.labels.sample import Sample
from maskwright.core.labels.tasks import ANOMALY_CLASS
from maskwright.core.options.read_options import ReadOptions, Unlabelled
from maskwright.core.wording import some
from maskwright.datasets.discovery import read_folder
from maskwright.datasets.files.class_lists import given_classes
from maskwright.datasets.files.paths import stem_of
from maskwright.datasets.formats import memory
from maskwright.datasets.records.dataset import DatasetColumns, merged
from maskwright.datasets.records.draft import UNNAMED, Draft
from maskwright.datasets.records.findings import Finding, Problem, grouped
from maskwright.datasets.records.inspection import Inspection
from maskwright.datasets.records.values import class_name
from maskwright.datasets.validation.checking import check_draft
from maskwright.datasets.validation.survey import survey

logger = logging.getLogger(__name__)


class Dataset(DatasetColumns):
    """A validated dataset: a sequence of `Sample`s. Its attributes are `DatasetColumns`'."""

    @staticmethod
    def from_samples(
        samples: Iterable[Sample],
        classes: Sequence[str] | None = None,
        skeleton: Skeleton | None = None,
        *,
        unlabelled: Unlabelled | None = None,
    ) -> "Dataset":
        """Build a dataset from samples in memory, checked and repaired as files are.

        Args:
            skeleton: names the keypoints of the samples that have no skeleton of their own.
            unlabelled: "empty" takes samples that have no objects at all, as sound parts.
        """
        draft = Draft(ReadOptions(unlabelled=unlabelled))
        memory.read(list(samples), classes, skeleton, draft)
        return _announced(_checked([draft], [""], ["samples"], math.inf))


def read_checked(
    paths: Sequence[Path],
    options: ReadOptions,
    *,
    decode_seconds: float | None = None,
    keep_unused_classes: bool = False,
) -> Dataset:
    """Read, check and merge datasets, log what was found, and raise on a refusal.

    Args:
        decode_seconds: how long to spend on decoding images to find damaged ones. Default: all
            that it takes.
        keep_unused_classes: as in `inspect`.
    """
    return _announced(
        inspect(
            paths, options, decode_seconds=decode_seconds, keep_unused_classes=keep_unused_classes
        )
    )


def inspect(
    paths: Sequence[Path],
    options: ReadOptions,
    *,
    decode_seconds: float | None = None,
    keep_unused_classes: bool = False,
) -> Inspection:
    """Read, check and merge datasets, and return them with all findings, refusals included.

    Args:
        keep_unused_classes: a class that the dataset numbers stays in the list, even with no
            objects, so that the others keep their positions.
    """
    drafts: list[Draft] = []
    formats, roots = [], []
    with _without_garbage_collection():
        try:
            classes = given_classes(list(options.classes)) if options.classes else None
            for path, own in _with_own_masks(list(dict.fromkeys(map(Path, paths))), options):
                drafts.append(Draft(own, classes))
                drafts[-1].keeps_numbered = keep_unused_classes
                format, root = read_folder(path, drafts[-1])
                formats.append(format)
                roots.append(root)
        except MaskwrightError as error:
            findings = [finding for draft in drafts for finding in draft.findings]
            refusal = Finding(Problem.UNUSABLE, detail=str(error))
            return Inspection(None, tuple(formats), [*findings, refusal])
        seconds = math.inf if decode_seconds is None else decode_seconds
        return _checked(drafts, roots, formats, time.monotonic() + seconds)


def _with_own_masks(paths: list[Path], options: ReadOptions) -> list[tuple[Path, ReadOptions]]:
    """Give each dataset its options. Of several, each takes one folder of `--masks`, in order."""
    if not options.masks or len(paths) == 1:
        return [(path, options) for path in paths]
    if len(options.masks) != len(paths):
        raise MaskwrightError(
            f"With {len(paths)} datasets, give --masks {len(paths)} times: once for each, in order."
        )
    pairs = zip(paths, options.masks, strict=True)
    return [(path, replace(options, masks=[masks])) for path, masks in pairs]


def read_validation(
    path: Path, options: ReadOptions, training: Dataset, decode_seconds: float | None
) -> Dataset:
    """Read the data of `--val`: with the labels that it holds, or else with those of `--masks`."""
    alone = inspect([path], replace(options, masks=None), decode_seconds=decode_seconds)
    if alone.formats or not options.masks:
        return _announced(alone)
    dataset = read_checked([path], options, decode_seconds=decode_seconds)
    # A mask must not be taken for a training image and for another of the same name.
    names = {split_plane_name(name)[0] for name in training.names}
    stems = {stem_of(name): name for name in names}
    for name in {split_plane_name(name)[0] for name in dataset.names} - names:
        if twin := stems.get(stem_of(name)):
            raise MaskwrightError(
                f"--masks can't tell the mask of {name} from that of {twin}. Give --val a folder "
                "that holds both its images and their masks."
            )
    return dataset


def _checked(
    drafts: list[Draft], roots: list[str], formats: list[str], deadline: float
) -> Inspection:
    checked = [
        check_draft(draft, root, deadline) for draft, root in zip(drafts, roots, strict=True)
    ]
    findings = [finding for draft in drafts for finding in draft.findings]
    parts = [dataset for dataset, _ in checked if len(dataset)]
    where = ", ".join(filter(None, roots)) or "The samples"
    result = Inspection(None, tuple(dict.fromkeys(formats)), findings)

    def refused(cause: str) -> Inspection:
        if result.ok:
            findings.append(Finding(Problem.UNUSABLE, where, cause))
        return result

    if len({part.spec.targets for part in parts}) > 1:
        return refused("label maps and objects can't be merged. See --masks-as")
    if not parts:
        return refused("no labelled image is left")
    dataset = Dataset(**vars(merged(parts)))
    findings += _absent_classes(drafts, dataset)
    findings += _idle_options(drafts, formats)
    is_all_sound = not (dataset.class_counts().any() or dataset.spec.has_background)
    is_all_sound &= all(finding.problem is not Problem.CLASSES_LEFT_OUT for finding in findings)
    if is_all_sound and drafts[0].options.unlabelled == "empty":
        dataset = dataset.with_classes([ANOMALY_CLASS])
        # The note's cure, to skip them, would leave no image.
        findings[:] = [each for each in findings if each.problem is not Problem.UNLABELLED_EMPTY]
    elif not dataset.class_counts().any():
        cure = ". If the images show sound parts, add --unlabelled empty" * is_all_sound
        return refused(f"nothing is labelled, or --classes and --class-map leave nothing{cure}")
    if (decoded := sum(count for _, count in checked)) < len(dataset):
        detail = f"{decoded:,} of {len(dataset):,} were decoded"
        findings.append(Finding(Problem.NOT_DECODED, detail=detail))
    is_moot = {Problem.NOTHING_TO_LEARN} if is_all_sound else set()
    findings += [finding for finding in survey(dataset) if finding.problem not in is_moot]
    return Inspection(dataset, result.formats, findings)


def _absent_classes(drafts: list[Draft], dataset: Dataset) -> Iterator[Finding]:
    known = {name or UNNAMED for draft in drafts for name in draft.classes} | {*dataset.classes}
    own = some(dict.fromkeys(name or UNNAMED for draft in drafts for name in draft.classes))
    first = drafts[0]
    asked = {"--class-map": list(first.options.renamings)}
    if first.given_classes and not any(draft.named_by_user for draft in drafts):
        asked["--classes"] = first.given_classes.names
    for flag, names in asked.items():
        for name in names:
            if class_name(name) not in known:
                yield Finding(Problem.ABSENT_CLASS, detail=f"{name}, in {flag}; the data has {own}")


def _idle_options(drafts: list[Draft], formats: list[str]) -> Iterator[Finding]:
    options = drafts[0].options
    if options.class_attribute and not any(draft.fields.has_class_attribute for draft in drafts):
        detail = f"--class-attribute names {options.class_attribute}, which no object has"
        yield Finding(Problem.IDLE_OPTION, detail=detail)
    if options.cells_as and "qupath" not in formats:
        yield Finding(Problem.IDLE_OPTION, detail="--cells-as is for QuPath's GeoJSON")
    if options.ignore_label is not None and {"instance-png", "label-maps"}.isdisjoint(formats):
        detail = "--ignore-label is for mask images; --class-map NAME=__ignore__ ignores a class"
        yield Finding(Problem.IDLE_OPTION, detail=detail)


def _announced(inspection: Inspection) -> Dataset:
    dataset = cast(Dataset, inspection.usable())
    logger.info("%s", inspection.summary())
    for group in grouped(inspection.findings):
        group.log()
    return dataset


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Pause the garbage collector, which would take a third of the time that parsing does."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
