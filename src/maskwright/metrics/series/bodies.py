"""Scores of a volume's bodies against a label stack."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from numpy.typing import NDArray

from maskwright.metrics.series.overlaps import shared_pixels


def score_bodies(slices: Iterable[tuple[NDArray[Any], NDArray[Any]]]) -> dict[str, float]:
    """Score bodies in percent, given each slice's true and found images of their numbers.

    A body is found if another overlaps it with an IoU above 0.5, which at most one can. Errors
    are signed, and above 0 where too much is found.
    """
    shared, true, found = Counter[tuple[int, int]](), Counter[int](), Counter[int]()
    for images in slices:
        shared.update(shared_pixels(*images))
    for (a, b), voxels in shared.items():
        true[a] += voxels
        found[b] += voxels
    del true[0], found[0]
    both = {(a, b): voxels for (a, b), voxels in shared.items() if a and b}
    hits = [(a, b) for (a, b), voxels in both.items() if 3 * voxels > true[a] + found[b]]
    shares = {
        "body_f1": (2 * len(hits), len(true) + len(found)),
        "body_precision": (len(hits), len(found)),
        "body_recall": (len(hits), len(true)),
        "voxel_iou": (sum(both.values()), shared.total()),
        "count_error": (len(found) - len(true), len(true)),
        "total_volume_error": (found.total() - true.total(), true.total()),
        "body_volume_error": (sum(abs(found[b] / true[a] - 1) for a, b in hits), len(hits)),
    }
    scores = {name: 100 * part / whole for name, (part, whole) in shares.items() if whole}
    return scores | {"true_bodies": len(true), "found_bodies": len(found)}
