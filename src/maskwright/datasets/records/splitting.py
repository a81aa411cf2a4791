"""A validation split for a dataset that has none."""

from typing import TypeVar

import numpy as np

from maskwright.datasets.records.dataset import DatasetColumns

D = TypeVar("D", bound=DatasetColumns)


def hold_out(dataset: D, fraction: float, seed: int) -> tuple[D, D]:
    """Split into training and validation, with each class in about that proportion.

    Every class stays in training, and copies of one picture stay together. So validation can
    be smaller than asked for, or empty.
    """
    _, pictures, copies = np.unique(dataset.fingerprints, return_inverse=True, return_counts=True)
    by_image = dataset.class_presence()
    # Empty pictures are a stratum of their own, the last.
    present = np.zeros((len(copies), by_image.shape[1] + 1), bool)
    images, classes = np.nonzero(by_image)
    present[pictures[images], classes] = True
    present[:, -1] = ~present.any(1)

    totals = present.sum(0)
    in_training = totals.copy()
    in_training[-1] += 1  # Training does not need an empty picture.
    room = min(round(fraction * len(dataset)), len(dataset) - 1)
    held = np.zeros(len(copies), bool)
    order = np.random.default_rng(seed).permutation(len(copies))

    def take(candidates: np.ndarray, wanted: float) -> None:
        nonlocal room
        for picture in candidates[~held[candidates]]:
            if wanted <= 0 or room <= 0:
                return
            if copies[picture] <= room and (in_training[present[picture]] > 1).all():
                held[picture] = True
                in_training[present[picture]] -= 1
                room -= copies[picture]
                wanted -= 1

    # The rarest go first, while there is still a choice of pictures for them.
    has_rarer = np.zeros(len(copies), bool)
    for stratum in np.argsort(totals, kind="stable"):
        members = order[present[order, stratum]]
        members = members[np.argsort(has_rarer[members], kind="stable")]
        has_rarer[members] = True
        take(members, round(fraction * totals[stratum]) - held[members].sum())
    take(order[~present[order, -1]], room)
    return dataset.select(~held[pictures]), dataset.select(held[pictures])
