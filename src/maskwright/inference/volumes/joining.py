"""Deciding which outlines of a volume's slices are of one body.

Outlines that plainly continue each other are chained into *runs* as the slices come, and every
other overlap is noted as a *contact* between two runs. At the end, contacts join runs into bodies,
the surest first. So memory grows with the number of bodies, and not with that of the slices.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from maskwright.core.labels.masks import Bitmap
from maskwright.inference.volumes.outlines import Array, Outlines, overlaps

MOST_ABSENT_SLICES = 3
"""Bodies go on through so many slices in a row whose files are missing."""
_WIDE = 0.5
"""A contact is wide if it is this share of the smaller body's largest cross-section."""
_GRAZE = 0.1
"""Outlines that share less than this of the smaller one only graze each other."""
_ALIKE_IOU, _GAP_IOU, _AREA_ERROR = 0.25, 0.1, 0.1
_SLICES_ABREAST = 2
"""Objects that the model keeps apart while they touch in so many slices are two bodies."""


class Gap(NamedTuple):
    """A body's outlines on either side of slices that lack it, as slices and rows."""

    z_above: int
    row_above: int
    z_below: int
    row_below: int


@dataclass(slots=True)
class _Outline:
    """An outline, and how the outlines that it is chained to go on.

    Args:
        upward, downward: its own area, and those of up to two more in that direction.
        above, below: the slice and row of the outline that it is chained to on that side.
        downward_above: `downward` of the outline above, which the next one completes.
    """

    place: tuple[int, int]
    area: int
    upward: list[int]
    downward: list[int]
    run: int = -1
    above: tuple[int, int] | None = None
    below: tuple[int, int] | None = None
    downward_above: list[int] = field(default_factory=list)


class _Contact(NamedTuple):
    """The overlap of an outline and one in a later slice."""

    upper: _Outline
    lower: _Outline
    area: int

    @property
    def smaller(self) -> int:
        return min(self.upper.area, self.lower.area)

    @property
    def iou(self) -> float:
        return self.area / (self.upper.area + self.lower.area - self.area)

    @property
    def spans_gap(self) -> bool:
        return self.lower.place[0] - self.upper.place[0] > 1

    @property
    def expected_area(self) -> float:
        """The area that either side would have one slice further on, if it goes on this way.

        It is 0 or less between two rounded ends that only touch.
        """
        upper, lower = self.upper, self.lower
        if self.spans_gap:  # A speck says little about what lies beside it.
            return _extrapolated(max(upper.upward, lower.downward))
        sides = [upper.upward] * (upper.below in (None, lower.place))
        sides += [lower.downward] * (lower.above in (None, upper.place))
        return max((_extrapolated(areas) for areas in sides if len(areas) > 1), default=0)

    @property
    def goes_on(self) -> bool:
        return self.expected_area >= _WIDE * self.smaller and self.area >= _GRAZE * self.smaller


class _Slice(NamedTuple):
    z: int
    outlines: Outlines
    rows: list[_Outline]


@dataclass(slots=True)
class _Run:
    """A run's largest area, and the number of slices in which it touches each other run."""

    peak: int
    abreast: Counter[int] = field(default_factory=Counter)


