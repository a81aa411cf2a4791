"""Holding out more images, until a threshold for pass or fail can be chosen on them."""

import math

import numpy as np

from maskwright.core.results.verdicts import FALSE_ALARM_RATE
from maskwright.datasets.records.dataset import DatasetColumns
from maskwright.datasets.splitting.relations import Flags, Numbers

_USUAL_SHARE, _MOST_SHARE, _PLENTY = 0.2, 1 / 3, 59


def sound_to_hold_out(sound: int, false_alarm_rate: float | None) -> int:
    """Return how many of the sound images to choose a threshold on.

    That is a fifth, and 59 at most. It is up to a third if the false-alarm rate needs that many.
    """
    needed = math.ceil(1 / (false_alarm_rate or FALSE_ALARM_RATE)) + 1
    usual = min(math.ceil(_USUAL_SHARE * sound), _PLENTY)
    return max(usual, needed) if needed <= _MOST_SHARE * sound else usual


def groups_of_parts(dataset: DatasetColumns, groups: Numbers) -> Numbers:
    """Group only exact copies and the planes of one file, if most images are in one group.

    Under a fixed camera, different parts look like copies of each other, or like frames of a film.
    """
    if 2 * np.bincount(groups).max() <= len(groups):
        return groups
    return np.unique(dataset.file_fingerprints, return_inverse=True)[1]


def more_to_hold_out(
    kinds: list[tuple[Flags, int]], groups: Numbers, barred: Flags, presence: Flags, seed: int
) -> Flags:
    """Pick whole groups of training images at random, until there are enough of each kind.

    Training keeps at least half of each kind, and some of every class.

    Args:
        kinds: for each, (images,) flags and how many more of them are wanted.
        groups: (images,) numbers that related images share.
        barred: (images,) those that must stay in training.
        presence: (images, classes).
    """
    held = np.zeros(len(groups), bool)
    order = np.random.default_rng(seed).permutation(np.setdiff1d(groups, groups[barred]))
    for flags, wanted in kinds:
        for group in order[np.isin(order, groups[flags])]:
            if (held & flags).sum() >= wanted:
                break
            trial = held | (groups == group)
            keeps_half = all(2 * (trial & each).sum() <= each.sum() for each, _ in kinds)
            if keeps_half and (presence[~trial].any(0) == presence.any(0)).all():
                held = trial
    return held
