"""What the training loop and the predictor know of a model."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from torch import Tensor, nn

from maskwright.core.train_options import Freeze
from maskwright.models.batch import Batch

Layer = TypeVar("Layer", nn.Linear, nn.Conv2d)


@dataclass(frozen=True)
class Detections:
    """One image's objects, best first, in the pixels that the network was shown."""

    boxes: Tensor
    scores: Tensor
    labels: Tensor
    masks: Tensor | None
    """(N, S, S) probabilities over each box."""


@dataclass(frozen=True)
class ClassLayer:
    """A layer whose outputs come in equal runs: `leading` runs, then one for each class."""

    layer: nn.Module
    leading: int = 0


class Network(nn.Module, ABC):
    @abstractmethod
    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """Named losses, each normalised within its image and then summed over the batch."""

    @abstractmethod
    def predict(self, batch: Batch, min_score: float) -> Sequence[Detections | Tensor]:
        """For each image, its objects or its (classes, h, w) logits over the whole canvas."""

    @abstractmethod
    def dense(self, images: Tensor) -> list[Tensor]:
        """The part of the network whose cost grows with the image."""

    @abstractmethod
    def class_layers(self) -> list[ClassLayer]:
        """The layers to be rearranged when the classes change."""

    @abstractmethod
    def recomputable(self) -> list[nn.Module]:
        """The parts whose activations are worth recomputing when memory is short."""

    def parameters_up_to(self, part: Freeze) -> Iterator[nn.Parameter]:
        """What `--freeze` holds still."""
        return iter(())

    def region_bytes(self) -> int:
        """The most memory that one image needs in training beyond the dense part."""
        return 0


def initialised(layer: Layer, std: float = 0) -> Layer:
    """Small weights for an output layer; without `std`, He's rule for one before a ReLU."""
    if std:
        nn.init.normal_(layer.weight, std=std)
    else:
        nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer
