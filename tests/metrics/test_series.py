"""The scores of tracks and bodies, on cases that are small enough to work out."""

import numpy as np
import pytest

from maskwright.metrics.series.bodies import score_bodies
from maskwright.metrics.series.tracks import TrackScorer

TRUTH = [[1, 0, 4], [1, 0, 4], [2, 3, 4], [2, 3, 4]]
"""Ten objects and eight links, which cost 10 * 10 + 8 * 1.5 = 112 to make."""


@pytest.mark.parametrize(
    ("found", "parents", "cost", "f1"),
    [
        (TRUTH, {2: 1, 3: 1}, 0, 100),
        ([[1, 0, 4], [1, 0, 4], [1, 3, 4], [1, 3, 4]], {}, 1 + 1.5, 0),
        ([[1, 0, 4], [1, 0, 4], [1, 0, 4], [2, 3, 4]], {2: 1, 3: 1}, 10 + 2 * 1.5 + 3, 100),
        ([[1, 0, 4], [1, 0, 4], [1, 1, 4], [2, 3, 4]], {2: 1, 3: 1}, 5 + 4 * 1.5, 100),
        ([[1, 9, 4], [1, 0, 4], [2, 3, 5], [2, 3, 5]], {2: 1, 3: 1}, 1 + 1.5, 100),
        ([[1, 0, 4], [1, 0, 4], [1, 3, 5], [1, 3, 5]], {3: 4, 5: 4}, 1 + 1.5 + 1 + 1, 0),
    ],
    ids=["right", "no division", "a frame late", "merged", "broken", "the wrong mother"],
)
def test_tra_and_divisions(found, parents, cost, f1):
    scorer = TrackScorer()
    scorer.add(zip(np.array(TRUTH), np.array(found), strict=True), {2: 1, 3: 1}, parents)
    scores = scorer.scores()
    assert (scores["tra"], scores["division_f1"]) == pytest.approx((100 * (1 - cost / 112), f1))


def test_bodies():
    truth = np.array([[1, 1, 0, 2, 0], [1, 1, 0, 2, 0]])
    found = np.array([[7, 7, 0, 8, 9], [7, 0, 0, 0, 0]])
    assert score_bodies(zip(truth, found, strict=True)) == pytest.approx(
        {"body_f1": 40, "body_precision": 100 / 3, "body_recall": 50, "voxel_iou": 400 / 7}
        | {"count_error": 50, "total_volume_error": -100 / 6, "body_volume_error": 25}
        | {"true_bodies": 2, "found_bodies": 3}
    )
