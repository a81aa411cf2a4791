"""Networks that are fitted in one pass over the images, and their heat maps."""

from dataclasses import dataclass, field
from typing import Any, NoReturn

from torch import Tensor

from maskwright.models.network import Detections, Network


@dataclass(frozen=True)
class HeatDetections(Detections):
    """Detections, with the map of scores that they are the peaks of."""

    heat: Tensor = field(kw_only=True)
    """(h, w) scores from 0 to 1, over the image without its padding."""


class FittedNetwork(Network):
    """Base class of a network that its family's `fitting:fit` fits, and that only predicts here."""

    def _not_for_the_loop(self, *_: Any) -> NoReturn:
        raise TypeError(f"{type(self).__name__} is fitted by its family, not by the training loop")

    losses = forward_features = backbone_maps = _not_for_the_loop  # type: ignore[assignment]
    class_layers = recomputable = output_layers = _not_for_the_loop
