"""Pretrained backbone weights: ImageNet's from the Hugging Face hub, or a user's file."""

from pathlib import Path

import timm
import torch

from maskwright.core.errors import MaskwrightError
from maskwright.models.backbones import dinov2
from maskwright.models.backbones.timm_models import require_known
from maskwright.models.files.outside_weights import read_tensors
from maskwright.models.hub import hub_weights
from maskwright.models.network import State

_CURE = (
    "Pass --backbone-weights FILE with a copy of timm's weights, "
    "or --backbone-weights none to train from scratch."
)


def published_weights(backbone: str) -> str:
    """Name the weights that are downloaded for a backbone. DINOv2's are not ImageNet's."""
    return "dinov2" if backbone.partition(".")[0] == dinov2.TIMM_NAME else "imagenet"


def pretrained_state(backbone: str, source: str) -> State:
    """Load a timm classifier's weights from `source`: "imagenet", "dinov2" or a file's path."""
    require_known(backbone)
    # A run's settings may call DINOv2's weights "imagenet", as they do any published ones.
    if source in ("dinov2", "imagenet") and published_weights(backbone) == "dinov2":
        return dinov2.dinov2_state(384, _CURE)
    if source == "imagenet":
        return read_tensors(imagenet_file(backbone))
    try:
        return _weights_of(backbone, read_tensors(Path(source)))
    except MaskwrightError as error:
        raise MaskwrightError(f"--backbone-weights {source}: {error}") from None


def imagenet_file(backbone: str) -> Path:
    """Return the file of a backbone's ImageNet weights, downloading it if it isn't cached."""
    published = timm.get_pretrained_cfg(backbone) or timm.models.PretrainedCfg()
    if not (repository := published.hf_hub_id):
        raise MaskwrightError(f"timm has no ImageNet weights for {backbone} on the hub. {_CURE}")
    return hub_weights(repository, "ImageNet weights", published.license, _CURE)


def input_statistics(backbone: str, channels: int) -> tuple[list[float], list[float]]:
    """The mean and deviation, by channel, that the backbone's weights were trained with."""
    recipe = timm.get_pretrained_cfg(backbone) or timm.models.PretrainedCfg()
    mean, std = list(recipe.mean), list(recipe.std)
    if channels == len(mean):
        return mean, std
    return [sum(mean) / len(mean)] * channels, [sum(std) / len(std)] * channels


def _weights_of(backbone: str, tensors: State) -> State:
    """Pick a backbone's tensors out of a checkpoint, strip their prefix, and check their shapes.

    As in timm, EMA weights are preferred.
    """
    with torch.device("meta"):
        expected = timm.create_model(backbone, num_classes=0).state_dict()
    first = next(iter(expected))
    prefixes = [name.removesuffix(first) for name in tensors if f".{name}".endswith(f".{first}")]
    prefix = min(prefixes, key=lambda each: ("ema" not in each, len(each)), default="")
    state = {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}
    for name, tensor in expected.items():
        if tensor.ndim and getattr(state.get(name), "shape", None) != tensor.shape:
            raise MaskwrightError(
                f"The file doesn't hold timm's {backbone}: it has no {name} of shape "
                f"{tuple(tensor.shape)}. Name the model it was saved from with --backbone."
            )
    return state
