"""What the app proposes is what `predict` would find."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
import tiny
import torch
from PIL import Image

from maskwright.core.images import Origin
from maskwright.core.instances import Instances
from maskwright.inference.adaptation.adapter import Adapter
from maskwright.inference.predictor import Predictor
from maskwright.labelling.jobs import proposing
from maskwright.labelling.project.rounds import Round
from maskwright.models.model_file import load_model, save_model


def proposed(monkeypatch, card, network, file):
    monkeypatch.setattr(
        proposing, "_adapter", lambda *_: Adapter(Predictor(card, network, tiny.CPU))
    )
    settings = SimpleNamespace(background=0, quick=True, pixel_size=None)
    project = SimpleNamespace(folder=file.parent, settings=settings)
    trained = Round(number=1, kept=True, class_ids=[0, 1], min_score=0.5)
    return proposing.propose(project, trained, (file, 0), None, None)


def test_unlikely_pixels_are_not_proposed_as_areas(tmp_path, monkeypatch):
    card = tiny.plan_for(tiny.dataset(classes=1, label_map=True), **tiny.QUICK).card
    Image.new("RGB", (64, 64)).save(file := tmp_path / "blank.png")

    def predict(batch, _):
        logits = torch.zeros(2, *batch.images.shape[2:])
        logits[1] = -1.5  # a probability of 0.18
        logits[1, : logits.shape[1] // 2] = 1.5
        return [logits]

    network = torch.nn.Identity()
    network.predict = predict
    [area] = proposed(monkeypatch, card, network, file).objects
    assert tuple(area.box) == (0, 0, 64, 32)


def test_a_part_of_a_slide_is_seen_at_the_scale_of_training(tmp_path, monkeypatch):
    card = tiny.plan_for(tiny.dataset(), **tiny.QUICK).card
    steps = replace(card.preprocessing, image_size=128, typical_side=64)
    tifffile.imwrite(file := tmp_path / "slide.tif", np.zeros((512, 4096), "u1"), tile=(256, 256))
    monkeypatch.setattr("maskwright.core.images.tiff.SLIDE_PIXELS", 1000)
    seen = []

    def run(predictor, pixels, *_, adjustment, response):
        seen.append(adjustment.scaled(predictor.card.preprocessing, pixels.shape[1::-1]))
        return Instances(np.zeros((0, 4)), scores=np.zeros(0))

    monkeypatch.setattr(Predictor, "run", run)
    opinion = proposed(monkeypatch, replace(card, preprocessing=steps), torch.nn.Identity(), file)
    assert (opinion.core, seen) == ((2048, 0, 3072, 512), [(4096, 1024)])


@pytest.mark.parametrize(("is_given", "zoom"), [(False, 1), (True, 0.5)])
def test_a_corrected_pixel_size_rescales_only_a_model_from_elsewhere(tmp_path, is_given, zoom):
    card, network = load_model(Path(__file__).parents[1] / "stored/project-1/project/rounds/2")
    steps = replace(card.preprocessing, pixel_metres=[1e-6, 1e-6])
    save_model(file := tmp_path / "model.safetensors", replace(card, preprocessing=steps), network)
    adapter = proposing._adapter(file, is_given, True, "0.5um")
    assert adapter.run(tiny.scene(0).image, Origin(), "image").adjustment.zoom == (zoom, zoom)
