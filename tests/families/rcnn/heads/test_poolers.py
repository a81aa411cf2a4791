from dataclasses import replace

import pytest
import tiny
import torch
from torchvision.ops import MultiScaleRoIAlign

from maskwright.families.rcnn.heads.poolers import make_pooler
from maskwright.models.boxes import as_rois

STRIDES = [4, 8, 16, 32]
SHAPE = tiny.plan_for(tiny.dataset(), preset="paper").card.architecture.box_head
MAPS = [torch.randn(1, 4, 640 // stride, 640 // stride) for stride in STRIDES]


def test_regions_are_read_from_the_levels_that_torchvision_reads():
    sides = torch.tensor([9.0, 111, 112, 223, 224, 447, 448, 600])[:, None]
    regions = torch.cat([sides * 0 + 20, sides * 0 + 30, sides + 20, sides + 30], 1)
    theirs = MultiScaleRoIAlign(list("abcd"), 7, 2)
    expected = theirs(dict(zip("abcd", MAPS, strict=True)), [regions], [(640, 640)])
    pooler = make_pooler(SHAPE, STRIDES, 4)
    pooler.aligned = False
    ours = pooler(MAPS, as_rois(regions[None]))
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("pooler", ["align", "pool", "deformable"])
def test_every_region_gets_its_own_row_however_odd(pooler):
    regions = torch.tensor([[0, 0, 500, 500], [5, 5, 5.5, 40], [9, 9, 9, 9], [0, 0, torch.nan, 9]])
    pool = make_pooler(replace(SHAPE, pooler=pooler), STRIDES, 4)
    one_by_one = [pool(MAPS, as_rois(region[None, None])) for region in regions]
    torch.testing.assert_close(pool(MAPS, as_rois(regions[None])), torch.cat(one_by_one))
