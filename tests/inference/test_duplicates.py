"""One object, one row: what is removed, what may overlap, and that every way in agrees."""

import time
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
import tiny
import torch

from maskwright.core.labels.instances import Instances, joined
from maskwright.core.labels.masks import Bitmap
from maskwright.core.labels.overlaps import Shapes, intersecting_pairs
from maskwright.inference.predictor import Predictor
from maskwright.inference.tasks.duplicates import DuplicateFilter, without_duplicates
from maskwright.models.architecture import Toolkit
from maskwright.models.registry import build_network

SIZE = (400, 400)
CELL, NUCLEUS = 0, 1


@pytest.fixture(scope="module")
def cards():
    with tiny.narrow():
        return {
            kind: tiny.plan_for(tiny.dataset(), model=model, **tiny.QUICK).card
            for kind, model in [("masks", "mask-rcnn"), ("boxes", "faster-rcnn")]
        }


def rectangles(rows, kind="masks", size=SIZE):
    """Rows of x0, y0, x1, y1 and class, best first."""
    boxes, labels = np.array(rows)[:, :4], np.array(rows)[:, 4]
    masks = [
        Bitmap(np.ones((y1 - y0, x1 - x0), bool), x0, y0).run_lengths(*size[::-1])
        for x0, y0, x1, y1 in boxes.tolist()
    ]
    scores = np.linspace(0.99, 0.1, len(rows))
    return Instances(boxes, labels, scores=scores, masks=masks if kind == "masks" else None)


def crowd(seed, count, kind="masks", size=SIZE):
    rng = np.random.default_rng(seed)
    corners = rng.integers(0, np.subtract(size, 50), (count, 2))
    rows = np.c_[corners, corners + rng.integers(5, 50, (count, 2)), rng.integers(0, 2, count)]
    return rectangles(rows, kind, size)


def kept_rows(found, card):
    return np.flatnonzero(np.isin(found.scores, without_duplicates(found, card, SIZE).scores))


@pytest.mark.parametrize("kind", ["masks", "boxes"])
@pytest.mark.parametrize(
    ("rows", "kept"),
    [
        pytest.param([(0, 0, 40, 40, 0), (1, 0, 40, 40, 1)], [0], id="one object, two classes"),
        pytest.param([(0, 0, 90, 9, 0), (0, 0, 30, 9, 0)], [0], id="a part of a surer object"),
        pytest.param([(0, 0, 30, 9, 0), (0, 0, 90, 9, 0)], [0], id="a surer part"),
        pytest.param([(0, 0, 40, 40, CELL), (9, 9, 29, 29, NUCLEUS)], [0, 1], id="a nucleus"),
        pytest.param([(9, 9, 29, 29, NUCLEUS), (0, 0, 40, 40, CELL)], [0, 1], id="its cell"),
        pytest.param([(0, 0, 40, 40, 0), (25, 0, 65, 40, 0)], [0, 1], id="neighbours"),
        pytest.param(
            [(0, 0, 20, 20, 0), (0, 0, 60, 20, 0), (40, 0, 60, 20, 0)],
            [0, 2],
            id="a removed object removes no other",
        ),
    ],
)
def test_a_model_that_knows_nothing_of_its_labels_follows_a_safe_rule(cards, kind, rows, kept):
    card = replace(cards[kind], overlaps=[])
    assert kept_rows(rectangles(rows, kind), card).tolist() == kept


def test_a_mask_that_lies_under_two_others_is_removed_and_such_a_box_stays(cards):
    rows = [(0, 0, 40, 40, 0), (42, 0, 82, 40, 0), (24, 0, 58, 40, 0)]
    assert kept_rows(rectangles(rows), cards["masks"]).tolist() == [0, 1]
    assert kept_rows(rectangles(rows, "boxes"), cards["boxes"]).tolist() == [0, 1, 2]


def test_masks_are_compared_and_not_their_boxes(cards):
    ring = np.pad(np.zeros((30, 30), bool), 5, constant_values=True)
    masks = [Bitmap(ring), Bitmap(np.ones((30, 30), bool), 5, 5)]
    assert len(kept_rows(Instances(masks=masks, scores=[0.9, 0.8]), cards["masks"])) == 2


def test_the_limits_on_the_card_overrule_the_safe_rule(cards):
    found = rectangles(
        [(0, 0, 40, 40, 0), (15, 0, 55, 40, 0), (0, 0, 9, 9, 0), (20, 20, 29, 29, 1)]
    )
    card = replace(cards["masks"], overlaps=[[0, 0, 0.7, 0.5], [1, 0, 0.5, 0.0]])
    assert kept_rows(found, card).tolist() == [0, 1]


