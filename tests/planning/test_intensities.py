"""The range of values comes from all of a dataset's images."""

import numpy as np
import pytest
import tifffile

from maskwright import read_dataset
from maskwright.core.preprocessing import Preprocessing
from maskwright.planning.statistics.profile import profile_of

RAMP = np.linspace(0, 1, 64 * 64).reshape(64, 64)


def steps_for(images, folder):
    for name in ("images", "instances"):
        (folder / name).mkdir()
    for number, image in enumerate(images):
        tifffile.imwrite(folder / f"images/{number:02}.tif", image)
        tifffile.imwrite(folder / f"instances/{number:02}.tif", np.pad(np.ones((8, 8), "u1"), 28))
    return Preprocessing(ranges=profile_of(read_dataset(folder)).ranges)


def brightest(steps, image):
    return steps.brightness(image[..., None]).max()


def test_a_lone_image_of_another_type_is_neither_black_nor_white(tmp_path):
    images = [(RAMP * 255).astype(np.uint8)] * 40
    images[1], images[2] = (RAMP * 900).astype(np.uint16), (RAMP * 255).astype(np.float32)
    steps = steps_for(images, tmp_path)
    assert [brightest(steps, image) for image in images[:3]] == pytest.approx([1, 1, 1], abs=0.01)


def test_the_brightest_image_sets_the_range_for_all(tmp_path, caplog):
    images = [(RAMP * 1000).astype(np.uint16)] * 40
    images[1] = images[1] * 4
    steps = steps_for(images, tmp_path)
    assert [brightest(steps, image) for image in images[:2]] == pytest.approx([0.25, 1], abs=0.01)
    assert "Little can be learnt" not in caplog.text


@pytest.mark.parametrize("factor", [255, 1 / 255])
def test_an_image_on_another_scale_is_named_and_spoils_no_other(factor, tmp_path, caplog):
    images = [RAMP.astype(np.float32)] * 20
    images[0] = images[0] * factor
    assert brightest(steps_for(images, tmp_path), images[1]) == pytest.approx(1, abs=0.01)
    assert "00.tif run from" in caplog.text
