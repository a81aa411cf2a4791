"""Base class of the networks with a backbone and a neck: the detectors and semantic FPN."""

from collections.abc import Iterator

from torch import Tensor, nn

from maskwright.core.options.train_options import Freeze
from maskwright.models.architecture import Architecture
from maskwright.models.backbones.backbone import Backbone
from maskwright.models.backbones.dinov2 import FrozenDinov2
from maskwright.models.backbones.fpn import Neck
from maskwright.models.network import Network, State, initialised

_CONTEXT_WIDTH = 128


class BackboneNetwork(Network):
    """A network whose heads read a backbone through a neck."""

    def __init__(self, architecture: Architecture, pretrained: State | None) -> None:
        super().__init__()
        assert architecture.neck
        self.backbone = Backbone(architecture.backbone, pretrained)
        self.neck = Neck(architecture.neck, self.backbone)
        self.context = FrozenDinov2(architecture.context) if architecture.context else None
        if self.context:
            self.context_head = nn.Sequential(
                initialised(nn.Conv2d(self.context.channels, _CONTEXT_WIDTH, 1)),
                nn.ReLU(inplace=True),
                initialised(nn.Conv2d(_CONTEXT_WIDTH, self.neck.channels, 3, padding=1)),
            )

    def dense(self, images: Tensor) -> list[Tensor]:
        return self.pyramid(images)

    def backbone_maps(self, images: Tensor) -> list[Tensor]:
        return self.backbone(images)

    def pyramid(self, images: Tensor, context: Tensor | None = None) -> list[Tensor]:
        """The neck's maps. `context` is what `self.context` gives, if that is known already."""
        if self.context:
            context = self.context_head(self.context(images) if context is None else context)
        return self.neck(self.backbone(images), *images.shape[2:], context)

    def parameters_up_to(self, part: Freeze) -> Iterator[nn.Parameter]:
        yield from self.backbone.parameters_up_to(part)
        if part == "neck":
            yield from self.neck.parameters()

    def recomputable(self) -> list[nn.Module]:
        return self.backbone.stages()
