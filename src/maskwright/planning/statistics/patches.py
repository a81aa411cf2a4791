"""A sample of the labelled objects, each described with its surroundings by HOG features.

A histogram of oriented gradients needs no weights, and its reflections cost nothing: they only
reorder its cells and bins.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from maskwright.core.errors import MaskwrightError
from maskwright.core.images.resampling import resample
from maskwright.core.labels.instances import Kind
from maskwright.core.labels.sample import Sample
from maskwright.core.preprocessing import for_display
from maskwright.datasets import Dataset
from maskwright.planning.statistics.presence import has_objects

Reflection = Literal["hflip", "vflip", "transpose"]
_Boxes = tuple[NDArray[Any], NDArray[np.int64]]
"""(N, 4) boxes, and their classes."""

_SIDE, _CELLS, _BINS = 64, 8, 8
_MOST_PATCHES, _MOST_IMAGES, _MOST_PIXELS = 1200, 128, 100_000_000
_IMAGES_FOR_A_CLASS, _FEWEST_IMAGES = 48, 8
_REGIONS_SIDE, _SMALLEST_REGION = 256, 4
"""A label map's regions are looked for at about this size, and must be so many cells across."""
_THUMBNAILS, _THUMBNAIL_SIDE = 12, 128


@dataclass(frozen=True)
class Patches:
    """A sample of a dataset's objects, with the HOG features and the place of each."""

    labels: NDArray[np.int64]
    groups: NDArray[np.int64]
    """Each one's image; or, if the images are few, itself. Groups count as independent."""
    histograms: NDArray[np.float32]
    """(N, rows, columns, bins), each of length 1."""
    places: NDArray[Any]
    """(N, 2): x and y from the middle of the image's objects, in the image's longer sides."""
    thumbnails: list[NDArray[Any]]
    """The middle squares of a few of the images, in their own pixel type."""

    def reflected(self, reflection: Reflection | None) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the flattened HOG features and the places that the objects have in reflected
        images."""
        cells, places, bins = self.histograms, self.places, np.arange(_BINS)
        if reflection == "hflip":
            cells, places = cells[:, :, ::-1][..., -bins], places * [-1, 1]
        elif reflection == "vflip":
            cells, places = cells[:, ::-1][..., -bins], places * [1, -1]
        elif reflection == "transpose":
            cells, places = cells.swapaxes(1, 2)[..., _BINS // 2 - bins], places[:, ::-1]
        return cells.reshape(len(cells), _CELLS**2 * _BINS), places.astype(np.float32)


def sampled_patches(dataset: Dataset) -> Patches:
    """Sample up to about 1,200 objects or label-map regions from all classes, and compute their HOG
    features."""
    rng, indices = np.random.default_rng(0), [*_chosen_images(dataset)]
    rows, thumbnails = list[tuple[Any, ...]](), list[NDArray[Any]]()
    for index in indices:
        with contextlib.suppress(MaskwrightError):  # the loader names it when its turn comes
            sample = dataset[index]
            boxes, labels = _BOXES[dataset.spec.targets](sample)
            pixels = sample.read_image()
            if len(thumbnails) < _THUMBNAILS:
                thumbnails.append(_thumbnail(pixels))
            grey = Image.fromarray(for_display(pixels)).convert("L")
            centres = (boxes[:, :2] + boxes[:, 2:]) / 2
            middle = centres.mean(0) if len(boxes) > 1 else np.divide(sample.size, 2)
            places = (centres - middle) / max(sample.size)
            for row in _by_turns(labels, rng)[: _MOST_PATCHES // len(indices)]:
                rows.append((labels[row], index, _histogram(grey, boxes[row]), places[row]))
    labels, images, histograms, places = (np.array([row[n] for row in rows]) for n in range(4))
    groups = images if len(np.unique(images)) >= _FEWEST_IMAGES else np.arange(len(rows))
    histograms = histograms.reshape(-1, _CELLS, _CELLS, _BINS)
    return Patches(labels, groups, histograms, places.reshape(-1, 2), thumbnails)


def _chosen_images(dataset: Dataset) -> Iterator[int]:
    """Yield the images to sample from: in a fixed random order, each time one of the least seen
    class."""
    presence, order = dataset.class_presence(), np.random.default_rng(0).permutation(len(dataset))
    waiting = order[has_objects(dataset)[order]]
    seen, pixels = np.zeros(presence.shape[1], np.int64), 0
    for _ in range(_MOST_IMAGES):
        wanted = np.flatnonzero(presence[waiting].any(0) & (seen < _IMAGES_FOR_A_CLASS))
        if not len(wanted) or pixels > _MOST_PIXELS:
            return
        index = int(waiting[presence[waiting, wanted[seen[wanted].argmin()]].argmax()])
        waiting, seen = waiting[waiting != index], seen + presence[index]
        pixels += int(dataset.sizes[index].prod())
        yield index


def _object_boxes(sample: Sample) -> _Boxes:
    assert sample.instances is not None
    learnt = sample.instances[sample.instances.kinds == Kind.NORMAL]
    return learnt.boxes, learnt.labels


def _region_boxes(sample: Sample) -> _Boxes:
    """The box and class of each connected region of a label map, except for tiny ones.

    A region that reaches all four edges is left out too. It is the background, and its patch would
    be the whole scene, which the slices of a stack or the frames of a film all share.
    """
    step = max(max(sample.size) // _REGIONS_SIDE, 1)
    classes = sample.read_label_map()[step // 2 :: step, step // 2 :: step]
    found = [
        (columns.start, rows.start, columns.stop, rows.stop, label)
        for label in np.unique(classes[classes >= 0])
        for rows, columns in ndimage.find_objects(ndimage.label(classes == label)[0])
        if min(shape := classes[rows, columns].shape) >= _SMALLEST_REGION and shape != classes.shape
    ]
    table = np.array(found, np.int64).reshape(-1, 5)
    return table[:, :4] * step, table[:, 4]


_BOXES = {"instances": _object_boxes, "label_map": _region_boxes}


def _by_turns(labels: NDArray[np.int64], rng: np.random.Generator) -> NDArray[np.intp]:
    """Shuffle the rows so that the classes take turns."""
    shuffled = rng.permutation(len(labels))
    rows = shuffled[labels[shuffled].argsort(kind="stable")]
    turns = np.arange(len(rows)) - np.searchsorted(labels[rows], labels[rows])
    return rows[np.lexsort((rng.random(len(rows)), turns))]


def _histogram(grey: Image.Image, box: NDArray[Any]) -> NDArray[np.float32]:
    """The HOG features of a square around a box, of about twice its size."""
    sides = box[2:] - box[:2]
    reach = max(np.sqrt(sides.prod()), 0.6 * sides.max(), 2)
    centre = (box[:2] + box[2:]) / 2
    left, top = np.rint(centre - reach).astype(int).tolist()
    right, bottom = np.rint(centre + reach).astype(int).tolist()
    patch = grey.crop((left, top, right, bottom)).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
    down, across = np.gradient(np.asarray(patch, np.float32))

    def is_inside(start: int, end: int, length: int) -> NDArray[np.bool_]:
        """Whether each place along one side of the patch lies well inside the image."""
        places = start + (np.arange(_SIDE) + 0.5) * (end - start) / _SIDE
        return np.minimum(places, length - places) > 2.5 * max((end - start) / _SIDE, 1)

    inside = np.outer(is_inside(top, bottom, grey.height), is_inside(left, right, grey.width))
    # The doubled angle ignores which side of an edge is brighter, which the lighting decides.
    squared = across**2 + down**2 + 1e-6
    doubled = np.stack([across**2 - down**2, 2 * across * down], 2) / squared[..., None]
    angles = np.arange(_BINS, dtype=np.float32) * 2 * np.pi / _BINS
    votes = (doubled @ np.stack([np.cos(angles), np.sin(angles)])).clip(0) ** 2
    votes *= (np.sqrt(squared) * inside)[..., None]
    cells = votes.reshape(_CELLS, _SIDE // _CELLS, _CELLS, -1, _BINS).sum(1).sum(2)
    cells = np.sqrt(ndimage.gaussian_filter(cells, (0.6, 0.6, 0)))
    return cells / (np.linalg.norm(cells) + np.float32(1e-6))


def _thumbnail(pixels: NDArray[Any]) -> NDArray[Any]:
    height, width = pixels.shape[:2]
    side = min(height, width)
    window = (width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2
    return resample(pixels, (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), window)
