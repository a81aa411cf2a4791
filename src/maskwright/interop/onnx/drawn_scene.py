"""A synthetic image to check an export on, when the user gives none."""

import numpy as np
from numpy.typing import NDArray

from maskwright.core.images.resampling import resample

_WIDTH, _HEIGHT, _SHAPES = 256, 300, 40


def drawn_scene(channels: int) -> NDArray[np.float32]:
    """Draw a fixed test image of shaded ellipses of many sizes, with values from 0 to 1.

    As in a photograph, there is texture at every scale: on a flat patch, places would tie and
    rounding would choose.
    """
    random = np.random.default_rng(0)

    def texture(cells: int) -> NDArray[np.float32]:
        coarse = random.uniform(-1, 1, (cells, cells, channels)).astype(np.float32)
        return resample(coarse, (_WIDTH, _HEIGHT))

    scene = 0.3 + 0.2 * texture(4)
    places = np.arange(_WIDTH) + 1j * np.arange(_HEIGHT)[:, None]
    for radius in np.geomspace(50, 4, _SHAPES):
        turn = np.exp(1j * random.uniform(0, np.pi))
        offsets = (places - random.choice(places.ravel())) * turn / radius
        depth = 1 - offsets.real**2 - (offsets.imag * random.uniform(1, 1.8)) ** 2
        inside = depth > 0
        scene[inside] = random.uniform(0.1, 1, channels) * (0.7 + 0.3 * depth[inside, None])
    return (scene + sum(0.04 * texture(cells) for cells in (16, 64, 256))).clip(0, 1)
