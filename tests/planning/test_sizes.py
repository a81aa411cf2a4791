"""How the plan serves objects of many sizes, and when it chooses the accurate preset."""

import math
from dataclasses import replace

import numpy as np
import pytest
import tiny

from maskwright.core.options.train_options import TrainOptions
from maskwright.families.rcnn.ladder import LADDER
from maskwright.models.hub import DownloadError
from maskwright.planning.plan import Hardware
from maskwright.planning.planner import make_plan
from maskwright.planning.statistics.overlaps import LabelOverlaps
from maskwright.planning.statistics.profile import Profile
from maskwright.planning.statistics.symmetries import Symmetries
from maskwright.training.data.sampler import BatchSampler
from maskwright.training.run import measuring
from maskwright.training.run.split import new_split

PHOTOS = [(2048, 1536), (1024, 768), (1600, 1200)] * 10
MICROGRAPHS = [(256, 256), (320, 256), (520, 400)] * 10
LAPTOP = Hardware(False, 1)
SMALL_PHOTOS = [(512, 384), (384, 512), (500, 333)] * 10


def profile(image_sizes, shares):
    """Ten objects an image, whose sides are these shares of its width."""
    sizes, images = np.array(image_sizes), np.repeat(np.arange(len(image_sizes)), 10)
    sides = np.resize(np.geomspace(*shares, 10), len(images)) * sizes[images, 0]
    return Profile(
        task="masks",
        classes=["thing"],
        class_ids=[1],
        channels=3,
        ranges={"uint8": [[0], [255]]},
        image_sizes=sizes,
        empty_share=0,
        object_images=images,
        object_labels=np.zeros(len(images), np.int64),
        object_sides=np.c_[sides, sides],
        overlaps=dict.fromkeys(["masks", "boxes"], LabelOverlaps({}, np.zeros((1, 1), np.int64))),
        is_colour=True,
    )


def plan_of(data, **options):
    return make_plan(data, Hardware(False, 1), TrainOptions.of(options))[0]


def test_photographs_of_near_and_far_things_are_seen_at_two_sizes():
    plan = plan_of(profile(PHOTOS, (0.05, 0.4)), preset="fast")
    assert (plan.card.preprocessing.image_size, plan.card.architecture.image_levels) == (512, 2)
    assert plan.recipe.copy_paste > 0
    assert not plan.recipe.tries_sam


@pytest.mark.parametrize(("levels", "side"), [(1, 320), (2, 640), (3, 1280)])
def test_fewer_levels_drop_the_finest(levels, side):
    plan = plan_of(profile(PHOTOS, (0.05, 0.4)), preset="accurate", image_levels=levels)
    assert plan.card.preprocessing.image_size == side


def test_grey_images_get_no_copy_paste():
    assert not plan_of(replace(profile(PHOTOS, (0.05, 0.4)), is_colour=False)).recipe.copy_paste


def test_a_model_with_one_map_is_fine_tuned_at_the_scale_that_it_was_planned_at():
    data = profile(PHOTOS, (0.05, 0.4))
    first = plan_of(data, model="rfcn").card
    again = make_plan(data, Hardware(False, 1), TrainOptions(init="run"), first)[0].card
    assert (again.preprocessing, again.architecture) == (first.preprocessing, first.architecture)


def test_things_of_one_size_are_seen_once():
    plan = plan_of(profile(PHOTOS, (0.1, 0.15)), preset="fast")
    assert plan.card.preprocessing.image_size == 320
    assert not plan.card.architecture.image_pyramid


def by_class(data, sides):
    """The profile with ten classes, each of one width and height."""
    labels = np.arange(len(data.object_labels)) % 10
    overlaps = LabelOverlaps({}, np.zeros((10, 10), np.int64))
    return replace(
        data,
        classes=[*"abcdefghij"],
        class_ids=[*range(10)],
        object_labels=labels,
        object_sides=np.array(sides, float)[labels],
        overlaps=dict.fromkeys(data.overlaps, overlaps),
    )


@pytest.mark.parametrize(
    ("side", "largest", "levels"), [(1200, 200, 1), (800, 500, 2), (4000, 1200, 3)]
)
def test_classes_of_very_different_sizes_share_a_small_crop(side, largest, levels):
    sides = np.geomspace(12, largest, 10).repeat(2).reshape(-1, 2)
    plan = plan_of(by_class(profile([(side, side)] * 9, (1, 1)), sides), preset="fast")
    config = plan.card.architecture
    assert (config.image_levels, config.training_zoom) == (levels, (0.5 ** (levels - 1), 1))
    assert 0 < plan.recipe.crop <= 288


