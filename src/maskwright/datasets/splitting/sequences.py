"""Finding sequences: the planes of a stack, the windows of a slide, and the frames of a film.

Planes and windows are known by their origin. Numbered files are a film only if their content
says so: neighbours are more alike than files whose numbers lie further apart.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from maskwright.core.grouping import group_by
from maskwright.datasets.records.dataset import DatasetColumns
from maskwright.datasets.splitting.names import folder_and_stem, without_split_words
from maskwright.datasets.splitting.perceptual_hash import COPY_DISTANCE, Hashes, distances

Rows = NDArray[np.intp]
_NUMBER = re.compile(r"([0-9]+)")
_CHANCE, _CHANCE_DEVIATION = 0.5, 0.04
"""The distance between the hashes of unrelated pictures."""
_LEAST_CONTRAST, _CLEAR_CONTRAST = 0.03, 0.15
"""How much closer than distant frames the neighbours in a film must be; and are beyond doubt."""
_FEWEST_FOR_STATISTICS, _FARTHEST_LAG, _CUT_DISTANCE = 8, 30, 0.3
_LONGEST_GAP_SHARE, _LONGEST_GAP = 0.1, 50


@dataclass(frozen=True)
class ImageSequence:
    """Images that show one specimen or scene, in order.

    Attributes:
        rows: their positions in the dataset.
        places: (rows, 4) x0, y0, x1, y1. A window's is on its slide. Frame n lies from x = n to
            n + 1, and its copies share that place.
        gap: images with less than this between their places are near each other.
    """

    rows: Rows
    places: NDArray[np.int64]
    gap: int

    def near(self, flags: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """(rows,) whether each is one of the flagged images, or near one."""
        gap = self.gap
        if (self.places[:, 3] == 1).all():  # frames, of which there may be very many
            marked, starts = np.sort(self.places[flags, 0]), self.places[:, 0]
            before = np.searchsorted(marked, starts - gap)
            return np.searchsorted(marked, starts + gap, side="right") > before
        near = flags.copy()
        for place in self.places[flags]:
            between = np.maximum(self.places[:, :2] - place[2:], place[:2] - self.places[:, 2:])
            near |= (between < gap).all(1)
        return near


def find_sequences(dataset: DatasetColumns) -> list[ImageSequence]:
    """Find a dataset's stacks, slides and films. Each image is in at most one."""
    hashes = dataset.perceptual_hashes
    parts = defaultdict(list)
    numbered = defaultdict(list)
    columns = zip(dataset.names, dataset.sizes.tolist(), dataset.stated_origins, strict=True)
    for row, (name, size, origin) in enumerate(columns):
        if origin.window or origin.plane is not None:
            parts[origin.file, origin.plane is None].append(row)
            continue
        folder, stem = folder_and_stem(name)
        if len(pieces := _NUMBER.split(stem)) > 1:
            numbered[*pieces[::2], *size].append((tuple(map(int, pieces[1::2])), folder, row))

    sequences = []
    for (_, are_windows), rows in parts.items():
        origins = dataset.stated_origins[rows]
        if are_windows:
            windows = np.array([origin.window for origin in origins], np.int64)
            sequences.append(ImageSequence(np.array(rows), windows, 0))
        else:
            ranks = np.unique([origin.plane for origin in origins], return_inverse=True)[1]
            sequences.append(_frames(np.array(rows), ranks, hashes))
    labels = _label_summaries(dataset)
    for files in numbered.values():
        for series in _by_folder(files) if len(files) > 1 else ():
            sequences += _films(sorted(series), hashes, labels)
    return sequences


_File = tuple[tuple[int, ...], str, int]
"""The numbers in a file's name, its folder and its row."""


def _by_folder(files: list[_File]) -> Iterator[list[_File]]:
    """Divide numbered files into series: one across folders, unless the numbers repeat in them."""
    for name_of in (lambda folder: "", without_split_words, str):
        names = {folder: name_of(folder) for folder in {folder for _, folder, _ in files}}
        homes: dict[object, str] = {}
        if all(homes.setdefault((n, names[folder]), folder) == folder for n, folder, _ in files):
            break
    yield from group_by(files, lambda file: names[file[1]]).values()


def _films(
    files: list[_File], hashes: Hashes, labels: NDArray[np.float64]
) -> Iterator[ImageSequence]:
    """Yield the films among sorted files whose names differ only in their numbers."""
    rows = np.array([row for _, _, row in files])
    is_first = np.array([True, *(a[0] != b[0] for a, b in pairwise(files))])
    ranks, numbers = is_first.cumsum() - 1, sorted({file[0] for file in files})
    if len(numbers) < 2:
        return
    own, labels = hashes[rows[is_first]], labels[rows[is_first]]
    steps = _lagged(own, 1)
    # A still scene has no distant frames that look different, but its labels stay where they are.
    is_linked = (steps < COPY_DISTANCE) & (np.abs(np.diff(labels, axis=0)).max(1) < 0.01)
    for start, end in _shots(own, numbers):
        is_linked[start : end - 1] = True
    for start, end in _runs(is_linked):
        members = slice(*np.searchsorted(ranks, [start, end]))
        yield _frames(rows[members], ranks[members] - start, hashes)


