import math

import torch
from torch.testing import assert_close

from maskwright.models.detection.heads.roi_heads import soft_nms


def test_a_score_fades_only_under_a_better_box_of_its_class():
    found = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 6], [0, 0, 10, 7], [0, 8, 10, 18]])
    scores, labels = torch.tensor([0.9, 0.8, 0.7, 0.6]), torch.tensor([0, 0, 1, 0])
    expected = torch.tensor([0.9, 0.8 * math.exp(-(0.3**2) / 0.1), 0.7, 0.6])
    assert_close(soft_nms(found, scores, labels), expected)
    assert soft_nms(found[:0], scores[:0], labels[:0]).shape == (0,)
