"""RoI poolers over a pyramid: multi-scale RoIAlign, RoIPool and deformable RoI pooling."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from maskwright import ops
from maskwright.models.architecture import BoxHeadConfig
from maskwright.models.detection import boxes
from maskwright.ops.arguments import constant


class AlignPooler(nn.Module):
    """Maps and (K, 5) regions to (K, C, size, size), by RoIAlign."""

    def __init__(self, config: BoxHeadConfig, strides: Sequence[int], size: int) -> None:
        super().__init__()
        self.config, self.size = config, size
        self.scales = [1 / stride for stride in strides]

    def levels(self, rois: Tensor) -> Tensor:
        """(K,) the FPN level of each region, from 0 for the finest."""
        cells = boxes.areas(rois[:, 1:]).sqrt() * self.scales[0] / self.config.level_size
        # A region with no area, or one that isn't finite, still needs some level.
        return (cells.log2() + 1e-6).nan_to_num().floor().clamp(0, len(self.scales) - 1).long()

    def forward(self, maps: Sequence[Tensor], rois: Tensor) -> Tensor:
        sampling = self.config.sampling_ratio, self.config.aligned
        if self.config.crop_and_resize:
            return self._crop_and_resize(maps, rois)
        return ops.pyramid_roi_align(
            maps, rois, self.levels(rois), self.size, self.scales, *sampling
        )

    def _crop_and_resize(self, maps: Sequence[Tensor], rois: Tensor) -> Tensor:
        """RoIAlign with one sample a bin, of regions grown by half a bin, in their maps' cells."""
        images, corners = rois[:, :1], rois[:, 1:]
        if self.config.maps_span_canvas:
            grids = boxes.bounds_of([(m.shape[3], m.shape[2]) for m in maps], rois)[:, 2:]
            grids = grids.repeat(1, 2)
            canvas = grids[0] / self.scales[0]
            shares = (corners - 0.5) / (canvas - 1)
            levels = self.levels(torch.cat([images, shares * canvas], 1))
            cells = shares * (grids[levels] - 1) + 0.5
        else:
            levels = self.levels(rois)
            cells = corners * constant(self.scales, rois)[levels, None]
        margins = (cells[:, 2:] - cells[:, :2]) / (2 * max(self.size - 1, 1))
        grown = torch.cat([images, cells[:, :2] - margins, cells[:, 2:] + margins], 1)
        return ops.pyramid_roi_align(maps, grown, levels, self.size, [1.0] * len(maps), 1, True)

    def level_by_level(
        self, pool: Callable[..., Tensor], maps: Sequence[Tensor], rois: Tensor, *columns: Tensor
    ) -> Tensor:
        """Apply an operator that takes one map; `columns` have a row for each region."""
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
    """Maps and (K, 5) regions to (K, C, size, size), by RoIPool, as in the first Faster R-CNN."""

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
    """For the operators that take a box's last pixel, not its far edge."""
    return torch.cat([rois[:, :3], rois[:, 3:] - 1], 1)


def flattened(pooled: Tensor) -> Tensor:
    """A row a region, in row, column, channel order: free for channels-last memory."""
    return pooled.permute(0, 2, 3, 1).flatten(1)


def zeroed(layer: nn.Module) -> nn.Module:
    """Offsets start at zero, so that a deformable network starts as the plain one."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