def test_every_shape_of_object_is_near_an_anchors():
    aspects = np.geomspace(1 / 40, 40, 10)
    sides = 100 * np.c_[aspects**-0.5, aspects**0.5]
    config = plan_of(by_class(profile(PHOTOS, (1, 1)), sides)).card.architecture
    assert abs(np.log(aspects[:, None] / config.rpn.anchor_ratios)).min(1).max() < math.log(3) / 2


def test_only_photographs_with_depth_are_stretched():
    photos = profile(PHOTOS, (0.05, 0.4))
    from_above = replace(photos, symmetries=Symmetries(vflip=True))
    others = from_above, replace(photos, is_colour=False), profile(PHOTOS, (0.1, 0.15))
    assert plan_of(photos).recipe.stretch > 1 == plan_of(photos, augment="flip").recipe.stretch
    assert [plan_of(each).recipe.stretch for each in others] == [1, 1, 1]


def test_stretching_keeps_an_images_area_and_stays_within_its_limit():
    data = tiny.dataset(size=(256, 256))
    plan = tiny.plan_for(data, backbone_weights="none", scale=1, augment="none")
    sampler = BatchSampler(data, replace(plan, recipe=replace(plan.recipe, stretch=1.4)))
    widths, heights = np.array([sampler.of_step(step)[0].scaled for step in range(200)]).T
    assert widths * heights == pytest.approx(256**2, rel=0.01)
    ratios = widths / heights
    assert [ratios.min(), ratios.max()] == pytest.approx([1 / 1.4, 1.4], rel=0.03)


def test_where_objects_need_every_pixel_a_larger_image_is_not_shrunk():
    plan = plan_of(profile(MICROGRAPHS, (0.03, 0.1)), preset="fast")
    assert plan.card.preprocessing.factor((1272, 603)) > 1
    assert not plan.recipe.copy_paste


@pytest.mark.parametrize("preset", ["fast", "accurate"])
def test_the_settings_of_a_plan_give_that_plan_again(preset):
    data = profile(PHOTOS, (0.05, 0.4))
    plan = plan_of(data, preset=preset)
    assert plan_of(data, **plan.settings.given()) == plan


@pytest.mark.parametrize(
    ("sizes", "shares", "options", "preset"),
    [
        (PHOTOS, (0.05, 0.4), {"minutes": 5}, "accurate"),
        (PHOTOS, (0.05, 0.4), {"minutes": 1}, "fast"),
        (PHOTOS, (0.05, 0.4), {"minutes": 5, "backbone_weights": "none"}, "fast"),
        ([(4000, 4000)] * 5, (0.002, 0.003), {"minutes": 5}, "fast"),
    ],
)
def test_accurate_is_chosen_where_the_budget_and_the_images_allow(sizes, shares, options, preset):
    plan = plan_of(profile(sizes, shares), **options)
    assert plan.card.preset == preset
    assert plan.recipe.tries_sam == (preset == "accurate")


@pytest.mark.parametrize("augment", ["full", "none"])
def test_training_zooms_over_every_size_that_prediction_looks_at(augment):
    data = tiny.dataset(size=(256, 256))
    plan = tiny.plan_for(data, backbone_weights="none", scale=1, image_levels=2, augment=augment)
    sampler = BatchSampler(data, plan)
    widths = [sampler.of_step(step)[0].scaled[0] for step in range(200)]
    reach = 1.25 if augment == "full" else 1
    assert math.isclose(min(widths), 128 / reach, rel_tol=0.05)
    assert math.isclose(max(widths), 256 * reach, rel_tol=0.05)


def size_of(data, hardware=LAPTOP, **options):
    config = make_plan(data, hardware, TrainOptions.of(options))[0].card.architecture
    return config.neck.width, config.mask_head.width, config.dinov2 and config.dinov2.width


