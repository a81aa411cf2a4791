"""RoI poolers over a pyramid: multi-scale RoIAlign, RoIPool and deformable RoI pooling."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from maskwright import ops
from maskwright.families.rcnn.config import BoxHeadConfig
from maskwright.models import boxes
from maskwright.models.network import zeroed


class AlignPooler(nn.Module):
    """Pools (K, 5) regions from a feature pyramid to (K, C, size, size), by RoIAlign."""

    sampling_ratio, aligned = 2, True

    def __init__(self, config: BoxHeadConfig, strides: Sequence[int], size: int) -> None:
        super().__init__()
        self.config, self.size = config, size
        self.scales = [1 / stride for stride in strides]

    def levels(self, rois: Tensor) -> Tensor:
        """Assign each region to an FPN level by its size. Level 0 is the finest."""
        cells = boxes.areas(rois[:, 1:]).sqrt() * self.scales[0] / self.config.level_size
        # A region with no area, or one that isn't finite, still needs some level.
        return (cells.log2() + 1e-6).nan_to_num().floor().clamp(0, len(self.scales) - 1).long()

    def forward(self, maps: Sequence[Tensor], rois: Tensor) -> Tensor:
        sampling = self.sampling_ratio, self.aligned
        return ops.pyramid_roi_align(
            maps, rois, self.levels(rois), self.size, self.scales, *sampling
        )

    def level_by_level(
        self, pool: Callable[..., Tensor], maps: Sequence[Tensor], rois: Tensor, *columns: Tensor
    ) -> Tensor:
        """Pool each region from its own level, by an operator that takes a single map.

        `columns` are further arguments, with a row for each region.
        """
        levels = self.levels(rois)
        groups = [(levels == level).nonzero()[:, 0] for level in range(len(maps))]
        pooled = [
            pool(
                level, *(c[rows] for c in (rois, *columns)), output_size=self.size, spatial_scale=s
            )
            for level, rows, s in zip(maps, groups, self.scales, strict=True)
        ]
        return pooled[0] if len(maps) == 1 else torch.cat(pooled)[torch.cat(groups).argsort()]


class MaxPooler(AlignPooler):
    """Pools (K, 5) regions to (K, C, size, size) by RoIPool, as the first Faster R-CNN did."""

    def forward(self, maps: Sequence[Tensor], rois: Tensor) -> Tensor:
        return self.level_by_level(ops.roi_pool, maps, rois)


class DeformablePooler(AlignPooler):
    """Deformable RoI pooling: pools in place, predicts where each bin moves, and pools there."""

    def __init__(self, config: BoxHeadConfig, strides: Sequence[int], channels: int) -> None:
        super().__init__(config, strides, config.pooled_size)
        self.offsets = zeroed(nn.Linear(channels * self.size**2, 2 * self.size**2))

    def forward(self, maps: Sequence[Tensor], rois: Tensor) -> Tensor:
        rois = inclusive(rois)
        in_place = self.level_by_level(partial(ops.deform_roi_pool, offset=None), maps, rois)
        offsets = self.offsets(flattened(in_place)).view(-1, 2, self.size, self.size)
        return self.level_by_level(ops.deform_roi_pool, maps, rois, offsets)


def make_pooler(config: BoxHeadConfig, strides: Sequence[int], channels: int) -> AlignPooler:
    if config.pooler == "deformable":
        return DeformablePooler(config, strides, channels)
    pooler = MaxPooler if config.pooler == "pool" else AlignPooler
    return pooler(config, strides, config.pooled_size)


def inclusive(rois: Tensor) -> Tensor:
    """Make the regions end on their last pixel and not on their far edge, as some operators
    expect."""
    return torch.cat([rois[:, :3], rois[:, 3:] - 1], 1)


def flattened(pooled: Tensor) -> Tensor:
    """Flatten each region in row, column, channel order, which channels-last memory gives free."""
    return pooled.permute(0, 2, 3, 1).flatten(1)
