"""AdamW, with Muon's orthogonal updates (Jordan et al., 2024) for the new hidden layers.

A layer's gradient is dominated by a few directions. Giving all of them the same length lets layers
that start from nothing learn in fewer steps. `torch.optim.Muon` takes no convolutions, and works in
bfloat16, which most processors do slowly.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from maskwright.models.network import Network
from maskwright.training.plan import Recipe

_WEIGHT_DECAY = 0.05
_OFFSET_RATE_SHARE = 0.1
_MOMENTUM = 0.9
_ADAM_STEP_SIZE = 0.2
"""The root mean square of a usual AdamW update, as a share of the rate."""
_ORTHOGONAL_OUTPUTS = range(32, 257)
"""Fewer make a layer of predictions; with more, the update costs more than it saves."""
_ROUNDS, _POLYNOMIAL = 5, (3.4445, -4.775, 2.0315)


class Optimiser(torch.optim.AdamW):
    def __init__(self, network: Network, recipe: Recipe) -> None:
        by_class = {p for part in network.class_layers() for p in part.layer.parameters()}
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
                orthogonal = len(parameter) in _ORTHOGONAL_OUTPUTS and parameter not in by_class
                share = recipe.orthogonal_rate_share if orthogonal else share
            groups.setdefault((share, _WEIGHT_DECAY * is_matrix, orthogonal), []).append(parameter)
        settings = [
            {"params": members, "share": share, "weight_decay": decay, "orthogonal": orthogonal}
            for (share, decay, orthogonal), members in groups.items()
        ]
        super().__init__(settings, betas=(_MOMENTUM, 0.99), fused=True)

    @torch.no_grad()
    def update(self, rate: float) -> None:
        """Apply the gradients, and drop them."""
        for group in self.param_groups:
            group["lr"] = rate * group["share"]
            for parameter in group["params"] if group["orthogonal"] else ():
                self._update_orthogonally(parameter, group["lr"])
        self.step()
        self.zero_grad()

    def restore(self, parameter: nn.Parameter, stored: Mapping[str, Tensor]) -> None:
        """One parameter's part of `state`."""
        # The fused kernel needs its moments laid out in memory as the weights are.
        self.state[parameter] = {
            key: value.to(parameter.device, copy=True)
            if key == "step"
            else torch.empty_like(parameter).copy_(value)
            for key, value in stored.items()
        }

    def _update_orthogonally(self, parameter: nn.Parameter, rate: float) -> None:
        if (gradient := parameter.grad) is None:
            return
        state = self.state[parameter]
        if not state:
            state["exp_avg"] = torch.zeros_like(parameter)
        ahead = gradient.lerp(state["exp_avg"].lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM)
        rows = ahead.movedim(1, -1)  # as channels-last weights lie in memory
        change = orthogonalised(rows.flatten(1))
        size = rate * _ADAM_STEP_SIZE * max(change.shape) ** 0.5
        parameter.mul_(1 - rate * _WEIGHT_DECAY)
        parameter.sub_(change.reshape(rows.shape).movedim(-1, 1), alpha=size)
        parameter.grad = None  # so that AdamW passes it by


def orthogonalised(matrix: Tensor) -> Tensor:
    """With the same singular vectors, and all but the tiniest singular values near 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / matrix.norm().clamp(min=1e-12)
    a, b, c = _POLYNOMIAL
    # Newton-Schulz rounds on the small Gram matrix alone are far cheaper, but need all of
    # float32's digits, which a card may have been told to drop.
    at_once = _ROUNDS if matrix.is_cpu else 1
    for _ in range(_ROUNDS // at_once):
        gram, product = matrix @ matrix.T, None
        for left in reversed(range(at_once)):
            factor = torch.addmm(gram, gram, gram, beta=b, alpha=c)
            factor.diagonal().add_(a)
            product = factor if product is None else factor @ product
            if left:
                gram = factor @ gram @ factor
        matrix = product @ matrix
    return matrix
