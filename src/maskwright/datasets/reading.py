"""Reading and checking datasets, from paths or from memory."""

import gc
import logging
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import cast

from maskwright.core.errors import MaskwrightError
from maskwright.core.options.read_options import ReadOptions
from maskwright.core.sample import Sample
from maskwright.datasets.discovery import read_folder
from maskwright.datasets.files.class_lists import given_classes
from maskwright.datasets.formats import memory
from maskwright.datasets.records.dataset import DatasetColumns, merged
from maskwright.datasets.records.draft import UNNAMED, Draft
from maskwright.datasets.records.findings import Finding, Outcome, Problem, grouped, some
from maskwright.datasets.records.inspection import Inspection
from maskwright.datasets.records.values import class_name
from maskwright.datasets.validation.checking import check_draft
from maskwright.datasets.validation.survey import survey

logger = logging.getLogger(__name__)


class Dataset(DatasetColumns):
    """A validated dataset: a sequence of `Sample`s. Its attributes are `DatasetColumns`'."""

    @staticmethod
    def from_samples(samples: Iterable[Sample], classes: Sequence[str] | None = None) -> "Dataset":
        """Build a dataset from samples in memory, checked and repaired as files are."""
        draft = Draft(ReadOptions())
        memory.read(list(samples), classes, draft)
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
            for path in dict.fromkeys(map(Path, paths)):
                drafts.append(Draft(options, classes))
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
    if not dataset.class_counts().any():
        return refused("nothing is labelled, or --classes and --class-map leave nothing")
    if (decoded := sum(count for _, count in checked)) < len(dataset):
        detail = f"{decoded:,} of {len(dataset):,} were decoded"
        findings.append(Finding(Problem.NOT_DECODED, detail=detail))
    findings += survey(dataset)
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
        is_note = group.problem.outcome is Outcome.NOTE
        logger.log(logging.INFO if is_note else logging.WARNING, "%s", group)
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
