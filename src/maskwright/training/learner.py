"""A network with its optimiser and its running average: the arithmetic of one step."""

import copy
from collections.abc import Iterable, Mapping
from functools import partial

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn
from torch.utils.checkpoint import checkpoint

from maskwright.models.batch import Batch
from maskwright.models.network import Network
from maskwright.training.loader import Share
from maskwright.training.plan import Recipe

_LARGEST_GRADIENT = 5.0
_WEIGHT_DECAY = 0.05
_OFFSET_RATE_SHARE = 0.1
_AVERAGING_POWER = 15
"""The average leans on about the last 1/15 of the steps, however many there turn out to be."""


class Learner:
    def __init__(self, network: Network, recipe: Recipe, device: torch.device) -> None:
        self.recipe, self.device = recipe, device
        for parameter in network.parameters_up_to(recipe.freeze):
            parameter.requires_grad_(False)
        if recipe.class_weights:
            network.get_buffer("class_weights").copy_(
                torch.tensor(recipe.class_weights, device="cpu")
            )
        self.network = network.to(device).train()
        self.average = copy.deepcopy(network).requires_grad_(False).eval()
        self.trainable = {name: p for name, p in network.named_parameters() if p.requires_grad}
        self.optimizer = torch.optim.AdamW(self._groups(), betas=(0.9, 0.99), fused=True)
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

    def gradients(self, share: Share, micro_batch: int) -> dict[str, float]:
        """Work out this share's part of the batch's gradient, and return its part of the losses."""
        self.optimizer.zero_grad()
        totals: dict[str, Tensor] = {}
        for first in range(0, len(share.views), micro_batch):
            batch = Batch.of(share.views[first : first + micro_batch], self.device, share.canvas)
            losses = self.network.losses(batch)
            (torch.stack([*losses.values()]).sum() / self.recipe.batch_size).backward()
            totals = {name: totals.get(name, 0) + loss.detach() for name, loss in losses.items()}
        values = torch.stack([*totals.values()]).tolist() if totals else []
        return {name: v / self.recipe.batch_size for name, v in zip(totals, values, strict=True)}

    def gradient_norm(self) -> Tensor:
        found = [p.grad for p in self.trainable.values() if p.grad is not None]
        return nn.utils.get_total_norm(found, foreach=self.device.type != "mps")

    @torch.no_grad()
    def update(self, rate: float, norm: Tensor, step: int) -> None:
        """Take step number `step`, counted from 1."""
        if norm > _LARGEST_GRADIENT:
            nn.utils.clip_grads_with_norm_(self.trainable.values(), _LARGEST_GRADIENT, norm)
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group["share"]
        self.optimizer.step()
        self.optimizer.zero_grad()
        averages: list[Tensor] = [
            p for name, p in self.average.named_parameters() if name in self.trainable
        ]
        weight = _AVERAGING_POWER / (step + _AVERAGING_POWER - 1)
        torch._foreach_lerp_(averages, [*self.trainable.values()], weight)

    @torch.no_grad()
    def measure_norms(self, shares: Iterable[Share], micro_batch: int) -> None:
        """Give the average's batch norm the statistics of its own weights."""
        batches = (
            Batch.of(share.views[first : first + micro_batch], self.device, share.canvas).images
            for share in shares
            for first in range(0, len(share.views), micro_batch)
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
            if f"step/{name}" in tensors:
                # The fused optimiser needs its moments laid out in memory as the weights are.
                self.optimizer.state[parameter] = {
                    moment: torch.empty_like(parameter).copy_(tensors[f"{moment}/{name}"])
                    for moment in ("exp_avg", "exp_avg_sq")
                } | {"step": tensors[f"step/{name}"].to(self.device, copy=True)}

    def _groups(self) -> list[dict[str, object]]:
        groups: dict[tuple[float, float], list[nn.Parameter]] = {}
        for name, parameter in self.trainable.items():
            share = self.recipe.backbone_rate_share if name.startswith("backbone.") else 1.0
            share *= _OFFSET_RATE_SHARE if ".offsets." in name else 1.0
            decay = _WEIGHT_DECAY if parameter.ndim > 1 else 0.0
            groups.setdefault((share, decay), []).append(parameter)
        return [{"params": p, "share": s, "weight_decay": d} for (s, d), p in groups.items()]


class _Dense(nn.Module):
    """All of a network that has batch norm, as a module that takes images."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.network.dense(images)
