"""Cutting objects out of an image for the top-down head, at any angle and scale."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from maskwright.families.keypoints.config import TopDownConfig
from maskwright.ops.arguments import constant
from maskwright.ops.exporting import lengths

_BOX_NOISE, _ZOOM, _STRETCH = 0.08, 0.15, 0.1
"""Of a training crop: the deviation of its box's edges as a share of half the side; and the
largest logarithms of its zoom and of its stretch along one axis."""
_UPRIGHT_SHARE = 0.3
"""Of the crops of objects that have an upright, those that aren't rotated at all."""


class Crops(NamedTuple):
    """Where N crops lie in an image. A crop's own coordinates run from -1 to 1.

    Args:
        centres: (N, 2) in the image's pixels.
        axes: (N, 2, 2) the crop's x axis and its y axis, from its centre to its edge, in pixels.
        extents: (N, 2) half of the object's width and height, in the crop's coordinates.
    """

    centres: Tensor
    axes: Tensor
    extents: Tensor

    @classmethod
    def around(cls, boxes: Tensor, config: TopDownConfig) -> "Crops":
        """Place an upright crop of the config's shape on each of (N, 4) boxes."""
        halves = ((boxes[:, 2:] - boxes[:, :2]) / 2).clamp(min=0.5)
        shape = constant(config.crop_size, boxes)
        reach = config.padding * (halves / shape).amax(1, keepdim=True) * shape
        axes = reach[:, None] * constant([[1, 0], [0, 1]], boxes)
        return cls((boxes[:, :2] + boxes[:, 2:]) / 2, axes, halves / reach)

    def in_image(self, places: Tensor) -> Tensor:
        """Map (N, P, 2) places on the crops, or (1, P, 2) for all alike, to the image's pixels."""
        # Not a matrix product, which mixed precision would round to several pixels.
        across, down = (places[..., n, None] * self.axes[:, None, n] for n in (0, 1))
        return self.centres[:, None] + across + down

    def on_crops(self, points: Tensor) -> Tensor:
        """Map (N, P, 2) points of the image to the crops' coordinates."""
        inverse = Crops(0 * self.centres, self.axes.inverse(), self.extents)
        return inverse.in_image(points - self.centres[:, None])

    def cut_from(self, image: Tensor, size: list[int]) -> Tensor:
        """Sample the crops from a (1, C, H, W) image, as (N, C, height, width)."""
        (width, height), channels = size, int(image.shape[1])
        canvas = lengths([image.shape[3], image.shape[2]], image.device).float()
        on_canvas = Crops(2 * self.centres / canvas - 1, 2 * self.axes / canvas, self.extents)
        grid = on_canvas.in_image(cell_centres(height, width, image).reshape(1, -1, 2))
        samples = F.grid_sample(image, grid[None], align_corners=False)
        return samples[0].permute(1, 2, 0).reshape(-1, height, width, channels).permute(0, 3, 1, 2)


def cell_centres(height: int, width: int, like: Tensor) -> Tensor:
    """The (height, width, 2) x and y of a grid's cells, from -1 to 1."""
    xs, ys = ((2 * torch.arange(n, device=like.device) + 1) / n - 1 for n in (width, height))
    return torch.stack([xs.expand(height, width), ys[:, None].expand(height, width)], 2)


def training_crops(
    boxes: NDArray[np.float32],
    keypoints: NDArray[np.float32],
    config: TopDownConfig,
    rng: np.random.Generator,
) -> Crops:
    """Place a random crop on each labelled object, as a detector would on the rotated image."""
    turns, seen = [], []
    for box, points in zip(boxes, keypoints, strict=True):
        turn = _random_turn(config.max_rotation, rng)
        centre, halves = _turned_box(box, points[points[:, 2] > 0, :2], turn)
        noise = np.tile(halves, 2) * rng.normal(0, _BOX_NOISE, 4).clip(-0.3, 0.3)
        halves = halves * math.exp(rng.uniform(-_ZOOM, _ZOOM) * bool(config.max_rotation))
        turns.append(np.linalg.inv(turn))
        seen.append(np.r_[centre - halves, centre + halves] + noise)
    back, turned = (torch.from_numpy(np.array(each, np.float32)) for each in (turns, seen))
    crops = Crops.around(turned, config)
    undo = Crops(0 * crops.centres, back, crops.extents).in_image
    return Crops(undo(crops.centres[:, None])[:, 0], undo(crops.axes), crops.extents)


def _random_turn(max_degrees: float, rng: np.random.Generator) -> NDArray[np.float64]:
    """Draw a rotation with a slight stretch, as a matrix that multiplies rows of x and y."""
    if not max_degrees:
        return np.eye(2)
    angle = math.radians(rng.uniform(-max_degrees, max_degrees))
    angle *= max_degrees >= 180 or rng.random() >= _UPRIGHT_SHARE
    stretch = math.exp(rng.uniform(-_STRETCH, _STRETCH))
    cos, sin = math.cos(angle), math.sin(angle)
    return np.array([[cos, sin], [-sin, cos]]) * [stretch, 1 / stretch]


def _turned_box(
    box: NDArray[np.float32], points: NDArray[np.float32], turn: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Estimate the centre and the half sides of an object's box after a turn.

    The box around the turned corners would be far too large. So this takes the box of the turned
    points, and turns the margin around them as an ellipse.
    """

    def centre_and_halves(places: NDArray[np.floating]) -> tuple[NDArray[np.float64], ...]:
        return (places.min(0) + places.max(0)) / 2, np.ptp(places, axis=0) / 2

    corners = box.reshape(2, 2)
    points = points.clip(*corners)
    (centre, halves), (middle, reach) = map(centre_and_halves, (corners, points))
    turned_middle, turned_reach = centre_and_halves(points @ turn)
    margin = np.sqrt((halves - reach) ** 2 @ turn**2)
    return turned_middle + (centre - middle) @ turn, turned_reach + margin
