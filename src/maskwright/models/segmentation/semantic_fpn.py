"""Semantic FPN (Kirillov et al., 2019): every pyramid level is brought to the finest and summed."""

from torch import Tensor, nn

from maskwright.models.architecture import Architecture
from maskwright.models.backbones.backbone_network import BackboneNetwork
from maskwright.models.network import State
from maskwright.models.segmentation.context_fpn import ContextFPN
from maskwright.models.segmentation.pixel_classifier import PixelClassifier, normalised_convolution


class SemanticFPN(PixelClassifier, BackboneNetwork):
    """Semantic segmentation from a backbone and an FPN, with logits at stride 4."""

    def __init__(self, architecture: Architecture, classes: int, pretrained: State | None) -> None:
        super().__init__(architecture, pretrained)
        assert architecture.decoder
        width = architecture.decoder.width
        self.branches = nn.ModuleList(
            _branch(self.neck.channels, width, doublings)
            for doublings in range(len(self.neck.strides))
        )
        self.add_classifier(width, classes)

    def features(self, images: Tensor) -> Tensor:
        levels = BackboneNetwork.dense(self, images)
        first, *rest = (branch(level) for branch, level in zip(self.branches, levels, strict=True))
        return sum(rest, first)

    def recomputable(self) -> list[nn.Module]:
        return [*super().recomputable(), *self.branches]


def semantic_fpn(
    architecture: Architecture, classes: int, pretrained: State | None
) -> PixelClassifier:
    return (ContextFPN if architecture.context else SemanticFPN)(architecture, classes, pretrained)


def _branch(inputs: int, width: int, doublings: int) -> nn.Sequential:
    branch = nn.Sequential(normalised_convolution(inputs, width))
    for doubling in range(doublings):
        if doubling:
            branch.append(normalised_convolution(width, width))
        branch.append(nn.Upsample(scale_factor=2, mode="bilinear"))
    return branch
