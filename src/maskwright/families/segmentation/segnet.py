"""SegNet, SegNet-Basic and DeconvNet: decoders that put values back where the encoder pooled."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any, get_args

import torch
from torch import Tensor, nn

from maskwright import ops
from maskwright.core.errors import MaskwrightError
from maskwright.core.options.train_options import Freeze
from maskwright.families.segmentation.config import Config
from maskwright.families.segmentation.pixel_classifier import (
    PixelClassifier,
    normalised_convolution,
)
from maskwright.models.architecture import BackboneConfig
from maskwright.models.backbones.backbone import Backbone
from maskwright.models.network import State
from maskwright.models.observation import observed

_DROPOUT, _PASSES = 0.1, 8


class UnpoolingNetwork(PixelClassifier):
    """An encoder-decoder: max pooling after each encoder stage, unpooling before each decoder's."""

    backbone: nn.ModuleList

    def __init__(
        self, encoder: Sequence[nn.Module], middle: nn.Module, decoder: Sequence[nn.Module]
    ) -> None:
        super().__init__()
        self.backbone = nn.ModuleList(encoder)
        self.middle = middle
        self.decoder = nn.ModuleList(decoder)

    def features(self, images: Tensor, dropout: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        """Encode and decode. `dropout` follows each stage of the inner half of both."""
        maps, pooled_from = self._encoded(images, dropout)
        features, outer = self.middle(observed(maps)[-1]), len(self.backbone) // 2
        for stage in self.decoder:
            features = stage(ops.max_unpool(features, *pooled_from.pop()))
            if dropout and len(pooled_from) >= outer:
                features = dropout(features)
        return features

    def backbone_maps(self, images: Tensor) -> list[Tensor]:
        return self._encoded(images, None)[0]

    def _encoded(
        self, features: Tensor, dropout: Callable[[Tensor], Tensor] | None
    ) -> tuple[list[Tensor], list[Any]]:
        """Run the encoder. Returns its last three pooled maps, and each stage's pooling indices and
        size."""
        maps, pooled_from = list[Tensor](), list[Any]()
        for stage in self.backbone:
            features = stage(features)
            size = (features.shape[2], features.shape[3])
            features, places = ops.max_pool_with_argmax(features)
            pooled_from.append((places, size))
            if dropout and len(pooled_from) > len(self.backbone) // 2:
                features = dropout(features)
            maps = [*maps[-2:], features]
        return maps, pooled_from

    def sampled_logits(self, image: Tensor) -> Tensor:
        """Sum the class probabilities of several passes with Monte Carlo dropout, and return their
        logarithm.

        The dropout is where Bayesian SegNet has it (Kendall et al., 2015). Each image gets the same
        draws.
        """
        generator = torch.Generator(image.device).manual_seed(0)

        def dropout(features: Tensor) -> Tensor:
            kept = torch.empty_like(features).bernoulli_(1 - _DROPOUT, generator=generator)
            return features * kept / (1 - _DROPOUT)

        passes = (self.classifier(self.features(image, dropout))[0] for _ in range(_PASSES))
        return reduce(torch.logaddexp, (logits.float().log_softmax(0) for logits in passes))

    def parameters_up_to(self, part: Freeze) -> Iterator[nn.Parameter]:
        # The stem is everything up to stride 2, as in a detector's backbone.
        position = get_args(Freeze).index(part)
        return self.backbone[: position + 1 if position else 0].parameters()

    def recomputable(self) -> list[nn.Module]:
        return [*self.backbone, *self.decoder]


def segnet(architecture: Config, classes: int, pretrained: State | None) -> UnpoolingNetwork:
    """Build SegNet (Badrinarayanan et al., 2017): VGG16's convolutions, and their mirror image."""
    encoder = _vgg_stages(architecture.backbone, pretrained)
    decoder = _mirrored(encoder)
    del decoder[-1][-1]  # the classifier mirrors the first layer
    network = UnpoolingNetwork(encoder, nn.Identity(), decoder)
    network.add_classifier(64, classes, kernel_size=3)
    return network


def segnet_basic(architecture: Config, classes: int, _: State | None) -> UnpoolingNetwork:
    """Build SegNet-Basic: four 7x7 convolutions down and four up, with no ReLU in the decoder."""
    assert architecture.decoder_width
    width, channels = architecture.decoder_width, architecture.backbone.channels
    encoder = [normalised_convolution(inputs, width, 7) for inputs in (channels, *[width] * 3)]
    decoder = [normalised_convolution(width, width, 7, relu=False) for _ in encoder]
    network = UnpoolingNetwork(encoder, nn.Identity(), decoder)
    network.add_classifier(width, classes)
    return network


def deconvnet(architecture: Config, classes: int, pretrained: State | None) -> UnpoolingNetwork:
    """Build DeconvNet (Noh et al., 2015): SegNet with VGG16's fully connected layers in the middle.

    Those layers are padded convolutions here, so that an image may have any size; and at stride
    1 a transposed convolution is an ordinary one.
    """
    assert architecture.decoder_width
    encoder, width = _vgg_stages(architecture.backbone, pretrained), architecture.decoder_width
    middle = nn.Sequential(
        normalised_convolution(512, width, 7),
        normalised_convolution(width, width, 1),
        normalised_convolution(width, 512, 7),
    )
    for position, name in enumerate(("pre_logits.fc1.weight", "pre_logits.fc2.weight")):
        layer = middle.get_submodule(f"{position}.0")
        if pretrained and name in pretrained and len(pretrained[name]) == width:
            layer.load_state_dict({"weight": pretrained[name]})
    network = UnpoolingNetwork(encoder, middle, _mirrored(encoder))
    network.add_classifier(64, classes)
    return network


def _vgg_stages(config: BackboneConfig, pretrained: State | None) -> list[nn.Sequential]:
    """Build a VGG, and split its layers into stages at its pooling layers."""
    if not config.name.startswith("vgg"):
        raise MaskwrightError(
            f"SegNet and DeconvNet unpool what VGG pooled, so --backbone {config.name} can't "
            "serve. Use vgg16_bn, or --model semantic-fpn."
        )
    stages = [nn.Sequential()]
    for layer in Backbone(config, pretrained).body.children():
        if isinstance(layer, nn.MaxPool2d):
            stages.append(nn.Sequential())
        else:
            stages[-1].append(layer)
    return stages


def _mirrored(encoder: Sequence[nn.Sequential]) -> list[nn.Sequential]:
    """Build a decoder that has the encoder's convolutions in reverse, and ends 64 channels wide."""
    return [
        nn.Sequential(
            *(
                normalised_convolution(layer.out_channels, max(layer.in_channels, 64))
                for layer in list(stage)[::-1]
                if isinstance(layer, nn.Conv2d)
            )
        )
        for stage in reversed(encoder)
    ]