def test_an_imported_model_keeps_what_its_toolkit_keeps(cards):
    imported = replace(cards["masks"].architecture, toolkit=Toolkit(name="detectron2"))
    card = replace(cards["masks"], architecture=imported)
    assert len(kept_rows(rectangles([(0, 0, 40, 40, 0), (0, 0, 40, 40, 1)]), card)) == 2


def test_overlaps_are_those_of_the_pixels():
    rng = np.random.default_rng(0)
    pixels = rng.random((12, 9, 7)) < rng.random((12, 1, 1))
    pixels[0], pixels[1] = True, False
    shapes = Shapes(Instances(masks=list(pixels)), (7, 9))
    for a, b in combinations(range(12), 2):
        shared, overlap = (pixels[a] & pixels[b]).sum(), shapes.overlap(a, b)
        assert overlap.area == shared
        assert overlap.iou == pytest.approx(shared / (pixels[a] | pixels[b]).sum())
        assert overlap.cover == pytest.approx(shared / max(pixels[[a, b]].sum((1, 2)).min(), 1))


@pytest.mark.parametrize("count", [1, 300, 2500])
def test_the_sweep_finds_every_pair_of_boxes_that_intersect(count):
    boxes = crowd(0, count, "boxes").boxes
    sides = np.minimum(boxes[:, None, 2:], boxes[:, 2:]) - np.maximum(
        boxes[:, None, :2], boxes[:, :2]
    )
    expected = np.argwhere(np.triu((sides > 0).all(2), 1))
    assert sorted(intersecting_pairs(boxes).tolist()) == expected.tolist()


@pytest.mark.parametrize("kind", ["masks", "boxes"])
def test_a_higher_threshold_only_filters(cards, kind):
    found = crowd(1, 400, kind)
    kept = without_duplicates(found, cards[kind], SIZE)
    assert 100 < len(kept) < 380
    for threshold in (0.3, 0.6, 0.9):
        alone = without_duplicates(found[found.scores >= threshold], cards[kind], SIZE)
        np.testing.assert_array_equal(alone.boxes, kept.boxes[kept.scores >= threshold])


@pytest.mark.parametrize("seed", range(3))
def test_a_slide_s_bands_add_up_to_the_whole_and_come_early(cards, seed):
    size = (200, 2000)
    found, bands = crowd(seed, 900, size=size), DuplicateFilter(cards["masks"], size)
    tops = found.boxes[:, 1] // 200 * 200
    parts = [bands.passed(found[tops == y], y + 200) for y in range(0, 2000, 200)]
    parts.append(bands.passed(found[:0]))
    whole = without_duplicates(found, cards["masks"], size)
    np.testing.assert_array_equal(joined(parts).scores, whole.scores)
    assert all(len(part) for part in parts[:-1])


def test_a_thousand_objects_on_a_huge_image_take_little_time(cards):
    size = (100_000, 100_000)
    found = rectangles(
        np.c_[crowd(0, 1000, "boxes", (900, 900)).boxes.astype(int), [0] * 1000], size=size
    )
    start = time.process_time()
    assert 300 < len(without_duplicates(found, cards["masks"], size)) < 1000
    assert time.process_time() - start < 1


@pytest.mark.parametrize("tile", [1024, 48], ids=["whole", "in tiles"])
def test_no_predicted_mask_lies_mostly_under_another_of_its_class(cards, tile):
    card = replace(cards["masks"], tile=tile, tile_overlap=16)
    network = build_network(card.architecture, len(card.classes))
    torch.nn.init.constant_(network.mask_head.logits.bias, 9)
    found = Predictor(card, network, tiny.CPU).run(tiny.scene(0).image, 0.06)
    pixels = [mask.to_array() for mask in found.masks]
    assert sum(mask.any() for mask in pixels) > 4
    for a, b in combinations(range(len(found)), 2):
        shared = (pixels[a] & pixels[b]).sum()
        assert shared <= 0.75 * (pixels[a] | pixels[b]).sum()
        if found.labels[a] == found.labels[b]:
            assert 2 * shared <= min(pixels[a].sum(), pixels[b].sum())


def test_a_ranking_keeps_duplicates_at_its_very_bottom(cards):
    found = rectangles([(0, 0, 40, 40, 0), (0, 0, 40, 30, 0), (0, 0, 38, 40, 1), (90, 0, 99, 9, 0)])
    ranked = without_duplicates(found, cards["masks"], SIZE, 0.05)
    assert ranked.boxes.tolist() == found.boxes[[0, 3, 1, 2]].tolist()
    assert 0.051 > ranked.scores[2] > ranked.scores[3] > 0.05
    assert len(without_duplicates(found, cards["masks"], SIZE, 0.06)) == 2
