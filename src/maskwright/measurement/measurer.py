"""From a prediction and its image's pixels to the columns of objects.csv or regions.csv."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskwright.core.images.pixel_size import PixelSize
from maskwright.core.labels.instances import Instances, masks_of
from maskwright.core.labels.keypoints import Skeleton
from maskwright.core.labels.masks import Bitmap, RunLengths
from maskwright.core.labels.tasks import background_of
from maskwright.measurement.blocks import Raster, TakenPixels, blocks_of, fits_whole
from maskwright.measurement.keypoints import keypoint_columns
from maskwright.measurement.regions import regions_of
from maskwright.measurement.shapes import LENGTHS, shape_of

Columns = dict[str, NDArray[Any]]
_SHAPE = (*LENGTHS, "eccentricity", "solidity")


@dataclass(frozen=True)
class Measurements:
    """The measurements of an image, as a table with a row for each object or region.

    Args:
        objects: each with the pixels that it owns, as run lengths, and their tight box.
        numbers: (N,) what pictures call them: their numbers in the image, or their tracks.
        columns: by name. NaN stands for a value that an object doesn't have.
    """

    objects: Instances
    numbers: NDArray[np.int64]
    columns: Columns
    pixel_size: PixelSize | None

    @property
    def centroids(self) -> NDArray[np.float64]:
        """The (N, 2) x and y of each object's centroid."""
        return np.column_stack([self.columns["centroid_x"], self.columns["centroid_y"]])


