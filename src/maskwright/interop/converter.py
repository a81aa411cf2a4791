"""What the importers share: moving another toolkit's tensors into one of our networks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from maskwright.core.errors import MaskwrightError
from maskwright.core.preprocessing import Preprocessing
from maskwright.families.rcnn.config import KeypointHeadConfig
from maskwright.models.architecture import Architecture
from maskwright.models.files.outside_weights import SAVE_AGAIN
from maskwright.models.layers.loading import for_loading
from maskwright.models.model_file import ModelCard
from maskwright.models.network import Network, State
from maskwright.models.registry import build_network

NORM_EPS = 1e-5
"""Of our frozen batch norm."""
READS = (
    "`import` reads matterport's Mask R-CNN (.h5), and torchvision's and detectron2's Faster, "
    "Mask and Keypoint R-CNN on a ResNet with FPN."
)
PIXEL_STD = 0.226
"""Of the full range. Inputs of the usual size let the first layer be fine-tuned at a usual rate."""
NORM_PARTS = ("weight", "bias", "running_mean", "running_var")
Layer = tuple[Tensor, Tensor]
"""A weight and a bias."""
_LARGEST_WHOLE, _TILE_OVERLAP = 3072, 384
"""An image of more pixels than this square would take several GB, and is cut into tiles."""


class Converter:
    """Base class that moves tensors from `theirs` to `ours`. A missing one raises KeyError."""

    def __init__(self, theirs: State) -> None:
        self.theirs = {
            name: tensor.float()
            for name, tensor in theirs.items()
            if not name.endswith("num_batches_tracked")
        }
        self.ours: State = {}
        self.keypoint_head: KeypointHeadConfig | None = None

    def take(self, layer: str) -> Layer:
        return self.theirs.pop(f"{layer}.weight"), self.theirs.pop(f"{layer}.bias")

    def folded(self, layer: str, norm: str, eps: float = NORM_EPS) -> Layer:
        """Take a convolution's weight and bias, with the batch norm that follows it, if any, folded
        in."""
        if f"{norm}.weight" not in self.theirs:
            return self.take(layer)
        gain, shift, mean, variance = (self.theirs.pop(f"{norm}.{part}") for part in NORM_PARTS)
        gain = gain * torch.rsqrt(variance + eps)
        weight = self.theirs.pop(f"{layer}.weight") * gain[:, None, None, None]
        return weight, shift + (self.theirs.pop(f"{layer}.bias", 0) - mean) * gain

    def put(self, layer: str, weight: Tensor, bias: Tensor) -> None:
        self.ours |= {f"{layer}.weight": weight, f"{layer}.bias": bias}

    def put_run(self, holder: str, convolutions: Sequence[Layer]) -> None:
        for position, convolution in enumerate(convolutions):
            self.put(f"{holder}.{2 * position}", *convolution)  # each has a ReLU behind it

    def put_mask_head(
        self, convolutions: Sequence[Layer], upsampling: str, logits: str, rows: Any = slice(None)
    ) -> None:
        """Store the mask head. Their 2x2 transposed convolution and their last layer are taken by
        name, and `rows` are that layer's outputs that stand for classes."""
        self.put_run("mask_head.hidden", convolutions)
        weight, bias = self.take(upsampling)
        self.put("mask_head.enlarge", weight.permute(2, 3, 1, 0).flatten(0, 2), bias.repeat(4))
        weight, bias = self.take(logits)
        self.put("mask_head.logits", weight[rows].flatten(1), bias[rows])

    def put_keypoint_head(self, convolutions: Sequence[Layer], upsampling: str) -> None:
        """Store the keypoint head. Their 4x4 transposed convolution is taken by name, without its
        bias, which moves no peak."""
        self.put_run("keypoint_head.hidden", convolutions)
        self.ours["keypoint_head.taps.weight"] = self.take(upsampling)[0].flatten(1).T
        self.keypoint_head = KeypointHeadConfig(
            keypoints=len(self.ours["keypoint_head.taps.weight"]) // 16,
            width=len(convolutions[0][1]),
            convolutions=len(convolutions),
            regions_sampled=128,
        )

    def put_backbone_layer(self, ours: str, our_norm: str, layer: str, norm: str) -> None:
        """Move a backbone's convolution and batch norm to our names. The norm's mean absorbs any
        bias."""
        self.ours[f"backbone.body.{ours}.weight"] = self.theirs.pop(f"{layer}.weight")
        parts = {part: self.theirs.pop(f"{norm}.{part}") for part in NORM_PARTS}
        parts["running_mean"] = parts["running_mean"] - self.theirs.pop(f"{layer}.bias", 0)
        self.ours |= {f"backbone.body.{our_norm}.{part}": t for part, t in parts.items()}

    def adapt_norm_eps(self, eps: float) -> None:
        """Rescale the batch norms' gains, so that with our epsilon they compute what they did with
        `eps`."""
        for name in [name for name in self.ours if name.endswith(".running_var")]:
            variance, gain = self.ours[name].double(), name.replace("running_var", "weight")
            change = ((variance + NORM_EPS) / (variance + eps)).sqrt()
            self.ours[gain] = (self.ours[gain] * change).float()

    def network(self, architecture: Architecture, classes: int, path: Path) -> Network:
        """Build our network and load the converted tensors. Raises ValueError that says how they
        don't fit."""
        with for_loading():
            network = build_network(architecture, classes)
        wanted = network.state_dict()
        if extra := [*self.theirs, *(name for name in self.ours if name not in wanted)]:
            raise ValueError(f"it also has {extra[0]}")
        for name, tensor in wanted.items():
            if (found := self.ours.get(name)) is None:
                raise ValueError(f"it has no {name}")
            if found.shape != tensor.shape:
                raise ValueError(f"{name} is {tuple(found.shape)}, not {tuple(tensor.shape)}")
            if not found.isfinite().all():
                raise MaskwrightError(
                    f"{path} has numbers that aren't finite in {name}, as after training that "
                    "diverged. Import an earlier checkpoint."
                )
        network.load_state_dict(self.ours)
        return network.eval()


