import numpy as np
import pytest

from maskwright.core.preprocessing import Preprocessing
from maskwright.inference.shrinking import network_input


@pytest.mark.parametrize("size", [(100, 75), (61, 47), (3, 1), (300, 200)])
@pytest.mark.parametrize("window", [(0, 0, 301, 227), (10.5, 0, 301, 200)])
def test_a_photograph_is_shrunk_as_in_training_to_within_a_level(size, window):
    pixels = np.random.default_rng(0).integers(0, 256, (227, 301, 3), np.uint8)[::-1]
    pixels.flags.writeable = False
    steps = Preprocessing(mean=[0.0] * 3, std=[1 / 255] * 3)
    off = abs(
        network_input(steps, pixels, size, window) - steps.network_input(pixels, size, window)
    )
    assert off.max() < 1.01
    assert off.mean() < 0.02
