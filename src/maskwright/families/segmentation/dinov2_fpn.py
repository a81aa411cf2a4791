"""Semantic FPN with a frozen DINOv2 for what things are, and a shallow CNN for their edges."""

import torch
from torch import Tensor
from torch.nn import functional as F

from maskwright.core.labels.instances import NO_CLASS
from maskwright.families.segmentation.config import Config
from maskwright.families.segmentation.pixel_classifier import PixelClassifier
from maskwright.models.backbones.backbone_network import BackboneNetwork
from maskwright.models.batch import Batch
from maskwright.models.network import State, convolutions

_DICE_WEIGHT = 0.5


class Dinov2FPN(PixelClassifier, BackboneNetwork):
    """Semantic FPN with a frozen DINOv2's features added to those of its backbone.

    It has no batch norm, whose statistics would have to be measured through DINOv2.
    """

    def __init__(self, architecture: Config, classes: int, pretrained: State | None) -> None:
        super().__init__(architecture, pretrained)
        assert architecture.decoder_width
        self.views, self.flipped_classes = architecture.views, architecture.flipped_classes
        self.head = convolutions(self.neck.channels, architecture.decoder_width, 1)
        self.add_classifier(architecture.decoder_width, classes)

    def features(self, images: Tensor, encoded: Tensor | None = None) -> Tensor:
        finest, *coarser = self.pyramid(images, encoded)
        enlarged = (F.interpolate(level, finest.shape[2:], mode="bilinear") for level in coarser)
        return self.head(sum(enlarged, finest).relu())

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        assert batch.label_maps is not None
        labels, features = batch.label_maps.long(), self.features(batch.images, batch.dinov2)
        log_probabilities = self.classified(features, batch.images)
        return {
            "pixels": self.cross_entropy(log_probabilities, labels),
            "dice": _DICE_WEIGHT * dice_loss(log_probabilities.exp(), labels),
        }

    def predict(self, batch: Batch, min_score: float) -> list[Tensor]:
        """Predict each image's logits, averaged over the config's numbers of patches and flips."""
        assert self.dinov2
        each = []
        for number, patches in enumerate(self.views):
            images = batch.images.flip(3) if number % 2 else batch.images
            logits = self.classifier(self.features(images, self.dinov2(images, patches))).float()
            each.append(
                logits.flip(3)[:, self.flipped_classes or slice(None)] if number % 2 else logits
            )
        return list(torch.stack(each).mean(0))


def dice_loss(probabilities: Tensor, labels: Tensor) -> Tensor:
    """The Dice loss of (B, classes, H, W) probabilities and (B, H, W) labels: its mean over each
    image's own classes, summed over the images."""
    probabilities, labels = probabilities.flatten(2), labels.flatten(1)
    counted, labels = (labels != NO_CLASS).to(probabilities.dtype), labels.clamp(min=0)
    right = probabilities.gather(1, labels[:, None])[:, 0] * counted
    zeros = probabilities.new_zeros(probabilities.shape[:2])
    shared, true = (zeros.scatter_add(1, labels, values) for values in (right, counted))
    found = (probabilities * counted[:, None]).sum(2)
    missed = (1 - 2 * shared / (found + true + 1)) * (true > 0)
    return (missed.sum(1) / (true > 0).sum(1).clamp(min=1)).sum()
