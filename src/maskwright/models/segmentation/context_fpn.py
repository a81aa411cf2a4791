"""Semantic FPN with a frozen DINOv2 for what things are, and a shallow CNN for their edges."""

import torch
from torch import Tensor
from torch.nn import functional as F

from maskwright.core.instances import NO_CLASS
from maskwright.models.architecture import Architecture
from maskwright.models.backbones.backbone_network import BackboneNetwork
from maskwright.models.batch import Batch
from maskwright.models.network import State, convolutions
from maskwright.models.segmentation.pixel_classifier import PixelClassifier

_DICE_WEIGHT = 0.5


class ContextFPN(PixelClassifier, BackboneNetwork):
    """Semantic FPN with a frozen DINOv2's features added to those of its backbone.

    It has no batch norm, whose statistics would have to be measured through DINOv2.
    """

    def __init__(self, architecture: Architecture, classes: int, pretrained: State | None) -> None:
        super().__init__(architecture, pretrained)
        assert architecture.decoder
        self.head = convolutions(self.neck.channels, architecture.decoder.width, 1)
        self.add_classifier(architecture.decoder.width, classes)

    def features(self, images: Tensor, context: Tensor | None = None) -> Tensor:
        finest, *coarser = self.pyramid(images, context)
        enlarged = (F.interpolate(level, finest.shape[2:], mode="bilinear") for level in coarser)
        return self.head(sum(enlarged, finest).relu())

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        assert batch.label_maps is not None
        labels, features = batch.label_maps.long(), self.features(batch.images, batch.context)
        log_probabilities = self.classified(features, batch.images)
        return {
            "pixels": self.cross_entropy(log_probabilities, labels),
            "dice": _DICE_WEIGHT * dice_loss(log_probabilities.exp(), labels),
        }

    def predict(self, batch: Batch, min_score: float) -> list[Tensor]:
        """The mean of the logits over the config's views."""
        assert self.context
        each = []
        for number, patches in enumerate(self.context.config.views):
            images = batch.images.flip(3) if number % 2 else batch.images
            logits = self.classifier(self.features(images, self.context(images, patches))).float()
            each.append(logits.flip(3) if number % 2 else logits)
        return list(torch.stack(each).mean(0))


def dice_loss(probabilities: Tensor, labels: Tensor) -> Tensor:
    """Of (B, classes, H, W) and (B, H, W): the mean over each image's own classes, summed."""
    probabilities, labels = probabilities.flatten(2), labels.flatten(1)
    counted, labels = (labels != NO_CLASS).to(probabilities.dtype), labels.clamp(min=0)
    right = probabilities.gather(1, labels[:, None])[:, 0] * counted
    zeros = probabilities.new_zeros(probabilities.shape[:2])
    shared, true = (zeros.scatter_add(1, labels, values) for values in (right, counted))
    found = (probabilities * counted[:, None]).sum(2)
    missed = (1 - 2 * shared / (found + true + 1)) * (true > 0)
    return (missed.sum(1) / (true > 0).sum(1).clamp(min=1)).sum()
