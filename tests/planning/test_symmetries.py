"""Which reflections suit a dataset is measured from its objects, whatever their classes' names."""

from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
from PIL import Image, ImageDraw

from maskwright import Instances, Sample
from maskwright.core.options.train_options import TrainOptions
from maskwright.core.preprocessing import Preprocessing
from maskwright.datasets import Dataset
from maskwright.planning.plan import Hardware
from maskwright.planning.planner import make_plan
from maskwright.planning.statistics.patches import sampled_patches
from maskwright.planning.statistics.profile import profile_of
from maskwright.planning.statistics.symmetries import Symmetries, symmetries_of
from maskwright.planning.statistics.upright import has_upright

HOOK = np.array([(-6, -9), (7, -9), (7, -5), (-2, -5), (-2, 9), (-6, 9)])
ANGLES = np.linspace(0, 2 * np.pi, 20, endpoint=False)
SHAPES = {
    "hook": HOOK,
    "mirrored hook": HOOK * [-1, 1],
    "tee": np.array([(-8, -8), (8, -8), (8, -4), (2, -4), (2, 9), (-2, 9), (-2, -4), (-8, -4)]),
    "disc": 7 * np.c_[np.cos(ANGLES), np.sin(ANGLES)],
    "pole": np.array([(-2, -9), (2, -9), (2, 9), (-2, 9)]),
}


def scenes(shapes, images=16, spin=0.1, label_map=False, is_placed=False):
    """Each shape once in every image, turned by up to `spin` radians. Its class is its position."""
    rng, samples = np.random.default_rng(0), []
    for _ in range(images):
        picture = Image.new("L", (48 * len(shapes), 48))
        places = range(len(shapes)) if is_placed else rng.permutation(len(shapes))
        for label, (shape, place) in enumerate(zip(shapes, places, strict=True), 1):
            angle = rng.uniform(-spin, spin)
            turn = [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
            centre = np.add((48 * place + 24, 24), rng.uniform(-4, 4, 2))
            corners = SHAPES[shape] @ turn * rng.uniform(0.9, 1.3) + centre
            ImageDraw.Draw(picture).polygon([*map(tuple, corners)], label)
        ids = np.asarray(picture)
        image = (150 * (ids > 0) + rng.integers(0, 40, ids.shape)).astype(np.uint8)
        objects = Instances.from_label_image(ids, {n + 1: n for n in range(len(shapes))})
        samples.append(Sample(image, label_map=ids) if label_map else Sample(image, objects))
    return Dataset.from_samples(samples, [f"c{n}" for n in range(len(shapes) + label_map)])


def measured(data, classes=None, upright=False):
    found = symmetries_of(sampled_patches(data), classes or data.classes, lambda: upright)
    return found.hflip, found.vflip, found.transpose, found.flipped_classes


@pytest.mark.parametrize(
    ("shapes", "options", "expected"),
    [
        (["disc", "disc"], {}, (True, True, True, [])),
        (["tee", "disc"], {"spin": np.pi, "images": 30}, (True, True, True, [])),
        (["pole", "disc"], {}, (True, True, False, [])),
        (["tee", "disc"], {}, (True, False, False, [])),
        (["hook", "disc"], {}, (False, False, False, [])),
        (["hook", "tee", "mirrored hook"], {}, (True, False, False, [2, 1, 0])),
        (["hook", "tee", "mirrored hook"], {"label_map": True}, (True, False, False, [0, 3, 2, 1])),
        (["disc", "disc"], {"is_placed": True}, (True, False, False, [1, 0])),
        (["disc"], {"images": 9}, (True, False, False, [])),
    ],
    ids=[
        "round",
        "any angle",
        "lengthwise",
        "upright",
        "one-sided",
        "handed",
        "map",
        "by place",
        "few",
    ],
)
def test_the_reflections_follow_the_objects(shapes, options, expected):
    assert measured(scenes(shapes, **options)) == expected


@pytest.mark.parametrize("has_discs", [True, False])
def test_a_background_that_all_slices_share_is_not_taken_for_a_one_sided_object(has_discs):
    rng, (y, x), slices = np.random.default_rng(0), np.mgrid[:192, :192], []
    for _ in range(16):
        ids = np.zeros((192, 192), np.uint8)
        for across, down in rng.uniform(30, 160, (4 * has_discs, 2)):
            ids[np.hypot(x - across, y - down) < 6] = 1
        corner = 200 * ((x + y < 60) & (x % 8 < 4))
        image = np.maximum(corner, 40 * ids) + rng.integers(0, 8, ids.shape)
        slices.append(Sample(image.astype(np.uint8), label_map=ids))
    found = measured(Dataset.from_samples(slices, ["tissue", "disc"]))
    assert found == (True, has_discs, has_discs, [])


def test_images_with_an_upright_are_not_turned_however_round_their_objects():
    assert measured(scenes(["disc", "disc"]), upright=True) == (True, False, False, [])


@pytest.mark.parametrize(
    ("shapes", "images", "classes", "hflip", "flipped"),
    [
        (["hook", "mirrored hook"], 1, ["LeftHand", "RightHand"], True, [1, 0]),
        (["hook", "mirrored hook"], 1, ["kidney_L", "kidney_R"], True, [1, 0]),
        (["disc", "tee"], 1, ["L", "R"], True, []),
        (["disc", "tee"], 16, ["left ventricle", "right ventricle"], False, []),
        (["disc", "tee"], 16, ["left lamp", "bumper"], False, []),
    ],
)
def test_names_are_a_hint_that_the_objects_can_overrule(shapes, images, classes, hflip, flipped):
    assert measured(scenes(shapes, images), classes)[::3] == (hflip, flipped)


def test_a_sided_class_without_a_partner_is_never_reflected_at_any_angle():
    data = scenes(["hook", "disc"], images=30, spin=np.pi)
    assert measured(data, ["left glove", "button"]) == (False, False, False, [])


@pytest.mark.parametrize(
    ("reflection", "move"),
    [("hflip", np.fliplr), ("vflip", np.flipud), ("transpose", lambda a: a.swapaxes(0, 1))],
)
def test_reflected_features_are_those_of_the_reflected_image(reflection, move):
    image = np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8)
    real, moved = (
        sampled_patches(Dataset.from_samples([Sample(each, Instances([[16, 16, 48, 48]]))]))
        for each in (image, move(image).copy())
    )
    np.testing.assert_allclose(real.reflected(reflection)[0], moved.reflected(None)[0], atol=1e-4)


