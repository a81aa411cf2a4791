"""Any timm model, or PVANet, as a source of feature maps."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskwright.core.errors import MaskwrightError
from maskwright.core.options.train_options import Freeze
from maskwright.models.architecture import BackboneConfig, Toolkit
from maskwright.models.backbones.resnet import ResNet, is_plain_resnet
from maskwright.models.layers.deformable import DeformableConv2d
from maskwright.models.layers.loading import is_for_loading
from maskwright.models.network import State
from maskwright.models.observation import observed
from maskwright.ops.dense import resized_images

_FROZEN_STAGES = {"none": 0, "stem": 1, "stage1": 2, "stage2": 3, "stage3": 4}
_DEFORMED_STAGES = {"v1": 1, "v2": 3}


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
        if is_for_loading() and is_plain_resnet(config) and not toolkit:
            self._adopt(ResNet(config))
            return
        # timm is imported only where it is needed, since that takes over a second.
        from maskwright.models.backbones import timm_models

        timm_models.require_known(config.name)
        try:
            self._adopt(timm_models.feature_extractor(config, pretrained))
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
            timm_models.freeze_batch_norm_2d(self.body)
        if config.deformable != "none":
            timm_models.require_deformable(config.name)
            self._deform(config)
        self.train()

    def _adopt(self, body: Any) -> None:
        self.body = body
        # Beside a bright object, 8 bits would round away the faint texture that a ResNet's first
        # stage reads. The image would then look unlike the training images.
        for layer in getattr(body, "layer1", nn.Identity()).modules():
            vars(layer)["needs_float32"] = True
        self.channels: list[int] = body.feature_info.channels()
        self.strides: list[int] = body.feature_info.reduction()
        self._odd_patch = self.strides[0] if self.strides[0].bit_count() > 1 else 0
        if self._odd_patch:
            self.strides = [1 << round(math.log2(self._odd_patch))] * len(self.strides)

    def forward(self, images: Tensor) -> list[Tensor]:
        return observed(self._maps(images))

    def _maps(self, images: Tensor) -> list[Tensor]:
        if self._odd_patch:
            size = [side // self.strides[0] * self._odd_patch for side in images.shape[2:]]
            maps = self.body(resized_images(images, size))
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
        modules = list(self._by_stage())
        # Never the stem or the first stage, however few stages are kept.
        first = max(modules[-1][0] + 1 - _DEFORMED_STAGES[config.deformable], 2)
        for position, name, module in modules:
            listed = config.deformed_strides
            chosen = self.strides[position] in listed if listed else position >= first
            if chosen and type(module) is nn.Conv2d and module.kernel_size == (3, 3):
                self.body.set_submodule(name, DeformableConv2d(module, config.deformable == "v2"))
