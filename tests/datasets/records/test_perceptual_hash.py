"""Finding near copies among more pictures than can be compared pair by pair."""

import numpy as np

from maskwright.datasets.splitting.perceptual_hash import near_copies


def test_copies_are_found_among_many_and_nothing_else_is():
    rng = np.random.default_rng(0)
    known = rng.integers(0, 256, (6000, 32), np.uint8)
    queries = rng.integers(0, 256, (3000, 32), np.uint8)
    queries[:500] = known[1000:1500] ^ np.packbits(rng.random((500, 256)) < 0.06, axis=1)
    known[:20] = queries[-20:] = 0  # blank pictures, or ones that were not decoded
    rows, columns = near_copies(queries, known)
    assert {*zip(rows.tolist(), columns.tolist(), strict=True)} == {
        (row, row + 1000) for row in range(500)
    }
