"""Turning a backbone's 3x3 convolutions into deformable ones."""

from torch import Tensor, nn

from maskwright import ops
from maskwright.models.network import zeroed


class DeformableConv2d(nn.Module):
    """Deformable convolution that takes over a plain one's weights, and at first equals it.

    With modulation (v2) each tap is also scaled, by twice the sigmoid of a predicted logit.
    """

    def __init__(self, plain: nn.Conv2d, modulated: bool) -> None:
        super().__init__()
        self.weight, self.bias, self.modulated = plain.weight, plain.bias, modulated
        self.geometry = {name: getattr(plain, name) for name in ("stride", "padding", "dilation")}
        self.offsets = zeroed(
            nn.Conv2d(plain.in_channels, 27 if modulated else 18, 3, **self.geometry)
        )

    def forward(self, features: Tensor) -> Tensor:
        predicted = self.offsets(features)
        mask = 2 * predicted[:, 18:].sigmoid() if self.modulated else None
        return ops.deform_conv2d(
            features, predicted[:, :18], self.weight, self.bias, mask=mask, **self.geometry
        )
