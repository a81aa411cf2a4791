"""Base class of the networks with a backbone and a neck: the detectors and semantic FPN."""

from collections.abc import Iterator

from torch import Tensor, nn

from maskwright.core.train_options import Freeze
from maskwright.models.architecture import Architecture
from maskwright.models.backbones.backbone import Backbone
from maskwright.models.backbones.fpn import Neck
from maskwright.models.network import Network, State


class BackboneNetwork(Network):
    """A network whose heads read a backbone through a neck."""

    def __init__(self, architecture: Architecture, pretrained: State | None) -> None:
        super().__init__()
        assert architecture.neck
        self.backbone = Backbone(architecture.backbone, pretrained)
        self.neck = Neck(architecture.neck, self.backbone)

    def dense(self, images: Tensor) -> list[Tensor]:
        return self.neck(self.backbone(images), *images.shape[2:])

    def parameters_up_to(self, part: Freeze) -> Iterator[nn.Parameter]:
        yield from self.backbone.parameters_up_to(part)
        if part == "neck":
            yield from self.neck.parameters()

    def recomputable(self) -> list[nn.Module]:
        return self.backbone.stages()
