"""Choosing validation images: whole groups, stratified by class, or else blocks with a gap."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from maskwright.core.errors import MaskwrightError
from maskwright.datasets.records.dataset import DatasetColumns
from maskwright.datasets.splitting.relations import Flags, Numbers, Relations
from maskwright.datasets.splitting.sequences import ImageSequence

_MOST_FOR_RARE_CLASSES, _MOST_OF_THE_NEW = 1 / 4, 1 / 3
_BLOCK_STARTS = 9
_FEW_GROUPS, _OTHER_LIGHTING = 6, 1.5


class Sides(NamedTuple):
    """(images,) flags for training and for validation. An image with neither is in the gap."""

    training: Flags
    validation: Flags


def choose_sides(
    dataset: DatasetColumns,
    relations: Relations,
    fraction: float,
    seed: int,
    *,
    seen: Flags | None = None,
    preferred: Flags | None = None,
    named: bool = False,
    most_of_the_new: float = _MOST_OF_THE_NEW,
) -> Sides:
    """Hold out about that fraction of the images, and of each class.

    Related images stay on one side. Every class stays in training, so validation can be smaller
    than asked for, or empty. It grows up to a quarter of the images to hold every class, and up to
    half to hold a whole group. If no group is small enough, or the one that is has a lighting
    of its own, it is a block of a stack, film or slide, with its neighbours on neither side.

    Args:
        seen: (images,) those that an earlier model was trained on. They stay in training.
        preferred: (images,) those that the earlier model held out. They are taken first.
        named: the user named the groups, so one is held out whatever its size.
        most_of_the_new: the share of the other images that validation may take, if any are `seen`.
    """
    nothing = np.zeros(len(dataset), bool)
    seen, preferred = (nothing if flags is None else flags for flags in (seen, preferred))
    presence = dataset.class_presence()
    wanted = min(round(fraction * len(dataset)), len(dataset) - 1)
    most = max(wanted, int(_MOST_FOR_RARE_CLASSES * len(dataset))) if wanted else 0
    if seen.any():
        new = int((~seen & ~preferred).sum())
        spare = int((preferred & ~seen).sum()) + round(max(most_of_the_new, fraction) * new)
        wanted, most = min(wanted, spare), min(most, spare)

    picker = _GroupPicker(relations.groups, presence, seen, preferred, seed)
    picker.take_stratified(fraction, wanted, most)
    labelled = presence.any(1)

    def is_too_small(held: Flags) -> bool:
        """Whether the held-out images have under half of their share of the labelled ones."""
        return bool(2 * (held & labelled).sum() < wanted * labelled.mean())

    if named and fraction and not (picker.images() & labelled).any():
        picker.take_smallest(len(dataset) - 1, least=1)
    if is_too_small(picker.images()):
        picker.take_smallest(max(most, len(dataset) // 2), least=2)
    held = picker.images()
    if not (named or (held & preferred).any()) and _has_unique_lighting(dataset, relations, held):
        held = nothing
    sides = Sides(~held, held)

    if is_too_small(sides.validation):
        is_free = ~relations.near(seen) | (preferred & ~seen)
        # Training keeps at least half of what it would have had.
        fewest = (1 - fraction) / 2 * len(dataset)
        for sequence in sorted(relations.sequences, key=lambda each: -len(each.rows)):
            if (length := wanted - int(sides.validation.sum())) > 0:
                blocks = _blocks(sequence, is_free & sides.training, preferred, length)
                sides = _best_split(sides, blocks, sequence, relations, presence, preferred, fewest)
    return sides


def _has_unique_lighting(dataset: DatasetColumns, relations: Relations, held: Flags) -> bool:
    """Whether a held-out film or stack is lit unlike the few others, as one taken at dusk is.

    Training would then never see that lighting.
    """
    films = [each.rows for each in relations.sequences]
    is_held = np.array([held[rows[0]] for rows in films], bool)
    if relations.groups.max() >= _FEW_GROUPS or is_held.all() or not is_held.any():
        return False
    try:
        thirds = (rows[len(rows) // 6 :: len(rows) // 3 + 1].tolist() for rows in films)
        means = np.array(
            [np.mean([dataset[at].read_image().mean() for at in some]) for some in thirds]
        )
    except MaskwrightError:  # Training names the file.
        return False
    own, others = means[is_held, None], means[~is_held]
    is_alike = np.maximum(own, others) <= _OTHER_LIGHTING * np.minimum(own, others)
    return not is_alike.any(1).all()


class _GroupPicker:
    """Picks whole groups for validation, and never the last one that has some class."""

    def __init__(
        self, groups: Numbers, presence: Flags, seen: Flags, preferred: Flags, seed: int
    ) -> None:
        self.groups, self.sizes = groups, np.bincount(groups)
        barred, self.first = (np.bincount(groups, flags) > 0 for flags in (seen, preferred))
        # Groups with nothing in them are a stratum of their own, the last.
        self.present = np.zeros((len(self.sizes), presence.shape[1] + 1), bool)
        images, classes = np.nonzero(presence)
        self.present[groups[images], classes] = True
        self.present[:, -1] = ~self.present.any(1)
        self.in_training = self.present.sum(0)
        self.in_training[-1] += 1  # Training does not need an empty picture.
        self.held, self.count = np.zeros(len(self.sizes), bool), 0
        order = np.random.default_rng(seed).permutation(len(self.sizes))
        order = order[np.argsort(~self.first[order], kind="stable")]
        self.order = order[~barred[order]]
        self.labelled = self.order[~self.present[self.order, -1]]

    def images(self) -> Flags:
        return self.held[self.groups]

    def take_stratified(self, fraction: float, wanted: int, most: int) -> None:
        """Hold out `wanted` images class by class, and up to `most` to hold every class."""
        order, present, totals = self.order, self.present, self.present.sum(0)
        # The rarest go first, while there is still a choice of pictures for them.
        has_rarer, strata = np.zeros(len(self.sizes), bool), np.argsort(totals, kind="stable")
        for stratum in strata:
            members = order[present[order, stratum]]
            members = members[np.lexsort((has_rarer[members], ~self.first[members]))]
            has_rarer[members] = True
            number = round(fraction * totals[stratum]) - self.held[members].sum()
            self._take(members, number, wanted)
        for stratum in strata[strata < len(totals) - 1]:
            is_missing = not self.held[present[:, stratum]].any()
            self._take(order[present[order, stratum]], is_missing, most)
        self._take(self.labelled, len(self.labelled), wanted)

    def take_smallest(self, limit: int, least: int) -> None:
        """Hold out one more labelled group: the smallest of those that have `least` images."""
        groups = self.labelled[self.sizes[self.labelled] >= least]
        self._take(groups[np.lexsort((self.sizes[groups], ~self.first[groups]))], 1, limit)

    def _take(self, candidates: Numbers, number: float, limit: int) -> None:
        for group in candidates[~self.held[candidates]]:
            if number <= 0 or self.count >= limit:
                return
            fits = self.count + self.sizes[group] <= limit
            if fits and (self.in_training[self.present[group]] > 1).all():
                self.held[group] = True
                self.in_training[self.present[group]] -= 1
                self.count += self.sizes[group]
                number -= 1


def _blocks(
    sequence: ImageSequence, is_free: Flags, preferred: Flags, length: int
) -> Iterator[Numbers]:
    """Yield candidate blocks of a sequence's free images to hold out, the last one first."""
    centres = sequence.places[:, :2] + sequence.places[:, 2:]
    along = centres[:, np.ptp(centres, axis=0).argmax()]
    rows = sequence.rows[np.argsort(along, kind="stable")]
    if not len(rows := rows[is_free[rows]]):
        return
    last = max(len(rows) - length, 0)
    starts = np.linspace(last, 0, _BLOCK_STARTS).round().astype(int).tolist()
    for start in dict.fromkeys([*starts, min(int(preferred[rows].argmax()), last)]):
        yield rows[start : start + length]