def test_the_model_grows_with_the_budget_and_the_machine_and_a_gpu_gets_the_largest():
    photos = profile(PHOTOS, (0.05, 0.4))
    sizes = [size_of(photos, minutes=minutes) for minutes in (1, 5, 10, 20, 120)]
    assert sizes == [(64, 64, None), *(rung[2:5] for rung in LADDER)]
    assert size_of(photos, replace(LAPTOP, speed=2), minutes=5) == sizes[2]
    assert size_of(replace(photos, classes=[*"abcdefgh"]), minutes=5) == sizes[2]
    assert size_of(photos, Hardware(True, 1), steps=500) == sizes[-1]


@pytest.mark.parametrize(
    ("data", "options", "width"),
    [
        (profile(MICROGRAPHS, (0.02, 0.06)), {"minutes": 20}, None),
        (profile(PHOTOS * 8, (0.05, 0.4)), {"minutes": 3}, None),
        (profile(PHOTOS * 16, (0.05, 0.4)), {"minutes": 20}, 384),
        (replace(profile(PHOTOS, (0.05, 0.4)), channels=5), {"minutes": 5}, None),
    ],
    ids=["small objects", "no time", "no time for base", "five channels"],
)
def test_dinov2_is_added_only_as_far_as_it_can_help(data, options, width):
    assert size_of(data, **options)[2] == width


@pytest.mark.parametrize(
    ("sizes", "hardware", "options", "backbone"),
    [
        (SMALL_PHOTOS, LAPTOP, {"minutes": 60}, "resnet50"),
        (SMALL_PHOTOS, LAPTOP, {"minutes": 59}, "resnet18"),
        (SMALL_PHOTOS, replace(LAPTOP, reaches_larger_backbone=False), {"minutes": 60}, "resnet18"),
        (SMALL_PHOTOS, Hardware(True, 1), {"preset": "fast"}, "resnet18"),
        (
            SMALL_PHOTOS,
            LAPTOP,
            {"minutes": 60, "preset": "accurate", "backbone_weights": "own.pth"},
            "resnet18",
        ),
        (PHOTOS, LAPTOP, {"minutes": 60}, "resnet18"),
        (PHOTOS, Hardware(True, 1), {}, "resnet50"),
    ],
    ids=["an hour", "less", "offline", "fast", "own weights", "slow to predict", "gpu"],
)
def test_the_top_of_the_ladder_has_a_larger_backbone(sizes, hardware, options, backbone):
    plan, reasons = make_plan(profile(sizes, (0.05, 0.4)), hardware, TrainOptions.of(options))
    assert plan.card.architecture.backbone.name == plan.settings.backbone == backbone
    assert any("largest" in line for line in reasons) == (backbone == "resnet50")


def test_offline_a_long_run_keeps_the_usual_backbone(monkeypatch, caplog):
    def unreachable(name):
        raise DownloadError(f"The weights of {name} can't be downloaded.")

    monkeypatch.setattr(measuring, "imagenet_file", unreachable)
    offline = Hardware(True, 1, widest_dinov2=0, reaches_sam=False)
    split = new_split(tiny.dataset(), TrainOptions(augment="none", val_fraction=0), None)
    plan, _ = measuring.measured_plan(split, offline, split.options, None)
    assert plan.card.architecture.backbone.name == "resnet18"
    assert "resnet50 can't be downloaded. Training goes on with a smaller" in caplog.text


def test_without_dinov2_in_reach_a_detector_keeps_the_rest_of_accurate():
    offline = replace(LAPTOP, widest_dinov2=0)
    card = make_plan(profile(PHOTOS, (0.05, 0.4)), offline, TrainOptions(minutes=5))[0].card
    assert (card.preset, card.architecture.dinov2) == ("accurate", None)


def test_without_dinov2_base_in_reach_a_gpu_takes_the_small_one():
    assert size_of(profile(PHOTOS, (0.05, 0.4)), Hardware(True, 1, widest_dinov2=384))[2] == 384


def test_dinov2_is_never_shown_a_much_wider_field_than_in_training():
    card = plan_of(profile([(512, 512)] * 20, (0.22, 0.28)), minutes=5).card
    assert card.architecture.dinov2
    assert (card.preprocessing.image_size, card.tile) == (320, 512)


def test_on_a_gpu_a_network_of_ones_own_gets_no_other_weights():
    options = TrainOptions(backbone="resnet34")
    plan, _ = make_plan(profile(PHOTOS, (0.05, 0.4)), Hardware(True, 1), options)
    assert not plan.card.architecture.dinov2 and not plan.recipe.tries_sam
