"""Where a backbone's first weights come from."""

import errno
import logging
import pickle
from pathlib import Path

import timm
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors import SafetensorError
from safetensors.torch import load_file

from maskwright.core.errors import MaskwrightError
from maskwright.models.backbones.backbone import State, require_known
from maskwright.models.tensor_file import refuse_tensorflow

logger = logging.getLogger(__name__)
_HUB_FILE = "model.safetensors"


def pretrained_state(backbone: str, source: str) -> State:
    """The timm classifier's weights: "imagenet", or a file."""
    require_known(backbone)
    path = imagenet_file(backbone) if source == "imagenet" else Path(source)
    refuse_tensorflow(path)
    try:
        if path.suffix == ".safetensors":
            state = load_file(path)
        else:
            stored = torch.load(path, map_location="cpu", weights_only=True)
            state = timm.models.clean_state_dict(stored.get("state_dict", stored))
    except (
        OSError,
        SafetensorError,
        pickle.UnpicklingError,
        RuntimeError,
        AttributeError,
        EOFError,
    ):
        raise MaskwrightError(
            f"--backbone-weights {path} is missing, or is not a file of plain weights. "
            "Give imagenet, none, or a timm model's .safetensors or .pth file."
        ) from None
    if source != "imagenet":
        _require_fit(state, backbone, path)
    return state


def imagenet_file(backbone: str) -> Path:
    """From the local cache, else from the Hugging Face hub."""
    cure = (
        "Pass --backbone-weights FILE with a copy of timm's weights, "
        "or --backbone-weights none to train from scratch."
    )
    published = timm.get_pretrained_cfg(backbone) or timm.models.PretrainedCfg()
    if not (repository := published.hf_hub_id):
        raise MaskwrightError(f"timm has no ImageNet weights for {backbone} on the hub. {cure}")
    if isinstance(cached := try_to_load_from_cache(repository, _HUB_FILE), str):
        return Path(cached)
    licence = f" Their licence is {published.license}." if published.license else ""
    logger.info("Downloading the ImageNet weights %s, once.%s", repository, licence)
    try:
        return Path(hf_hub_download(repository, _HUB_FILE))
    except Exception as error:  # the hub's client lets those of its HTTP library through
        if isinstance(error, OSError) and error.errno in (errno.EROFS, errno.EACCES, errno.ENOSPC):
            raise MaskwrightError(
                f"The ImageNet weights can't be saved in {error.filename}: {error.strerror}. Set "
                f"HF_HOME to a folder that you can write to. {cure}"
            ) from error
        raise MaskwrightError(
            f"The ImageNet weights {repository} can't be downloaded from huggingface.co "
            f"({type(error).__name__}). {cure}"
        ) from error


def input_statistics(backbone: str, channels: int) -> tuple[list[float], list[float]]:
    """The mean and deviation, by channel, that the backbone's weights were trained with."""
    recipe = timm.get_pretrained_cfg(backbone) or timm.models.PretrainedCfg()
    mean, std = list(recipe.mean), list(recipe.std)
    if channels == len(mean):
        return mean, std
    return [sum(mean) / len(mean)] * channels, [sum(std) / len(std)] * channels


def _require_fit(state: State, backbone: str, path: Path) -> None:
    with torch.device("meta"):
        expected = timm.create_model(backbone, num_classes=0).state_dict()
    for name, tensor in expected.items():
        if tensor.ndim and getattr(state.get(name), "shape", None) != tensor.shape:
            raise MaskwrightError(
                f"--backbone-weights {path} doesn't hold timm's {backbone}: it has no {name} of "
                f"shape {tuple(tensor.shape)}. Name the model it was saved from with --backbone."
            )
