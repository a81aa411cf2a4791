"""Building any timm model, or PVANet, as a feature extractor."""

import difflib
from typing import Any

import timm
import torch
from timm.layers.norm_act import freeze_batch_norm_2d
from torch import nn

from maskwright.core.errors import MaskwrightError
from maskwright.models.architecture import BackboneConfig
from maskwright.models.backbones import pvanet
from maskwright.models.network import State

__all__ = [
    "feature_extractor",
    "freeze_batch_norm_2d",
    "may_not_export",
    "require_deformable",
    "require_known",
]
_IDENTITY_NOISE = 0.2


def _is_resnet_or_vgg(name: str) -> bool:
    return timm.models.is_model_in_modules(name, ["resnet", "vgg"])


def may_not_export(name: str) -> bool:
    """Whether this is one of timm's backbones whose export to ONNX is untested. Some of those
    can't be exported, and some freeze the image's size."""
    return timm.is_model(name) and not _is_resnet_or_vgg(name)


def require_deformable(name: str) -> None:
    """Refuse a backbone whose convolutions can't be made deformable."""
    if not _is_resnet_or_vgg(name):
        raise MaskwrightError(
            f"--deformable needs a ResNet or VGG backbone, and {name} is neither. "
            "Try --backbone resnet50."
        )


def require_known(name: str) -> None:
    """Refuse a backbone's name that is neither timm's nor PVANet's, and suggest near ones."""
    known = [*timm.list_models(include_tags="." in name), pvanet.NAME]
    if name not in known:
        close = difflib.get_close_matches(name, known, 3)
        advice = f"Did you mean {' or '.join(close)}?" if close else "Try resnet18 or resnet50."
        raise MaskwrightError(f"--backbone {name} is not a timm model. {advice}")


@torch.no_grad()
def _start_near_identity(vgg: nn.Module) -> None:
    """Initialise a VGG's convolutions, but for the first, close to the identity.

    With no shortcuts, thirteen random layers hardly pass a signal or a gradient.
    """
    for layer in [m for m in vgg.modules() if isinstance(m, nn.Conv2d)][1:]:
        passing = layer.weight[: layer.in_channels]
        passing.mul_(_IDENTITY_NOISE).add_(nn.init.dirac_(torch.empty_like(passing)))


class _SkipInit(torch.overrides.TorchFunctionMode):
    """Skips the random fill of meta tensors, for which torch would import its whole compiler."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.Tensor.normal_, torch.Tensor.erfinv_) and args[0].is_meta:
            return args[0]
        return func(*args, **kwargs or {})


def feature_extractor(config: BackboneConfig, pretrained: State | None) -> Any:
    """Build the timm model or PVANet, cut off at the config's coarsest stride."""
    if config.name == pvanet.NAME:
        return pvanet.PVANet(config.channels, config.max_stride, config.hyper_feature)
    name = timm.models.split_model_name_tag(config.name)[0]
    options: dict[str, Any] = {"features_only": True, "in_chans": config.channels}
    if config.dilated:
        options["output_stride"] = config.max_stride
    if getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
        is_swin = name.startswith("swin")
        options |= {"strict_img_size": False} if is_swin else {"dynamic_img_size": True}

    with torch.device("meta"), _SkipInit():
        info: Any = timm.create_model(name, **options).feature_info
    # VGG's last map is only its last pooling layer, with no convolution behind it.
    coarsest = min(config.max_stride, 16) if name.startswith("vgg") else config.max_stride
    kept = [i for i in info.out_indices if info.reduction(i) <= coarsest]
    options["out_indices"] = kept or info.out_indices
    if pretrained is not None:
        options |= {"pretrained": True, "pretrained_cfg_overlay": {"state_dict": pretrained}}
    elif name.startswith("vgg"):
        options["mlp_ratio"] = 0.001  # timm fills 100 million weights of a head that it then drops
    body: Any = timm.create_model(name, **options)
    if pretrained is None and name.startswith("vgg"):
        _start_near_identity(body)
    for module in body.modules():  # timm would keep a second copy of the weights in each record
        for record in ("pretrained_cfg", "default_cfg"):
            vars(module).get(record, {}).pop("state_dict", None)
    # EfficientNets and MobileNets would go on to compute the stages that nothing reads.
    holder, _, last = body.feature_info.module_name()[-1].partition(".")
    if isinstance(blocks := getattr(body, holder, None), nn.Sequential) and last.isdecimal():
        del blocks[int(last) + 1 :]
    return body
