"""Holding out more images, until a threshold for pass or fail can be chosen on them."""

import numpy as np

from maskwright.datasets.splitting.relations import Flags, Numbers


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
