"""Base class of the networks with a backbone and a neck, such as the detectors and semantic FPN."""

from collections.abc import Iterator

from torch import Tensor, nn

from maskwright.core.options.train_options import Freeze
from maskwright.models.architecture import Architecture
from maskwright.models.backbones.backbone import Backbone
from maskwright.models.backbones.dinov2 import FrozenDinov2
from maskwright.models.backbones.fpn import Neck
from maskwright.models.layers.deformable import DeformableConv2d
from maskwright.models.network import Network, State, initialised

_DINOV2_HEAD_WIDTH = 128


class BackboneNetwork(Network):
    """A network whose heads read a backbone, and perhaps a frozen DINOv2, through a neck."""

    backbone: Backbone

    def __init__(self, architecture: Architecture, pretrained: State | None) -> None:
        super().__init__()
        assert architecture.neck
        self.backbone = Backbone(architecture.backbone, pretrained, architecture.toolkit)
        self.neck = Neck(architecture.neck, self.backbone)
        self.dinov2 = FrozenDinov2(architecture.dinov2) if architecture.dinov2 else None
        if self.dinov2:
            self.dinov2_head = nn.Sequential(
                initialised(nn.Conv2d(self.dinov2.channels, _DINOV2_HEAD_WIDTH, 1)),
                nn.ReLU(inplace=True),
                initialised(nn.Conv2d(_DINOV2_HEAD_WIDTH, self.neck.channels, 3, padding=1)),
            )

    def forward_features(self, images: Tensor) -> list[Tensor]:
        return self.pyramid(images)

    def backbone_maps(self, images: Tensor) -> list[Tensor]:
        return self.backbone(images)

    def pyramid(self, images: Tensor, encoded: Tensor | None = None) -> list[Tensor]:
        """Run the backbone and the neck, and return the neck's maps, finest first.

        `encoded` is DINOv2's output, if that is known already.
        """
        if self.dinov2:
            encoded = self.dinov2_head(self.dinov2(images) if encoded is None else encoded)
        return self.neck(self.backbone(images), *images.shape[2:], encoded)

    def offset_layers(self) -> list[nn.Module]:
        return [part.offsets for part in self.modules() if isinstance(part, DeformableConv2d)]

    def parameters_up_to(self, part: Freeze) -> Iterator[nn.Parameter]:
        yield from self.backbone.parameters_up_to(part)
        if part == "neck":
            yield from self.neck.parameters()

    def recomputable(self) -> list[nn.Module]:
        return self.backbone.stages()
