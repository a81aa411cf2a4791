"""AdamW, with Muon's orthogonal updates (Jordan et al., 2024) for the new hidden layers.

A layer's gradient is dominated by a few directions. Giving all of them the same length lets layers
that start from nothing learn in fewer steps. `torch.optim.Muon` takes no convolutions, and works in
bfloat16, which most processors do slowly.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from maskwright.models.network import Network
from maskwright.training.planning.plan import Recipe

_WEIGHT_DECAY = 0.05
_OFFSET_RATE_SHARE = 0.1
_MOMENTUM, _SQUARES_MOMENTUM = 0.9, 0.99
_ADAM_STEP_SIZE = 0.2
"""The root mean square of a usual AdamW update, as a share of the rate."""
_ORTHOGONAL_OUTPUTS = range(32, 257)
"""With more, the update costs more than it saves."""
_OUTPUT_LAYERS = ("scores", "deltas", "logits", "classifier")
_ROUNDS, _POLYNOMIAL = 5, (3.4445, -4.775, 2.0315)


class MuonAdamW(torch.optim.Optimizer):
    """Muon for the hidden layers outside the backbone, and AdamW for all other parameters."""

    def __init__(self, network: Network, recipe: Recipe) -> None:
        groups: dict[tuple[float, float, bool], list[nn.Parameter]] = {}
        for name, parameter in network.named_parameters():
            if not parameter.requires_grad:
                continue
            is_matrix, orthogonal, share = parameter.ndim > 1, False, 1.0
            if name.startswith("backbone."):
                share = recipe.backbone_rate_share
            if ".offsets." in name:
                share *= _OFFSET_RATE_SHARE
            elif recipe.orthogonal_rate_share and is_matrix and not name.startswith("backbone."):
                is_hidden = name.split(".")[-2] not in _OUTPUT_LAYERS
                orthogonal = is_hidden and len(parameter) in _ORTHOGONAL_OUTPUTS
                share = recipe.orthogonal_rate_share if orthogonal else share
            groups.setdefault((share, _WEIGHT_DECAY * is_matrix, orthogonal), []).append(parameter)
        settings = [
            {"params": members, "share": share, "weight_decay": decay, "orthogonal": orthogonal}
            for (share, decay, orthogonal), members in groups.items()
        ]
        super().__init__(settings, {})

    @torch.no_grad()
    def step(self, rate: float) -> None:  # type: ignore[override]
        for group in self.param_groups:
            update = self._update_orthogonally if group["orthogonal"] else self._update_by_adamw
            if reached := [p for p in group["params"] if p.grad is not None]:
                update(reached, rate * group["share"], group["weight_decay"])

    def restore(self, parameter: nn.Parameter, stored: Mapping[str, Tensor]) -> None:
        """One parameter's part of `state`."""
        # The fused kernel needs its moments laid out in memory as the weights are.
        self.state[parameter] = {
            key: value.to(parameter.device, copy=True)
            if key == "step"
            else torch.empty_like(parameter).copy_(value)
            for key, value in stored.items()
        }

    def _update_by_adamw(self, parameters: list[Any], rate: float, decay: float) -> None:
        states = [self._state_of(p, "exp_avg", "exp_avg_sq") for p in parameters]
        for parameter, state in zip(parameters, states, strict=True):
            if "step" not in state:
                state["step"] = torch.zeros((), device=parameter.device)
        adamw(
            [_as_stored(p) for p in parameters],
            [_as_stored(p.grad).contiguous() for p in parameters],
            [_as_stored(state["exp_avg"]) for state in states],
            [_as_stored(state["exp_avg_sq"]) for state in states],
            [],
            [state["step"] for state in states],
            fused=True,
            amsgrad=False,
            beta1=_MOMENTUM,
            beta2=_SQUARES_MOMENTUM,
            lr=rate,
            weight_decay=decay,
            eps=1e-8,
            maximize=False,
        )

    def _update_orthogonally(self, parameters: list[Any], rate: float, decay: float) -> None:
        for parameter in parameters:
            gradient, momentum = parameter.grad, self._state_of(parameter, "exp_avg")["exp_avg"]
            ahead = _as_stored(gradient.lerp(momentum.lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM))
            # Momentum alone, however faint, would give a step of full size.
            change = orthogonalised(ahead.flatten(1)) * gradient.any()
            size = rate * _ADAM_STEP_SIZE * max(change.shape) ** 0.5
            weights = _as_stored(parameter).mul_(1 - rate * decay)
            weights.sub_(change.reshape(ahead.shape), alpha=size)

    def _state_of(self, parameter: nn.Parameter, *moments: str) -> dict[str, Tensor]:
        if not (state := self.state[parameter]):
            state.update({moment: torch.zeros_like(parameter) for moment in moments})
        return state


def _as_stored(tensor: Tensor) -> Tensor:
    """Channels-last weights as a contiguous view. Otherwise the fused kernel makes a slow copy."""
    return tensor.permute(0, 2, 3, 1) if tensor.ndim == 4 else tensor


def orthogonalised(matrix: Tensor) -> Tensor:
    """With the same singular vectors, and all but the tiniest singular values near 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / matrix.norm().clamp(min=1e-12)
    a, b, c = _POLYNOMIAL
    # Newton-Schulz rounds on the small Gram matrix alone are far cheaper, but need all of
    # float32's digits, which a GPU may have been told to drop.
    at_once = _ROUNDS if matrix.is_cpu else 1
    for _ in range(_ROUNDS // at_once):
        gram, product = matrix @ matrix.T, None
        for left in reversed(range(at_once)):
            factor = torch.addmm(gram, gram, gram, beta=b, alpha=c)
            factor.diagonal().add_(a)
            product = factor if product is None else factor @ product
            if left:
                gram = factor @ gram @ factor
        assert product is not None
        matrix = product @ matrix
    return matrix
