"""A validation split of whole images, stratified by class, for a dataset that has none."""

import re
from pathlib import PurePath
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from maskwright.core.errors import MaskwrightError
from maskwright.datasets.records.dataset import DatasetColumns

D = TypeVar("D", bound=DatasetColumns)
Flags = NDArray[np.bool_]
_MOST_FOR_RARE_CLASSES, _MOST_OF_THE_NEW = 1 / 4, 1 / 3


def hold_out(
    dataset: D,
    fraction: float,
    seed: int,
    *,
    groups: NDArray[np.str_] | None = None,
    seen: Flags | None = None,
    preferred: Flags | None = None,
) -> tuple[D, D]:
    """Split into training and validation, with each class in about that proportion.

    Every class stays in training, so validation can be smaller than asked for, or empty. It grows
    up to a quarter of the images to hold every class. Copies of one picture stay together.

    Args:
        groups: (images,) names. Images with the same name stay together too.
        seen: (images,) those that an earlier model was trained on. They stay in training, and so
            do most of the images that are new since.
        preferred: (images,) those that the earlier model held out. They are taken first.
    """
    units = _units(dataset, groups)
    sizes = np.bincount(units)
    barred, first = (
        np.zeros(len(sizes), bool) if flags is None else np.bincount(units, flags) > 0
        for flags in (seen, preferred)
    )
    by_image = dataset.class_presence()
    # Units with nothing in them are a stratum of their own, the last.
    present = np.zeros((len(sizes), by_image.shape[1] + 1), bool)
    images, classes = np.nonzero(by_image)
    present[units[images], classes] = True
    present[:, -1] = ~present.any(1)

    totals = present.sum(0)
    in_training = totals.copy()
    in_training[-1] += 1  # Training does not need an empty picture.
    wanted = min(round(fraction * len(dataset)), len(dataset) - 1)
    most = max(wanted, int(_MOST_FOR_RARE_CLASSES * len(dataset))) if wanted else 0
    if barred.any():
        new = sizes[~barred & ~first].sum()
        most = min(
            most, sizes[first & ~barred].sum() + round(max(_MOST_OF_THE_NEW, fraction) * new)
        )
    held, count = np.zeros(len(sizes), bool), 0
    order = np.random.default_rng(seed).permutation(len(sizes))
    order = order[np.argsort(~first[order], kind="stable")]
    order = order[~barred[order]]

    def take(candidates: NDArray[np.int64], number: float, limit: int) -> None:
        nonlocal count
        for unit in candidates[~held[candidates]]:
            if number <= 0 or count >= limit:
                return
            if count + sizes[unit] <= limit and (in_training[present[unit]] > 1).all():
                held[unit] = True
                in_training[present[unit]] -= 1
                count += sizes[unit]
                number -= 1

    # The rarest go first, while there is still a choice of pictures for them.
    has_rarer, strata = np.zeros(len(sizes), bool), np.argsort(totals, kind="stable")
    for stratum in strata:
        members = order[present[order, stratum]]
        members = members[np.lexsort((has_rarer[members], ~first[members]))]
        has_rarer[members] = True
        take(members, round(fraction * totals[stratum]) - held[members].sum(), min(wanted, most))
    for stratum in strata[strata < by_image.shape[1]]:
        take(order[present[order, stratum]], not held[present[:, stratum]].any(), most)
    labelled = order[~present[order, -1]]
    take(labelled, len(labelled), min(wanted, most))
    if groups is not None and fraction and not held[labelled].any():  # every group is too large
        take(labelled[np.argsort(sizes[labelled], kind="stable")], 1, len(dataset) - 1)
    return dataset.select(~held[units]), dataset.select(held[units])


def group_names(dataset: DatasetColumns, rule: str) -> NDArray[np.str_]:
    """(images,) each image's group, by the rule of `--group-by`."""
    paths = [PurePath(name) for name in dataset.names]
    if rule == "folder":
        return np.array([path.parent.as_posix() for path in paths], str)
    if rule == "prefix":
        return np.array([re.sub(r"(?<=.)[-_ .][^-_ .]*$", "", path.stem) for path in paths], str)
    try:
        pattern = re.compile(rule)
    except re.error as error:
        raise MaskwrightError(
            f"--group-by is folder, prefix or a regular expression, and {rule} is none: {error}."
        ) from None
    names = []
    for path in paths:
        if not (found := pattern.search(path.name) or pattern.search(path.as_posix())):
            raise MaskwrightError(
                f"--group-by {rule} matches nothing in {path}. Give folder, prefix, or a regular "
                "expression for the part of the path that names the specimen, such as 'case\\d+'."
            )
        names.append(found[min(pattern.groups, 1)] or "")
    return np.array(names, str)


def _units(dataset: DatasetColumns, groups: NDArray[np.str_] | None) -> NDArray[np.int64]:
    """(images,) numbers from 0, equal for images that must stay on one side."""
    _, pictures = np.unique(dataset.fingerprints, return_inverse=True)
    if groups is None:
        return pictures
    from scipy.sparse import coo_array, csgraph

    # A picture that was copied into two groups ties them together.
    ends = np.unique(groups, return_inverse=True)[1] + len(dataset)
    links = coo_array((np.ones(len(dataset)), (pictures, ends)), (2 * len(dataset),) * 2)
    components = csgraph.connected_components(links, directed=False)[1]
    return np.unique(components[pictures], return_inverse=True)[1]
