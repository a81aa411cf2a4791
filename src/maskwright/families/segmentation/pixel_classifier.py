"""Base class of the semantic segmentation models: the classifier and the cross-entropy loss."""

from abc import abstractmethod

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskwright.core.labels.instances import NO_CLASS
from maskwright.models.batch import Batch
from maskwright.models.network import ClassLayer, Network, initialised


class PixelClassifier(Network):
    """A per-pixel classifier. A subclass gives it (B, C, h, w) features, at any stride."""

    classifier: nn.Conv2d
    class_weights: Tensor

    def add_classifier(self, channels: int, classes: int, kernel_size: int = 1) -> None:
        layer = nn.Conv2d(channels, classes, kernel_size, padding=kernel_size // 2)
        self.classifier = initialised(layer, std=0.01)
        self.register_buffer("class_weights", torch.ones(classes), persistent=False)

    @abstractmethod
    def features(self, images: Tensor) -> Tensor: ...

    def forward_features(self, images: Tensor) -> list[Tensor]:
        return [self.classified(self.features(images), images)]

    def classified(self, features: Tensor, images: Tensor) -> Tensor:
        """Classify the features, and upsample to (B, classes, H, W) log-probabilities at the
        images' size."""
        logits = self.classifier(features).float().contiguous()
        return F.interpolate(logits, images.shape[2:], mode="bilinear").log_softmax(1)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        assert batch.label_maps is not None
        [log_probabilities] = self.forward_features(batch.images)
        return {"pixels": self.cross_entropy(log_probabilities, batch.label_maps.long())}

    def cross_entropy(self, log_probabilities: Tensor, labels: Tensor) -> Tensor:
        nll = F.nll_loss(
            log_probabilities, labels, self.class_weights, ignore_index=NO_CLASS, reduction="none"
        )
        # By the pixels that count, not by their weights as PyTorch's own mean would.
        counted = (labels != NO_CLASS).sum((1, 2)).clamp(min=1)
        return (nll.sum((1, 2)) / counted).sum()

    def predict(self, batch: Batch, min_score: float) -> list[Tensor]:
        return list(self.classifier(self.features(batch.images)).float())

    def takes_static_batches(self) -> bool:
        return not self.offset_layers()

    def output_layers(self) -> list[nn.Module]:
        return [self.classifier]

    def class_layers(self) -> list[ClassLayer]:
        return [ClassLayer(self.classifier)]


def normalised_convolution(
    inputs: int, outputs: int, kernel_size: int = 3, *, relu: bool = True
) -> nn.Sequential:
    layer = nn.Conv2d(inputs, outputs, kernel_size, padding=kernel_size // 2, bias=False)
    activation = [nn.ReLU(inplace=True)] if relu else []
    return nn.Sequential(initialised(layer), nn.BatchNorm2d(outputs), *activation)
