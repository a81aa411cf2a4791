"""Measuring which reflections of an image keep its labels true and its look familiar.

Two classes *swap* under a reflection if the reflected objects of each are most like the real
objects of the other, as left and right doors are. A class is *one-sided* if the reflection changes
its objects in one common direction, so that they are no longer like any that were labelled.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskwright.core.wording import some
from maskwright.planning.statistics.patches import Patches, Reflection

_Pairs = set[tuple[int, int]]

_SIDES = {"left": "right", "l": "r", "lh": "rh"}
_SIDES |= {right: left for left, right in _SIDES.items()}
_PLACE_WEIGHT = 0.5
_SURE_SWAP, _SURE_SHIFT = 3, 4
"""In standard errors."""
_ONE_SIDED_CLASS, _ONE_SIDED_SET = 0.15, 0.05
"""The squared shift of a class's mean, as a share of the squared distance between its objects."""
_FEWEST_FOR_TURNS = 20


@dataclass(frozen=True)
class Symmetries:
    """The reflections that suit a dataset, and why. The default is what suits most photographs."""

    hflip: bool = True
    vflip: bool = False
    transpose: bool = False
    flipped_classes: list[int] = field(default_factory=list)
    """The class that each class becomes under one reflection. Empty if none changes."""
    reason: str = "not measured"

    def allowed_by(self, augment: str | None) -> "Symmetries":
        """Keep the reflections that `--augment` allows: for `flip` the horizontal flip, and for
        `none` none."""
        if augment in (None, "full"):
            return self
        hflip = self.hflip and augment == "flip"
        return Symmetries(hflip, False, False, self.flipped_classes * hflip, self.reason)

    def __str__(self) -> str:
        if self.transpose:
            return "flips and turns" if self.hflip else "quarter turns"
        kinds = ["horizontal"] * self.hflip + ["vertical"] * self.vflip
        return "both flips" if kinds[1:] else f"{kinds[0]} flip" if kinds else "none"


def symmetries_of(
    patches: Patches, classes: Sequence[str], has_upright: Callable[[], bool]
) -> Symmetries:
    """Decide which flips and turns suit a dataset, and which classes a reflection swaps.

    Args:
        has_upright: judges the whole images, which show an upright even where the objects vary too
            much to. It is only asked if the patches show none.
    """
    named, lone = _named_sides(classes)
    pairs = _swapping_pairs(patches, "hflip", named)
    swapped = sorted(label for pair in pairs for label in pair)
    lone |= {label for pair in named for label in pair} - {*swapped}
    by_name = (lone - {*swapped}) & {*patches.labels.tolist()}
    lone = by_name | (_one_sided(patches, "hflip", swapped) - {*swapped})

    def keeps(reflection: Reflection) -> bool:
        return (
            _swapping_pairs(patches, reflection, set()) == pairs
            and not _one_sided(patches, reflection, swapped)
            and not _is_shifted(patches, reflection, swapped, _ONE_SIDED_SET)
        )

    if len(patches.labels) < _FEWEST_FOR_TURNS:
        vflip, reasons = False, ["the objects are too few to tell whether they have an upright"]
    elif not keeps("vflip"):
        vflip, reasons = False, ["upside down, the objects are unlike those that were labelled"]
    elif by_name:  # A vertical flip is a turned mirror image.
        vflip, reasons = False, []
    elif has_upright():
        vflip, reasons = False, ["the images have an upright"]
    else:
        vflip, reasons = True, ["the objects have no upright"]
    if lone:
        names = some([classes[label] for label in sorted(lone)], 3)
        reasons.insert(0, f"a mirror image of {names} is unlike any class")
    hflip = not lone
    partners = dict(pairs) | {b: a for a, b in pairs} if hflip or vflip else {}
    if partners:
        names = some([f"{classes[a]} with {classes[b]}" for a, b in sorted(pairs)], 5)
        reasons.insert(0, f"a mirror image swaps {names}")
    flipped = [partners.get(label, label) for label in range(len(classes))] if partners else []
    transpose = hflip and vflip and keeps("transpose")
    return Symmetries(hflip, vflip, transpose, flipped, "; ".join(reasons))


