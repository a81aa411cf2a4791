"""`Volume`: takes a volume's slices as they come, and ends with its bodies, measured.

The outlines wait in a spool, so no more than a few slices are in memory at once. The bodies are a
deterministic function of the slices' outlines.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import ndimage

from maskwright.core.labels.masks import Bitmap, united
from maskwright.inference.volumes.joining import Gap, Joiner
from maskwright.inference.volumes.outlines import (
    Array,
    Outlines,
    OutlineSpool,
    box_around,
    on_canvas,
    overlaps,
)
from maskwright.inference.volumes.sums import BodySums

_MOST_COVERED = 0.3
"""A body that has more of an interpolated outline in that slice already was not missed there."""


@dataclass(frozen=True)
class Bodies:
    """The N bodies of a volume: their sums, whether its edge cuts each, and their outlines."""

    sums: BodySums
    on_edge: Array
    _spool: OutlineSpool
    _key: int
    _slices: int

    def outlines_in(self, z: int) -> dict[int, Bitmap]:
        """Read the cross-section of each body in a slice, by its row."""
        outlines, rows = self._spool.get((self._key, z, "bodies"))
        return dict(zip(rows.tolist(), outlines.masks, strict=True))

    def planes(self, size: tuple[int, int]) -> Iterator[Array]:
        """Paint each slice with every body's row + 1."""
        return (painted(self.outlines_in(z), size) for z in range(self._slices))


def painted(masks: dict[int, Bitmap], size: tuple[int, int]) -> Array:
    """Paint masks with their row + 1. The largest go first, so that they hide no others."""
    plane = np.zeros(size[::-1], np.int32)
    for row in sorted(masks, key=lambda row: -masks[row].area):
        plane[masks[row].region][masks[row].pixels] = row + 1
    return plane


class Volume:
    """Joins the slices of one volume, which must come from the top down.

    Args:
        key: tells it from the other volumes in the spool.
        size: the width, the height and the number of slices.
        are_regions: the outlines are a label map's.
    """

    def __init__(
        self, spool: OutlineSpool, key: int, size: tuple[int, int, int], are_regions: bool
    ) -> None:
        self._spool, self._key, self._size = spool, key, size
        self._joiner, self._are_regions, self._channels = Joiner(are_regions), are_regions, 0
        self._is_present = np.zeros(size[2] + 1, bool)  # The last stands for beyond either end.

    def add(self, z: int, outlines: Outlines) -> None:
        self._spool.put((self._key, z), outlines, self._joiner.add(z, outlines))
        self._is_present[z], self._channels = True, outlines.intensities.shape[1]

    def finish(self, classes: int) -> Bodies:
        """Join the outlines into bodies, fill the slices that they lack, and measure them."""
        body_of, gaps = self._joiner.finish()
        sums = BodySums(int(body_of.max(initial=-1)) + 1, classes, self._channels)
        read = lru_cache(4)(lambda z: self._spool.get((self._key, z)))
        crossing: dict[int, list[Gap]] = defaultdict(list)
        for gap in gaps:
            for z in range(gap.z_above + 1, gap.z_below):
                crossing[z].append(gap)
        above: dict[int, Bitmap] = {}
        for z in range(self._size[2]):
            parts: dict[int, list[Bitmap]] = defaultdict(list)
            labels: dict[int, int] = {}
            if self._is_present[z]:
                outlines, runs = read(z)
                sums.add_outlines(body_of[runs], outlines)
                for row, body in enumerate(body_of[runs].tolist()):
                    parts[body].append(outlines.masks[row])
                    labels[body] = outlines.labels[row]
            masks = {body: united(own) for body, own in parts.items()}
            for gap in crossing[z]:
                (upper, runs), lower = read(gap.z_above), read(gap.z_below)[0]
                share = (z - gap.z_above) / (gap.z_below - gap.z_above)
                filling = _between(upper.masks[gap.row_above], lower.masks[gap.row_below], share)
                body, label = int(body_of[runs[gap.row_above]]), upper.labels[gap.row_above]
                # Objects of two classes may overlap, but a label map's pixel has only one class.
                rivals = [
                    other
                    for other in labels
                    if other != body and (self._are_regions or labels[other] == label)
                ]
                sums.filled[body] += _fill(masks, body, filling, rivals)
                labels[body] = label
            masks = {body: mask for body, mask in masks.items() if mask.area}
            sums.add_slice(z, masks, above)
            final = Outlines(list(masks.values()), *np.zeros((3, 0)))
            self._spool.put((self._key, z, "bodies"), final, list(masks))
            above = masks
        on_edge = (sums.low[:, :2] == 0).any(1) | (sums.high[:, :2] == self._size[:2]).any(1)
        beyond = np.stack([sums.low[:, 2] - 1, sums.high[:, 2]]).clip(-1, self._size[2])
        on_edge |= ~self._is_present[beyond].all(0)
        return Bodies(sums, on_edge, self._spool, self._key, self._size[2])


def _between(upper: Bitmap, lower: Bitmap, share: float) -> Bitmap:
    """Interpolate an outline `share` of the way from one to another, by their signed distances."""
    box = box_around([upper, lower], margin=1)
    distance = ndimage.distance_transform_edt
    first, second = (
        distance(m) - distance(~m) for m in (on_canvas(upper, box), on_canvas(lower, box))
    )
    return Bitmap((1 - share) * first + share * second > 0, *box[:2]).trimmed()


def _fill(masks: dict[int, Bitmap], body: int, filling: Bitmap, rivals: Sequence[int]) -> bool:
    """Add an interpolated outline to a body's in a slice, unless the body has it already.

    A rival that covers it was drawn round both by mistake, and gives those pixels up.
    """
    own = [masks[body]] if body in masks else []
    if sum(mask.shared_area(filling) for mask in own) >= _MOST_COVERED * filling.area:
        return False
    for at, _, _ in overlaps([masks[rival] for rival in rivals], [filling]):
        mask = masks[rivals[at]]
        masks[rivals[at]] = Bitmap(
            mask.pixels & ~on_canvas(filling, mask.box), mask.x, mask.y
        ).trimmed()
    masks[body] = united([*own, filling])
    return True
