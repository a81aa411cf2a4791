"""How a mask's probabilities weigh its object's score."""

import pytest
import tiny
import torch

from maskwright.families.rcnn.image_pyramid import Level
from maskwright.models.network import Detections
from maskwright.models.registry import build_network


def test_a_doubtful_mask_ranks_lower_and_may_fall_below_the_threshold(narrow):
    config = tiny.plan_for(tiny.dataset(), **tiny.QUICK).card.architecture
    head, masks = build_network(config, 2).mask_head, torch.full((3, 56, 56), 0.01)
    masks[0, 10:40, 10:40], masks[1, 10:40, 10:40] = 0.6, 0.95
    head.prepared, head.read = list, lambda *_: masks.logit()
    corners = torch.tensor([[4.0, 4, 30, 30]]).expand(3, 4)
    found = Detections(corners, torch.tensor([0.9, 0.8, 0.7]), torch.arange(3), None)
    level, bounds = Level(torch.zeros(1, 3, 64, 64), []), torch.tensor([[0.0, 0, 64, 64]])
    weighed = head.predict([level], found, bounds, 0.4)
    assert weighed.labels.tolist() == [1, 0]
    assert weighed.scores.tolist() == pytest.approx([0.8 * 0.95, 0.9 * 0.6], abs=1e-4)
    assert weighed.masks.amax((1, 2)).tolist() == pytest.approx([0.95, 0.6], abs=1e-4)
