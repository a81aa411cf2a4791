"""How much memory a step needs, measured on a thumbnail and scaled up."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from maskwright.core.images.resampling import Size
from maskwright.training.engine.train_step import TrainStep

_PROBE = (128, 128)
_COPIES_IN_FLIGHT = 4
"""Of the largest map: its gradient, a convolution's input and scratch space, and a sum."""
_INPUT_COPIES = 4
"""Of a view in float32: itself and its place on the canvas, for this step and the next."""


@dataclass(frozen=True)
class MicroBatching:
    """How a process works through its share of a batch: so many images at a time, with or without
    activation checkpointing (`recompute`). It doesn't change what is learnt."""

    micro_batch: int
    recompute: bool

    def smaller(self) -> "MicroBatching | None":
        if self.micro_batch > 1:
            return MicroBatching(math.ceil(self.micro_batch / 2), self.recompute)
        return None if self.recompute else MicroBatching(1, True)

    def __str__(self) -> str:
        images = "one image" if self.micro_batch == 1 else f"{self.micro_batch} images"
        return f"{images} at a time" + ", recomputing activations" * self.recompute


@dataclass(frozen=True)
class Footprint:
    """The memory that a network needs, in bytes. No part depends on the number of objects."""

    trainable: int
    saving: int
    """Copies of the channels-last weights, their EMA and their moments, for a file."""
    regions: int
    kept_per_pixel: dict[bool, float]
    """Activations that wait for the backward pass, with and without recomputing."""
    passing_per_pixel: dict[bool, float]
    """What the backward pass needs for a moment, likewise."""
    input_per_pixel: int

    @classmethod
    def of(cls, train_step: TrainStep, channels: int) -> "Footprint":
        pixels = 2 * math.prod(_PROBE)
        images = torch.zeros(2, *_PROBE, channels, device=train_step.device).permute(0, 3, 1, 2)
        kept, largest = {}, 0
        for recompute in (True, False):
            train_step.recompute(recompute)
            held, largest = _trace(train_step, images)
            if train_step.device.type != "cpu" or train_step.precision:
                # Converted copies of the weights are kept too, which don't grow with the images.
                held = _trace(train_step, torch.cat([images, images]))[0] - held
            kept[recompute] = held / pixels
        in_flight = _COPIES_IN_FLIGHT * largest / pixels
        # One recomputed part is alive at a time, and none is more than a third of the whole.
        recomputed = (kept[False] - kept[True]) / 3 + in_flight / 2
        passing = {False: in_flight, True: max(in_flight, recomputed)}
        trainable = sum(parameter.nbytes for parameter in train_step.trainable.values())
        inputs = _INPUT_COPIES * 4 * channels
        saving = 4 * sum(p.nbytes for p in train_step.network.parameters() if not p.is_contiguous())
        return cls(trainable, saving, train_step.network.region_bytes(), kept, passing, inputs)

    def step(self, batching: MicroBatching, canvas: Size, share: int) -> int:
        """Estimate a training step's bytes for `share` images, beyond the weights and the
        optimiser's state."""
        pixels = math.prod(canvas)
        # The heads are done with their regions before the backward pass reaches the maps.
        passing = max(self.passing_per_pixel[batching.recompute] * pixels, self.regions)
        activations = batching.micro_batch * (
            self.kept_per_pixel[batching.recompute] * pixels + passing
        )
        # In a single micro-batch, the gradient grows only as the activations go.
        waiting = self.trainable if batching.micro_batch < share else 0
        inputs = share * pixels * self.input_per_pixel
        return int(max(activations + waiting, activations / 2 + self.trainable) + inputs)

    def prediction(self, pixels: int) -> int:
        return int(max(self.passing_per_pixel[False] * pixels, self.regions))


def _trace(train_step: TrainStep, images: Tensor) -> tuple[int, int]:
    """Run `forward_features`, and measure the bytes of the activations it saves, and of the largest
    one."""
    weights = {t.untyped_storage().data_ptr() for t in train_step.network.state_dict().values()}
    held: dict[int, Tensor] = {}
    sizes = [0]

    def keep(tensor: Tensor) -> Tensor:
        if (address := tensor.untyped_storage().data_ptr()) not in weights:
            held[address] = tensor.detach()
        return tensor.detach()

    def note(module: nn.Module, inputs: object, output: object) -> None:
        sizes.append(output.nbytes if isinstance(output, Tensor) else 0)

    with (
        nn.modules.module.register_module_forward_hook(note),
        torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor),
        torch.enable_grad(),
        train_step.autocast(),
    ):
        for output in train_step.network.forward_features(images):
            sizes.append(keep(output).nbytes)
    return sum(tensor.untyped_storage().nbytes() for tensor in held.values()), max(sizes)
