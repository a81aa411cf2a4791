"""Recognising the brush strokes that ilastik exports, in which 0 means that nobody labelled it."""

import numpy as np

from maskwright.core.images import split_plane_name
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.paths import stem_of
from maskwright.datasets.files.sniffing import evenly_sampled
from maskwright.datasets.formats.masks.mask_images import Histogram, read_values

_MOST_CLASSES, _SAMPLED_FILES = 32, 4
_MOST_PAINTED, _FEW_DABS = 0.5, 0.1
"""Shares of all pixels."""
_LEAST_ELONGATION = 2.5


def are_strokes(files: list[Histogram], folder: Folder) -> bool:
    """Whether masks are ilastik's labels: named so or beside its project, and sparse.

    napari names a layer of objects "Labels" too, so the shapes or their tiny share must agree.
    """
    painted = [file for file in files if file.areas.keys() - {0}]
    values = {value for file in painted for value in file.areas} - {0}
    if len(values) < 2 or min(values) < 0 or max(values) > _MOST_CLASSES:
        return False
    is_named = all(stem_of(split_plane_name(f.path)[0]).endswith("_Labels") for f in painted)
    if not (is_named or folder.files(".ilp", anywhere=True)):
        return False
    total = sum(sum(file.areas.values()) for file in painted)
    share = 1 - sum(file.areas.get(0, 0) for file in painted) / total
    if share > _MOST_PAINTED:
        return False
    is_sparse = is_named and share < _FEW_DABS and all(file.is_8_bit for file in painted)
    sample = evenly_sampled(painted, _SAMPLED_FILES)
    return is_sparse or bool(np.median([_elongation(f.path) for f in sample]) > _LEAST_ELONGATION)


def _elongation(path: str) -> float:
    """The median, over a mask's regions, of their length over their width. A disc has about 1."""
    from scipy import ndimage

    regions, count = ndimage.label(read_values(path, "nonzero"), np.ones((3, 3)))
    depths = ndimage.distance_transform_edt(np.pad(regions, 1))[1:-1, 1:-1]
    widths = 2 * ndimage.maximum(depths, regions, np.arange(count) + 1) - 1
    return float(np.median(np.bincount(regions.ravel())[1:] / widths**2))
