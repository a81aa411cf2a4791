"""Made-up creatures whose keypoints are painted on them, each as a dot of its own colour."""

import numpy as np

from maskwright.core.labels.instances import Instances
from maskwright.core.labels.keypoints import Skeleton
from maskwright.core.labels.masks import Bitmap
from maskwright.core.labels.sample import Sample
from maskwright.datasets import Dataset

SIDED = Skeleton.from_names(["nose", "left_paw", "right_paw"], [(0, 1), (0, 2)])
UNSIDED = Skeleton.from_names(["nose", "paw1", "paw2"])
POSE = np.array([-11j, -8 + 7j, 8 + 7j])
"""From the middle, facing up. Seen from above, the left paw is then on the left."""
RADIUS, CELL = 18, 48


def creatures(seed, cells=(2, 2), count=2, degrees=180, masks=True):
    """Point n is a Gaussian dot in channel n. Each creature has a cell of the image to itself."""
    rng = np.random.default_rng(seed)
    xs, ys = np.meshgrid(*(np.arange(CELL * n) + 0.5 for n in cells))
    image, points, discs = np.zeros((*xs.shape, 3)), [], []
    for cell in rng.permutation(cells[0] * cells[1])[:count]:
        x, y = CELL * np.add(divmod(cell, cells[1]), 0.5) + rng.uniform(-4, 4, 2)
        turn = np.exp(1j * np.radians(rng.uniform(-degrees, degrees)))
        places = x + 1j * y + turn * (POSE + rng.normal(0, 1, 3) + 1j * rng.normal(0, 1, 3))
        image += 255 * np.exp(-(abs((xs + 1j * ys)[..., None] - places) ** 2) / 8)
        points.append(np.c_[places.real, places.imag])
        discs.append(Bitmap(np.hypot(xs - x, ys - y) < RADIUS).trimmed())
    boxes = [disc.box for disc in discs]
    objects = Instances(boxes, masks=discs if masks else None, keypoints=points)
    return Sample(image.round().astype(np.uint8), objects)


def dataset(images=4, skeleton=SIDED, **options):
    samples = [creatures(seed, **options) for seed in range(images)]
    return Dataset.from_samples(samples, ["creature"], skeleton=skeleton)


def dot_near(pixels, place, reach):
    """Find the channel and the centre of the dot within `reach` of a place on (H, W, 3) pixels."""
    xs, ys = np.meshgrid(*(np.arange(n) + 0.5 for n in pixels.shape[1::-1]))
    is_near = np.hypot(xs - place[0], ys - place[1]) < reach
    near = pixels[is_near]
    channel = np.ptp(near, axis=0).argmax()
    weights = (near[:, channel] - near[:, channel].min() - np.ptp(near[:, channel]) / 2).clip(0)
    return channel, weights @ np.c_[xs[is_near], ys[is_near]] / weights.sum()


def handedness(points):
    """The side of the line from the nose to the left paw that the right paw lies on."""
    (ax, ay), (bx, by) = points[1:, :2] - points[0, :2]
    return np.sign(ax * by - ay * bx)