def _best_split(
    sides: Sides,
    blocks: Iterator[Numbers],
    sequence: ImageSequence,
    relations: Relations,
    presence: Flags,
    preferred: Flags,
    fewest: float,
) -> Sides:
    """Add the best of these blocks to the validation side, if training can spare any of them."""
    best, best_rank, classes = sides, None, presence.any(0)
    for rows in blocks:
        block = np.zeros(len(presence), bool)
        block[rows] = True
        block = relations.copies_of(block)
        training = sides.training & ~relations.near(block)
        held = sides.validation | block
        if training.sum() < fewest or (presence[training].any(0) != classes).any():
            continue
        shown = presence[held].any(0).sum()
        is_fair = presence[block].any(1).mean() >= presence[sequence.rows].any(1).mean() / 2
        rank = (preferred & block).sum(), shown, is_fair, training.sum()
        if presence[block].any() and (best_rank is None or rank > best_rank):
            best, best_rank = Sides(training, held), rank
    return best


def separate(
    dataset: DatasetColumns, relations: Relations, given: Sides, seen: Flags
) -> Sides | None:
    """Mend a split that the user gave, so that no validation image has a relative in training.

    The related images are dropped from the side that loses the smaller share. Where whole groups
    can't be parted, as in a single film, a gap is left between the sides.

    Args:
        seen: (images,) those that an earlier model was trained on, which can't validate.

    Returns:
        None if too little would be left, as when the sides are alternate frames of one film.
    """
    presence = dataset.class_presence()
    training, classes = given.training, presence[given.training].any(0)
    if not (validation := given.validation & ~seen).any():
        return None
    for related, most_lost in ((relations.grouped_with, 1 / 4), (relations.near, 1 / 2)):
        fewer_trained = training & ~related(validation)
        fewer_held = validation & ~related(training)
        lost_training = 1 - fewer_trained.sum() / training.sum()
        lost_validation = 1 - fewer_held.sum() / validation.sum()
        if not lost_training:
            return Sides(training, validation)
        can_spare = lost_training <= most_lost and (presence[fewer_trained].any(0) == classes).all()
        can_judge = lost_validation <= 3 / 4 and presence[fewer_held].any()
        if can_spare and not (can_judge and lost_validation < lost_training):
            return Sides(fewer_trained, validation)
        if can_judge:
            return Sides(training, fewer_held)
    return None
