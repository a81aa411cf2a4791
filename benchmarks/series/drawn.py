"""Tracks and bodies on drawn scenes whose truth is known, with no model.

    python benchmarks/series/drawn.py

Prints, over five seeds: IDF1 and the F1 of divisions for colonies; the false divisions among
things that never divide; and the counts and volumes of ellipsoids that touch.
"""

import sys
from contextlib import closing
from pathlib import Path

import numpy as np
from scipy import ndimage

from maskwright.core.labels.masks import Bitmap
from maskwright.inference.volumes.bodies import Volume
from maskwright.inference.volumes.outlines import Outlines, OutlineSpool

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from oracles.drawn_films import colony, division_f1, idf1, tracked, traffic
from oracles.drawn_volumes import ellipsoids

SEEDS = range(100, 105)
COLONIES = {
    "crowded": {},
    "5% missed": {"missed": 0.05},
    "jumping a third of a radius": {"jitter": 3},
    "eight frames a cycle": {"cycle": 8, "frames": 24},
}
TRAFFIC = {
    "of one size": {},
    "of many sizes": {"radii": (6, 16)},
    "cut in two now and then": {"cut": 0.02},
    "wandering over each other": {"speed": 0, "jitter": 2},
}


def bodies_of(ids):
    """Join each slice's outlines, without their numbers, and return the label stack."""
    size = ids.shape[::-1]
    with closing(OutlineSpool()) as spool:
        volume = Volume(spool, 0, size, are_regions=False)
        for z, plane in enumerate(ids):
            windows = enumerate(ndimage.find_objects(plane), 1)
            masks = [Bitmap(plane[w] == n, w[1].start, w[0].start) for n, w in windows if w]
            ones = np.ones(len(masks))
            volume.add(z, Outlines(masks, np.zeros(len(masks), int), ones[:, None], ones))
        return np.stack([*volume.finish(1).planes(size[:2])])


def main():
    for name, kind in COLONIES.items():
        scores = []
        for seed in SEEDS:
            frames, truth, true_parents = colony(np.random.default_rng(seed), **kind)
            ids, parents = tracked(frames)
            scores.append([idf1(truth, ids), division_f1(truth, true_parents, ids, parents)])
        print("cells, {}: IDF1 {:.3f}, division F1 {:.3f}".format(name, *np.mean(scores, 0)))
    for name, kind in TRAFFIC.items():
        films = [tracked(traffic(np.random.default_rng(seed), **kind)) for seed in SEEDS]
        false, seen = np.sum([[len(p) // 2, sum(map(len, ids))] for ids, p in films], 0)
        print(f"discs, {name}: {false} false divisions in {seen:,} sightings")
    for depth in (2, 3, 4):
        counts, errors, clumps, misplaced = [], [], [], []
        for seed in SEEDS:
            rng = np.random.default_rng(seed)
            ids, volumes = ellipsoids(rng, 30, (120 // depth, 128, 128), depth)
            stack = bodies_of(ids)
            voxels = np.bincount(stack.ravel())
            own = [np.bincount(stack[ids == n]).argmax() for n in range(1, 31)]
            counts.append(int(stack.max()))
            clumps.append(ndimage.label(ids)[1])
            errors += abs(voxels[own] / volumes - 1).tolist()
            misplaced += abs(voxels[own] / np.bincount(ids.ravel())[1:] - 1).tolist()
        print(
            f"30 ellipsoids in {clumps} clumps, voxels {depth} deep: {counts} bodies; volumes off "
            f"the exact ones by {np.mean(errors):.1%}, at most {max(errors):.1%}; off the drawn "
            f"voxels by at most {max(misplaced):.1%}"
        )


if __name__ == "__main__":
    main()
