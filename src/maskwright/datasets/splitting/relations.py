"""`Relations`: which images of a dataset give one another away."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from maskwright.datasets.records.dataset import DatasetColumns
from maskwright.datasets.splitting.names import augmented_from
from maskwright.datasets.splitting.perceptual_hash import Pairs, near_copies
from maskwright.datasets.splitting.sequences import ImageSequence, find_sequences

Flags = NDArray[np.bool_]
Numbers = NDArray[np.intp]


@dataclass(frozen=True)
class Relations:
    """The copies and the sequences among a dataset's images, and the groups that they form.

    Attributes:
        copies: (images,) numbers from 0, equal for copies and near copies of one picture.
        sequences: the stacks, slides and films.
        groups: (images,) numbers from 0, equal for images that should stay on one side.
    """

    copies: Numbers
    sequences: list[ImageSequence]
    groups: Numbers

    @classmethod
    def of(cls, dataset: DatasetColumns, named: NDArray[np.str_] | None = None) -> Self:
        """Find the relations in a dataset. `named` has the user's own group for each image."""
        sequences = find_sequences(dataset)
        in_sequence = np.full(len(dataset), -1)
        for number, sequence in enumerate(sequences):
            in_sequence[sequence.rows] = number
        first, second = near_copies(dataset.perceptual_hashes, dataset.perceptual_hashes)
        # Within a film, near copies would chain every frame to the next. The gap sees to those.
        apart = (in_sequence[first] != in_sequence[second]) | (in_sequence[first] < 0)
        pictures = zip(dataset.fingerprints.tolist(), dataset.blank_planes(), strict=True)
        copies = [
            (first[apart], second[apart]),
            _links_by_key(None if is_blank else fingerprint for fingerprint, is_blank in pictures),
            _links_by_key(map(augmented_from, dataset.names)),
        ]
        others = [
            _links_by_key(None if number < 0 else number for number in in_sequence.tolist()),
            _links_by_key(() if named is None else named.tolist()),
        ]
        groups = _components(len(dataset), copies + others)
        # Numbered by content, so that renaming or reordering the files doesn't change the split.
        firsts = np.unique(groups[np.argsort(dataset.fingerprints)], return_index=True)[1]
        return cls(_components(len(dataset), copies), sequences, firsts.argsort().argsort()[groups])

    def grouped_with(self, flags: Flags) -> Flags:
        """(images,) whether each is in a group with a flagged image."""
        return np.isin(self.groups, self.groups[flags])

    def copies_of(self, flags: Flags) -> Flags:
        return np.isin(self.copies, self.copies[flags])

    def near(self, flags: Flags) -> Flags:
        """(images,) whether each is flagged, a copy of such an image, or within a gap of one."""
        near = self.copies_of(flags)
        for sequence in self.sequences:
            if (own := near[sequence.rows]).any() and not own.all():
                near[sequence.rows] = sequence.near(own)
        return self.copies_of(near)


def _links_by_key(keys: Iterable[Hashable]) -> Pairs:
    """Link each row to the first row with the same key. A key of None links nothing."""
    firsts: dict[Hashable, int] = {}
    links = [(row, firsts.setdefault(key, row)) for row, key in enumerate(keys) if key is not None]
    rows, others = np.array(links, np.intp).reshape(-1, 2).T
    return rows, others


def _components(count: int, links: list[Pairs]) -> Numbers:
    from scipy.sparse import coo_array, csgraph

    if not count:
        return np.zeros(0, np.intp)
    first, second = np.concatenate(links, axis=1)
    graph = coo_array((np.ones(len(first), bool), (first, second)), (count, count))
    return csgraph.connected_components(graph, directed=False)[1].astype(np.intp)
