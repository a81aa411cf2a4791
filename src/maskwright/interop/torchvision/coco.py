"""torchvision's COCO weights, as the model that `--init coco` starts from."""

import io
import logging
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import replace
from pathlib import Path

import torch
from filelock import FileLock
from platformdirs import user_cache_path
from torchvision.models import detection

from maskwright.core.errors import MaskwrightError
from maskwright.core.labels.keypoints import COCO_PERSON
from maskwright.core.labels.tasks import TASKS
from maskwright.interop.torchvision.detectors import convert
from maskwright.models.files.outside_weights import read_tensors
from maskwright.models.model_file import save_model

logger = logging.getLogger(__name__)

_WEIGHTS = {
    "mask-rcnn": detection.MaskRCNN_ResNet50_FPN_Weights.COCO_V1,
    "faster-rcnn": detection.FasterRCNN_ResNet50_FPN_Weights.COCO_V1,
    "keypoint-rcnn": detection.KeypointRCNN_ResNet50_FPN_Weights.COCO_V1,
}


def coco_model(model_name: str) -> Path:
    """Return the cached file of the COCO model, which is downloaded and imported the first time."""
    if model_name not in _WEIGHTS:
        raise MaskwrightError(
            f"There are no COCO weights for {model_name}, only for {', '.join(_WEIGHTS)}. "
            "Leave out --init coco."
        )
    # torchvision's name for the file ends in a hash of its contents.
    original = Path(torch.hub.get_dir(), "checkpoints", _WEIGHTS[model_name].url.split("/")[-1])
    model = user_cache_path("maskwright") / "models" / f"{original.stem}.safetensors"
    model.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(model.with_suffix(".lock")):
        if not model.is_file():
            if not original.is_file():
                _download(model_name, original)
            card, network = convert(read_tensors(original), original)
            skeleton = COCO_PERSON if TASKS[card.task].has_keypoints else None
            save_model(model, replace(card, skeleton=skeleton), network)
    return model


def _download(model_name: str, target: Path) -> None:
    weights = _WEIGHTS[model_name]
    logger.info("Downloading the COCO weights (%.0f MB), once.", weights.meta["_file_size"])
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            weights.get_state_dict(progress=False, check_hash=True, weights_only=True)
    except (OSError, RuntimeError) as error:
        raise MaskwrightError(
            f"The COCO weights can't be downloaded ({error}). Fetch {weights.url} on another "
            f"machine and put it at {target}; or leave out --init coco."
        ) from error
