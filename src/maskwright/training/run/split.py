"""Which images a run trains on, and which it validates on."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskwright.core.errors import MaskwrightError
from maskwright.core.options.train_options import TrainOptions
from maskwright.core.wording import counted, some
from maskwright.datasets import Dataset, in_windows
from maskwright.datasets.reading import read_validation
from maskwright.datasets.records.dataset import merged
from maskwright.datasets.splitting.familiar import familiar_in, hashes_in, packed, parts_in
from maskwright.datasets.splitting.held_out_parts import Parts, choose_parts, split_by_parts
from maskwright.datasets.splitting.hold_out import Sides, choose_sides, separate
from maskwright.datasets.splitting.names import group_names
from maskwright.datasets.splitting.quotas import (
    groups_of_parts,
    more_to_hold_out,
    sound_to_hold_out,
)
from maskwright.datasets.splitting.relations import Flags, Relations
from maskwright.metrics.pass_fail import defects_to_choose
from maskwright.models.model_file import ModelCard
from maskwright.planning import anomalies
from maskwright.planning.statistics.presence import has_objects
from maskwright.planning.statistics.profile import Suitability
from maskwright.training.run.resuming import digests
from maskwright.training.run.run_folder import Checkpoint

logger = logging.getLogger(__name__)
_USUAL_FRACTION, _MOST_HELD_OUT = 0.1, 500
_LEAST_PART = 0.2


@dataclass(frozen=True)
class TrainingData:
    """The data and the validation data that were given to `train`, before they are read.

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
    left_out: Dataset | None = None
    """The images that are on neither side, since they would give validation images away."""
    is_apart: bool = True
    """False if there was no way to keep the validation images' relatives out of training."""
    for_anomalies: Suitability = field(default_factory=Suitability)

    @property
    def by_role(self) -> dict[str, Dataset]:
        roles = {"training": self.training, "validation": self.validating}
        return roles | {"left_out": self.left_out} if self.left_out else roles

    def recorded_in(self, card: ModelCard, source: ModelCard | None) -> ModelCard:
        """Record in the card which images this model and its ancestors trained on, and which were
        held out."""
        training, before = self.training, [source] if source else []
        seen = {*training.fingerprints.tolist()}.union(*(each.trained_on for each in before))
        files = training.file_fingerprints[training.file_fingerprints != training.fingerprints]
        hashes = np.concatenate([training.perceptual_hashes, *map(hashes_in, before)])
        return replace(
            card,
            trained_on=sorted(seen),
            trained_files=sorted({*files.tolist()}.union(*(each.trained_files for each in before))),
            trained_hashes=packed(hashes),
            held_out=sorted({*self.validating.fingerprints.tolist()} - seen),
            group_by=self.options.group_by,
            held_out_apart=self.is_apart,
            held_out_parts=[[fingerprint, *box] for fingerprint, box in self.parts.items()],
        )


def decode_seconds(options: TrainOptions) -> float | None:
    """The seconds allowed for checking that images decode: a tenth of `--minutes`."""
    return 6 * options.minutes if options.minutes else None


def new_split(dataset: Dataset, options: TrainOptions, source: ModelCard | None) -> Split:
    """Split a new run's data into training and validation images.

    `source` is the model of `--init`, whose images never validate.
    """
    dataset = in_windows(dataset, options.unlabelled == "empty")
    pool = dataset.split(dataset.splits[0])
    if options.val_fraction == 0:
        split, origin = Split(pool, pool[:0], options), "validation is off"
    elif (own := _given_validation(dataset, options)) is not None:
        split, origin = _mended(pool, own, options, source)
    else:
        split, origin = _held_out(pool, options, source)
    is_open = options.val_fraction is None and not options.val
    suitability = anomalies.suitability_of(pool, options)
    model = source.architecture.model if source else options.model
    if options.max_miss_rate or (is_open and (model == anomalies.MODEL or suitability.is_suited)):
        split, origin = _fit_for_a_threshold(pool, split, origin, source)
    if "val" in dataset.splits[1:] and (options.val or options.val_fraction is not None):
        origin += "; the dataset's own val split is not trained on"
    counts = len(split.training), len(split.validating)
    logger.info("Training on %d images, validating on %d (%s).", *counts, origin)
    if not split.is_apart:
        logger.warning(
            "The validation images are copies or close neighbours of training images, and there "
            "are no others, so the score will be too high. Label a few unrelated images."
        )
    return replace(split, for_anomalies=suitability)


