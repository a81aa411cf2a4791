"""A top-down keypoint head: each object is cropped from the image, and read at one size.

The published head reads 14x14 cells of the detector's maps. This one gives a small object as many
pixels as a large one, spends no time on the background, and can be trained at any angle.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskwright.families.keypoints.config import TopDownConfig
from maskwright.families.keypoints.crops import Crops, cell_centres, training_crops
from maskwright.families.rcnn.heads import heatmaps
from maskwright.models.backbones.backbone import Backbone
from maskwright.models.backbones.fpn import nearest_stride
from maskwright.models.batch import Batch
from maskwright.models.network import Detections, State, convolutions, initialised
from maskwright.ops.arguments import constant, upload
from maskwright.ops.exporting import in_pieces

_STRIDES, _DILATIONS = (16, 8, 4), (1, 2, 4)
_TARGET_DEVIATION = 1.0
"""In cells."""
_PRESENCE_WEIGHT = 0.5
_PIXELS_AT_ONCE = 512**2
_CROP_STREAM = 2
"""Sets the crops' random numbers apart from the others that follow from a view's seed."""


class TopDownHead(nn.Module):
    """A backbone and a U-Net decoder, which give a heatmap at stride 4 for each point of a crop,
    and the probability that the point is there at all."""

    def __init__(self, config: TopDownConfig, pretrained: State | None) -> None:
        super().__init__()
        self.config, self.backbone = config, Backbone(config.backbone, pretrained)
        wide, *finer = widths = 2 * config.width, config.width, config.width // 2
        strides, channels = self.backbone.strides, self.backbone.channels
        self.sources = [nearest_stride(strides, stride) for stride in _STRIDES]
        self.lateral = nn.ModuleList(
            _pointwise(channels[source], width)
            for source, width in zip(self.sources, widths, strict=True)
        )
        self.deepest = _pointwise(channels[-1], wide) if strides[-1] > _STRIDES[0] else None
        self.position = initialised(nn.Linear(6, wide, bias=False), std=0.3)
        self.context = nn.ModuleList(_dilated_block(wide, dilation) for dilation in _DILATIONS)
        self.narrow = nn.ModuleList(_pointwise(2 * width, width) for width in finer)
        self.refine = nn.ModuleList(convolutions(width, width, 1) for width in finer)
        # A bias would not change a heatmap's softmax.
        self.coarse = initialised(nn.Conv2d(wide, config.keypoints, 1, bias=False), std=0.01)
        self.fine = initialised(nn.Conv2d(finer[-1], config.keypoints, 1, bias=False), std=0.01)
        self.presence = initialised(nn.Conv2d(wide, config.keypoints, 1), std=0.01)

    def forward(self, pixels: Tensor, extents: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the (N, K, h, w) heatmap logits of (N, C, H, W) crops, and (N, K) logits for
        each point's being there. `extents` are those of `Crops`."""
        maps, (width, height) = self.backbone(pixels), self.config.crop_size
        sizes = [(height // stride, width // stride) for stride in _STRIDES]
        hidden, *finer = (
            _resized(lateral(maps[source]), size)
            for lateral, source, size in zip(self.lateral, self.sources, sizes, strict=True)
        )
        if self.deepest:
            hidden = hidden + _resized(self.deepest(maps[-1]), sizes[0])
        hidden = hidden + self.position(_places(extents, *sizes[0])).permute(0, 3, 1, 2)
        for block in self.context:
            hidden = hidden + block(hidden)
        coarse, presence = self.coarse(hidden), self.presence(hidden).float()
        for narrow, refine, own, size in zip(
            self.narrow, self.refine, finer, sizes[1:], strict=True
        ):
            hidden = refine(own + _resized(narrow(hidden), size))
        logits = self.fine(hidden).float() + _resized(coarse.float(), sizes[-1])
        # Whether a point is there is judged at the place where it would be.
        where = F.avg_pool2d(heatmaps.probabilities(logits.detach()), 4) * 16
        return logits, (where * presence).sum((2, 3))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """The heatmaps' divergence from Gaussians on the labelled points, and the binary
        cross-entropy of each point's being labelled."""
        pixels, extents, points, weights = self.training_samples(batch)
        logits, presence = self(pixels, extents)
        places = (points[..., :2] + 1) / 2
        is_there = ((points[..., 2] > 0) & (points[..., :2].abs() <= 1).all(2)).float()
        height, width = logits.shape[2:]
        targets = heatmaps.gaussians(places.clamp(0, 1), height, width, _TARGET_DEVIATION).flatten(
            2
        )
        targets = targets / targets.sum(2, keepdim=True)
        divergence = F.kl_div(logits.flatten(2).log_softmax(2), targets, reduction="none").sum(2)
        divergence = (divergence * is_there).sum(1) / is_there.sum(1).clamp(min=1)
        bce = F.binary_cross_entropy_with_logits(presence, is_there, reduction="none").mean(1)
        return {
            "keypoint": (weights * divergence).sum(),
            "presence": _PRESENCE_WEIGHT * (weights * bce).sum(),
        }

    def training_samples(self, batch: Batch) -> list[Tensor]:
        """Cut random crops of each image's objects that have labelled points.

        Returns their pixels, their extents, their (N, K, 3) points in the crops' coordinates, and
        (N,) weights that add up to 1 for each image. If there is no such object, it is one blank
        crop of weight 0, so that every layer still gets a gradient.
        """
        truth, config, device = batch.truth_on_host, self.config, batch.images.device
        assert truth and truth.keypoints is not None
        samples = []
        for image, seed in enumerate(batch.seeds):
            boxes, points = truth.boxes[image].numpy(), truth.keypoints[image].numpy()
            if not len(rows := np.flatnonzero(points[..., 2].any(1))):
                continue
            rng = np.random.default_rng([seed, _CROP_STREAM])
            rows = rng.permutation(rows)[: config.crops_sampled]
            crops = training_crops(boxes[rows], points[rows], config, rng)
            targets = torch.from_numpy(points[rows])
            targets[..., :2] = crops.on_crops(targets[..., :2])
            crops = Crops(*(upload(column, device) for column in crops))
            pixels = crops.cut_from(batch.images[image : image + 1], config.crop_size)
            weights = pixels.new_full([len(rows)], 1 / len(rows))
            samples.append((pixels, crops.extents, upload(targets, device), weights))
        if samples:
            return [torch.cat(column) for column in zip(*samples, strict=True)]
        zeros = batch.images.new_zeros
        blank = zeros(1, *config.crop_size[::-1], batch.images.shape[1]).permute(0, 3, 1, 2)
        return [blank, zeros(1, 2) + 1, zeros(1, config.keypoints, 3), zeros(1)]

    def predict(self, image: Tensor, found: Detections) -> Detections:
        """Add keypoints to the detections of a (1, C, H, W) image."""
        config = self.config

        def read(boxes: Tensor) -> list[Tensor]:
            if not boxes.shape[0]:
                return [boxes.new_zeros(0, config.keypoints, 3)]
            crops = Crops.around(boxes, config)
            pixels = crops.cut_from(image, config.crop_size)
            logits, presence = self(pixels, crops.extents)
            if config.flipped:
                mirrored, also = self(pixels.flip(3), crops.extents)
                logits = (logits + mirrored.flip(3)[:, config.flipped]) / 2
                presence = (presence + also[:, config.flipped]) / 2
            likely = heatmaps.probabilities(logits)
            places = heatmaps.modes(likely)
            scores = presence.sigmoid() * heatmaps.mass_near(likely, places)
            return [torch.cat([crops.in_image(2 * places - 1), scores[..., None]], 2)]

        at_once = max(_PIXELS_AT_ONCE // (config.crop_size[0] * config.crop_size[1]), 1)
        return replace(found, keypoints=in_pieces(read, at_once, found.boxes)[0])

    def activation_bytes(self) -> int:
        """Estimate the memory that the crops of one training image take, from a pass over one."""
        sizes = []
        width, height = self.config.crop_size
        blank = self.fine.weight.new_zeros(1, self.config.backbone.channels, height, width)

        def note(layer: nn.Module, _: object, output: Tensor) -> None:
            if isinstance(layer, nn.Conv2d | nn.Linear | nn.BatchNorm2d):
                sizes.append(output.nbytes)

        with torch.no_grad(), nn.modules.module.register_module_forward_hook(note):
            logits, _ = self(blank, constant([[1, 1]], blank))
        # Beside what is kept: the largest map's gradients, and the loss's copies of the heatmaps.
        return self.config.crops_sampled * (sum(sizes) + 3 * max(sizes) + 8 * logits.nbytes)


def _places(extents: Tensor, height: int, width: int) -> Tensor:
    """Describe where each cell lies in its crop and in its object's box, as (N, height, width, 6).

    Where objects overlap, only the box tells which one is meant.
    """
    places = cell_centres(height, width, extents)[None]
    inside = (4 * (1 - places.abs() / extents[:, None, None])).tanh()
    return torch.cat([places.expand_as(inside), (2 * places**2 - 1).expand_as(inside), inside], 3)


def _pointwise(inputs: int, outputs: int) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, 1)
    nn.init.kaiming_uniform_(layer.weight, a=1)
    return layer


def _dilated_block(width: int, dilation: int) -> nn.Sequential:
    """Make a residual branch that starts near zero, and widens the field of view."""
    return nn.Sequential(
        initialised(nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation)),
        nn.ReLU(inplace=True),
        initialised(nn.Conv2d(width, width, 1), std=0.01),
    )


def _resized(maps: Tensor, size: tuple[int, int]) -> Tensor:
    is_right = tuple(map(int, maps.shape[2:])) == size
    return maps if is_right else F.interpolate(maps, size, mode="bilinear")
