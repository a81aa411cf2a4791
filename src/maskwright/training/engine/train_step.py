"""One training step: forward, backward, gradient clipping, the optimiser and the EMA."""

import copy
import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn
from torch.utils.checkpoint import checkpoint

from maskwright.models.batch import Batch
from maskwright.models.network import Network
from maskwright.ops.arguments import upload
from maskwright.ops.backends import backend_for
from maskwright.planning.plan import Recipe
from maskwright.training.data.loader import LocalBatch
from maskwright.training.engine.cuda_graphs import CudaGraphs
from maskwright.training.engine.optimizer import MuonAdamW

_CLIP_GRAD_NORM = 5.0
_EMA_POWER = 15
"""The EMA leans on about the last 1/15 of the steps, however many there turn out to be."""


class TrainStep:
    """A network with its optimiser, its mixed-precision (AMP) scaler and an exponential moving
    average (EMA) of its weights. `ema` is what is validated and saved as the model."""

    def __init__(
        self,
        network: Network,
        recipe: Recipe,
        device: torch.device,
        precision: torch.dtype | None = None,
    ) -> None:
        self.recipe, self.device = recipe, device
        self.precision = None if precision == torch.float32 else precision
        self._scaler = torch.amp.GradScaler(device.type) if precision == torch.float16 else None
        for parameter in network.parameters_up_to(recipe.freeze):
            parameter.requires_grad_(False)
        if recipe.class_weights:
            weights = torch.tensor(recipe.class_weights, device="cpu")
            network.get_buffer("class_weights").copy_(weights)
        self.network = network.to(device).train()
        self.ema = copy.deepcopy(network).requires_grad_(False).eval()
        self.trainable = {name: p for name, p in network.named_parameters() if p.requires_grad}
        self._ema_parameters: list[Tensor] = [*map(self.ema.get_parameter, self.trainable)]
        self.optimizer = MuonAdamW(network, recipe)
        # Statistics are measured on the EMA when it is needed, so that neither recomputing
        # nor a bad step can disturb them.
        norms = [m for m in network.modules() if isinstance(m, nn.BatchNorm2d)]
        for norm in norms:
            norm.track_running_stats = False
        self.has_batch_norm = bool(norms)
        self.graphs: CudaGraphs | None = None
        self._padded_rows: dict[str, int] = {}
        self._loss_names: list[str] = []

    def can_capture(self) -> bool:
        """Whether the step can run from CUDA graphs."""
        has_kernels = backend_for("match_anchors", self.device) == "triton"
        return has_kernels and not self._scaler and self.network.takes_static_batches()

    def capture(self, on: bool) -> None:
        """Turn CUDA graphs on, afresh, or off. They hold on to a step's memory between steps."""
        self.graphs = CudaGraphs(self.device) if on else None
        for parameter in self.trainable.values() if on else ():
            parameter.grad = torch.zeros_like(parameter)

    def recompute(self, on: bool) -> None:
        """Turn activation checkpointing on or off."""
        for part in self.network.recomputable():
            vars(part).pop("forward", None)
            if on:
                part.forward = partial(checkpoint, part.forward, use_reentrant=False)

    def autocast(self) -> AbstractContextManager[object]:
        if not self.precision:
            return nullcontext()
        # Its cache would hand a copy of the weights made without gradients to a pass with them.
        return torch.autocast(self.device.type, self.precision, cache_enabled=False)

    def gradients(self, local: LocalBatch, micro_batch: int) -> dict[str, float]:
        """Accumulate this rank's gradient over micro-batches, and return its part of the losses."""
        first_scale = self._scaler.get_scale() if self._scaler else None
        while True:
            losses = self._backward(local, micro_batch)
            if not self._scaler or not losses:
                return losses
            scale = self._scaler.get_scale()
            self._scaler.unscale_(self.optimizer)
            self._scaler.update()
            if self._scaler.get_scale() >= scale:
                return losses
            # An overflow is redone at the lower scale, so no step is lost and no other process
            # needs to know. One that no scale cures is the trainer's to deal with.
            if scale <= 1 or not math.isfinite(sum(losses.values())):
                self._scaler.update(first_scale)
                return losses

    def _backward(self, local: LocalBatch, micro_batch: int) -> dict[str, float]:
        if self.graphs:  # which add to the same tensors every time
            torch._foreach_zero_(self._found_gradients())
        else:
            self.optimizer.zero_grad()
        add = self._add_gradient_by_graph if self.graphs else self._add_gradient
        parts = [*map(add, local.micro_batches(micro_batch, self.device))]
        values = torch.stack(parts).sum(0).tolist() if parts else []
        return dict(zip(self._loss_names, values, strict=False))

    def _add_gradient(self, batch: Batch) -> Tensor:
        """Run a micro-batch forward and backward, and return its part of each loss."""
        with self.autocast():
            losses = self.network.losses(batch)
        self._loss_names = [*losses]
        values = torch.stack([*losses.values()]) / self.recipe.batch_size
        (self._scaler.scale(values.sum()) if self._scaler else values.sum()).backward()
        return values.detach()

    def _add_gradient_by_graph(self, batch: Batch) -> Tensor:
        assert self.graphs
        batch = batch.static(self._padded_rows)

        def add(tensors: Sequence[Tensor]) -> Tensor:
            remaining = iter(tensors)
            return self._add_gradient(batch.mapped(lambda _: next(remaining)))

        return self.graphs.run("gradient", add, batch.tensors())

    def _found_gradients(self) -> list[Tensor]:
        return [p.grad for p in self.trainable.values() if p.grad is not None]

    def gradient_norm(self) -> Tensor:
        """Compute the total norm of the gradients, and bring it to the host."""
        found = self._found_gradients()
        return nn.utils.get_total_norm(found, foreach=self.device.type != "mps").cpu()

    @torch.no_grad()
    def update(self, lr: float, norm: Tensor, step: int) -> None:
        """Clip the gradient, step the optimiser and update the EMA. `step` counts from 1."""
        clipping = _CLIP_GRAD_NORM / max(float(norm), _CLIP_GRAD_NORM)
        if self.graphs:
            numbers = upload(torch.tensor([lr, clipping], device="cpu"), self.device)
            self.graphs.run("update", self._update_on_device, [numbers])
        else:
            if clipping < 1:
                torch._foreach_mul_(self._found_gradients(), clipping)
            self.optimizer.step(lr)
            self.optimizer.zero_grad()
        weight = _EMA_POWER / (step + _EMA_POWER - 1)
        torch._foreach_lerp_(self._ema_parameters, [*self.trainable.values()], weight)

    def _update_on_device(self, inputs: Sequence[Tensor]) -> Tensor:
        lr, clipping = inputs[0]
        torch._foreach_mul_(self._found_gradients(), clipping)
        self.optimizer.step(lr)
        return lr

    @torch.no_grad()
    def update_ema_batch_norm(self, parts: Iterable[LocalBatch], micro_batch: int) -> None:
        """Measure the EMA network's batch norm statistics anew, on these batches."""
        batches = (b for local in parts for b in local.micro_batches(micro_batch, self.device))
        update_bn(batches, _BatchNorms(self.ema))
        self.ema.eval()

    def state_dict(self) -> dict[str, Tensor]:
        tensors = {f"weights/{name}": t for name, t in self.network.state_dict().items()}
        for name, parameter in self.trainable.items():
            tensors[f"ema/{name}"] = self.ema.get_parameter(name)
            moments = self.optimizer.state.get(parameter, {})
            tensors |= {f"{key}/{name}": moment for key, moment in moments.items()}
        return tensors

    @torch.no_grad()
    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        weights = {name: tensors[f"weights/{name}"] for name in self.network.state_dict()}
        self.network.load_state_dict(weights)
        self.ema.load_state_dict(weights | {n: tensors[f"ema/{n}"] for n in self.trainable})
        self.optimizer.state.clear()
        self.capture(bool(self.graphs))
        for name, parameter in self.trainable.items():
            keys = [key for key in ("step", "exp_avg", "exp_avg_sq") if f"{key}/{name}" in tensors]
            self.optimizer.restore(parameter, {key: tensors[f"{key}/{name}"] for key in keys})


class _BatchNorms(nn.Module):
    """Wraps a network's `run_batch_norms` as a module, for `update_bn` to call."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: Batch) -> None:
        self.network.run_batch_norms(batch)
