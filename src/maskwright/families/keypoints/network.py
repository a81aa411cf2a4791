"""A Keypoint R-CNN whose detector sees a shrunk image, and whose head crops the full one."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskwright.core.options.train_options import Freeze
from maskwright.families.keypoints.config import Config
from maskwright.families.keypoints.erasing import with_objects_erased
from maskwright.families.keypoints.filtering import borrowed_poses, repeated_poses, supported_scores
from maskwright.families.keypoints.top_down_head import TopDownHead
from maskwright.families.rcnn.network import GeneralizedRCNN
from maskwright.models.batch import CANVAS_MULTIPLE, SMALLEST_CANVAS, Batch, GroundTruth
from maskwright.models.network import Detections, Network, State
from maskwright.ops.exporting import lengths

_FAINT_SCORE, _MOST_WITH_FAINT = 0.1, 20
"""Each object costs a pass of the head, so faint guesses only fill up to COCO's 20 an image."""


class TopDownRCNN(GeneralizedRCNN):
    """An R-CNN with a `TopDownHead`. Finding an object takes far fewer pixels than placing its
    points, so the detector's image is shrunk."""

    def __init__(self, architecture: Config, classes: int, pretrained: State | None) -> None:
        super().__init__(architecture, classes, pretrained)
        assert architecture.top_down
        self.top_down = TopDownHead(architecture.top_down, pretrained)
        self.shrink = architecture.top_down.detector_shrink

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        shown = with_objects_erased(batch, self.top_down.config.erased_share)
        return super().losses(self._for_detector(shown)) | self.top_down.losses(batch)

    def predict(self, batch: Batch, min_score: float) -> list[Detections]:
        results = []
        for n, found in enumerate(super().predict(self._for_detector(batch), min_score)):
            ranks = torch.ones_like(found.scores).cumsum(0)
            found = found.where((found.scores >= _FAINT_SCORE) | (ranks <= _MOST_WITH_FAINT))
            found = replace(found, boxes=found.boxes * self.shrink)
            found = self.top_down.predict(batch.images[n : n + 1], found)
            found = self._rescored(found)
            found = found.where((found.scores >= min_score) & ~repeated_poses(found))
            results.append(found.where(~borrowed_poses(found)))
        return results

    def _rescored(self, found: Detections) -> Detections:
        """Lower the scores of the detections that have no sure point, and rank all afresh."""
        scores = supported_scores(found)
        for label in self.top_down.config.classes_without_points:
            scores = torch.where(found.labels == label, found.scores, scores)
        return found.rescored(scores)

    def forward_features(self, images: Tensor) -> list[Tensor]:
        return super().forward_features(self._shrunk(images))

    def backbone_maps(self, images: Tensor) -> list[Tensor]:
        return super().backbone_maps(self._shrunk(images))

    def run_batch_norms(self, batch: Batch) -> None:
        super().run_batch_norms(batch)
        pixels, _, _, weights = self.top_down.training_samples(batch)
        if weights.any():
            self.top_down.backbone(pixels)

    def takes_static_batches(self) -> bool:
        return False  # The keypoint head chooses its crops on the host.

    def backbones(self) -> list[nn.Module]:
        return [self.backbone, self.top_down.backbone]

    def keypoint_layers(self) -> list[nn.Module]:
        return [self.top_down.coarse, self.top_down.fine, self.top_down.presence]

    def parameters_up_to(self, part: Freeze) -> Iterator[nn.Parameter]:
        yield from super().parameters_up_to(part)
        yield from self.top_down.backbone.parameters_up_to(part)

    def recomputable(self) -> list[nn.Module]:
        return [*super().recomputable(), *self.top_down.backbone.stages()]

    def region_bytes(self) -> int:
        return super().region_bytes() + self.top_down.activation_bytes()

    def _for_detector(self, batch: Batch) -> Batch:
        sizes: Any = [(width / self.shrink, height / self.shrink) for width, height in batch.sizes]
        truth, on_host = (
            each and _shrunk_truth(each, self.shrink) for each in (batch.truth, batch.truth_on_host)
        )
        images = self._shrunk(batch.images)
        return replace(batch, images=images, sizes=sizes, truth=truth, truth_on_host=on_host)

    def _shrunk(self, images: Tensor) -> Tensor:
        """Shrink a canvas for the detector, and pad it to a size that suits every backbone."""
        if self.shrink == 1:
            return images
        images = F.avg_pool2d(images, self.shrink)
        sides = lengths(images.shape[2:], torch.device("cpu"))
        canvas = (sides + CANVAS_MULTIPLE - 1) // CANVAS_MULTIPLE * CANVAS_MULTIPLE
        below, beside = (canvas.clamp(min=SMALLEST_CANVAS) - sides).unbind()
        padding: Any = (0, beside, 0, below)
        return F.pad(images, padding)


def _shrunk_truth(truth: GroundTruth, factor: int) -> GroundTruth:
    return replace(
        truth,
        boxes=truth.boxes / factor,
        mask_boxes=None if truth.mask_boxes is None else truth.mask_boxes / factor,
        hard_boxes=truth.hard_boxes / factor,
        ignored_regions=truth.ignored_regions / factor,
    )


def build(architecture: Config, classes: int, pretrained: State | None) -> Network:
    network = TopDownRCNN if architecture.top_down else GeneralizedRCNN
    return network(architecture, classes, pretrained)
