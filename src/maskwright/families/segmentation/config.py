"""The config of a semantic segmentation model."""

from dataclasses import dataclass, field, replace
from typing import Self

from maskwright.models.architecture import Architecture


@dataclass(frozen=True, kw_only=True)
class Config(Architecture):
    """The config of a semantic FPN, a SegNet or a DeconvNet."""

    decoder_width: int | None = None
    """None where the decoder mirrors the encoder."""
    views: list[int] = field(default_factory=list)
    """With DINOv2: the logits are averaged over these numbers of patches along 32 pixels. Every
    second view is flipped horizontally."""

    @property
    def prediction_cost(self) -> float:
        return super().prediction_cost + sum(map(self.encoding_cost, self.views))

    def quick(self) -> Self:
        return replace(super().quick(), views=self.views[:1])