def _shots(hashes: Hashes, numbers: list[tuple[int, ...]]) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each stretch of frames that is a film without a cut."""
    steps, (usual, far, deviation) = _lagged(hashes, 1), _distance_stats(hashes)
    # In a name such as well3_t12, the last number that varies counts the frames.
    counter = max(at for at, values in enumerate(zip(*numbers, strict=True)) if len({*values}) > 1)
    is_cut = np.array([a[:counter] != b[:counter] for a, b in pairwise(numbers)])
    if far - usual >= _CLEAR_CONTRAST:
        is_cut |= steps > max((usual + far) / 2, far - 2 * deviation)
    is_cut &= ~(steps < _CUT_DISTANCE)
    is_film = _is_film(hashes, [number[counter] for number in numbers])
    for start, end in _runs(~is_cut):
        # Still lifes of several kinds, numbered kind after kind, must not pass for films.
        if _FEWEST_FOR_STATISTICS <= end - start < len(hashes):
            if _is_film(hashes[start:end], [number[counter] for number in numbers[start:end]]):
                yield start, end
        elif is_film:
            yield start, end


def _is_film(hashes: Hashes, numbers: list[int]) -> bool:
    usual, far, deviation = _distance_stats(hashes)
    if len(hashes) < _FEWEST_FOR_STATISTICS:
        return far - usual >= _CLEAR_CONTRAST
    standard_error = deviation / math.sqrt(len(hashes) - 1)
    # Nobody numbers photographs in even strides. That is every nth frame of something.
    strides = np.diff(np.array(numbers, float))
    if (stride := np.median(strides)) > 1 and (strides == stride).mean() > 0.75:
        return far - usual > standard_error
    return far - usual > max(3 * standard_error, _LEAST_CONTRAST)


def _distance_stats(hashes: Hashes) -> tuple[float, float, float]:
    """Return the median hash distance of neighbours, and the median and deviation of far frames.

    The first is NaN if no neighbours were decoded.
    """
    lag = min(len(hashes) // 3, _FARTHEST_LAG)
    far = np.zeros(0)
    if len(hashes) >= _FEWEST_FOR_STATISTICS:
        far = np.concatenate([_lagged(hashes, lag + more) for more in (1, 2, lag)])
    if np.isnan(far).all():
        return _median(_lagged(hashes, 1)), _CHANCE, _CHANCE_DEVIATION
    return _median(_lagged(hashes, 1)), _median(far), float(np.nanstd(far))


def _frames(rows: Rows, ranks: Rows, hashes: Hashes) -> ImageSequence:
    """Build the sequence of a film's or a stack's frames, with the gap to leave in a split.

    The gap is as many frames as it takes for three quarters of the likeness to fade.
    """
    own = hashes[rows[np.unique(ranks, return_index=True)[1]]]
    gap, longest = 1, min(int(_LONGEST_GAP_SHARE * len(own)), _LONGEST_GAP)
    if longest > 1:
        usual, far, _ = _distance_stats(own)
        while gap < longest and not _median(_lagged(own, gap + 1)) >= (usual + 3 * far) / 4:
            gap += 1
    return ImageSequence(rows, np.outer(ranks, [1, 0, 1, 0]) + np.array([0, 0, 1, 1]), gap)


def _lagged(hashes: Hashes, lag: int) -> NDArray[np.float64]:
    """The distance from each frame to the one `lag` later; NaN where one has no hash."""
    has_hash = np.asarray(hashes.any(1))
    return np.where(
        has_hash[lag:] & has_hash[:-lag], distances(hashes[lag:], hashes[:-lag]), np.nan
    )


def _median(values: NDArray[np.float64]) -> float:
    known = np.sort(values[~np.isnan(values)])
    return float(known[len(known) // 2]) if len(known) else math.nan


def _runs(is_linked: NDArray[np.bool_]) -> Iterator[tuple[int, int]]:
    """The start and end of each run of two frames or more, given which are linked to the next."""
    edges = np.flatnonzero(np.diff(is_linked, prepend=False, append=False)).tolist()
    return ((start, end + 1) for start, end in zip(edges[::2], edges[1::2], strict=True))


def _label_summaries(dataset: DatasetColumns) -> NDArray[np.float64]:
    """(images, 5) the number of objects and their mean box, in fractions; NaN if there are none."""
    counts = np.diff(dataset.offsets)
    summaries, full = np.full((len(dataset), 5), np.nan), np.flatnonzero(counts)
    if len(full):
        sums = np.add.reduceat(dataset.boxes, dataset.offsets[full])
        means = sums / counts[full, None] / np.tile(dataset.sizes[full], 2)
        summaries[full] = np.column_stack([counts[full], means])
    return summaries
