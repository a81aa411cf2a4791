"""The `Network` interface that the trainer and the predictor use, and helpers for layers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, nn

from maskwright.core.options.train_options import Freeze
from maskwright.models.batch import Batch

Layer = TypeVar("Layer", nn.Linear, nn.Conv2d)
State = dict[str, Tensor]


@dataclass(frozen=True)
class Detections:
    """One image's objects, best first, in the pixels that the network was shown."""

    boxes: Tensor
    """(N, 4) xyxy."""
    scores: Tensor
    labels: Tensor
    masks: Tensor | None
    """(N, S, S) probabilities over each box."""
    snapped: bool = False
    unrounded: bool = False
    """See `MaskHeadConfig`."""
    inset: bool = False
    """Boxes run from their first pixel's centre to their last one's, and end on whole pixels."""
    limited: bool = False
    """The limits on proposals or detections may have kept further objects out."""

    def picked(self, rows: Tensor) -> "Detections":
        """Of detections that have no masks yet."""
        return Detections(self.boxes[rows], self.scores[rows], self.labels[rows], None)

    def boxes_in(self, shown: Tensor, original: Tensor) -> Tensor:
        """The boxes in an image of the `original` (width, height) that was `shown` at another."""
        if not self.inset:
            return self.boxes * (original / shown).repeat(2)
        centres = (self.boxes - 0.5) * ((original - 1) / (shown - 1).clamp(min=1)).repeat(2)
        return torch.cat([centres[:, :2], centres[:, 2:] + 1], 1).round()

    def mask_frames(self, boxes: Tensor) -> Tensor:
        """What each mask is stretched over, given the boxes in the original image's pixels.

        That is the box itself, unless the masks are `snapped`: then each gets a border of one
        cell, whose corners go to whole pixels. Such a frame may reach beyond the image.
        """
        if self.masks is None or not self.snapped:
            return boxes
        side = self.masks.shape[-1]
        border = (boxes[:, 2:] - boxes[:, :2]) / side
        low, high = (boxes[:, :2] - border).trunc(), (boxes[:, 2:] + border).trunc() + 1
        border = (high - low) / (side + 2)
        return torch.cat([low + border, high - border], 1)


@dataclass(frozen=True)
class ClassLayer:
    """A layer whose outputs come in equal runs: `leading` runs, then one for each class."""

    layer: nn.Module
    leading: int = 0


class Network(nn.Module, ABC):
    """Base class of every model. Losses and predictions come from separate methods."""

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
    def backbone_maps(self, images: Tensor) -> list[Tensor]:
        """The maps that `predict` reports to an `Observation`, without the rest of the pass."""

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


def convolutions(inputs: int, width: int, count: int) -> nn.Sequential:
    """So many 3x3 convolutions, each with its ReLU."""
    layers = nn.Sequential()
    for position in range(count):
        layers.append(initialised(nn.Conv2d(width if position else inputs, width, 3, padding=1)))
        layers.append(nn.ReLU(inplace=True))
    return layers


def initialised(layer: Layer, std: float = 0) -> Layer:
    """Small weights for an output layer; without `std`, He's rule for one before a ReLU."""
    if std:
        nn.init.normal_(layer.weight, std=std)
    else:
        nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer
