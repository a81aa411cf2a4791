"""`predict` around a stand-in whose answers are known: it reads them off the image."""

from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest
import tiny
import torch

from maskwright import Instances
from maskwright.core.labels.masks import Bitmap
from maskwright.inference.channel_check import ChannelCheck
from maskwright.inference.predictor import Predictor


def objects_in(pixels, card):
    """Each value of the first channel but 0 is an object; in colour, all that is red is one."""
    values = pixels[..., 0]
    if pixels.shape[2] == 3:
        values = pixels[..., 0].astype(int) - pixels[..., 1] > 60
    if card.task == "label_maps":
        return (values % len(card.classes)).astype(np.int16)
    numbers = np.unique(values[values > 0]).astype(int)
    bitmaps = [Bitmap(values == number).trimmed() for number in numbers]
    masks = [bitmap.run_lengths(*values.shape) for bitmap in bitmaps]
    return Instances(
        [bitmap.box for bitmap in bitmaps],
        numbers % len(card.classes),
        masks=masks if card.task == "masks" else None,
        scores=np.linspace(0.9, 0.6, len(numbers)),
    )


@pytest.fixture(scope="session")
def some_card():
    return tiny.plan_for(tiny.dataset(), backbone_weights="none").card


@pytest.fixture
def stand_in(monkeypatch, some_card):
    """Call it to choose the model that `predict` then finds at any path."""

    def choose(
        model="mask-rcnn", classes=("even", "odd"), answer=objects_in, class_ids=None, **more
    ):
        card = choose.card = replace(
            some_card,
            architecture=replace(some_card.architecture, model=model),
            preprocessing=replace(some_card.preprocessing, typical_side=None),
            classes=list(classes),
            class_ids=list(class_ids or range(10, 10 * len(classes) + 1, 10)),
            **more,
        )
        loaded = card, torch.nn.Identity()
        monkeypatch.setattr(
            import_module("maskwright.api.prediction.model"), "load_model", lambda _, **__: loaded
        )
        monkeypatch.setattr(Predictor, "run", lambda _, pixels, *rest, **more: answer(pixels, card))
        monkeypatch.setattr(Predictor, "on_tile", lambda *_: None)  # no scale gets any response
        monkeypatch.setattr(ChannelCheck, "__call__", lambda _, pixels, name: pixels)

    choose()
    choose.objects_in = objects_in
    return choose