class Joiner:
    """Joins the outlines of slices, given from the top down, into bodies.

    Args:
        are_regions: the outlines are a label map's. It doesn't tell objects apart, so all of a
            class that share a face are one body. A model of objects may leave two that touch.
    """

    def __init__(self, are_regions: bool) -> None:
        self._are_regions = are_regions
        self._recent: list[_Slice] = []
        self._runs: list[_Run] = []
        self._contacts: list[_Contact] = []

    def add(self, z: int, outlines: Outlines) -> list[int]:
        """Take the outlines of slice `z`, and return the run of each."""
        areas = enumerate(mask.area for mask in outlines.masks)
        now = _Slice(z, outlines, [_Outline((z, row), n, [n], [n]) for row, n in areas])
        recent = [old for old in self._recent if z - old.z <= MOST_ABSENT_SLICES + 1]
        contacts = [*self._overlaps(recent[-1], now)] if recent else []
        self._chain(contacts)
        if len(recent) == 2:
            loose = [
                contact
                for contact in self._overlaps(recent[0], now)
                if not (contact.upper.below or contact.lower.above) and contact.iou >= _GAP_IOU
            ]
            contacts += self._chain(loose)
        for outline in (outline for outline in now.rows if outline.run < 0):
            outline.run = len(self._runs)
            self._runs.append(_Run(outline.area))
        self._contacts += [c for c in contacts if c.upper.run != c.lower.run]
        if not self._are_regions:
            self._note_abreast(now)
        self._recent = [*recent[-1:], now]
        return [outline.run for outline in now.rows]

    def finish(self) -> tuple[Array, list[Gap]]:
        """Return each run's body, numbered from 0 in order of appearance, and the gaps to fill."""
        roots, gaps = list(range(len(self._runs))), []

        def root_of(run: int) -> int:
            while roots[run] != run:
                roots[run] = roots[roots[run]]
                run = roots[run]
            return run

        self._contacts.sort(key=lambda c: (not c.goes_on, -c.area, -c.expected_area))
        for contact in self._contacts:
            first, second = sorted([root_of(contact.upper.run), root_of(contact.lower.run)])
            if first != second:
                a, b = self._runs[first], self._runs[second]
                abreast = sum(n for run, n in b.abreast.items() if root_of(run) == first)
                if abreast >= _SLICES_ABREAST or not self._joins(contact, min(a.peak, b.peak)):
                    continue
                roots[second], a.peak = first, max(a.peak, b.peak)
                a.abreast.update(b.abreast)
            if contact.spans_gap and contact.upper.below == contact.lower.place:
                gaps.append(Gap(*contact.upper.place, *contact.lower.place))
        numbers = np.unique([root_of(run) for run in range(len(roots))], return_inverse=True)[1]
        return numbers, sorted(gaps)

    def _joins(self, contact: _Contact, peak: int) -> bool:
        is_wide = contact.area >= _WIDE * peak
        if contact.spans_gap:
            return is_wide and contact.goes_on
        return self._are_regions or is_wide or contact.goes_on

    def _overlaps(self, old: _Slice, now: _Slice) -> Iterator[_Contact]:
        """Yield the overlaps of two slices that may be within a body.

        Objects of two classes count only if they are alike, and neither has a match in its own.
        So a nucleus isn't joined to its cell, and a body outlasts a slip of the class. A label
        map's classes are always kept apart.
        """
        found = {
            (a, b): _Contact(old.rows[a], now.rows[b], area)
            for a, b, area in overlaps(old.outlines.masks, now.outlines.masks)
        }
        alike = {pair for pair, contact in found.items() if contact.iou >= _ALIKE_IOU}
        own = {(a, b) for a, b in found if old.outlines.labels[a] == now.outlines.labels[b]}
        above, below = ({pair[side] for pair in own & alike} for side in (0, 1))
        for (a, b), contact in found.items():
            is_slip = (a, b) in alike and a not in above and b not in below
            if (a, b) in own or (is_slip and not self._are_regions):
                yield contact

    def _chain(self, contacts: list[_Contact]) -> list[_Contact]:
        """Chain each outline to the one that it overlaps best, and return those contacts.

        A run ends where it narrows or closes, so that a neck is left to be judged later.
        """
        chained = []
        for contact in sorted(contacts, key=lambda contact: -contact.iou):
            upper, lower, area = contact
            if upper.below or lower.above or area < _WIDE * contact.smaller:
                continue
            chained.append(contact)
            upper.below, lower.above = lower.place, upper.place
            lower.upward += upper.upward[:2]
            upper.downward.append(lower.area)
            upper.downward_above.append(lower.area)
            lower.downward_above, run = upper.downward, self._runs[upper.run]
            is_wide = area >= _WIDE * max(run.peak, lower.area)
            if is_wide and _extrapolated(upper.upward) >= _WIDE * area and not contact.spans_gap:
                lower.run, run.peak = upper.run, max(run.peak, lower.area)
        for upper, lower, _ in contacts if self._are_regions else ():
            upper.below, lower.above = upper.below or lower.place, lower.above or upper.place
        return chained

    def _note_abreast(self, now: _Slice) -> None:
        masks, labels = now.outlines.masks, now.outlines.labels
        grown = [
            Bitmap(ndimage.binary_dilation(np.pad(m.pixels, 1)), m.x - 1, m.y - 1) for m in masks
        ]
        for a, b, _ in overlaps(grown, masks):
            if a != b and labels[a] == labels[b]:
                self._runs[now.rows[a].run].abreast[now.rows[b].run] += 1


def _extrapolated(areas: Sequence[int]) -> float:
    """Estimate the area before the first of consecutive cross-sections.

    An ellipsoid's lie on a parabola. One that opens upward is not followed, since noise makes it.
    The estimate is low by the error that the areas' own errors may cause.
    """
    if len(areas) < 2:
        return areas[0]
    line = 2 * areas[0] - areas[1]
    parabola = line if len(areas) < 3 else 3 * (areas[0] - areas[1]) + areas[2]
    return min(line, parabola) - _AREA_ERROR * max(areas)
