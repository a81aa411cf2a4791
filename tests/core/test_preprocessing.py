import numpy as np
import pytest
from PIL import Image

from maskwright.core.images.resampling import resample
from maskwright.core.memory import parse_size
from maskwright.core.preprocessing import Preprocessing

NOISE = np.random.default_rng(0).integers(0, 256, (90, 120, 3), dtype=np.uint8)


@pytest.mark.parametrize("size", [(13, 9), (80, 70)])
def test_a_window_is_resampled_as_if_the_whole_image_were_there(size):
    window = (30.5, 20.25, 90, 61)
    expected = np.asarray(Image.fromarray(NOISE).resize(size, Image.Resampling.BILINEAR, window))
    assert abs(resample(NOISE, size, window) - expected.astype(int)).max() <= 1
    deep = resample(NOISE.astype(np.uint16) * 257, size, window)
    assert deep.dtype == np.uint16
    assert abs(deep / 257 - expected).max() < 1.5


def test_undefined_pixels_do_not_reach_the_network():
    pixels = NOISE.astype(np.float32)
    pixels[0, 0] = np.nan, np.inf, -np.inf
    steps = Preprocessing(ranges={"float32": [[0], [255]]})
    assert np.isfinite(steps.standardised(steps.brightness(resample(pixels, (60, 45))))).all()


def test_sizes_are_read_as_people_write_them():
    assert [parse_size(t) for t in ("3GB", "1.5 gib", "500M")] == [3e9, 1.5 * 2**30, 5e8]
