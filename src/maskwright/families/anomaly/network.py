"""The anomaly network: from patches to cues, from cues to heat, and from heat to objects."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskwright.families.anomaly.config import Config, LevelConfig
from maskwright.families.anomaly.encoder import PatchEncoder
from maskwright.families.anomaly.head import DefectHead
from maskwright.families.anomaly.memory import PatchMemory
from maskwright.families.anomaly.regions import outlined
from maskwright.models.batch import Batch
from maskwright.models.fitted import FittedNetwork, HeatDetections
from maskwright.models.network import State
from maskwright.ops import exporting

_DISTANCE_HANDICAP = 1.0
"""Beside a head, the distance must stand out by so much more, since it is the noisier cue."""
_SOFTNESS = 4.0
"""The heat above the threshold that scores 0.75."""


class Level(nn.Module):
    """The memory and the head for one size of the image, and the scale of their cues."""

    def __init__(self, config: LevelConfig, widths: list[int], head_width: int, classes: int):
        super().__init__()
        self.config, self.memory = config, PatchMemory(widths, config.memory, config.neighbours)
        self.head = DefectHead(sum(widths), head_width, classes) if head_width else None
        cues = 2 if self.head else 1
        self.usual, self.spread = nn.Buffer(torch.zeros(cues)), nn.Buffer(torch.ones(cues))
        """Of each cue's highest value in a sound image."""

    def forward(self, features: Tensor) -> Tensor:
        """Turn (h, w, features) into maps: the distance, and then any logits of the head."""
        rows = features.flatten(0, 1)
        maps = [self.memory(rows)[:, None], *([self.head(rows)] if self.head else [])]
        return torch.cat(maps, 1).reshape(*features.shape[:2], -1).permute(2, 0, 1)

    def standardised(self, maps: Tensor) -> Tensor:
        """Return the cues among a level's maps, in standard deviations above the usual."""
        return (maps[: len(self.usual)] - self.usual[:, None, None]) / self.spread[:, None, None]


class AnomalyNetwork(FittedNetwork):
    """Scores every patch of an image, so that 0.5 is the threshold that fitting chose."""

    def __init__(self, config: Config, classes: int, pretrained: State | None) -> None:
        super().__init__()
        self.config, self.classes, self.most_regions = config, classes, config.regions
        self.backbone: PatchEncoder = PatchEncoder(config, pretrained)
        self.levels: Any = nn.ModuleList(
            Level(each, self.backbone.widths(each), config.head_width, classes)
            for each in config.levels
        )
        self.threshold = nn.Buffer(torch.zeros(()))
        """The heat that scores 0.5."""

    def predict(self, batch: Batch, min_score: float) -> list[HeatDetections]:
        # In float32 on any machine, so that a verdict is the same in a graph and everywhere else.
        sized = zip(batch.images, batch.sizes, strict=True)
        return [self.detections(self.maps(*each), each[1], min_score) for each in sized]

    def maps(self, canvas: Tensor, size: Any) -> list[Tensor]:
        """Compute each level's maps for an image, which has this size on its (C, H, W) canvas."""
        width, height = exporting.lengths(size, canvas.device).long().unbind()
        image = canvas[None, :, :height, :width]
        return [level(self.backbone(image, level.config)) for level in self.levels]

    def heat(self, maps: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Fuse the levels' maps into the heat of each of the finest patches, and its class."""
        grid = maps[0].shape[1:]

        def at_finest(own: Tensor, at: int) -> Tensor:
            return F.interpolate(own[None], grid, mode="bilinear")[0] if at else own

        levels = list(enumerate(zip(self.levels, maps, strict=True)))
        cues = torch.stack([at_finest(level.standardised(own), at) for at, (level, own) in levels])
        distance, *learnt = cues.max(0).values.unbind()
        unnamed = torch.zeros_like(distance).long() + (self.classes - 1)
        if not learnt:
            return distance, unnamed
        votes = [at_finest(own[2:].softmax(0) * own[1].sigmoid(), at) for at, (_, own) in levels]
        shares, distance = torch.stack(votes).sum(0), distance - _DISTANCE_HANDICAP
        is_known = (shares.sum(0) >= 0.5) | (learnt[0] >= distance)
        labels = torch.where(is_known, shares.argmax(0), unnamed)
        return torch.maximum(distance, learnt[0]), labels

    def detections(self, maps: list[Tensor], size: Any, min_score: Any) -> HeatDetections:
        """Outline the regions that reach `min_score`, in an image of this size."""
        heat, labels = self.heat(maps)
        # Unlike a sigmoid, this never rounds to 1, so the worst defects still rank.
        excess = heat - self.threshold
        scores = 0.5 + 0.5 * excess / (excess.abs() + _SOFTNESS)
        least = heat.masked_fill(scores < min_score, 1e9).min()
        places, shares, masks = outlined(heat, least, self.most_regions)
        boxes = shares * exporting.lengths(size, heat.device).float().repeat(2)
        peaks = scores.flatten()[places]
        kept = (peaks >= min_score).nonzero()[:, 0]
        columns = boxes, peaks, labels.flatten()[places], masks
        return HeatDetections(*(column[kept] for column in columns), heat=scores)  # type: ignore[arg-type]


build = AnomalyNetwork
