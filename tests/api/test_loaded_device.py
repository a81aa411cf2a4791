"""`device=` with a model that is loaded already."""

from importlib import import_module

import pytest
import tiny
import torch
from stored.measures import STORED

import maskwright
from maskwright import MaskwrightError
from maskwright.families.rcnn.network import GeneralizedRCNN


@pytest.fixture(params=["predict", "evaluate"])
def run(request, tmp_path):
    if request.param == "evaluate":
        return lambda model, device: maskwright.evaluate(model, tiny.dataset(1), device=device)
    image = tiny.scene(0).image
    return lambda model, device: maskwright.predict(model, image, out=tmp_path, device=device)


@pytest.fixture(scope="module")
def model():
    return maskwright.load(STORED / "format-1/mask-rcnn", device="cpu")


def test_a_device_that_does_not_exist_is_refused(run, model):
    with pytest.raises(MaskwrightError, match="--device abacus"):
        run(model, "abacus")


def test_a_copy_runs_on_the_device_and_the_model_stays_where_it_is(run, model, monkeypatch):
    # To PyTorch "cpu:0" is another device than "cpu", and it needs no GPU.
    other, predict, seen = torch.device("cpu:0"), GeneralizedRCNN.predict, set()
    module = import_module("maskwright.api.prediction.model")
    assert module.predictor_of(model, "cpu", False) is model._predictor
    assert module.predictor_of(model, str(other), False).device == other

    def noted(network, *arguments):
        seen.add(network)
        return predict(network, *arguments)

    monkeypatch.setattr(GeneralizedRCNN, "predict", noted)
    run(model, str(other))
    assert seen and model._predictor.network not in seen
    assert "on cpu," in repr(model)
