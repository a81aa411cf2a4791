"""A large image's blank tiles are left out, and no faint object with them."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch

from maskwright.core.images import Origin
from maskwright.core.preprocessing import Preprocessing
from maskwright.inference.adaptation.adapter import Adapter
from maskwright.inference.predictor import Predictor
from maskwright.inference.streams import ONE_STREAM, Streams
from maskwright.models.network import Detections

SPOTS = [(30, 30), (430, 330), (600, 610)]


class SpotFinder(torch.nn.Module):
    """Boxes whatever is clearly brighter than the rest of a tile."""

    passes = 0

    def predict(self, batch, min_score):
        self.passes += 1
        width, height = batch.sizes[0]
        grey = batch.images[0, 0, :height, :width]
        places = (grey > grey.median() + 6 / 255).nonzero().flip(1).float()
        boxes = torch.cat([places.amin(0), places.amax(0) + 1])[None] if len(places) else places
        count = len(boxes)
        return [
            Detections(boxes.view(count, 4), torch.ones(count), torch.zeros(count).long(), None)
        ]


@pytest.fixture
def spotted():
    """A noisy grey image with three faint spots, and a predictor that cuts it into many tiles."""
    image = np.random.default_rng(0).integers(99, 102, (640, 640, 3), np.uint8)
    for x, y in SPOTS:
        image[y : y + 8, x : x + 8] = 110
    card = tiny.plan_for(tiny.dataset(), model="faster-rcnn", **tiny.QUICK).card
    steps = Preprocessing(ranges={"uint8": [[0], [255]]}, mean=[0] * 3, std=[1] * 3)
    card, network = replace(card, preprocessing=steps, tile=128, tile_overlap=32), SpotFinder()
    return image, Predictor(card, network, tiny.CPU)


@pytest.mark.parametrize("threads", [1, 2])
def test_blank_tiles_are_skipped_and_faint_spots_are_found(spotted, threads):
    image, predictor = spotted
    with ThreadPoolExecutor(threads) as pool:
        found = predictor.run(image, streams=Streams(2, pool) if threads > 1 else ONE_STREAM)
    assert sorted(found.boxes.round().tolist()) == [[x, y, x + 8, y + 8] for x, y in SPOTS]
    assert predictor.network.passes < len(predictor.tiles((640, 640))) / 2


def test_the_first_few_images_say_how_many_tiles_were_skipped(spotted, caplog):
    caplog.set_level("INFO", "maskwright")
    image, predictor = spotted
    Adapter(predictor, scale=1, as_trained=True).run(image, Origin(), "trained.png")
    count = len(predictor.tiles((640, 640)))
    skipped, adapter = count - predictor.network.passes, Adapter(predictor, scale=1)
    for name in "abcd":
        adapter.run(image, Origin(), f"{name}.png")
    notes = [message.partition(" tiles were skipped") for message in caplog.messages]
    assert [start for start, found, _ in notes if found] == [
        f"{name}.png: {skipped} of {count}" for name in "abc"
    ]
