"""IoU, clipping and the box coder, for (..., 4) boxes: x0, y0, x1, y1 in continuous pixels."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from maskwright.core.images.resampling import Size
from maskwright.models.batch import Batch
from maskwright.ops.arguments import constant, precision, upload
from maskwright.ops.exporting import lengths

UNWEIGHTED = (1.0, 1.0, 1.0, 1.0)
_LARGEST_LOG_GROWTH = math.log(1000 / 16)
_PAIRS_AT_ONCE = 1 << 20


def areas(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersections(a: Tensor, b: Tensor) -> Tensor:
    """The area that each box of `a` shares with its partner in `b`, with broadcasting."""
    width = torch.minimum(a[..., 2], b[..., 2]) - torch.maximum(a[..., 0], b[..., 0])
    height = torch.minimum(a[..., 3], b[..., 3]) - torch.maximum(a[..., 1], b[..., 1])
    return width.clamp(min=0) * height.clamp(min=0)


def iou(a: Tensor, b: Tensor) -> Tensor:
    """The intersection over union of each box of `a` with its partner in `b`, with broadcasting."""
    shared = intersections(a, b)
    return shared / (areas(a) + areas(b) - shared).clamp(min=1e-9)


def best_matches(boxes: Tensor, objects: Tensor) -> tuple[Tensor, Tensor]:
    """For (B, K) boxes, find the highest IoU with their image's (B, N) objects, and that object's
    row."""
    parts = [iou(part[:, :, None], objects[:, None]).max(2) for part in _chunks(boxes, objects)]
    return torch.cat([p.values for p in parts], 1), torch.cat([p.indices for p in parts], 1)


def cover(boxes: Tensor, regions: Tensor) -> Tensor:
    """The share of each of (B, K) boxes that lies in its image's regions, summed over them."""
    parts = [intersections(p[:, :, None], regions[:, None]).sum(2) for p in _chunks(boxes, regions)]
    return torch.cat(parts, 1) / areas(boxes).clamp(min=1e-9)


def bounds_of(sizes: Sequence[Size], like: Tensor) -> Tensor:
    """Make the (B, 4) boxes that cover whole images of these sizes, on the device of `like`."""
    corners = lengths([side for size in sizes for side in size], torch.device("cpu")).view(-1, 2)
    return upload(torch.cat([0 * corners, corners], 1).to(precision(like)), like.device)


def bounds_in(batch: Batch) -> Tensor:
    """Make the (B, 4) boxes that a batch's images fill on its canvas."""
    if batch.extents is None:
        return bounds_of(batch.sizes, batch.images)
    return F.pad(batch.extents[:, :2].float(), (2, 0))


def clip_to(boxes: Tensor, bounds: Tensor) -> Tensor:
    """Clip boxes to others, with broadcasting."""
    low, high = (torch.cat([corner, corner], -1) for corner in (bounds[..., :2], bounds[..., 2:]))
    return torch.minimum(torch.maximum(boxes, low), high)


def clip(boxes: Tensor, size: Size) -> Tensor:
    return clip_to(boxes, bounds_of([size], boxes))


def has_area(boxes: Tensor) -> Tensor:
    """Whether each box has a positive width and height. A box with NaN in it has not."""
    return (boxes[..., 2:] - boxes[..., :2] > 1e-2).all(-1)


def encode(targets: Tensor, references: Tensor, weights: Sequence[float] = UNWEIGHTED) -> Tensor:
    """Compute the regression deltas that take `references` to `targets`. `decode` is the
    inverse."""
    (centres, sides), (origins, units) = _centres_and_sides(targets), _centres_and_sides(references)
    deltas = torch.cat([(centres - origins) / units, (sides / units).log()], -1)
    return deltas * constant(weights, deltas)


def decode(deltas: Tensor, references: Tensor, weights: Sequence[float] = UNWEIGHTED) -> Tensor:
    """Apply regression deltas to reference boxes."""
    origins, units = _centres_and_sides(references)
    deltas = deltas.float() / constant(weights, references)
    centres = origins + deltas[..., :2] * units
    halves = deltas[..., 2:].clamp(max=_LARGEST_LOG_GROWTH).exp() * units / 2
    return torch.cat([centres - halves, centres + halves], -1)


def as_rois(boxes: Tensor) -> Tensor:
    """Flatten (B, K, 4) boxes to (B * K, 5) RoIs, each with its image's index first."""
    images = torch.arange(len(boxes), dtype=boxes.dtype, device=boxes.device)
    return torch.cat([images[:, None, None].expand_as(boxes[..., :1]), boxes], 2).flatten(0, 1)


def _centres_and_sides(boxes: Tensor) -> tuple[Tensor, Tensor]:
    return (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]


def _chunks(boxes: Tensor, others: Tensor) -> Sequence[Tensor]:
    return boxes.split(max(_PAIRS_AT_ONCE // others.shape[:2].numel(), 1), 1)