class Measurer:
    """Measures the objects or regions of one image. A slide's may come in batches, top first.

    Args:
        pixels: (height, width, channels), with the file's own values.
        least_area: in pixels. Smaller objects are left out.
        exclude_edges: leave out those with a pixel in the first or last row or column.
        skeleton: names the columns of the objects' keypoints. Default: their numbers.
    """

    def __init__(
        self,
        pixels: Raster,
        classes: Sequence[Any],
        pixel_size: PixelSize | None = None,
        least_area: float = 0,
        exclude_edges: bool = False,
        skeleton: Skeleton | None = None,
    ) -> None:
        self.pixels, self.classes, self.pixel_size = pixels, np.array(classes, object), pixel_size
        self.least_area, self.exclude_edges = least_area, exclude_edges
        self.height, self.width = pixels.shape[:2]
        self.skeleton, self._count = skeleton, 0
        self._taken_by_class: dict[int, TakenPixels] = defaultdict(TakenPixels)

    def objects(self, found: Instances) -> tuple[Instances, Measurements]:
        """Filter detections by area and edge contact, and return those kept with their table.

        Of two objects of one class, the higher score owns a shared pixel. Objects of different
        classes, such as a cell and its nucleus, are both measured whole.
        """
        owned, masks = found[:], list(masks_of(found))
        kept, overlaps = np.zeros(len(found), bool), np.zeros(len(found), np.int64)
        scores = np.full(len(found), np.nan) if found.scores is None else found.scores
        for taken in self._taken_by_class.values() if len(found) else ():
            taken.forget_above(found.boxes[:, 1].min() - 1024)
        for row in np.argsort(-scores, kind="stable").tolist():
            if (mask := masks[row]) is None:
                box = found.boxes[row]
                kept[row] = self._is_wanted(np.prod(box[2:] - box[:2]), box)
                continue
            whole = mask.bitmap().within(0, 0, self.width, self.height)
            taken = self._taken_by_class[int(found.labels[row])]
            own = taken.free_part(whole)
            masks[row], overlaps[row] = (
                own.run_lengths(self.height, self.width),
                whole.area - own.area,
            )
            if own.area:
                owned.boxes[row] = own.box
            if self._is_wanted(own.area, owned.boxes[row]):
                kept[row] = True
                taken.take(own)
        owned.masks = masks if found.masks is not None else None
        found, owned = found[kept], owned[kept]
        extra_areas = {} if found.masks is None else {"overlap_area": overlaps[kept]}
        return found, self._table(
            "object", owned, {"score": scores[kept]}, found.boxes, extra_areas
        )

    def regions(self, label_map: Raster) -> tuple[Raster, Measurements]:
        """Measure a label map's connected regions; return the unchanged map and their table."""
        background = background_of([str(name) for name in self.classes])
        regions, areas = regions_of(label_map, len(self.classes), background)
        kept = np.array(list(map(self._is_wanted, areas.sum(1), regions.boxes)), bool)
        by_class = {
            f"area_{name}": areas[kept, label]
            for label, name in enumerate(self.classes)
            if label != background
        }
        return label_map, self._table("region", regions[kept], {}, regions.boxes[kept], by_class)

    def _is_wanted(self, area: float, box: NDArray[Any]) -> bool:
        return area >= self.least_area and not (self.exclude_edges and self._touches_edge(box))

    def _touches_edge(self, box: NDArray[Any]) -> bool:
        return bool(min(*box[:2], self.width - box[2], self.height - box[3]) <= 0.5)

    def _table(
        self, noun: str, objects: Instances, scores: Columns, boxes: NDArray[Any], areas: Columns
    ) -> Measurements:
        """Measure each object, and gather the columns in the order that the CSV file has.

        `boxes` are those to report, and `areas` are further columns of areas in pixels.
        """
        measured = self.measured(objects)

        def gathered(names: Iterable[str]) -> Columns:
            return {name: measured.get(name, np.full(len(objects), np.nan)) for name in names}

        numbers = np.arange(len(objects)) + self._count + 1
        self._count += len(objects)
        columns = {
            noun: numbers,
            "class": self.classes[objects.labels],
            **scores,
            **dict(zip(("x0", "y0", "x1", "y1"), boxes.T.astype(float), strict=True)),
            **gathered(("area", "centroid_x", "centroid_y", *_SHAPE)),
            "touches_edge": np.array([self._touches_edge(box) for box in objects.boxes], bool),
            **gathered(f"mean_intensity_{n + 1}" for n in range(self.pixels.shape[2])),
            **areas,
        }
        if size := self.pixel_size:
            with_units = LENGTHS if size.is_square else (*LENGTHS, "eccentricity")
            columns[f"area_{size.unit}2"] = columns["area"] * size.area
            columns |= gathered(f"{name}_{size.unit}" for name in with_units)
            columns |= {f"{name}_{size.unit}2": area * size.area for name, area in areas.items()}
        if objects.keypoints is not None:
            columns |= keypoint_columns(objects, self.skeleton, size)
        return Measurements(objects, numbers, columns, size)

    def measured(self, objects: Instances) -> Columns:
        """Measure each object on the pixels, and return the columns in which any has a value."""
        rows: list[dict[str, float]] = [{}] * len(objects)
        # From left to right, so that a slide's tiles are decoded once.
        for row in np.argsort(objects.boxes[:, 0]).tolist():
            rows[row] = self._measure(masks_of(objects)[row], objects.boxes[row].tolist())
        names = dict.fromkeys(name for row in rows for name in row)
        return {name: np.array([row.get(name, np.nan) for row in rows]) for name in names}

    def _measure(self, mask: Any, box: list[float]) -> dict[str, float]:
        """Measure one object's area, centroid, shape and mean intensities.

        An object without a mask is measured by its box, and gets no shape columns.
        """
        x0, y0, x1, y1 = box
        row = {"area": 0.0, "centroid_x": (x0 + x1) / 2, "centroid_y": (y0 + y1) / 2}
        has_mask = isinstance(mask, RunLengths)
        count, sums = 0, np.zeros(2 + self.pixels.shape[2])
        for block in blocks_of(mask, box) if has_mask else self._box_pixels(box):
            count, sums = count + block.area, sums + self._sums(block)
            if has_mask and fits_whole(box):
                row |= shape_of(np.ascontiguousarray(block.pixels), self.pixel_size)
        x, y, *intensities = sums / (count or math.nan)
        if not has_mask:
            row["area"] = (x1 - x0) * (y1 - y0)
        elif count:
            row |= {"area": count, "centroid_x": x, "centroid_y": y}
        return row | {f"mean_intensity_{n}": mean for n, mean in enumerate(intensities, 1)}

    def _box_pixels(self, box: list[float]) -> list[Bitmap]:
        """Return a bitmap of the pixels whose centres lie in the box, or nothing if none do."""
        x0, y0, x1, y1 = np.round(box).clip(0, [self.width, self.height] * 2).astype(int).tolist()
        if x1 <= x0 or y1 <= y0:
            return []
        return [Bitmap(np.broadcast_to(True, (y1 - y0, x1 - x0)), x0, y0)]

    def _sums(self, block: Bitmap) -> NDArray[np.float64]:
        """Sum the x, the y and each channel's value over a bitmap's pixels."""
        x0, y0, x1, y1 = block.box
        x = block.pixels.sum(0) @ np.arange(x0 + 0.5, x1)
        y = block.pixels.sum(1) @ np.arange(y0 + 0.5, y1)
        values = self.pixels[block.region].sum((0, 1), np.float64, where=block.pixels[..., None])
        return np.array([x, y, *values])
