"""Base class of the R-CNNs that follow another toolkit's conventions."""

from abc import abstractmethod
from dataclasses import replace
from functools import partial
from typing import Any

from timm.models.resnet import Bottleneck
from torch import Tensor, nn

from maskwright.families.keypoints import config as keypoints
from maskwright.families.rcnn.config import BoxHeadConfig, Config, KeypointHeadConfig
from maskwright.families.rcnn.heads.poolers import AlignPooler
from maskwright.families.rcnn.network import GeneralizedRCNN
from maskwright.models.batch import Batch
from maskwright.models.network import Detections, State

fast_rcnn_head = partial(
    BoxHeadConfig,
    position_sensitive=False,
    pooler="align",
    jittered_copies=0,
    score_by_overlap=False,
    ohem=False,
    limits_grow=False,
)
"""Makes the config of the published box head, which all the toolkits have."""


def with_keypoint_head(detector: Config, head: KeypointHeadConfig | None) -> Config:
    """Turn a detector's config into that of a Keypoint R-CNN, if there is a head for it."""
    config = replace(keypoints.Config(**vars(detector)), model="keypoint-rcnn", keypoint_head=head)
    return config if head else detector


class ImportedRCNN(GeneralizedRCNN):
    """One of our R-CNNs, with parts changed to compute as another toolkit does. Its tensors keep
    our names."""

    detections: type[Detections]
    """Pastes masks as the toolkit does, until the model is fine-tuned."""

    def __init__(self, config: Config, classes: int, pretrained: State | None) -> None:
        super().__init__(config, classes, pretrained)
        assert config.toolkit
        self.is_exact = not config.toolkit.is_fine_tuned
        self.adapt(config.toolkit)

    @abstractmethod
    def adapt(self, toolkit: Any) -> None:
        """Change the parts to the toolkit's variants."""

    def poolers(self) -> list[AlignPooler]:
        return [part for part in self.modules() if isinstance(part, AlignPooler)]

    def predict(self, batch: Batch, min_score: float) -> list[Detections]:
        found = super().predict(batch, min_score)
        return [self.detections(**vars(each)) for each in found] if self.is_exact else found


class UnroundedDetections(Detections):
    """Detections whose masks are pasted from their probabilities, and not from eight bits."""

    def masks_to_paste(self, boxes: Tensor) -> tuple[Tensor | None, Tensor]:
        return None if self.masks is None else self.masks * 255, boxes


def stride_in_1x1(resnet: nn.Module) -> None:
    """Make each bottleneck stride in its first convolution, as in Caffe, and not in its 3x3."""
    for block in resnet.modules():
        if isinstance(block, Bottleneck):
            block.conv1.stride, block.conv2.stride = block.conv2.stride, (1, 1)
