"""A folder, a film and a slide, and a network that finds their shapes and counts its passes."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
import tiny
import torch
from PIL import Image
from scipy import ndimage

import maskwright
from maskwright.api.prediction.model import Model
from maskwright.core.images import tiff
from maskwright.inference.predictor import Predictor
from maskwright.models.network import Detections
from maskwright.models.observation import note_guesses


class BrightThings(torch.nn.Module):
    """Finds whatever is bright. It calls `on_pass` with the number of each pass."""

    def __init__(self, task):
        super().__init__()
        self.task, self.passes, self.on_pass = task, 0, lambda _: None
        self.register_buffer("weights", torch.zeros(3))

    def predict(self, batch, min_score):
        self.passes += 1
        self.on_pass(self.passes)
        bright = batch.images[0].amax(0) > 0.5
        if self.task == "label_maps":
            return [torch.stack([~bright, bright]) * 9.0]
        spans = ndimage.find_objects(ndimage.label(bright.numpy())[0])
        boxes = torch.tensor([[x.start, y.start, x.stop, y.stop] for y, x in spans]).view(-1, 4)
        note_guesses(scores := 0.99 - boxes.sum(1) / 7777)
        found = Detections(boxes.float(), scores, boxes[:, 0] * 0, torch.ones(len(spans), 4, 4))
        return [found.where(scores >= min_score)]


@pytest.fixture(scope="session")
def cards():
    def card_for(label_map):
        data = tiny.dataset(classes=1, label_map=label_map)
        card = tiny.plan_for(data, backbone_weights="none", scale=1.0).card
        steps = replace(card.preprocessing, typical_side=None)
        return replace(card, tile=96, tile_overlap=32, preprocessing=steps)

    return {"masks": card_for(False), "label_maps": card_for(True)}


@pytest.fixture
def scene(cards, tmp_path, monkeypatch):
    """Call it with a kind of input and a task. Its `predict` takes a folder's name and options."""
    monkeypatch.setattr(tiff, "SLIDE_PIXELS", 200**2)
    monkeypatch.setattr("maskwright.inference.writers.pictures._LEGIBLE_FRAME_SIDE", 64)
    monkeypatch.setattr("maskwright.report.drawing.overlay._LEGIBLE_SIDE", 64)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # so that the passes come in order

    def make(kind, task="masks", **usual):
        (folder := tmp_path / "in").mkdir()
        first = tiny.scene(0).image
        frames = np.stack([np.roll(first, step, 1) for step in range(10)])
        if kind == "folder":
            for number in range(6):
                Image.fromarray(tiny.scene(number).image).save(folder / f"{2 * number:02}.png")
        elif kind == "slide":
            tifffile.imwrite(
                folder / "slide.tif", tiny.scene(0, (280, 220), 30).image, tile=(64, 64)
            )
        else:
            axes = {"axes": "TYXS" if kind == "film" else "ZYXS"}
            tifffile.imwrite(folder / "stack.tif", frames, imagej=True, metadata=axes)
        usual = {"format": "csv", "track": kind == "film", "volume": kind == "volume"} | usual
        network = BrightThings(task)
        model = Model(Predictor(cards[task], network, tiny.CPU))

        def predict(out, **options):
            network.passes = 0
            return maskwright.predict(model, folder, out=tmp_path / out, **usual | options)

        return SimpleNamespace(predict=predict, network=network, folder=folder, model=model)

    yield make
    torch.set_num_threads(threads)


@pytest.fixture
def results():
    """Gives the bytes of each file that a person sees in a results folder."""

    def read(out):
        files = (file for file in out.rglob("*") if file.is_file())
        named = {file.relative_to(out).as_posix(): file for file in files}
        return {name: file.read_bytes() for name, file in named.items() if name[0] != "."}

    return read
