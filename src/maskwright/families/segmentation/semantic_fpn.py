"""Semantic FPN (Kirillov et al., 2019): every pyramid level is brought to the finest and summed."""

from torch import Tensor, nn

from maskwright.families.segmentation.config import Config
from maskwright.families.segmentation.pixel_classifier import (
    PixelClassifier,
    normalised_convolution,
)
from maskwright.models.backbones.backbone_network import BackboneNetwork
from maskwright.models.network import State


class SemanticFPN(PixelClassifier, BackboneNetwork):
    """Semantic segmentation from a backbone and an FPN, with logits at stride 4."""

    def __init__(self, architecture: Config, classes: int, pretrained: State | None) -> None:
        super().__init__(architecture, pretrained)
        assert architecture.decoder_width
        width = architecture.decoder_width
        self.branches = nn.ModuleList(
            _branch(self.neck.channels, width, doublings)
            for doublings in range(len(self.neck.strides))
        )
        self.add_classifier(width, classes)

    def features(self, images: Tensor) -> Tensor:
        levels = BackboneNetwork.forward_features(self, images)
        first, *rest = (branch(level) for branch, level in zip(self.branches, levels, strict=True))
        return sum(rest, first)

    def recomputable(self) -> list[nn.Module]:
        return [*super().recomputable(), *self.branches]


def _branch(inputs: int, width: int, doublings: int) -> nn.Sequential:
    branch = nn.Sequential(normalised_convolution(inputs, width))
    for doubling in range(doublings):
        if doubling:
            branch.append(normalised_convolution(width, width))
        branch.append(nn.Upsample(scale_factor=2, mode="bilinear"))
    return branch
