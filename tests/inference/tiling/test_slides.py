"""Slides through stand-in networks: the same answers as for the whole image, with less work."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import tifffile
import tiny
import torch
from scipy import ndimage

from maskwright.core.images import ImageReader, tiff
from maskwright.inference.adaptation.adapter import Adapter
from maskwright.inference.predictor import Predictor
from maskwright.inference.slides import predict_slide
from maskwright.inference.sources.source import Plane, Slide
from maskwright.inference.streams import Streams
from maskwright.models.network import Detections

GLASS = 235


class DarkThings(torch.nn.Module):
    """Finds whatever is darker than glass by six levels, and counts the tiles that it is shown."""

    def __init__(self, card):
        super().__init__()
        self.calls, self.card = 0, card
        self.level = ((GLASS - 6) / 255 - card.preprocessing.mean[0]) / card.preprocessing.std[0]

    def predict(self, batch, min_score):
        self.calls += 1
        red = batch.images[0, 0]
        dark = (red < self.level) & (red != 0)
        if self.card.task == "label_maps":
            return [torch.stack([dark, ~dark]).float()]
        spans = ndimage.find_objects(ndimage.label(dark.numpy())[0])
        boxes = torch.tensor([[x.start, y.start, x.stop, y.stop] for y, x in spans]).view(-1, 4)
        ones = torch.ones(len(spans), 8, 8)
        return [Detections(boxes.float(), ones[:, 0, 0], boxes[:, 0] * 0, ones)]


def predictor(label_map=False, **scaling):
    data = tiny.dataset(classes=1, label_map=label_map)
    card = tiny.plan_for(data, backbone_weights="none", **scaling).card
    card = replace(card, tile=128, tile_overlap=32)
    return Predictor(card, DarkThings(card), tiny.CPU)


@pytest.fixture
def slide(tmp_path, monkeypatch):
    """Noisy glass, with a patch of squares across seams, a long bar, and one very faint square."""
    monkeypatch.setattr(tiff, "SLIDE_PIXELS", 0)
    pixels = np.random.default_rng(0).integers(GLASS - 2, GLASS + 3, (1200, 1000, 3), np.uint8)
    boxes = [(x, y, x + 14, y + 14) for x in range(60, 260, 23) for y in range(300, 500, 23)]
    for x0, y0, x1, y1 in (boxes := [*boxes, (700, 100, 720, 600)]):
        pixels[y0:y1, x0:x1] = 30
    pixels[1100:1112, 800:812] -= 9
    tifffile.imwrite(tmp_path / "slide.tif", pixels, tile=(64, 64))
    with ImageReader(tmp_path / "slide.tif") as reader:
        yield (
            Plane(Slide(reader), Slide(reader), reader.origin()),
            pixels,
            [*boxes, (800, 1100, 812, 1112)],
        )


def test_an_object_that_is_found_under_two_classes_comes_once(slide):
    plane, _, boxes = slide
    model = predictor(scale=1.0)
    once = model.network.predict

    def twice(batch, min_score):
        [found] = once(batch, min_score)
        others = found.boxes, found.scores * 0.9, found.labels + 1, found.masks
        own = found.boxes, found.scores, found.labels, found.masks
        return [Detections(*map(torch.cat, zip(own, others, strict=True)))]

    model.network.predict = twice
    labels = np.concatenate([found.labels for found in predict_slide(model, plane, None)])
    assert labels.tolist() == [0] * len(boxes)


def test_objects_come_once_and_early_and_glass_is_skipped(slide):
    plane, _, boxes = slide
    model = predictor(scale=1.0)
    batches = [(found, model.network.calls) for found in predict_slide(model, plane, None)]
    got = np.concatenate([found.boxes for found, _ in batches])
    assert sorted(map(tuple, got.round().tolist())) == sorted(boxes)
    assert batches[0][1] < model.network.calls < 143 / 2
    assert all(mask.area > 100 for found, _ in batches for mask in found.masks)


def test_a_label_map_equals_that_of_the_whole_image(slide):
    plane, pixels, _ = slide
    model, got = predictor(label_map=True, scale=1.0), np.full(pixels.shape[:2], -1)
    for x, y, labels in predict_slide(model, plane, None):
        got[y : y + labels.shape[0], x : x + labels.shape[1]] += labels + 1
    assert model.network.calls < 143 / 2
    assert np.array_equal(got, model.run(pixels))


def test_the_same_tiles_are_skipped_with_any_number_of_streams(slide, caplog):
    caplog.set_level("INFO", "maskwright")
    with ThreadPoolExecutor(3) as pool:
        for streams in (Streams(), Streams(3, pool)):
            found = predict_slide(predictor(scale=1.0), slide[0], None, streams)
            assert sum(map(len, found)) == len(slide[2])
    alone, together = (message for message in caplog.messages if "skipped" in message)
    assert alone == together


def test_a_model_of_small_patches_keeps_their_scale(slide):
    plane, _, boxes = slide
    model = predictor(image_size=64)
    adjustment = Adapter(model).by_views(plane.seen, plane.origin, "slide").adjustment
    assert sum(map(len, predict_slide(model, plane, None, adjustment=adjustment))) == len(boxes)


def test_a_slide_is_sliced_like_its_array(slide):
    plane, pixels, _ = slide
    assert (plane.pixels.shape, plane.pixels.dtype) == (pixels.shape, pixels.dtype)
    for region in np.s_[5:99, 990:2000], np.s_[:3, :], np.s_[7:7, 1:5]:
        assert np.array_equal(plane.pixels[region], pixels[region])
    assert plane.pixels.thumbnail(120).shape == (120, 100, 3)
