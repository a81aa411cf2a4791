"""`demo`: training, predicting and scoring on a dataset that it draws itself."""

import logging
import shutil
from pathlib import Path

from maskwright.api.demo_scenes import write_scenes
from maskwright.api.evaluate import evaluate
from maskwright.api.prediction.predict import predict
from maskwright.api.train import train
from maskwright.core.errors import MaskwrightError
from maskwright.core.files import Location, claim_folder
from maskwright.metrics import Scores
from maskwright.models.backbones.pretrained import imagenet_file

logger = logging.getLogger(__name__)
_MARKER = ".maskwright-demo"
_PARTS = ("data", "run", "predictions")


def demo(*, out: Location = "maskwright-demo", minutes: float = 2.5) -> Scores:
    """Draw a dataset, train on it, predict on new scenes, and return the test scores."""
    out = Path(out)
    data, run, predictions = parts = [out / part for part in _PARTS]
    claim_folder(out, _MARKER, _PARTS)
    for part in filter(Path.exists, parts):
        shutil.rmtree(part)

    logger.info("Drawing scenes in %s.", data)
    for seed, (split, count) in enumerate({"train": 240, "val": 16, "test": 12}.items()):
        write_scenes(data / split, count, seed)
    weights = "imagenet"
    try:
        imagenet_file("resnet18")
    except MaskwrightError:
        logger.warning("There is no network to fetch ImageNet weights: training from scratch.")
        weights = "none"
    train(data, out=run, minutes=minutes, preset="fast", image_size=256, backbone_weights=weights)
    predict(run, data / "test" / "images", out=predictions)
    return evaluate(run, data)
