"""Validation splits: every class, groups, earlier training, and parts of a few images."""

from dataclasses import replace

import numpy as np
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

from maskwright import Kind, MaskwrightError
from maskwright.datasets.splitting.held_out_parts import choose_parts, split_by_parts
from maskwright.datasets.splitting.names import group_names
from maskwright.metrics import make_scorer

from .test_dataset import dataset_of, hold_out


@pytest.mark.parametrize("seed", range(5))
def test_a_class_in_two_images_is_on_both_sides(seed):
    dataset = dataset_of([[0]] * 14 + [[0, 1], [0, 2], [3]] * 2)
    for side in hold_out(dataset, 0.1, seed):
        assert side.class_counts().all()


@given(st.lists(st.integers(0, 5), min_size=2, max_size=30), st.integers(0, 9))
def test_groups_stay_on_one_side_even_through_copies(numbers, seed):
    dataset = dataset_of([[0]] * len(numbers)).select([*range(len(numbers)), 0])
    groups = np.array([*numbers, 5], str)
    training, held = hold_out(dataset, 0.1, seed, groups=groups)
    is_held = np.isin(dataset.fingerprints, held.fingerprints)
    assert (is_held.sum(), len(training)) == (len(held), len(dataset) - len(held))
    assert not {*groups[is_held]} & {*groups[~is_held]}
    assert bool(len(held)) == bool({*numbers} - {numbers[0], 5})


def test_groups_are_named_by_folder_prefix_or_pattern():
    paths = ["lab/case7/m_1-top.png", "lab/case7/m_1-side.png", "lab/case12/plain.png"]
    dataset = replace(dataset_of([[0]] * 3), names=np.array(paths, object))
    assert group_names(dataset, "folder").tolist() == ["lab/case7", "lab/case7", "lab/case12"]
    assert group_names(dataset, "prefix").tolist() == ["m_1", "m_1", "plain"]
    assert group_names(dataset, r"case(\d+)").tolist() == ["7", "7", "12"]
    for rule, message in (("m_1", r"matches nothing in .*plain\.png"), ("(", "is none")):
        with pytest.raises(MaskwrightError, match=message):
            group_names(dataset, rule)


@pytest.mark.parametrize("seed", range(3))
def test_after_earlier_training_its_validation_images_serve_and_new_ones_are_learnt(seed):
    dataset, numbers = dataset_of([[0]] * 60), np.arange(60)
    earlier = {"seen": numbers < 50, "preferred": (numbers >= 50) & (numbers < 56)}
    assert [*hold_out(dataset, 0.1, seed, **earlier)[1].names] == [*dataset.names[50:56]]
    held = hold_out(dataset, 0.1, seed, seen=numbers < 54)[1]
    assert len(held) == 2
    assert {*held.names} < {*dataset.names[54:]}


def in_parts(**options):
    dataset = tiny.dataset(3, size=(200, 140), count=15, **options)
    parts = choose_parts(dataset, 0.2, np.ones(3, bool))
    return dataset, *split_by_parts(dataset, parts)


def test_parts_give_each_object_to_one_side_and_score_only_their_own():
    dataset, training, held = in_parts()
    sides = [{*map(tuple, d.boxes[d.kinds == Kind.NORMAL].tolist())} for d in (training, held)]
    assert [*map(len, sides)] == [36, 9]
    assert sides[0] | sides[1] == {*map(tuple, dataset.boxes.tolist())}
    assert held.class_counts().all()
    for knows, expected in ((dataset, 100), (training, 0)):  # the second has learnt by heart
        scorer = make_scorer("masks", dataset.classes)
        for sample, known in zip(held, knows, strict=True):
            scorer.add(sample, known.instances[known.instances.kinds == Kind.NORMAL])
        assert scorer.scores().overall["mask_ap"] == pytest.approx(expected)


def test_parts_give_each_pixel_to_one_side():
    dataset, training, held = in_parts(label_map=True)
    for whole, *sides in zip(dataset, training, held, strict=True):
        learnt, judged = (side.read_label_map() for side in sides)
        assert ((learnt >= 0) ^ (judged >= 0)).all()
        assert (np.maximum(learnt, judged) == whole.read_label_map()).all()
        assert (judged >= 0).mean() == pytest.approx(0.2)
    assert (training.class_counts() + held.class_counts() == dataset.class_counts()).all()
