"""Counts are never cut by the limits on proposals and detections.

The two stages' heads are replaced by ones that know where the objects are, so the true count is
the oracle; all selection, suppression and growth is the real code.
"""

from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
from scipy.spatial import KDTree

from maskwright.core.images import Origin
from maskwright.families.rcnn.config import ImagePyramidConfig
from maskwright.families.rcnn.export import limits_of
from maskwright.inference.adaptation.adapter import Adapter
from maskwright.inference.adjustment import Response
from maskwright.inference.predictor import Predictor
from maskwright.models import boxes
from maskwright.models.registry import build_network

PITCH, SIDE, COLUMNS = 20, 16, 32
BLANK = np.zeros((PITCH * COLUMNS,) * 2 + (3,), np.uint8)


def knowing(count, image_pyramid=None, **box_head):
    """A detector that was planned for two objects an image, and sees `count` in any image. The
    clearer an object, the better all its anchors score: so a few objects take many proposals."""
    card = tiny.plan_for(tiny.dataset(classes=1), model="faster-rcnn", **tiny.QUICK).card
    built = replace(card.architecture, box_head=replace(card.architecture.box_head, **box_head))
    built = replace(built, image_pyramid=image_pyramid)
    steps = replace(card.preprocessing, image_size=len(BLANK))
    card, network = replace(card, architecture=built, preprocessing=steps), build_network(built, 1)
    rng = np.random.default_rng(count)
    cells = rng.permutation(COLUMNS**2)[:count]
    centres = (np.column_stack(np.divmod(cells, COLUMNS)) + 0.5) * PITCH
    objects = torch.tensor(np.hstack([centres - SIDE / 2, centres + SIDE / 2])).float()
    clarity, tree = torch.tensor(rng.uniform(1, 3, count)).float(), KDTree(centres)

    def nearest(regions):
        rows = torch.tensor(tree.query((regions[:, :2] + regions[:, 2:]) / 2)[1])
        return rows, boxes.iou(regions, objects[rows])

    def score(levels):
        anchors = network.rpn.prepare(levels)[1]
        rows, overlap = nearest(anchors.boxes(torch.arange(anchors.count)))
        logits = (overlap + clarity[rows] * (overlap > 0.5)).tensor_split(anchors.starts[1:])
        return [(level[None], torch.zeros(1, len(level), 4)) for level in logits]

    def box_head(_, rois):
        rows, overlap = nearest(rois[:, 1:])
        logits = torch.stack([0 * overlap, torch.where(overlap > 0.5, 3 + overlap, -9)], 1)
        return logits, boxes.encode(objects[rows], rois[:, 1:], built.box_head.box_weights)[:, None]

    network.forward_features = lambda images: [
        images[:, :1, ::s, ::s] for s in network.neck.strides
    ]
    network.rpn.score, network.roi_heads.head.forward = score, box_head
    return card, network


@pytest.mark.parametrize("count", [1, 2, 9, 23, 40, 49, 55, 99, 100, 101, 170, 210, 401, 777, 1000])
def test_counts_from_1_to_1000_are_never_cut(count, caplog):
    assert len(Predictor(*knowing(count), tiny.CPU).run(BLANK)) == count
    assert not caplog.records


@pytest.mark.parametrize("count", [49, 101, 401, 1000])
def test_nor_by_an_image_pyramid_that_spares_itself_readings(count, caplog):
    found = Predictor(*knowing(count, ImagePyramidConfig(levels=1)), tiny.CPU).run(BLANK)
    assert len(found) == count
    assert not caplog.records


@pytest.mark.parametrize("min_score", [0.05, 0.3, 0.9])
def test_nor_at_another_threshold(min_score):
    assert len(Predictor(*knowing(210), tiny.CPU).run(BLANK, min_score)) == 210


@pytest.mark.parametrize(("count", "is_cut"), [(9, False), (99, True), (210, True)])
def test_an_imported_models_fixed_limits_warn_exactly_when_they_cut(count, is_cut, caplog):
    found = Predictor(*knowing(count, limits_grow=False), tiny.CPU).run(BLANK, name="a.png")
    assert (len(found) < count) == is_cut
    assert ("a.png has more objects than were reported" in caplog.text) == is_cut


def test_the_strays_of_a_weak_model_are_no_crowd(caplog):
    card, network = knowing(1)
    head, read = network.roi_heads.head.forward, []

    def weak_head(features, rois):
        logits, deltas = head(features, rois)
        read.append(len(rois))
        logits[199::200, 1], deltas[199::200] = 3, 0
        return logits, deltas

    network.roi_heads.head.forward = weak_head
    Predictor(card, network, tiny.CPU).run(BLANK)
    assert not caplog.records and sum(read) <= 5 * network.rpn.config.proposals


def test_limits_that_can_grow_no_further_warn(caplog):
    found = Predictor(*knowing(170, detections=2), tiny.CPU).run(BLANK, name="a.png")
    assert len(found) == 128
    assert "a.png is so crowded" in caplog.text


@pytest.mark.parametrize("is_kept", [True, False])
def test_only_the_answer_that_is_kept_warns_of_a_limit(is_kept, caplog):
    predictor = Predictor(*knowing(170, detections=2), tiny.CPU)

    def work(_, response):
        predictor.run(BLANK, name="a.png", response=Response())
        return is_kept and predictor.run(BLANK, name="a.png", response=response)

    Adapter(predictor, as_trained=True).begin(BLANK, Origin(), "a.png", work)()
    assert caplog.text.count("a.png is so crowded") == is_kept


@pytest.mark.parametrize(("count", "rows"), [(55, None), (99, None), (210, None), (777, 1000)])
def test_in_an_exported_graph_only_its_rows_limit_the_count(count, rows):
    card, network = knowing(count)
    limits = limits_of(card, rows)
    limits.apply(network, BLANK[..., 0].size)
    assert len(Predictor(card, network, tiny.CPU).run(BLANK)) == min(
        count, limits.candidates_a_row * limits.rows
    )
