"""Choosing a volume's odd bodies, and drawing each in three orthogonal cuts."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path

import numpy as np
from PIL import Image

from maskwright.core.images import ImageError, ImageReader
from maskwright.core.labels.instances import Instances
from maskwright.core.labels.masks import Bitmap
from maskwright.core.preprocessing import for_display
from maskwright.core.results.summaries import ThreeViews
from maskwright.inference.tracking.detections import Array
from maskwright.inference.volumes.bodies import Bodies
from maskwright.inference.volumes.outlines import on_canvas
from maskwright.report.drawing.overlay import draw_instances
from maskwright.report.pages.page import inline

_FEWEST_FOR_OUTLIERS, _MOST_DRAWN, _FENCE = 8, 24, 1.5
_SIDE, _LEAST_MARGIN = 200, 8


def chosen_bodies(volumes: Array, classes: Array, on_edge: Array) -> tuple[dict[int, str], int]:
    """Choose the bodies to draw, each with the reason, and count the outliers.

    An outlier's logarithm lies beyond the Tukey fences of its class. A body that the edge cuts can
    only be too large. The largest and the smallest are always drawn.
    """
    if not len(volumes):
        return {}, 0
    logs, names = np.log(volumes), set(classes)
    beyond, is_large = np.zeros(len(logs)), np.zeros(len(logs), bool)
    for own in (classes == name for name in names):
        whole = logs[own & ~on_edge]
        usual = whole if len(whole) >= _FEWEST_FOR_OUTLIERS else logs[own]
        if len(usual) >= _FEWEST_FOR_OUTLIERS:
            low, high = np.quantile(usual, (0.25, 0.75))
            distances = np.maximum((low - logs) * ~on_edge, logs - high)
            beyond[own] = distances[own] - _FENCE * max(high - low, 0.1)
            is_large[own] = logs[own] > high
    order = [at for at in np.argsort(-beyond, kind="stable").tolist() if beyond[at] > 0]
    reasons = {
        at: f"unusually {'large' if is_large[at] else 'small'}" for at in order[:_MOST_DRAWN]
    }
    reasons.setdefault(int(logs.argmax()), "the largest")
    reasons.setdefault(int(logs.argmin()), "the smallest")
    if len(names) > 1:
        reasons = {at: f"{classes[at]}, {reason}" for at, reason in reasons.items()}
    return reasons, len(order)


def three_views(
    bodies: Bodies,
    shown: Mapping[int, tuple[int, float, str]],
    files: Mapping[int, tuple[Path, int]],
    channels: Sequence[int] | None,
    size: tuple[int, int, int],
    stretch: Array,
) -> list[ThreeViews]:
    """Draw bodies in XY, XZ and ZY, reading the slices that they lie in once more.

    Args:
        shown: by each body's row, its number, its volume and the reason.
        files: each slice's file and plane.
        channels: those that the model read, of which the first three are shown.
        size, stretch: the volume's sides in voxels, and a voxel's in pixel widths.
    """
    cuts = {row: _Cuts(bodies, row, size, stretch) for row in shown}
    needed = sorted(files.keys() & {z for own in cuts.values() for z in own.slices})
    for z, pixels in _slices(needed, files, channels):
        masks = bodies.outlines_in(z)
        for row in (row for row in cuts if z in cuts[row].slices):
            cuts[row].add(z, pixels, masks.get(row))
    return [ThreeViews(*shown[row], own.drawn()) for row, own in cuts.items() if own.pixels]


def _slices(
    needed: list[int], files: Mapping[int, tuple[Path, int]], channels: Sequence[int] | None
) -> Iterator[tuple[int, Array]]:
    for path, own in groupby(needed, lambda z: files[z][0]):
        with suppress(ImageError), ImageReader(path, channels) as reader:  # It may be gone by now.
            for z in own:
                yield z, reader.read(plane=files[z][1])[..., :3]


class _Cuts:
    """Gathers the three planes through a voxel of one body, within a window around it."""

    def __init__(
        self, bodies: Bodies, row: int, size: tuple[int, int, int], stretch: Array
    ) -> None:
        low, high, centroid = (
            bodies.sums.low[row],
            bodies.sums.high[row],
            bodies.sums.centroids[row],
        )
        margin = np.ceil(max(((high - low) * stretch).max() / 4, _LEAST_MARGIN) / stretch)
        self._low = (low - margin).clip(0).astype(int)
        self._high = np.minimum(high + margin, size).astype(int)
        self._stretch, self.slices = stretch, range(self._low[2], self._high[2])
        # The centroid of a bent body may lie outside it.
        nearest = sorted(range(low[2], high[2]), key=lambda z: abs(z + 0.5 - centroid[2]))
        z, mask = next((z, own[row]) for z in nearest if row in (own := bodies.outlines_in(z)))
        points = np.argwhere(mask.pixels)[:, ::-1] + (mask.x, mask.y)
        x, y = points[np.linalg.norm(points + 0.5 - centroid[:2], axis=1).argmin()]
        self._through = np.array([x, y, z]) - self._low
        width, height, depth = self._high - self._low
        self._masks = [
            np.zeros(s, bool) for s in ((height, width), (depth, width), (height, depth))
        ]
        self.pixels: list[Array] = []

    def add(self, z: int, pixels: Array, mask: Bitmap | None) -> None:
        (x0, y0, _), (x1, y1, _) = self._low.tolist(), self._high.tolist()
        self.pixels = self.pixels or [
            np.full((*own.shape, pixels.shape[2]), pixels.min()) for own in self._masks
        ]
        windows = [(self.pixels, pixels[y0:y1, x0:x1])]
        windows += [(self._masks, on_canvas(mask, (x0, y0, x1, y1)))] if mask else []
        (x, y, middle), at = self._through, z - self._low[2]
        for (xy, xz, zy), window in windows:
            xz[at], zy[:, at] = window[y], window[:, x]
            if at == middle:
                xy[:] = window

    def drawn(self) -> list[str]:
        """Draw the cuts at one scale, in true proportions."""
        sides = (self._high - self._low) * self._stretch
        width, height, depth = np.ceil(sides * _SIDE / sides.max()).astype(int).tolist()
        pictures, sizes = [], ((width, height), (width, depth), (depth, height))
        for pixels, mask, size in zip(self.pixels, self._masks, sizes, strict=True):
            image, outline = (
                np.asarray(Image.fromarray(values).resize(size, Image.Resampling.NEAREST))
                for values in (for_display(pixels), mask)
            )
            one = Instances(masks=[outline] if outline.any() else [])
            pictures.append(inline(draw_instances(image, one, [""], frame_size=size)))
        return pictures