def _named_sides(classes: Sequence[str]) -> tuple[_Pairs, set[int]]:
    """Find the pairs of classes whose names differ only in left and right, and the sided names with
    no partner."""
    split = (re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", n)) for n in classes)
    words = [tuple(word.lower() for word in each) for each in split]
    pairs, lone = set(), set()
    for label, own in enumerate(words):
        other = tuple(_SIDES.get(word, word) for word in own)
        if other != own and other in words and len(own[0]) + len(own) > 2:  # not the letters L, R
            pairs.add((min(label, words.index(other)), max(label, words.index(other))))
        elif {"left", "right"} & {*own}:
            lone.add(label)
    return pairs, lone


def _swapping_pairs(patches: Patches, reflection: Reflection, named: _Pairs) -> _Pairs:
    """Find the pairs of classes that a reflection turns into each other.

    A pair in `named` counts unless the patches clearly say otherwise.
    """
    real, reflected = (
        np.column_stack([histograms, _PLACE_WEIGHT * places])
        for histograms, places in map(patches.reflected, (None, reflection))
    )
    between = _squared_distances(reflected, real)
    between[patches.groups[:, None] == patches.groups] = np.inf
    members = {label: patches.labels == label for label in np.unique(patches.labels).tolist()}
    nearest = {label: between[:, own].min(1) for label, own in members.items()}
    counts = {label: len(np.unique(patches.groups[own])) for label, own in members.items()}

    def sureness(a: int, b: int) -> float:
        """Measure, in standard errors, how much more often the reflected patches of two classes
        resemble the other class than their own."""
        if min(counts.get(a, 0), counts.get(b, 0)) < 2:
            return 0
        crossing = sum((nearest[o] < nearest[c])[members[c]].mean() for c, o in ((a, b), (b, a)))
        return float((crossing - 1) / np.sqrt(0.25 / counts[a] + 0.25 / counts[b]))

    def gap(pair: tuple[int, int]) -> float:
        """How far one class's reflection lies from the other, by their means."""
        return float(
            np.linalg.norm(reflected[members[pair[0]]].mean(0) - real[members[pair[1]]].mean(0))
        )

    scores = {pair: sureness(*pair) for pair in combinations(members, 2)}
    # Where one pair surely swaps, the classes are likely to have sides, and less evidence will do.
    least = _SURE_SWAP / 2 if max(scores.values(), default=0) > _SURE_SWAP else _SURE_SWAP
    sure = [pair for pair, score in scores.items() if score > least]
    pairs: _Pairs = set()
    for pair in [*(p for p in sorted(named) if sureness(*p) > -_SURE_SWAP), *sorted(sure, key=gap)]:
        if not any({*pair} & {*taken} for taken in pairs):
            pairs.add(pair)
    return pairs


def _one_sided(patches: Patches, reflection: Reflection, swapped: list[int]) -> set[int]:
    """Find the classes whose objects, when reflected, no longer look like those that were
    labelled."""
    return {
        label
        for label in np.unique(patches.labels).tolist()
        if _is_shifted(patches, reflection, swapped, _ONE_SIDED_CLASS, patches.labels == label)
    }


def _is_shifted(
    patches: Patches,
    reflection: Reflection,
    swapped: list[int],
    limit: float,
    rows: Any = slice(None),
) -> bool:
    """Whether the reflection surely shifts the classes' means by more than the limit.

    The shift is estimated from pairs of objects in different groups, so chance adds nothing to it.
    """
    labels, groups = patches.labels[rows], patches.groups[rows]
    real, mirrored, reflected = (patches.reflected(r)[0][rows] for r in (None, "hflip", reflection))
    # What a swapped class should look like after any reflection is its mirror image.
    changes = reflected - np.where(np.isin(labels, swapped)[:, None], mirrored, real)
    comparable = (labels[:, None] == labels) & (groups[:, None] != groups)
    agreement = changes @ changes.T * comparable
    in_group = (groups[:, None] == np.unique(groups)).astype(np.float32)
    standard_error = np.sqrt(2 * ((in_group.T @ agreement @ in_group) ** 2).sum())
    spread = (_squared_distances(real, real) * comparable).sum()
    return bool(agreement.sum() > max(limit * spread, _SURE_SHIFT * standard_error, 1e-3))


def _squared_distances(rows: NDArray[Any], columns: NDArray[Any]) -> NDArray[Any]:
    return (rows**2).sum(1)[:, None] + (columns**2).sum(1) - 2 * rows @ columns.T
