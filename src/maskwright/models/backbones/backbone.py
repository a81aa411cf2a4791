"""Any timm model, or PVANet, as a source of feature maps."""

import difflib
import math
from collections.abc import Iterator
from typing import Any

import timm
import torch
from timm.layers.norm_act import freeze_batch_norm_2d
from torch import Tensor, nn
from torch.nn import functional as F

from maskwright.core.errors import MaskwrightError
from maskwright.core.options.train_options import Freeze
from maskwright.models.architecture import BackboneConfig, Toolkit
from maskwright.models.backbones import pvanet
from maskwright.models.layers.deformable import DeformableConv2d
from maskwright.models.network import State
from maskwright.models.observation import observed

_FROZEN_STAGES = {"none": 0, "stem": 1, "stage1": 2, "stage2": 3, "stage3": 4}
_DEFORMABLE_FAMILIES = ("resnet", "vgg")
_DEFORMED_STAGES = {"v1": 1, "v2": 3}
_IDENTITY_NOISE = 0.2


class Backbone(nn.Module):
    """A feature extractor: it turns images into maps with `channels` and `strides`, finest first.

    A transformer whose patches are no power of two, such as DINOv2's 14 pixels, is shown the image
    resized so that a patch covers the nearest one.

    Args:
        pretrained: the state of the whole timm classifier, or None for random weights.
    """

    def __init__(
        self,
        config: BackboneConfig,
        pretrained: State | None = None,
        toolkit: Toolkit | None = None,
    ) -> None:
        super().__init__()
        require_known(config.name)
        try:
            self.body = _feature_extractor(config, pretrained)
            self.channels: list[int] = self.body.feature_info.channels()
            self.strides: list[int] = self.body.feature_info.reduction()
            self._odd_patch = self.strides[0] if self.strides[0].bit_count() > 1 else 0
            if self._odd_patch:
                self.strides = [1 << round(math.log2(self._odd_patch))] * len(self.strides)
            with torch.no_grad():
                self.eval()(torch.zeros(1, config.channels, 96, 128))
        except (RuntimeError, AssertionError, TypeError, AttributeError, ValueError) as error:
            raise MaskwrightError(
                f"The backbone {config.name} doesn't yield feature maps for images of any size "
                f"({str(error).splitlines()[0] if str(error) else type(error).__name__}). "
                "Choose another --backbone, such as resnet50."
            ) from error
        if toolkit:
            toolkit.adapt_backbone(self.body)
        if config.frozen_norm:
            freeze_batch_norm_2d(self.body)
        if config.deformable != "none":
            self._deform(config)
        self.train()

    def forward(self, images: Tensor) -> list[Tensor]:
        return observed(self._maps(images))

    def _maps(self, images: Tensor) -> list[Tensor]:
        if self._odd_patch:
            size = [side // self.strides[0] * self._odd_patch for side in images.shape[2:]]
            maps = self.body(F.interpolate(images, size, mode="bilinear"))
            # A few of a transformer's raw features are a hundred times the rest.
            last = (level.permute(0, 2, 3, 1) for level in maps)
            return [F.layer_norm(level, self.channels[-1:]).permute(0, 3, 1, 2) for level in last]
        maps = self.body(images)
        if getattr(self.body, "output_fmt", None) == "NHWC":
            return [level.permute(0, 3, 1, 2) for level in maps]
        return maps

    def parameters_up_to(self, part: Freeze) -> Iterator[nn.Parameter]:
        """Yield the parameters that `--freeze part` keeps fixed.

        The stem is whatever works at stride 2, stage 1 at stride 4, and so on. Of a patch-14
        transformer, the stem is the embeddings, and a stage a quarter of the blocks.
        """
        if self._odd_patch:
            stages, blocks = _FROZEN_STAGES.get(part, 5), self.stages()
            later = nn.ModuleList(blocks[len(blocks) * (stages - 1) // 4 :]) if stages else self
            learning = set(later.parameters())
            yield from (parameter for parameter in self.parameters() if parameter not in learning)
            return
        first_stage = max(min(self.strides[0], 4).bit_length() - 1, 1)
        for position, _, module in self._by_stage():
            if first_stage + position <= _FROZEN_STAGES.get(part, len(self.strides) + 2):
                yield from module.parameters(recurse=False)

    def stages(self) -> list[nn.Module]:
        """List the backbone's stages, or a transformer's blocks."""
        if hasattr(getattr(self.body, "model", None), "blocks"):  # timm wraps a transformer whole
            return list(self.body.model.get_submodule("blocks").children())
        return [part for part in self.body.children() if len(list(part.parameters())) > 2]

    def _by_stage(self) -> Iterator[tuple[int, str, nn.Module]]:
        """Yield every module in order, with its name and the number of the stage that it belongs
        to."""
        info = self.body.feature_info
        ends = [
            f"{name.replace('.', '_')}_"
            for name, stride in zip(info.module_name(), self.strides, strict=True)
            if stride > 1
        ]
        position, inside = 0, False
        for name, module in self.body.named_modules():
            path = f"{name.removeprefix('model.').replace('.', '_')}_"
            if inside and not path.startswith(ends[position]):
                position = min(position + 1, len(ends) - 1)
            inside = path.startswith(ends[position])
            yield position, name, module

    def _deform(self, config: BackboneConfig) -> None:
        if not any(timm.models.is_model_in_modules(config.name, [f]) for f in _DEFORMABLE_FAMILIES):
            raise MaskwrightError(
                f"--deformable needs a ResNet or VGG backbone, and {config.name} is neither. "
                "Try --backbone resnet50."
            )
        modules = list(self._by_stage())
        # Never the stem or the first stage, however few stages are kept.
        first = max(modules[-1][0] + 1 - _DEFORMED_STAGES[config.deformable], 2)
        for position, name, module in modules:
            listed = config.deformed_strides
            chosen = self.strides[position] in listed if listed else position >= first
            if chosen and type(module) is nn.Conv2d and module.kernel_size == (3, 3):
                self.body.set_submodule(name, DeformableConv2d(module, config.deformable == "v2"))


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


def _feature_extractor(config: BackboneConfig, pretrained: State | None) -> Any:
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
