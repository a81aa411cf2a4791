"""Drawn volumes whose bodies are known."""

import numpy as np


def ellipsoids(rng, count=30, shape=(40, 128, 128), depth=3.0, radii=(9, 18)):
    """Return a label volume of ellipsoids in voxels `depth` times as deep as wide, and their true
    volumes in voxels. Every second one is moved up to an earlier one until they touch."""
    ids, scale = np.zeros(shape, np.uint16), np.array([depth, 1, 1])
    extent, placed, volumes = np.array(shape) * scale, [], []
    while len(placed) < count:
        axes, centre = rng.uniform(*radii, 3), rng.uniform(0, extent)
        if len(placed) % 2:
            other, other_axes = placed[rng.integers(len(placed))]
            way = np.eye(3)[rng.integers(3)] if rng.random() < 0.5 else rng.normal(size=3)
            way /= np.linalg.norm(way)
            # The point of each at which the surface faces that way.
            centre = other + sum(a**2 * way / np.linalg.norm(a * way) for a in (other_axes, axes))
        low, high = (
            ((centre - axes) / scale).astype(int) - 1,
            ((centre + axes) / scale).astype(int) + 2,
        )
        if (low < 0).any() or (high > shape).any():
            continue
        window = tuple(map(slice, low, high))
        points = (np.moveaxis(np.mgrid[window], 0, -1) + 0.5) * scale
        inside = (((points - centre) / axes) ** 2).sum(-1) <= 1
        if not ids[window][inside].any():
            placed.append((centre, axes))
            ids[window][inside] = len(placed)
            volumes.append(4 / 3 * np.pi * axes.prod() / depth)
    return ids, np.array(volumes)
