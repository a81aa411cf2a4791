import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny_sam import tiny_sam
from torch.testing import assert_close

from maskwright.models.layers import bfloat16
from maskwright.models.prompted import boxes as module
from maskwright.models.prompted import masks_from_boxes
from maskwright.models.prompted.boxes import Candidates, decode_boxes, encode_crop
from maskwright.models.prompted.crops import plan_crops


def random_boxes(seed, count, size):
    rng = np.random.default_rng(seed)
    low = rng.random((count, 2)) * size
    return np.c_[low, np.minimum(low + rng.random((count, 2)) ** 4 * size, size)]


@given(st.integers(0, 99), st.integers(1, 60), st.integers(1, 9), *[st.integers(1, 30_000)] * 2)
def test_every_box_lies_in_exactly_one_of_the_allowed_crops(seed, count, passes, width, height):
    boxes = random_boxes(seed, count, (width, height))
    crops = plan_crops(boxes, (width, height), 512, passes)
    assert len(crops) <= passes
    assert sorted(np.concatenate([crop.members for crop in crops])) == list(range(count))
    for (x0, y0, x1, y1), members, _ in crops:
        assert 0 <= x0 < x1 <= width and 0 <= y0 < y1 <= height
        assert (boxes[members, :2] >= (x0, y0)).all()
        assert (boxes[members, 2:] <= (x1 + 1e-6, y1 + 1e-6)).all()


def test_small_objects_get_crops_of_their_own_and_large_ones_share():
    large = [[100, 100, 1900, 1500], [2000, 900, 3900, 2900]]
    small = [[3000, 200, 3020, 220], [3050, 230, 3070, 250]]
    assert len(plan_crops(np.array(large, float), (4000, 3000), 1024, 8)) == 1
    crops = plan_crops(np.array(large + small, float), (4000, 3000), 1024, 8)
    widths = {tuple(members): window[2] - window[0] for window, members, _ in crops}
    assert widths == {(0, 1): 4000, (2, 3): 512}


def test_only_large_objects_are_encoded_at_the_lesser_side():
    def sides(*boxes):
        return [crop.side for crop in plan_crops(np.array(boxes, float), (2000, 2000), 768, 1, 672)]

    assert sides([500, 500, 1100, 1200]) == [672]
    assert sides([100, 100, 200, 200], [1700, 1700, 1800, 1800]) == [768]


def test_reading_only_near_a_box_gives_what_reading_all_cells_does(monkeypatch):
    """At this size the sparse grid is every cell, so nothing is approximated."""
    monkeypatch.setattr(bfloat16, "has_bfloat16", lambda device: False)
    sam, image = tiny_sam(), np.random.default_rng(0).integers(0, 256, (256, 128, 3), np.uint8)
    embedding = sam.encode(image, 128)
    boxes = torch.tensor([[5.0, 9, 20, 30], [100, 200, 115, 220], [60, 10, 70, 240]])
    corners = embedding.unit(boxes.view(-1, 2, 2))
    tokens = sam.prompts.tokens(corners, torch.tensor([[2, 3]]))
    logits, iou = sam.decoder(sam.cells_of(embedding), tokens, sam.prompts.dense(None))
    batches = list(decode_boxes(sam, embedding, boxes))
    assert [batch.members for batch in batches] == [[0, 1], [2]]
    for batch in batches:
        assert_close(batch.iou, iou[batch.members])
        for at, own, region in zip(batch.members, batch.logits, batch.regions, strict=True):
            x0, y0, x1, y1 = (region / torch.tensor([4, 8, 4, 8])).int().tolist()
            assert x1 - x0 < 32
            assert_close(own, logits[at, :, y0:y1, x0:x1])


def answering(monkeypatch, *candidates):
    """Makes the decoder give these (64, 64) masks for any box, the first with most confidence."""
    logits = torch.tensor(np.array(candidates))[None] * 2.0 - 1
    iou = torch.tensor([[0.9, 0.8][: len(candidates)]])
    answer = Candidates([0], logits, iou, torch.tensor([[0.0, 0, 64, 64]]))
    monkeypatch.setattr(module, "decode_boxes", lambda *_: [answer])
    return lambda box, **more: masks_from_boxes(tiny_sam(), np.zeros((64, 64)), box, **more)


def test_the_reading_that_fills_the_box_wins_and_loses_its_specks(monkeypatch):
    part, whole = np.zeros((2, 64, 64), bool)
    part[12:20, 12:20] = whole[10:50, 8:44] = True
    whole[10:30, 30:], whole[40:48, 10:20] = False, False
    speckled = whole.copy()
    speckled[15, 38], speckled[35, 25] = True, False
    outline = answering(monkeypatch, part, speckled)
    [mask], iou = outline([10, 10, 44, 50], side=256)
    assert mask.box == (10, 10, 44, 50) and (mask.pixels == whole[mask.region]).all()
    assert iou.tolist() == [pytest.approx(0.8)]
    assert outline([10, 10, 44, 50], side=256, slack=0.1)[0][0].box == (8, 10, 44, 50)


def test_where_nothing_is_seen_the_mask_is_the_box(monkeypatch):
    [mask], iou = answering(monkeypatch, np.zeros((64, 64)))([10, 12, 40, 50], side=64)
    assert (mask.box, mask.area, iou.tolist()) == ((10, 12, 40, 50), 30 * 38, [0])


@pytest.mark.parametrize(("dtype", "channels"), [("uint8", 3), ("uint16", 1), ("float32", 5)])
def test_any_box_in_any_image_gets_a_mask_within_it(dtype, channels):
    pixels = (np.random.default_rng(0).random((300, 500, channels)) * 200).astype(dtype)
    boxes = np.r_[random_boxes(1, 12, (500, 300)), [[-9, -9, 600, 400], [500, 300, 500, 300]]]
    masks, iou = masks_from_boxes(tiny_sam(), pixels, boxes, side=64, passes=3)
    assert len(masks) == len(iou) == len(boxes)
    for mask, box in zip(masks, boxes.clip(0, [500, 300] * 2), strict=True):
        assert mask.area == mask.within(0, 0, 500, 300).area > 0
        assert (mask.box[:2] >= box[:2] - 1).all() and (mask.box[2:] <= box[2:] + 1.5).all()
    assert masks_from_boxes(tiny_sam(), pixels, [])[0] == []


def test_an_object_in_the_last_of_many_channels_is_shown():
    sam, deep = tiny_sam(), np.zeros((64, 64, 7), np.uint16)
    deep[20:40, 10:30, 6] = 3000
    plain = np.repeat((deep[..., 6:] > 0) * np.uint8(255), 3, 2)
    assert_close(encode_crop(sam, deep, (0, 0, 64, 64), 64).cells, sam.encode(plain, 64).cells)
