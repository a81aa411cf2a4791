import json
import tomllib
from dataclasses import asdict

import numpy as np
import pytest
import tiny
import tomli_w

from maskwright import Instances, MaskwrightError, Sample
from maskwright.core.options.train_options import TrainOptions
from maskwright.datasets import Dataset
from maskwright.models.model_file import card_from


def boxes_of(sizes_and_sides):
    """A blank image of each size, with one square box of each side."""
    samples = [
        Sample(np.zeros((size, size), np.uint8), Instances([[5, 5, 5 + side, 5 + side]]))
        for size, side in sizes_and_sides
    ]
    return Dataset.from_samples(samples)


def test_the_model_follows_the_labels_and_the_preset_the_hardware():
    sets = tiny.dataset(), boxes_of([(64, 20)]), tiny.dataset(label_map=True)
    models = [tiny.plan_for(data).settings.model for data in sets]
    assert models == ["mask-rcnn", "faster-rcnn", "semantic-fpn"]
    on_gpu = tiny.plan_for(sets[0], accelerated=True).settings
    assert on_gpu.preset == "accurate"


def test_photographs_are_scaled_by_their_size_and_micrographs_by_one_factor():
    sizes = [600, 800, 1000, 1200, 1600, 2000]
    photographs = tiny.plan_for(boxes_of((size, size // 4) for size in sizes)).settings
    assert (photographs.image_size, photographs.scale, photographs.crop) == (320, None, 0)
    cells = tiny.plan_for(boxes_of((size, 10 + n % 2) for n, size in enumerate(sizes))).settings
    assert (cells.image_size, cells.scale, cells.crop) == (None, 1.6, 256)
    assert cells.anchor_sizes[0] == 16


def test_a_huge_image_is_enlarged_only_as_far_as_its_objects_need():
    cases = [(1000, 7), (2048, 7), (4000, 12), (4000, 5)]
    assert [tiny.plan_for(boxes_of([case])).settings.scale for case in cases] == [2, 1.5, 1, 2]


def test_the_last_stage_is_kept_for_long_objects():
    def max_stride(width, height):
        sample = Sample(np.zeros((320, 320), np.uint8), Instances([[0, 0, width, height]]))
        return tiny.plan_for(Dataset.from_samples([sample])).settings.max_stride

    assert (max_stride(100, 100), max_stride(50, 200)) == (16, 32)


def test_limits_make_room_for_the_most_crowded_image():
    crowded = tiny.dataset(1, size=(400, 400), count=400, side=(8, 14))
    architecture = tiny.plan_for(crowded).card.architecture
    assert architecture.rpn.proposals > architecture.box_head.detections >= 400


def test_nothing_is_frozen_without_pretrained_weights():
    plan = tiny.plan_for(tiny.dataset(), backbone_weights="none", freeze="backbone")
    assert (plan.recipe.freeze, plan.card.architecture.backbone.frozen_norm) == ("none", False)


def test_median_frequency_counts_only_the_images_that_have_a_class():
    labels = np.zeros((2, 8, 8), np.int16)
    labels[0, :4], labels[0, 7, :4] = 1, 2
    samples = [Sample(np.zeros((8, 8), np.uint8), label_map=each) for each in labels]
    plan = tiny.plan_for(Dataset.from_samples(samples, ["a", "b", "c"]), class_balance="median")
    assert plan.recipe.class_weights == pytest.approx([0.5 / (92 / 128), 1, 8])


@pytest.mark.parametrize(
    ("object_pixels", "empty_images", "options", "threshold"),
    [
        (9, 0, {}, 0.627),  # The weights multiply the odds by 8 ** 0.5, and its root is 1.68.
        (9, 0, {"class_balance": "median"}, 0.739),
        (9, 0, {"class_balance": "none"}, 0.5),
        (9, 0, {"preset": "paper"}, 0.5),
        (9, 40, {}, 0.627),  # Empty images don't count.
        (60, 0, {}, 0.5),
        (1, 0, {"class_balance": "median"}, 0.9),
    ],
)
def test_the_threshold_makes_up_for_the_weight_of_a_rare_class(
    object_pixels, empty_images, options, threshold
):
    labels = np.zeros((1 + empty_images, 9, 9), np.int16)
    labels.flat[:object_pixels] = 1
    samples = [Sample(np.zeros((9, 9), np.uint8), label_map=each) for each in labels]
    plan = tiny.plan_for(Dataset.from_samples(samples, ["tissue", "spot"]), **options)
    assert plan.card.min_score == pytest.approx(threshold, abs=0.006)


def test_the_threshold_is_the_same_if_each_image_shows_another_rare_class():
    labels = np.zeros((10, 9, 9), np.int16)
    labels[:, 0] = np.arange(1, 11)[:, None]
    samples = [Sample(np.zeros((9, 9), np.uint8), label_map=each) for each in labels]
    assert tiny.plan_for(Dataset.from_samples(samples, [*"abcdefghijk"])).card.min_score == 0.63


@pytest.mark.parametrize("model", ["mask-rcnn", "rfcn", "semantic-fpn", "segnet-basic", "segnet"])
def test_the_decided_settings_give_the_same_plan_again(model):
    data = tiny.dataset(size=(400, 300), label_map=model.startswith("se"))
    plan = tiny.plan_for(data, model=model)
    written = tomllib.loads(tomli_w.dumps(plan.settings.given()))
    assert tiny.plan_for(data, **written) == plan
    assert card_from(json.loads(json.dumps(asdict(plan.card)))) == plan.card


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "segnet"}, "--model mask-rcnn or faster-rcnn or rfcn"),
        ({"model": "rfcn", "neck": "fpn"}, "--neck doesn't apply to rfcn"),
        ({"model": "rfcn", "pooler": "align"}, "--pooler pool or deformable"),
        ({"anchor_sizes": [8, 16, 32, 64, 96, 128, 256]}, "a multiple of"),
        ({"backbone": "resnet18.a1_in1K"}, "Did you mean resnet18.a1_in1k"),
        ({"val": "other", "val_fraction": 0.1}, "give only one"),
        ({"modle": "rfcn"}, "did you mean model"),
        ({"steps": 0}, "--steps must be a whole number above 0"),
        ({"minutes": "5"}, "--minutes must be a number"),
        ({"scale": 1, "image_size": 64}, "give only one"),
        ({"memory_limit": "lots"}, "--memory-limit"),
    ],
)
def test_options_that_cannot_work_are_refused_by_name(options, message):
    with pytest.raises(MaskwrightError, match=message):
        tiny.plan_for(tiny.dataset(), **options)


def test_flags_replace_a_files_budget_and_scale():
    stored = TrainOptions(minutes=5, scale=2, lr=0.1)
    merged = TrainOptions(steps=3, image_size=64).over(stored)
    assert merged.given() == {"steps": 3, "image_size": 64, "lr": 0.1}


def test_a_heavy_network_from_scratch_gets_small_views():
    scenes, cells = tiny.dataset(label_map=True, size=(480, 480)), boxes_of([(640, 40)])
    vgg = {"model": "faster-rcnn", "backbone": "vgg16", "neck": "none"}
    scratch = {"backbone_weights": "none"}
    cases = [
        (scenes, {"model": "segnet-basic"}, 128),
        (scenes, {"model": "segnet"} | scratch, 128),
        (scenes, {"model": "segnet"}, 256),
        (scenes, {"model": "semantic-fpn"} | scratch, 256),
        (cells, vgg | scratch, 160),
        (cells, vgg, 256),
    ]
    for data, options, crop in cases:
        assert tiny.plan_for(data, **options).recipe.crop == crop, options
    poolers = [tiny.plan_for(cells, **options).settings.pooler for options in (vgg | scratch, vgg)]
    assert poolers == ["align", "pool"]