def imported_card(
    architecture: Architecture, names: dict[int, str], steps: Preprocessing, min_score: float = 0.5
) -> ModelCard:
    """Make an imported model's card. It sees each image whole, as its original does, if memory
    allows."""
    whole = steps.image_size and steps.image_size <= _LARGEST_WHOLE
    return ModelCard(
        architecture=architecture,
        preset="paper",
        classes=list(names.values()),
        class_ids=list(names),
        preprocessing=steps,
        tile=min(steps.image_size or _LARGEST_WHOLE, _LARGEST_WHOLE),
        tile_overlap=0 if whole else _TILE_OVERLAP,
        min_score=min_score,
        reads_slides_whole=True,
    )


def without_prefix(tensors: State, landmark: str, parts: Sequence[str], path: Path) -> State:
    """Pick the tensors of a detector's `parts` out of a checkpoint, and strip any prefix from their
    names.

    `landmark` is the name of a tensor that the detector has once.
    """
    prefixes = [name.removesuffix(landmark) for name in tensors if name.endswith(landmark)]
    if not prefixes:
        raise MaskwrightError(
            f"{path} holds no detector that maskwright knows. {READS} "
            "A classifier's weights are for `train --backbone-weights`."
        )
    if len(prefixes) > 1:
        listed = " and ".join(repr(prefix.rstrip(".")) for prefix in prefixes)
        raise MaskwrightError(f"{path} holds several detectors, under {listed}. {SAVE_AGAIN}")
    [prefix] = prefixes
    inside = tuple(f"{prefix}{part}." for part in parts)
    return {n.removeprefix(prefix): tensor for n, tensor in tensors.items() if n.startswith(inside)}


@contextmanager
def refusing_changes(path: Path, expected: str) -> Iterator[None]:
    """Turn the ways in which a conversion can fail into a refusal: the file is not `expected`."""
    try:
        yield
    except (KeyError, ValueError, RuntimeError, IndexError) as error:
        reasons = {KeyError: f"it has no {error.args[0]}", ValueError: str(error)}
        how = reasons.get(type(error), "its layers have other shapes")
        raise MaskwrightError(f"{path} is not {expected}: {how}. {READS}") from None
