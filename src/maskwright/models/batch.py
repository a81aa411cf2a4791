"""The only tensor form of the data, and the one place where it is made."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from maskwright.core.instances import NO_CLASS, Instances, Kind
from maskwright.core.preprocessing import Size

CANVAS_MULTIPLE, SMALLEST_CANVAS = 32, 64


@dataclass(frozen=True)
class View:
    """What a network is shown of one image: scaled, cropped, augmented and standardised."""

    pixels: NDArray[np.float32]
    instances: Instances | None = None
    miniatures: NDArray[np.uint8] | None = None
    """(N, S, S): each object's mask, from 0 to 255, stretched over its frame; blank for none."""
    frames: NDArray[np.float32] | None = None
    """(N, 4): each object's whole box, of which a crop may show only a part."""
    label_map: NDArray[np.int16] | None = None
    seed: int = 0


@dataclass(frozen=True)
class Truth:
    """One image's objects. The first four are columns over the objects to be learnt."""

    boxes: Tensor
    labels: Tensor
    miniatures: Tensor | None
    frames: Tensor | None
    hard_boxes: Tensor
    """Single objects that are neither foreground nor background."""
    ignored_regions: Tensor
    """Areas that may hold any number of unlabelled objects."""


@dataclass(frozen=True)
class Batch:
    images: Tensor
    """(B, C, H, W), padded at the right and bottom."""
    sizes: list[Size]
    seeds: list[int]
    truths: list[Truth]
    label_maps: Tensor | None

    @classmethod
    def of(cls, views: Sequence[View], device: torch.device, canvas: Size | None = None) -> "Batch":
        sizes = [(view.pixels.shape[1], view.pixels.shape[0]) for view in views]
        canvas = canvas or canvas_for(sizes)
        images = _padded([view.pixels for view in views], canvas, 0)
        maps = [view.label_map for view in views if view.label_map is not None]
        return cls(
            images=_tensor(images, device).permute(0, 3, 1, 2),
            sizes=sizes,
            seeds=[view.seed for view in views],
            truths=[_truth(v, v.instances, device) for v in views if v.instances is not None],
            label_maps=_tensor(_padded(maps, canvas, NO_CLASS), device).long() if maps else None,
        )

    def generators(self) -> list[torch.Generator]:
        """One for each image, so that its random draws don't depend on the images beside it."""
        return [torch.Generator(self.images.device).manual_seed(seed) for seed in self.seeds]


def canvas_for(sizes: Sequence[Size]) -> Size:
    """The smallest size that holds them all and suits every backbone."""
    width, height = (
        max(-(-max(sides) // CANVAS_MULTIPLE) * CANVAS_MULTIPLE, SMALLEST_CANVAS)
        for sides in zip(*sizes, strict=True)
    )
    return width, height


def _padded(arrays: Sequence[NDArray[Any]], canvas: Size, fill: int) -> NDArray[Any]:
    stack = np.full((len(arrays), *canvas[::-1], *arrays[0].shape[2:]), fill, arrays[0].dtype)
    for slot, array in zip(stack, arrays, strict=True):
        slot[: array.shape[0], : array.shape[1]] = array
    return stack


def _truth(view: View, objects: Instances, device: torch.device) -> Truth:
    learnt, hard = objects.kinds == Kind.NORMAL, objects.kinds == Kind.DIFFICULT
    return Truth(
        boxes=_tensor(objects.boxes[learnt], device),
        labels=_tensor(objects.labels[learnt], device),
        miniatures=None if view.miniatures is None else _tensor(view.miniatures[learnt], device),
        frames=None if view.frames is None else _tensor(view.frames[learnt], device),
        hard_boxes=_tensor(objects.boxes[hard], device),
        ignored_regions=_tensor(objects.boxes[~learnt & ~hard], device),
    )


def _tensor(array: NDArray[Any], device: torch.device) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(array)).to(device)
