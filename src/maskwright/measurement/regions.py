"""The connected components of a label map, found on run lengths so that a slide's fit in memory."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from maskwright.core.labels.instances import Instances
from maskwright.core.labels.masks import RunLengths
from maskwright.measurement.blocks import Raster

_STRIP_WIDTH = 512
Numbers = NDArray[np.int64]


def regions_of(label_map: Raster, classes: int, background: int) -> tuple[Instances, Numbers]:
    """Find a label map's 8-connected foreground regions, and each one's area by class.

    They come in the order of their first pixels, row by row, each labelled by its largest class.
    Background and void pixels belong to no region.
    """
    height, width = label_map.shape
    xs, tops, bottoms, labels = _runs(label_map, background)
    count, owners = connected_components(_adjacency(xs, tops, bottoms, height), directed=False)
    areas = np.zeros((count, classes), np.int64)
    np.add.at(areas, (owners, labels), bottoms - tops)

    boxes, masks, first_pixels = [], [], []
    by_owner = np.argsort(owners, kind="stable")
    for runs in np.split(by_owner, np.bincount(owners).cumsum())[:-1]:
        x, top, bottom = xs[runs], tops[runs], bottoms[runs]
        edges = np.column_stack([x * height + top, x * height + bottom]).ravel()
        masks.append(RunLengths(np.diff(edges, prepend=0, append=height * width), height, width))
        boxes.append((x[0], top.min(), x[-1] + 1, bottom.max()))
        first_pixels.append((top * width + x).min())
    order = np.argsort(first_pixels)
    return Instances(boxes, areas.argmax(1), masks=masks)[order], areas[order]


def _runs(label_map: Raster, background: int) -> list[Numbers]:
    """Run-length encode the foreground by column: each run's x, top, bottom and class."""
    height, width = label_map.shape
    parts = [np.zeros((4, 0), np.int64)]
    for left in range(0, width, _STRIP_WIDTH):
        strip = label_map[0:height, left : left + _STRIP_WIDTH]
        starts = np.ones(strip.shape, bool)
        np.not_equal(strip[1:], strip[:-1], out=starts[1:])
        tops, xs = np.divmod(np.flatnonzero(starts), strip.shape[1])
        by_column = np.argsort(xs, kind="stable")
        tops, xs = tops[by_column], xs[by_column]
        bottoms = np.roll(tops, -1)
        bottoms[bottoms == 0] = height
        labels = strip[tops, xs]
        wanted = (labels != background) & (labels >= 0)
        parts.append(np.stack([xs + left, tops, bottoms, labels])[:, wanted])
    return list(np.concatenate(parts, 1))


def _adjacency(xs: Numbers, tops: Numbers, bottoms: Numbers, height: int) -> coo_array:
    """Build the adjacency matrix of the vertical runs that touch, diagonals included."""
    stride = height + 1  # A gap, so that the foot of a column doesn't touch the head of the next.
    starts, ends = xs * stride + tops, xs * stride + bottoms
    firsts = np.searchsorted(ends, starts + stride)
    counts = np.searchsorted(starts, ends + stride, "right") - firsts
    mine = np.repeat(np.arange(len(xs)), counts)
    beside = np.arange(len(mine)) + np.repeat(firsts - (counts.cumsum() - counts), counts)
    above = np.flatnonzero(ends[:-1] == starts[1:])
    pairs = np.concatenate([mine, above]), np.concatenate([beside, above + 1])
    return coo_array((np.ones(len(pairs[0]), bool), pairs), shape=(len(xs), len(xs)))