def test_a_backbone_that_knows_only_mirror_images_finds_the_upright():
    def backbone(images):  # It sees which way the brightness falls.
        down, across = images.diff(dim=2)[..., 1:], images.diff(dim=3)[:, :, 1:]
        return [torch.cat([down.relu(), (-down).relu(), across.relu(), (-across).relu()], 1)]

    noise = np.random.default_rng(0).integers(0, 20, (12, 32, 32, 3), np.uint8)
    sky = noise + np.arange(0, 224, 7, np.uint8)[:, None, None]
    assert [has_upright(each, Preprocessing(), backbone) for each in (noise, sky)] == [False, True]


@pytest.mark.parametrize("label_map", [False, True])
def test_an_odd_number_of_reflections_swaps_the_classes(label_map):
    """In the tiny scenes, the red object is of the first class."""
    data, flipped = tiny.dataset(label_map=label_map), [0, 2, 1] if label_map else [1, 0]
    profile = replace(profile_of(data), symmetries=Symmetries(True, True, True, flipped))
    plan, _ = make_plan(
        profile, Hardware(False, 1), TrainOptions.of(tiny.QUICK | {"batch_size": 24})
    )
    plan, seen = replace(plan, recipe=replace(plan.recipe, jitter=False)), set()
    for view in tiny.share_for(data, plan).views:
        is_red = view.pixels[..., 0] > 0.5
        if label_map:
            [label] = np.unique(view.label_map[is_red]) - 1
        else:
            rows = [
                is_red[y0:y1, x0:x1].any() for x0, y0, x1, y1 in view.instances.boxes.astype(int)
            ]
            [label] = view.instances.labels[rows]
        is_reflected = np.linalg.det(view.corners[[0, 1], [1, 0]] - view.corners[0, 0]) < 0
        assert label == is_reflected
        seen.add(label)
    assert seen == {0, 1}
