"""The `track` verb: the columns of tracks.csv, for predictions that are held in memory."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskwright.api.prediction.given_labels import (
    class_names,
    holds_objects,
    numbered_objects,
    subject_of,
)
from maskwright.core.errors import MaskwrightError
from maskwright.core.images.pixel_size import PixelSize, parse_interval, parse_pixel_size
from maskwright.core.labels.instances import Instances, masks_of
from maskwright.core.labels.masks import image_shape_of
from maskwright.inference.tracking.detections import Detections
from maskwright.inference.tracking.paths import Moment, TrackPaths
from maskwright.inference.tracking.tracker import Tracked, Tracker
from maskwright.measurement.measurer import Measurements, Measurer

_NO_EDGE = 1 << 20
"""The side of the image that boxes are taken to lie in, if they don't know their own."""


class Tracks(dict[str, NDArray[Any]]):
    """The columns of tracks.csv, as arrays.

    Attributes:
        ids: for each frame, the track of each row that `measure` gives for it.
    """

    ids: list[NDArray[np.int64]]


def track(
    results: Iterable[Instances | NDArray[Any]],
    pixel_size: str | None = None,
    *,
    frame_interval: str | None = None,
    classes: Sequence[str] | None = None,
) -> Tracks:
    """Follow objects through a film's results, and return the columns of tracks.csv as arrays.

    `pandas.DataFrame` takes them as they are, and their `ids` has each frame's track numbers.

    Args:
        results: for each frame in order, what a model's `predict` returned, or labels of your own
            as `measure` takes them.
        pixel_size: as "0.25um" or "0.25x0.5um".
        frame_interval: the time from one frame to the next, as "30min".
        classes: names for the labels. Default: the model's, or else the labels' numbers.
    """
    if isinstance(results, Instances):
        raise MaskwrightError("Give a list of results, with one for each frame.")
    size = None if pixel_size is None else parse_pixel_size(pixel_size)
    step = math.nan if frame_interval is None else parse_interval(frame_interval)
    tracker, paths, ids = Tracker[Measurements](), TrackPaths(size), list[NDArray[np.int64]]()

    def record(frames: Iterable[Tracked[Measurements]]) -> None:
        for table, own, parents in frames:
            when = Moment(len(ids), len(ids), len(ids) * step)
            paths.add(when, own, parents, table.columns, table.centroids)
            ids.append(own)

    for number, found in enumerate(results):
        table = _measured(found, size, classes)
        record(tracker.add(Detections.of_table(table), number, table))
    record(tracker.finish())
    tracks = Tracks(paths.columns())
    tracks.ids = ids
    return tracks


def _measured(found: Any, size: PixelSize | None, classes: Sequence[str] | None) -> Measurements:
    """Measure one frame's objects or regions, without their image."""
    subject = subject_of(found)
    if isinstance(found, Instances):
        known = next(filter(None, map(image_shape_of, masks_of(found))), (_NO_EDGE, _NO_EDGE))
        shape = subject.size[::-1] if subject else known
    elif np.ndim(found) == 2 and np.asarray(found).dtype.kind in "biu":
        found = found.view(np.uint8) if getattr(found, "dtype", None) == np.bool_ else found
        shape = np.shape(found)
        found = numbered_objects(found)[0] if holds_objects(found, classes) else np.asarray(found)
    else:
        raise MaskwrightError(
            "Each result must be what a model's predict returned, or a height x width array of "
            "whole numbers. To track in images, use maskwright.predict(..., track=True)."
        )
    measurer = Measurer(np.empty((*shape, 0)), class_names(found, classes, subject), size)
    return (measurer.objects(found) if isinstance(found, Instances) else measurer.regions(found))[1]
