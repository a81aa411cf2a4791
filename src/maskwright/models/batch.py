"""A batch of images and their ground truth as padded tensors, and its collation."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from maskwright.core.images.resampling import Size
from maskwright.core.labels.instances import NO_CLASS, Instances, Kind
from maskwright.ops.arguments import upload

CANVAS_MULTIPLE, SMALLEST_CANVAS = 32, 64
_FEWEST_ROWS = 16


@dataclass(frozen=True)
class View:
    """One network input: an image scaled, cropped, augmented and standardised, with its labels."""

    pixels: NDArray[np.float32]
    """(H, W, C)."""
    instances: Instances | None = None
    mini_masks: NDArray[np.uint8] | None = None
    """(N, S, S): each object's mask, from 0 to 255, stretched over its mask box; blank for none."""
    mask_boxes: NDArray[np.float32] | None = None
    """(N, 4): each object's whole box, of which a crop may show only a part."""
    label_map: NDArray[np.int16] | None = None
    seed: int = 0
    image: int = 0
    """The position in the training set of the image that it shows."""
    corners: NDArray[np.float64] | None = None
    """(2, 2, 2) by row and column: x and y of its corners in that image, from 0 to 1."""


@dataclass(frozen=True)
class GroundTruth:
    """The objects of B images. Each image's rows are padded with boxes that have no area."""

    boxes: Tensor
    """(B, N, 4): the objects to be learnt. N is at least 1."""
    labels: Tensor
    mini_masks: Tensor | None
    """(B, N, S, S), over the (B, N, 4) `mask_boxes`: see `View`."""
    mask_boxes: Tensor | None
    hard_boxes: Tensor
    """(B, H, 4): single objects that are neither foreground nor background."""
    ignored_regions: Tensor
    """(B, R, 4): areas that may hold any number of unlabelled objects."""
    keypoints: Tensor | None = None
    """(B, N, K, 3) x, y and visibility, which is 0 for a point that is not to be learnt."""

    def mapped(self, change: Callable[[Tensor], Tensor]) -> "GroundTruth":
        columns: Any = (
            None if column is None else change(column) for column in vars(self).values()
        )
        return GroundTruth(*columns)

    def padded(self, rows: dict[str, int]) -> "GroundTruth":
        """Pad each column to the number of `rows` under its name. A number that is too low, or
        missing, is first raised to a power of two."""
        columns: dict[str, Any] = {}
        for name, column in vars(self).items():
            if column is not None and (count := column.shape[1]) > rows.get(name, 0):
                rows[name] = max(1 << (count - 1).bit_length(), _FEWEST_ROWS)
            if column is not None and (more := rows.get(name, 0) - count):
                columns[name] = F.pad(column, (0, 0) * (column.ndim - 2) + (0, more))
        return replace(self, **columns)


