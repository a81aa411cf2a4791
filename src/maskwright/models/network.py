"""The `Network` interface that the trainer and the predictor use, and helpers for layers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypeVar

import torch
from torch import Tensor, nn

from maskwright.core.options.train_options import Freeze
from maskwright.models.batch import Batch
from maskwright.ops.exporting import highest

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
    limited: bool = False
    """The limits on proposals or detections may have kept further objects out."""
    keypoints: Tensor | None = None
    """(N, K, 3) x, y and a score from 0 to 1."""
    box_rounding: ClassVar[int] = 0
    """By how many pixels `boxes_in` may round a corner either way."""

    def picked(self, rows: Tensor) -> "Detections":
        """Select these rows of the boxes, scores and labels. Masks and keypoints are dropped."""
        return Detections(self.boxes[rows], self.scores[rows], self.labels[rows], None)

    def where(self, is_kept: Tensor) -> Self:
        """Keep the objects that (N,) flags mark, with all that they have."""
        return self.at(is_kept.nonzero()[:, 0])

    def at(self, rows: Tensor) -> Self:
        """Select these rows, with all that the objects have."""
        columns: dict[str, Any] = {
            name: column[rows] for name, column in vars(self).items() if isinstance(column, Tensor)
        }
        return replace(self, **columns)

    def rescored(self, scores: Tensor) -> Self:
        """Give the objects these (N,) scores, and put them best first again."""
        return replace(self, scores=scores).at(highest(scores, scores.shape[0])[1])

    def keypoints_in(self, shown: Tensor, original: Tensor) -> Tensor | None:
        """Rescale the keypoints from the (width, height) that was `shown` to the `original` one,
        and move those beyond its edges onto them."""
        if (points := self.keypoints) is None:
            return None
        places = torch.minimum((points[..., :2] * (original / shown)).clamp(min=0), original)
        return torch.cat([places, points[..., 2:]], 2)

    def boxes_in(self, shown: Tensor, original: Tensor) -> Tensor:
        """Rescale the boxes from the (width, height) that was `shown` to the `original` one."""
        return self.boxes * (original / shown).repeat(2)

    def masks_to_paste(self, boxes: Tensor) -> tuple[Tensor | None, Tensor]:
        """Return the masks as levels from 0 to 255, and the box to stretch each over.

        `boxes` are the objects' boxes in the original image's pixels.
        """
        return None if self.masks is None else (self.masks * 255).round().byte(), boxes


@dataclass(frozen=True, kw_only=True)
class GraphLimits:
    """The fixed sizes of an exported detector's outputs."""

    rows: int
    """The most objects in an image."""
    mask_size: int | None = None
    counts_objects: ClassVar[bool] = True
    """Its objects are there to be counted, so a user must know that the rows can run out."""
    own_outputs: ClassVar[dict[str, list[int | str]]] = {}
    """The shapes of the outputs that only this family has, which come last."""

    def apply(self, network: "Network", pixels: int) -> None:
        """Set the network's own limits for an image of so many pixels after scaling."""


@dataclass(frozen=True)
class ClassLayer:
    """A layer with outputs for each class, which fine-tuning rearranges when the classes change.

    The outputs come in equal runs: `leading` runs, and then one for each class.
    """

    layer: nn.Module
    leading: int = 0


class Network(nn.Module, ABC):
    """Base class of every model. Losses and predictions come from separate methods."""

    backbone: nn.Module
    """The part that may be pretrained, and then learns at a lower rate."""

    @abstractmethod
    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """Compute the named losses, each normalised within its image and summed over the batch.

        Every parameter must get a gradient, from an image without objects too.
        """

    @abstractmethod
    def predict(self, batch: Batch, min_score: float) -> Sequence[Detections | Tensor]:
        """Predict each image's objects, or its (classes, h, w) logits over the whole canvas.

        A detector also gives its scores to `observation.note_guesses`, whatever `min_score` is.
        The predictor chooses an image's scale by them.
        """

    @abstractmethod
    def forward_features(self, images: Tensor) -> list[Tensor]:
        """Run the part of the network whose cost grows with the image, and return its maps."""

    @abstractmethod
    def backbone_maps(self, images: Tensor) -> list[Tensor]:
        """Run only the backbone, and return the maps that `predict` reports to an `Observation`."""

    @abstractmethod
    def class_layers(self) -> list[ClassLayer]:
        """List the layers with outputs for each class, to be rearranged when the classes change."""

    @abstractmethod
    def recomputable(self) -> list[nn.Module]:
        """List the modules that activation checkpointing may recompute when memory is short."""

    @abstractmethod
    def output_layers(self) -> list[nn.Module]:
        """List the layers that give scores, box deltas or logits. AdamW updates them, not Muon."""

    def backbones(self) -> list[nn.Module]:
        """List `backbone`, and any other part that starts from the same pretrained weights."""
        return [self.backbone]

    def takes_static_batches(self) -> bool:
        """Whether `losses` takes a static batch, and then never asks the device for a value."""
        return False

    def run_batch_norms(self, batch: Batch) -> None:
        """Run every live batch norm on a training batch, so that its statistics are measured."""
        self.forward_features(batch.images)

    def keypoint_layers(self) -> list[nn.Module]:
        """List the layers with a run of outputs for each keypoint, to be rearranged when the
        skeleton changes."""
        return []

    def offset_layers(self) -> list[nn.Module]:
        """List the layers that predict deformable offsets, which get a tenth of the learning
        rate."""
        return []

    def sampled_logits(self, image: Tensor) -> Tensor | None:
        """Compute logits averaged over random passes, for uncertainty. None if the network
        can't."""
        return None

    def parameters_up_to(self, part: Freeze) -> Iterator[nn.Parameter]:
        """The parameters that `--freeze part` keeps fixed."""
        return iter(())

    def region_bytes(self) -> int:
        """Estimate the memory that the heads need for one training image, beyond
        `forward_features`."""
        return 0


def convolutions(inputs: int, width: int, count: int) -> nn.Sequential:
    """Make so many 3x3 convolutions, each with its ReLU."""
    layers = nn.Sequential()
    for position in range(count):
        layers.append(initialised(nn.Conv2d(width if position else inputs, width, 3, padding=1)))
        layers.append(nn.ReLU(inplace=True))
    return layers


def initialised(layer: Layer, std: float = 0) -> Layer:
    """Initialise a layer: with normal weights of deviation `std`, or else by He's rule."""
    if std:
        nn.init.normal_(layer.weight, std=std)
    else:
        nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


def zeroed(layer: Layer) -> Layer:
    """Set an offset layer to zero, so that a deformable network starts as the plain one."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