def _fit_for_a_threshold(
    pool: Dataset, split: Split, origin: str, source: ModelCard | None
) -> tuple[Split, str]:
    """Hold out more images, until a threshold for pass or fail can be chosen on them."""
    options, is_own_split = split.options, np.isin(split.validating.names, pool.names).all()
    # A verdict is on a whole image, and parts that only look alike need no gap between them.
    if split.parts or (is_own_split and split.left_out and 4 * len(split.left_out) > len(pool)):
        split, origin = Split(pool, pool[:0], options), "held out"
    training, validating = split.training, split.validating
    both = _joined(training, validating) if len(validating) else training
    defective, held = np.split(has_objects(both), [len(training)])
    defects = defects_to_choose(options.max_miss_rate) if options.max_miss_rate else 0
    sound = sound_to_hold_out(int((~defective).sum() + (~held).sum()), options.false_alarm_rate)
    kinds = [(defective, defects - held.sum()), (~defective, sound - (~held).sum())]
    relations = Relations.of(training, _groups(training, options))
    groups = relations.groups if options.group_by else groups_of_parts(training, relations.groups)
    seen = familiar_in(training, relations, source).trained if source else defective & False
    more = more_to_hold_out(kinds, groups, seen, training.class_presence(), options.seed or 0)
    count, total = (more & defective).sum() + held.sum(), more.sum() + len(held)
    if options.max_miss_rate and not 0 < count < total:
        raise MaskwrightError(
            "--max-miss-rate needs images to hold out, with defects and without, and these can "
            f"spare {count} and {total - count}. If the sound ones have no annotation, add "
            "--unlabelled empty. If no defect is labelled yet, leave --max-miss-rate out."
        )
    if count < defects:
        logger.warning(
            "Only %d defective images can be held out, and a miss rate of %g%% takes %d. Label "
            "about %d more.",
            *(count, 100 * (options.max_miss_rate or 0), defects, 2 * (defects - count)),
        )
    if more.any():
        # Those of the pool keep its order, in which a resumed run finds them.
        is_own = ~np.isin(validating.names, pool.names)
        names = [*training.names[more], *validating.names[~is_own]]
        joined = pool.select(np.isin(pool.names, names))
        joined = _joined(joined, validating.select(is_own)) if is_own.any() else joined
        split = replace(split, training=training.select(~more), validating=joined)
        origin += f"; {more.sum()} of these images were added, to choose the threshold on"
    return split, origin


def resumed_split(dataset: Dataset, options: TrainOptions, saved: Checkpoint) -> Split:
    """Rebuild the split that a run began with, from the digests in its checkpoint."""
    card = saved.plan.card
    dataset = in_windows(dataset, options.unlabelled == "empty" or card.reads_slides_whole)
    pool = dataset.split(dataset.splits[0])
    if parts := parts_in(card):
        return Split(*split_by_parts(pool, parts), options, parts)
    stored, known, own = saved.data, digests(pool, bool(card.skeleton)), None
    if stored["validation"] and sorted(known) == sorted(chain(*stored.values())):
        if options.val:
            logger.warning("This run holds out images of its own, so --val is not used.")
    elif options.val_fraction != 0 and (own := _given_validation(dataset, options)) is not None:
        known += digests(own, bool(card.skeleton))
    in_pool = np.arange(len(known)) < len(pool)
    training = _matching(known, in_pool, stored["training"])
    held = _matching(known, ~training if own is None else ~in_pool, stored["validation"])
    if own is not None:  # More may have been held out, to choose a threshold on.
        rest = Counter(stored["validation"]) - Counter(compress(known, held))
        held |= _matching(known, ~training & ~held, [*rest.elements()])
    left_out = _matching(known, ~training & ~held, stored.get("left_out", []))
    # Any other image joins a side, where `require_same_data` finds it and refuses it.
    strangers = ~(training | held | left_out)
    if own is not None:  # A checkpoint of format 1 lists none as left out.
        strangers[len(pool) :] &= ~own.among(card.trained_on)
    sides = Sides(training | (strangers & in_pool), held | (strangers & ~in_pool))
    return _split_of(pool, own, sides, options, left_out)


def _matching(known: list[int], candidates: Flags, wanted: list[int]) -> Flags:
    """Flag the first candidates that have the wanted digests, each digest as often as it is
    wanted."""
    left, flags = Counter(wanted), np.zeros(len(known), bool)
    for row in np.flatnonzero(candidates).tolist():
        flags[row] = left[known[row]] > 0
        left[known[row]] -= 1
    return flags


def _joined(pool: Dataset, own: Dataset) -> Dataset:
    return Dataset(**vars(merged([pool, own])))


def _split_of(
    pool: Dataset, own: Dataset | None, sides: Sides, options: TrainOptions, left_out: Flags
) -> Split:
    """Build a `Split` from flags, which run over the images of `pool` and then over those of
    `own`."""
    both, count = pool if own is None else _joined(pool, own), len(pool)
    validating = pool.select(sides.validation[:count])
    if own is not None and sides.validation[count:].any():
        given = own.select(sides.validation[count:])
        validating = _joined(validating, given) if len(validating) else given
    training = pool.select(sides.training[:count])
    return Split(training, validating, options, left_out=both.select(left_out))


def _given_validation(dataset: Dataset, options: TrainOptions) -> Dataset | None:
    """Return the validation set that the user gave: that of `--val`, or the dataset's own val
    split."""
    if not options.val:
        has_own = options.val_fraction is None and "val" in dataset.splits[1:]
        return dataset.split("val") if has_own else None
    other = read_validation(Path(options.val), options, dataset, decode_seconds(options))
    other = in_windows(other, options.unlabelled == "empty")
    if other.spec.targets != dataset.spec.targets:
        raise MaskwrightError(f"--val {options.val} doesn't hold the same kind of labels.")
    other = other.with_skeleton(dataset.skeleton) if dataset.skeleton else other
    return (other.split("val") if "val" in other.splits else other).with_classes(dataset.classes)


def _mended(
    pool: Dataset, own: Dataset, options: TrainOptions, source: ModelCard | None
) -> tuple[Split, str]:
    """Keep the user's own split, but leave out the images that are related across it. Returns it
    with a description."""
    both, origin = _joined(pool, own), "from " + (options.val or "the dataset's own split")
    relations = Relations.of(both, _groups(both, options))
    is_own = np.arange(len(both)) >= len(pool)
    seen = familiar_in(both, relations, source).related if source else np.zeros_like(is_own)
    if known := np.count_nonzero(seen & is_own):
        origin += f", less {known} that {options.init} has seen, or their like"
    if sides := separate(both, relations, Sides(~is_own, is_own), seen):
        for side, lost in (("training", ~is_own), ("validation", is_own & ~seen)):
            if len(names := both.names[lost & ~sides.training & ~sides.validation]):
                logger.info(
                    "Leaving out %s with copies or neighbours on the other side of the split: %s.",
                    *(counted(len(names), f"{side} image"), some(names, 3)),
                )
        return _split_of(pool, own, sides, options, ~sides.training & ~sides.validation), origin
    split, how = _held_out(pool, replace(options, val=None), source)
    if len(split.validating):
        logger.warning(
            "Most of the given validation images are copies, planes or close frames of images "
            "that are trained on, and would flatter the model. Others are held out in their place."
        )
        return split, how
    sides = Sides(~is_own, is_own & ~both.among(source.trained_on if source else []))
    split = _split_of(pool, own, sides, options, ~sides.training & ~sides.validation)
    return replace(split, is_apart=not len(split.validating)), origin


def _held_out(pool: Dataset, options: TrainOptions, source: ModelCard | None) -> tuple[Split, str]:
    """Hold out validation images from the pool or, if they are too few, strips of them. Returns the
    split with a description."""
    fraction = options.val_fraction or min(_USUAL_FRACTION, _MOST_HELD_OUT / len(pool))
    options = replace(options, val_fraction=fraction)
    groups = _groups(pool, options)
    relations = Relations.of(pool, groups)
    seen = earlier = np.zeros(len(pool), bool)
    if source:
        _, seen, earlier = familiar_in(pool, relations, source)

    def whole(share: float) -> tuple[Split, str]:
        history: dict[str, Any] = {"seen": seen, "preferred": earlier, "named": groups is not None}
        sides = choose_sides(pool, relations, share, options.seed or 0, **history)
        split = _split_of(pool, None, sides, options, ~sides.training & ~sides.validation)
        return split, _in_words(pool, relations, sides, groups)

    split, origin = whole(fraction)
    if groups is None and not len(split.validating):
        kept = (
            {f: b for f, b in parts_in(source).items() if pool.among([f]).any()} if source else {}
        )
        new = choose_parts(pool, max(fraction, _LEAST_PART), ~seen, relations.groups)
        if parts := kept | dict(new):
            split = Split(*split_by_parts(pool, parts), options, parts)
            origin = "strips of those images, whose labels training doesn't get"
        elif len(pool) > 2:
            split, origin = whole(1 / len(pool))
    if seen.any():
        origin += f"; nothing that {options.init} was trained on"
    return split, origin


def _groups(dataset: Dataset, options: TrainOptions) -> NDArray[np.str_] | None:
    return group_names(dataset, options.group_by) if options.group_by else None


def _in_words(
    pool: Dataset, relations: Relations, sides: Sides, groups: NDArray[np.str_] | None
) -> str:
    """Describe how the validation images were chosen, for the log."""
    if len(blocks := pool.names[sides.validation & relations.grouped_with(~sides.validation)]):
        gap = int(np.sum(~sides.training & ~sides.validation))
        beside = f", with {counted(gap, 'image')} left out as a gap" if gap else ""
        return f"a block of one stack, film or slide from {Path(blocks[0]).name} on{beside}"
    if groups is not None:
        held = np.unique(groups[sides.validation]).tolist()
        return f"{len(held)} of {len(np.unique(groups))} groups" + f": {some(held)}" * bool(held)
    if (count := relations.groups.max() + 1) < len(pool):
        held_groups = len(np.unique(relations.groups[sides.validation]))
        return f"{held_groups} of {count} groups, since planes, frames and copies stay together"
    return "held out, class by class"
