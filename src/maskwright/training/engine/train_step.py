"""A network with its optimiser and its running average: the arithmetic of one step."""

import copy
import math
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn
from torch.utils.checkpoint import checkpoint

from maskwright.models.network import Network
from maskwright.training.data.loader import LocalBatch
from maskwright.training.engine.optimizer import MuonAdamW
from maskwright.training.planning.plan import Recipe

_LARGEST_GRADIENT = 5.0
_AVERAGING_POWER = 15
"""The average leans on about the last 1/15 of the steps, however many there turn out to be."""


class TrainStep:
    def __init__(
        self,
        network: Network,
        recipe: Recipe,
        device: torch.device,
        precision: torch.dtype | None = None,
    ) -> None:
        self.recipe, self.device = recipe, device
        self.precision = None if precision == torch.float32 else precision
        self._scaler = None
        if self.precision == torch.float16:
            self._scaler = torch.amp.GradScaler(device.type)
        for parameter in network.parameters_up_to(recipe.freeze):
            parameter.requires_grad_(False)
        if recipe.class_weights:
            network.get_buffer("class_weights").copy_(
                torch.tensor(recipe.class_weights, device="cpu")
            )
        self.network = network.to(device).train()
        self.average = copy.deepcopy(network).requires_grad_(False).eval()
        self.trainable = {name: p for name, p in network.named_parameters() if p.requires_grad}
        self._averages: list[Tensor] = [*map(self.average.get_parameter, self.trainable)]
        self.optimizer = MuonAdamW(network, recipe)
        # Statistics are measured on the average when it is needed, so that neither recomputing
        # nor a bad step can disturb them.
        norms = [m for m in network.modules() if isinstance(m, nn.BatchNorm2d)]
        for norm in norms:
            norm.track_running_stats = False
        self.has_live_norm = bool(norms)

    def recompute(self, on: bool) -> None:
        """Whether activations are dropped in the forward pass and made again in the backward."""
        for part in self.network.recomputable():
            vars(part).pop("forward", None)
            if on:
                part.forward = partial(checkpoint, part.forward, use_reentrant=False)

    def autocast(self) -> AbstractContextManager[object]:
        if not self.precision:
            return nullcontext()
        # Its cache would hand a copy of the weights made without gradients to a pass with them.
        return torch.autocast(self.device.type, self.precision, cache_enabled=False)

    def gradients(self, share: LocalBatch, micro_batch: int) -> dict[str, float]:
        """Work out this share's part of the batch's gradient, and return its part of the losses."""
        first_scale = self._scaler.get_scale() if self._scaler else None
        while True:
            losses = self._backward(share, micro_batch)
            if not self._scaler or not losses:
                return losses
            scale = self._scaler.get_scale()
            self._scaler.unscale_(self.optimizer)
            self._scaler.update()
            if self._scaler.get_scale() >= scale:
                return losses
            # An overflow is redone at the lower scale, so no step is lost and no other process
            # needs to know. One that no scale cures is the loop's to deal with.
            if scale <= 1 or not math.isfinite(sum(losses.values())):
                self._scaler.update(first_scale)
                return losses

    def _backward(self, share: LocalBatch, micro_batch: int) -> dict[str, float]:
        self.optimizer.zero_grad()
        names: list[str] = []
        parts = []
        for batch in share.pieces(micro_batch, self.device):
            with self.autocast():
                losses = self.network.losses(batch)
            names, values = [*losses], torch.stack([*losses.values()]) / self.recipe.batch_size
            (self._scaler.scale(values.sum()) if self._scaler else values.sum()).backward()
            parts.append(values.detach())
        return dict(zip(names, torch.stack(parts).sum(0).tolist(), strict=True)) if parts else {}

    def gradient_norm(self) -> Tensor:
        """On the host, where it can be looked at again and again without waiting for a card."""
        found = [p.grad for p in self.trainable.values() if p.grad is not None]
        return nn.utils.get_total_norm(found, foreach=self.device.type != "mps").cpu()

    @torch.no_grad()
    def update(self, rate: float, norm: Tensor, step: int) -> None:
        """Take step number `step`, counted from 1."""
        if norm > _LARGEST_GRADIENT:
            found = [p.grad for p in self.trainable.values() if p.grad is not None]
            torch._foreach_mul_(found, _LARGEST_GRADIENT / float(norm))
        self.optimizer.step(rate)
        self.optimizer.zero_grad()
        weight = _AVERAGING_POWER / (step + _AVERAGING_POWER - 1)
        torch._foreach_lerp_(self._averages, [*self.trainable.values()], weight)

    @torch.no_grad()
    def measure_norms(self, shares: Iterable[LocalBatch], micro_batch: int) -> None:
        """Give the average's batch norm the statistics of its own weights."""
        batches = (
            batch.images for share in shares for batch in share.pieces(micro_batch, self.device)
        )
        update_bn(batches, _Dense(self.average))
        self.average.eval()

    def state(self) -> dict[str, Tensor]:
        tensors = {f"weights/{name}": t for name, t in self.network.state_dict().items()}
        for name, parameter in self.trainable.items():
            tensors[f"average/{name}"] = self.average.get_parameter(name)
            tensors |= {
                f"{k}/{name}": t for k, t in self.optimizer.state.get(parameter, {}).items()
            }
        return tensors

    @torch.no_grad()
    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        weights = {name: tensors[f"weights/{name}"] for name in self.network.state_dict()}
        self.network.load_state_dict(weights)
        self.average.load_state_dict(weights | {n: tensors[f"average/{n}"] for n in self.trainable})
        self.optimizer.state.clear()
        for name, parameter in self.trainable.items():
            keys = [key for key in ("step", "exp_avg", "exp_avg_sq") if f"{key}/{name}" in tensors]
            self.optimizer.restore(parameter, {key: tensors[f"{key}/{name}"] for key in keys})


class _Dense(nn.Module):
    """All of a network that has batch norm, as a module that takes images."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.network.dense(images)
