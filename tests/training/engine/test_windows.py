import math
from dataclasses import replace

import numpy as np
import pytest
import tiny

from maskwright import Kind
from maskwright.datasets import Dataset
from maskwright.training.distributed.context import DistributedContext
from maskwright.training.engine.budget import Budget, TrainerState
from maskwright.training.engine.validation import Validation
from maskwright.training.engine.windows import portions_of, samples_of

OPTIONS = tiny.QUICK | {"image_size": None, "scale": 1.0, "crop": 64}


def small_tiles(data, **options):
    return replace(tiny.plan_for(data, **OPTIONS | options).card, tile=200, tile_overlap=30)


def test_windows_cover_a_large_image_once_and_show_its_objects_in_place():
    data = tiny.dataset(images=2, size=(530, 310), count=9)
    samples = list(samples_of(data, portions_of(data, small_tiles(data))))
    assert sum(np.prod(sample.size) for sample in samples) == 2 * 530 * 310
    area = 0
    for sample in samples:
        painted = np.zeros(sample.size[::-1], bool)
        for mask in sample.instances.masks:
            painted |= mask.bitmap().run_lengths(*painted.shape).to_array()
        assert (painted == (sample.read_image().max(2) > 100)).all()
        area += painted.sum()
    assert area == data.mask_areas().sum()
    kinds = np.concatenate([sample.instances.kinds for sample in samples])
    assert (kinds == Kind.NORMAL).sum() <= 18 < len(kinds), "an object on a seam isn't judged twice"


def test_windows_with_objects_and_without_take_turns():
    data = tiny.dataset(images=2, size=(800, 800), count=3)
    first = portions_of(data, small_tiles(data))[:6]
    shown = [(next(samples_of(data, [p])).instances.kinds == Kind.NORMAL).any() for p in first]
    assert shown == [True, False] * 3


def test_windows_on_a_label_map_match_their_pixels():
    data = tiny.dataset(images=1, label_map=True, size=(400, 300), count=9)
    samples = list(samples_of(data, portions_of(data, small_tiles(data))))
    assert len(samples) == 12
    for sample in samples:
        assert ((sample.read_label_map() > 0) == (sample.read_image().max(2) > 100)).all()


@pytest.mark.parametrize(
    ("size", "options"), [((280, 280), {}), ((900, 900), {"image_size": 900, "scale": None})]
)
def test_an_image_stays_whole_if_it_is_cheap_or_a_window_would_change_its_scale(size, options):
    data = tiny.dataset(images=2, size=size)
    card = small_tiles(data, crop=None, **options)
    assert [portion.window for portion in portions_of(data, card)] == [None, None]


def test_the_shortest_subset_holds_every_class():
    samples = [tiny.scene(n, classes=1) for n in range(40)] + [tiny.scene(1, count=2, classes=3)]
    data = Dataset.from_samples(samples, tiny.CLASSES)
    card = tiny.plan_for(data, **tiny.QUICK).card
    validation = Validation(
        data, card, Budget(1, math.inf), DistributedContext(tiny.CPU), 64**2 / 2
    )
    subset = validation.portions[: validation.images(TrainerState())]
    assert len(subset) == 2
    assert data.select([portion.image for portion in subset]).class_counts().all()
