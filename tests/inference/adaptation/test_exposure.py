"""The choice of exposure from grey levels alone."""

from dataclasses import replace

import numpy as np
import pytest
import tiny
from inference.adaptation.discs import field
from scipy import ndimage

from maskwright.inference.brightness.exposure import Exposure
from maskwright.inference.brightness.levels import Levels, levels_of
from maskwright.inference.brightness.meter import ExposureMeter
from maskwright.models.appearance import Appearance

EIGHT_BITS = {"uint8": [[0], [255]]}


def trained_on(images, ranges=EIGHT_BITS, colours=()):
    card = tiny.plan_for(tiny.dataset(), **tiny.QUICK).card
    steps = replace(card.preprocessing, ranges=ranges)
    levels = [list(levels_of(np.atleast_3d(each), steps.range_of(each.dtype))) for each in images]
    rest = {"sides": [96, 96], "exemplars": [], "radii": [], "faults": {}}
    appearance = Appearance(levels=levels, colours=list(colours), **rest)
    return replace(card, preprocessing=steps, appearance=appearance)


def shown(card, pixels):
    """The brightness that the network gets."""
    pixels = np.atleast_3d(pixels)
    exposure, size = ExposureMeter(card, pixels).correction, pixels.shape[1::-1]
    if exposure is None:
        return card.preprocessing.brightness(pixels)
    return exposure.brightness(pixels, (0, 0, *size), size)[0]


@pytest.fixture(scope="module")
def dark_field():
    return trained_on([field(seed)[0] for seed in range(8)])


@pytest.mark.parametrize(
    "change",
    [
        lambda v: v,
        lambda v: 30_000 + (v - 30_000) / 8,
        lambda v: 29_500 + (v - 29_500) / 4,
        lambda v: 29_500 + (v - 29_500) * 1.5,
        lambda v: v / 16,
        lambda v: v - 25_000,
    ],
    ids=[
        "none",
        "a dimmer lamp",
        "a dimmer lamp over a lower offset",
        "a brighter one",
        "a lower gain",
        "another offset",
    ],
)
def test_a_camera_with_an_offset_is_read_alike(change):
    images = [30_000 + 4 * (field(seed)[0].astype(np.uint16) - 20) for seed in range(9)]
    card = trained_on(images[:8], {"uint16": [[30_000], [30_800]]})
    changed = change(images[8].astype(float)).round().astype(np.uint16)
    assert abs(shown(card, changed) - shown(card, images[8])).mean() < 0.05


def test_values_from_0_to_1_and_a_constant_channel_are_read_alike():
    images = [30_000 + 4 * field(seed)[0].astype(np.uint16) for seed in range(9)]
    images = [np.dstack([image, 0 * image]) for image in images]
    card = trained_on(images[:8], {"uint16": [[30_100, 0], [30_900, 1]]})
    assert not any(Levels(*row).is_blank for row in card.appearance.levels)
    as_floats = (images[8] / 65535).astype(np.float32)
    assert abs(shown(card, as_floats) - shown(card, images[8])).mean() < 0.02


def test_an_image_like_a_training_image_is_left_alone(dark_field):
    for seed, cells, gain in [(20, 1, 1), (21, 9, 1), (22, 4, 0.9), (23, 4, 1.1)]:
        pixels = (gain * field(seed, cells)[0]).astype(np.uint8)
        assert ExposureMeter(dark_field, pixels[..., None]).correction is None


def test_faint_debris_on_the_usual_ground_is_not_brightened_into_objects(dark_field):
    ids = field(20)[1]
    pixels = np.random.default_rng(0).normal(40, 3, ids.shape) + 20 * (ids > 0)
    assert ExposureMeter(dark_field, pixels.astype(np.uint8)[..., None]).correction is None


def test_a_bright_speck_does_not_darken_the_objects():
    card, pixels = trained_on([field(seed)[0] // 4 for seed in range(8)]), field(20)[0] // 4
    pixels[:5, :5] = 255
    assert ExposureMeter(card, pixels[..., None]).correction is None


def test_noise_limits_the_gain():
    card = trained_on([np.where(field(seed)[1], 200, 0).astype(np.uint8) for seed in range(4)])
    ids = field(20)[1]
    pixels = (np.random.default_rng(0).normal(0, 6, ids.shape) + 20 * (ids > 0)).clip(0)
    meter = ExposureMeter(card, pixels.astype(np.uint8)[..., None])
    assert meter.correction.is_held_back
    assert meter.levels.noise * meter.correction.gain == pytest.approx(0.04, abs=0.002)


def test_a_negative_is_told_from_a_dim_image():
    images = [(215 - 0.4 * field(seed)[0]).astype(np.uint8) for seed in range(9)]
    card = trained_on(images[:8])
    assert ExposureMeter(card, 255 - images[8][..., None]).is_negative
    assert not ExposureMeter(card, (images[8] * 0.28).astype(np.uint8)[..., None]).is_negative


def test_grey_takes_the_colours_of_training():
    colours = [[grey, grey / 2, 0] for grey in np.linspace(0, 1, 5)]
    card, pixels = trained_on([field(0)[0]], colours=colours), field(20)[0]
    np.testing.assert_allclose(
        shown(card, pixels), pixels[..., None] / 255 * [1, 0.5, 0], atol=1e-6
    )


@pytest.mark.parametrize("side", [64, 400])
def test_noise_of_any_kind_is_blank_and_one_small_object_is_not(side):
    rng, value_range = np.random.default_rng(0), np.array([[0], [255]], np.float32)
    normal = rng.normal(0, 1, (side, side))
    noises = [
        20 + 3 * normal,
        2 * normal,
        60 + 3 * normal - 80 * ((np.indices(normal.shape) / side - 0.5) ** 2).sum(0),
        rng.poisson(0.02, normal.shape),
        20 + 10 * ndimage.gaussian_filter(normal, 0.6),
        20 + 3 * normal + 200 * (rng.random(normal.shape) < 0.001),
    ]
    for noise in noises:
        pixels = np.clip(noise, 0, 255).round().astype(np.uint8)[..., None]
        assert levels_of(pixels, value_range).is_blank
    pixels = noises[0].astype(np.uint8)[..., None]
    pixels[30:42, 30:42] += 30
    assert not levels_of(pixels, value_range).is_blank


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 50, 3), (50, 1, 1), (3, 3, 3)])
def test_an_image_of_any_shape_has_levels(shape, dark_field):
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    assert np.isfinite(ExposureMeter(dark_field, pixels).levels).all()


def test_a_gain_removes_hot_pixels_and_keeps_a_small_bright_object():
    clean = np.full((40, 40, 1), 50, np.uint16)
    clean[20:22, 20] = 65535
    hot = clean.copy()
    hot[[0, 7, 39], [0, 30, 12]] = 65535
    exposure = Exposure((0.0,), (255.0,), 257)
    found, expected = (exposure.brightness(p, (0, 0, 40, 40), (40, 40))[0] for p in (hot, clean))
    np.testing.assert_array_equal(found, expected)
    assert (found > 1).sum() == 2
