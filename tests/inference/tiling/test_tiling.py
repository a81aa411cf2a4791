"""The predictor around stand-in networks whose right answers are known."""

from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from torch.nn import functional as F
from torchvision.ops import box_iou

from maskwright.inference.predictor import Predictor
from maskwright.inference.tiling.tiles import cut_into_tiles
from maskwright.models.network import Detections


class BrightThings(torch.nn.Module):
    """Finds every bright blob that it is shown."""

    def predict(self, batch, min_score):
        blobs, _ = ndimage.label(batch.images[0, 0].numpy() > 0.2)
        spans = ndimage.find_objects(blobs)
        boxes = torch.tensor([[x.start, y.start, x.stop, y.stop] for y, x in spans]).view(-1, 4)
        masks = torch.zeros(len(spans), 112, 112)
        for number, span in enumerate(spans):
            own = torch.from_numpy(blobs[span] == number + 1).float()
            masks[number] = F.interpolate(own[None, None], (112, 112), mode="bilinear")
        return [Detections(boxes.float(), torch.ones(len(spans)), boxes[:, 0] * 0, masks)]


class BrightPixels(torch.nn.Module):
    def predict(self, batch, min_score):
        red = batch.images[0, 0]
        return [torch.stack([0.2 - red, red - 0.2])]


def predictor(network, *, scale, tile, label_map=False):
    data = tiny.dataset(classes=1, label_map=label_map)
    card = tiny.plan_for(data, scale=scale, backbone_weights="none").card
    return Predictor(replace(card, tile=tile, tile_overlap=32), network, tiny.CPU)


def discs(seed):
    """A grid of small discs, and one much larger than a tile."""
    rng, (y, x) = np.random.default_rng(seed), np.mgrid[:400, :531]
    circles = [(cx, cy, 9) for cx in range(16, 520, 29) for cy in range(16, 390, 29)]
    circles = [c + np.r_[rng.uniform(-3, 3, 2), 0] for c in circles]
    circles = [c for c in circles if np.hypot(c[0] - 260, c[1] - 200) > 125] + [(260, 200, 110)]
    return [np.hypot(x - cx, y - cy) < radius for cx, cy, radius in circles]


@pytest.mark.parametrize("scale", [0.7, 1.0, 1.5])
def test_objects_on_seams_come_out_once_and_whole(scale):
    truth = discs(0)
    image = np.any(truth, 0).astype(np.uint8) * 255
    found = predictor(BrightThings(), scale=scale, tile=128).run(image)
    assert len(found) == len(truth) > 100
    spans = [ndimage.find_objects(mask.astype(int))[0] for mask in truth]
    true_boxes = torch.tensor([[x.start, y.start, x.stop, y.stop] for y, x in spans])
    overlap, nearest = box_iou(true_boxes, torch.from_numpy(found.boxes)).max(1)
    assert overlap.min() > 0.75
    for mask, row in zip(truth, nearest, strict=True):
        bitmap = found.masks[row].bitmap()
        x0, y0, x1, y1 = bitmap.box
        shared = (mask[y0:y1, x0:x1] & bitmap.pixels).sum()
        assert shared / (mask.sum() + bitmap.area - shared) > 0.85


@pytest.mark.parametrize("tile", [128, 1024])
def test_a_label_map_has_no_seams(tile):
    truth = np.any(discs(1), 0)
    found = predictor(BrightPixels(), scale=1.0, tile=tile, label_map=True)
    assert np.array_equal(found.run(truth.astype(np.uint8) * 255), truth)


@given(st.tuples(st.integers(1, 900), st.integers(1, 900)), st.floats(0.3, 2))
def test_cores_cover_every_pixel_once_from_inside_their_tiles(size, scale):
    scaled = tuple(max(round(side * scale), 1) for side in size)
    times = np.zeros(size[::-1], int)
    for tile in cut_into_tiles(size, scaled, 200, 48):
        x0, y0, x1, y1 = tile.core
        times[y0:y1, x0:x1] += 1
        assert tile.size[0] * tile.size[1] <= 200**2
        assert (np.subtract(tile.core, tile.window) * [1, 1, -1, -1] > -1e-6).all()
    assert (times == 1).all()