@dataclass(frozen=True)
class Batch:
    """B images on one canvas, with their (width, height) sizes and, in training, their labels."""

    images: Tensor
    """(B, C, H, W), padded at the right and bottom."""
    sizes: list[Size]
    seeds: Sequence[int] = ()
    label_maps: Tensor | None = None
    truth: GroundTruth | None = None
    truth_on_host: GroundTruth | None = None
    """Sizes that follow from the truth are worked out here, so that a GPU is never asked."""
    dinov2: Tensor | None = None
    """(B, C, h, w): the frozen DINOv2's features over the canvas, if they are known already."""
    extents: Tensor | None = None
    """(B, 3): each image's width, height and seed, in a static batch."""

    @classmethod
    def of(cls, views: Sequence[View], device: torch.device, canvas: Size | None = None) -> "Batch":
        """Collate views into a batch on the device."""
        return cls.collated(views, device, canvas).to(device)

    @classmethod
    def collated(
        cls, views: Sequence[View], device: torch.device, canvas: Size | None = None
    ) -> "Batch":
        """Pad views to one canvas and stack them on the host. For a GPU, the memory is pinned."""
        sizes = [(view.pixels.shape[1], view.pixels.shape[0]) for view in views]
        width, height = canvas or canvas_for(sizes)
        maps = [view.label_map for view in views if view.label_map is not None]
        stack = partial(_stacked, pinned=device.type == "cuda")
        truth = None if views[0].instances is None else _truth(views, stack)
        return cls(
            images=stack([view.pixels for view in views], (height, width)).permute(0, 3, 1, 2),
            sizes=sizes,
            seeds=[view.seed for view in views],
            label_maps=stack(maps, (height, width), NO_CLASS) if maps else None,
            truth=truth,
            truth_on_host=truth,
        )

    def to(self, device: torch.device) -> "Batch":
        return self.mapped(partial(upload, device=device))

    def mapped(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        """Apply a function to every tensor, but for those of `truth_on_host`."""
        own: dict[str, Any] = {n: change(t) for n, t in vars(self).items() if isinstance(t, Tensor)}
        return replace(self, **own, truth=self.truth and self.truth.mapped(change))

    def tensors(self) -> list[Tensor]:
        """List the tensors, in the order in which `mapped` meets them."""
        columns = *vars(self).values(), *(vars(self.truth).values() if self.truth else ())
        return [column for column in columns if isinstance(column, Tensor)]

    def static(self, rows: dict[str, int]) -> "Batch":
        """Make the batch *static*: all that varies is in tensors on the device, of few shapes.

        A step on it launches the same kernels whatever they hold, so it can be captured in a CUDA
        graph. `rows` is as for `GroundTruth.padded`.
        """
        extents = [(*size, seed) for size, seed in zip(self.sizes, self.seeds, strict=True)]
        on_device = upload(torch.tensor(extents, device="cpu"), self.images.device)
        truth = self.truth and self.truth.padded(rows)
        return Batch(self.images, [], (), self.label_maps, truth, None, self.dinov2, on_device)

    @property
    def is_static(self) -> bool:
        return self.extents is not None

    def split(self, most: int) -> Iterator["Batch"]:
        """Split a batch on the host into micro-batches of up to so many images, without copying."""
        for first in range(0, len(self.sizes), most):
            part = itemgetter(slice(first, first + most))
            truth = self.truth and self.truth.mapped(part)
            maps = None if self.label_maps is None else part(self.label_maps)
            dinov2 = None if self.dinov2 is None else part(self.dinov2)
            shown = part(self.images), part(self.sizes), part(self.seeds)
            yield Batch(*shown, maps, truth, truth, dinov2)


def canvas_for(sizes: Sequence[Size]) -> Size:
    """The smallest padded size that holds images of all these sizes and suits every backbone."""
    width, height = (
        max(-(-max(sides) // CANVAS_MULTIPLE) * CANVAS_MULTIPLE, SMALLEST_CANVAS)
        for sides in zip(*sizes, strict=True)
    )
    return width, height


def _stacked(
    arrays: Sequence[NDArray[Any]], room: Sequence[int], fill: int = 0, *, pinned: bool
) -> Tensor:
    """Stack arrays into one tensor, with their leading axes padded to the lengths in `room`."""
    shape = len(arrays), *room, *arrays[0].shape[len(room) :]
    dtype = getattr(torch, arrays[0].dtype.name)
    stack = torch.empty(shape, dtype=dtype, device="cpu", pin_memory=pinned)
    for slot, array in zip(stack.numpy(), arrays, strict=True):
        if slot.shape != array.shape:
            slot.fill(fill)
        place = slot[tuple(map(slice, array.shape))]
        if array.ndim == 3 and array.shape[2] == 3 and not array.flags.c_contiguous:
            for channel in range(3):  # NumPy would copy a flipped image three values at a time.
                place[..., channel] = array[..., channel]
        else:
            place[...] = array
    return stack


def _truth(views: Sequence[View], stack: Callable[..., Tensor]) -> GroundTruth:
    """Collate the views' objects into padded tensors, apart from their ignore regions."""
    objects = [view.instances for view in views if view.instances is not None]

    def column(arrays: Sequence[Any], *kinds: Kind) -> Any:
        if arrays[0] is None:
            return None
        rows = [
            array[np.isin(own.kinds, kinds)] for array, own in zip(arrays, objects, strict=True)
        ]
        return stack(rows, [max(*map(len, rows), int(Kind.NORMAL in kinds))])

    boxes = [own.boxes for own in objects]
    return GroundTruth(
        boxes=column(boxes, Kind.NORMAL),
        labels=column([own.labels for own in objects], Kind.NORMAL),
        mini_masks=column([view.mini_masks for view in views], Kind.NORMAL),
        mask_boxes=column([view.mask_boxes for view in views], Kind.NORMAL),
        hard_boxes=column(boxes, Kind.DIFFICULT),
        ignored_regions=column(boxes, Kind.CROWD, Kind.DONT_CARE),
        keypoints=column([own.keypoints for own in objects], Kind.NORMAL),
    )
