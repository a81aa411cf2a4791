"""Which images a run trains on, and which it validates on."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from maskwright.core.errors import MaskwrightError
from maskwright.core.options.train_options import TrainOptions
from maskwright.datasets import Dataset, hold_out, in_windows, read_checked
from maskwright.datasets.records.findings import some
from maskwright.datasets.records.held_out_parts import Parts, choose_parts, split_by_parts
from maskwright.datasets.records.splitting import group_names
from maskwright.models.model_file import ModelCard
from maskwright.training.run.resuming import digests
from maskwright.training.run.run_folder import Checkpoint

logger = logging.getLogger(__name__)
_USUAL_FRACTION, _MOST_HELD_OUT = 0.1, 500
_LEAST_PART = 0.2


@dataclass(frozen=True)
class TrainingData:
    """The data of `train`, not yet read.

    Args:
        read: reads it with these options, decoding images for at most so many seconds.
        options: the names of the reading options that it can take.
        paths: where it is, unless it is held in memory.
    """

    read: Callable[[TrainOptions, float | None], Dataset]
    options: tuple[str, ...]
    paths: Sequence[Path] = ()


@dataclass(frozen=True)
class Split:
    """A run's training and validation images, and the options that gave them."""

    training: Dataset
    validating: Dataset
    options: TrainOptions
    parts: Parts = field(default_factory=dict)
    """The strips of the training images that validate, where images are too few to spare one."""

    @property
    def by_role(self) -> dict[str, Dataset]:
        return {"training": self.training, "validation": self.validating}

    def recorded_in(self, card: ModelCard, source: ModelCard | None) -> ModelCard:
        """The card, with what its lineage was trained on and what is still fit to judge it."""
        seen = {*self.training.fingerprints.tolist(), *(source.trained_on if source else ())}
        return replace(
            card,
            trained_on=sorted(seen),
            held_out=sorted({*self.validating.fingerprints.tolist()} - seen),
            held_out_parts=[[fingerprint, *box] for fingerprint, box in self.parts.items()],
        )


def decode_seconds(options: TrainOptions) -> float | None:
    """A tenth of the budget, for checking that images decode."""
    return 6 * options.minutes if options.minutes else None


def new_split(dataset: Dataset, options: TrainOptions, source: ModelCard | None) -> Split:
    """The split of a new run. `source` is the model of `--init`, whose images never validate."""
    dataset = in_windows(dataset, options.unlabelled == "empty")
    pool, trained_on = dataset.split(dataset.splits[0]), source.trained_on if source else []
    if options.val_fraction == 0:
        split, origin = Split(pool, pool[:0], options), "validation is off"
    elif (own := _given_validation(dataset, options)) is not None:
        split = Split(pool, own.select(~own.among(trained_on)), options)
        origin = f"from {options.val}" if options.val else "the dataset's own split"
        if left_out := len(own) - len(split.validating):
            origin += f", less {left_out} that {options.init} was trained on"
        _warn_of_shared_groups(split)
    else:
        split, origin = _held_out(pool, options, source)
    if "val" in dataset.splits[1:] and (options.val or options.val_fraction is not None):
        origin += "; the dataset's own val split is not trained on"
    counts = len(split.training), len(split.validating)
    logger.info("Training on %d images, validating on %d (%s).", *counts, origin)
    return split


def resumed_split(dataset: Dataset, options: TrainOptions, saved: Checkpoint) -> Split:
    """The split that a run began with, whatever rule made it."""
    card = saved.plan.card  # One with no `typical_side` began when slides were read whole.
    dataset = in_windows(
        dataset, options.unlabelled == "empty" or card.preprocessing.typical_side is None
    )
    pool = dataset.split(dataset.splits[0])
    if parts := _parts_of(card):
        return Split(*split_by_parts(pool, parts), options, parts)
    if options.val_fraction != 0 and (own := _given_validation(dataset, options)) is not None:
        kept = np.isin(digests(own), saved.data["validation"]) | ~own.among(card.trained_on)
        return Split(pool, own.select(kept), options)
    held = np.isin(digests(pool), saved.data["validation"])
    return Split(pool.select(~held), pool.select(held), options)


def _given_validation(dataset: Dataset, options: TrainOptions) -> Dataset | None:
    """That of `--val`, or the dataset's own."""
    if not options.val:
        has_own = options.val_fraction is None and "val" in dataset.splits[1:]
        return dataset.split("val") if has_own else None
    other = read_checked([Path(options.val)], options, decode_seconds=decode_seconds(options))
    other = in_windows(other, options.unlabelled == "empty")
    if other.spec.targets != dataset.spec.targets:
        raise MaskwrightError(f"--val {options.val} doesn't hold the same kind of labels.")
    return (other.split("val") if "val" in other.splits else other).with_classes(dataset.classes)


def _held_out(pool: Dataset, options: TrainOptions, source: ModelCard | None) -> tuple[Split, str]:
    """Whole images if the fraction comes to one, else parts of images; and how, in words."""
    fraction = options.val_fraction or min(_USUAL_FRACTION, _MOST_HELD_OUT / len(pool))
    options = replace(options, val_fraction=fraction)
    groups = group_names(pool, options.group_by) if options.group_by else None
    seen = pool.among(source.trained_on if source else [])
    earlier = pool.among(source.held_out if source else [])

    def whole(share: float) -> Split:
        sides = hold_out(
            pool, share, options.seed or 0, groups=groups, seen=seen, preferred=earlier
        )
        return Split(*sides, options)

    split, origin = whole(fraction), "held out, class by class"
    if groups is not None:
        held = np.unique(groups[pool.among(split.validating.fingerprints.tolist())])
        origin = f"{len(held)} of {len(np.unique(groups))} groups"
        if len(held):
            origin += f": {some(held.tolist())}"
    elif not len(split.validating):
        kept = {f: box for f, box in _parts_of(source).items() if pool.among([f]).any()}
        if parts := kept | dict(choose_parts(pool, max(fraction, _LEAST_PART), ~seen)):
            split = Split(*split_by_parts(pool, parts), options, parts)
            origin = "strips of those images, whose labels training doesn't get"
        elif len(pool) > 2:
            split = whole(1 / len(pool))
    if seen.any():
        origin += f"; nothing that {options.init} was trained on"
    return split, origin


def _warn_of_shared_groups(split: Split) -> None:
    if (rule := split.options.group_by) and len(split.validating):
        sides = group_names(split.training, rule), group_names(split.validating, rule)
        if shared := np.intersect1d(*sides).tolist():
            logger.warning(
                "Training and validation share the groups %s, so the score will be too high. "
                "--val-fraction 0.1 splits the training images by group instead.",
                some(shared),
            )


def _parts_of(card: ModelCard | None) -> Parts:
    return {f: (x0, y0, x1, y1) for f, x0, y0, x1, y1 in (card.held_out_parts if card else ())}
