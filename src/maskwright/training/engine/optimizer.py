"""AdamW, with Muon's orthogonal updates (Jordan et al., 2024) for the new hidden layers.

A layer's gradient is dominated by a few directions. Giving all of them the same length lets layers
that start from nothing learn in fewer steps. `torch.optim.Muon` takes no convolutions, and works in
bfloat16, which most processors do slowly.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from maskwright.models.network import Network
from maskwright.planning.plan import Recipe

_WEIGHT_DECAY = 0.05
_OFFSET_LR_SHARE = 0.1
_MOMENTUM, _BETA2 = 0.9, 0.99
_ADAM_STEP_SIZE = 0.2
"""The root mean square of a usual AdamW update, as a share of the rate."""
_NARROWEST_MUON_LAYER, _WIDEST_MUON_LAYER = 32, 256
"""In outputs. With more, the update costs more than it saves."""
_WIDE_LR_SHARE = 0.15
"""AdamW moves every weight alike, so a layer's output moves in proportion to its width."""
_ITERATIONS, _POLYNOMIAL = 5, (3.4445, -4.775, 2.0315)


class MuonAdamW(torch.optim.Optimizer):
    """An optimiser that uses Muon for hidden layers without pretrained weights, and AdamW for the
    rest."""

    def __init__(self, network: Network, recipe: Recipe) -> None:
        backbone = set(nn.ModuleList(network.backbones()).parameters())
        outputs, offsets = (
            set(nn.ModuleList(layers).parameters())
            for layers in (network.output_layers(), network.offset_layers())
        )
        groups: dict[tuple[float, float, bool], list[nn.Parameter]] = {}
        for parameter in network.parameters():
            if not parameter.requires_grad:
                continue
            is_matrix, orthogonal = parameter.ndim > 1, False
            share = recipe.backbone_lr_share if parameter in backbone else 1.0
            is_new = recipe.muon_backbone or parameter not in backbone
            if parameter in offsets:
                share *= _OFFSET_LR_SHARE
            elif recipe.muon_lr_share and is_matrix and is_new and parameter not in outputs:
                if _NARROWEST_MUON_LAYER <= len(parameter) <= _WIDEST_MUON_LAYER:
                    orthogonal, share = True, recipe.muon_lr_share
                elif recipe.muon_backbone and len(parameter) > _WIDEST_MUON_LAYER:
                    share = _WIDE_LR_SHARE
            groups.setdefault((share, _WEIGHT_DECAY * is_matrix, orthogonal), []).append(parameter)
        settings = [
            {"params": members, "share": share, "weight_decay": decay, "orthogonal": orthogonal}
            for (share, decay, orthogonal), members in groups.items()
        ]
        super().__init__(settings, {})

    @torch.no_grad()
    def step(self, lr: float | Tensor) -> None:  # type: ignore[override]
        for group in self.param_groups:
            update = self._update_by_muon if group["orthogonal"] else self._update_by_adamw
            if reached := [p for p in group["params"] if p.grad is not None]:
                update(reached, lr * group["share"], group["weight_decay"])

    def restore(self, parameter: nn.Parameter, stored: Mapping[str, Tensor]) -> None:
        """Load one parameter's stored moments and step."""
        # The fused kernel needs its moments laid out in memory as the weights are.
        self.state[parameter] = {
            key: value.to(parameter.device, copy=True)
            if key == "step"
            else torch.empty_like(parameter).copy_(value)
            for key, value in stored.items()
        }

    def _update_by_adamw(self, parameters: list[Any], lr: float | Tensor, decay: float) -> None:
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
            beta2=_BETA2,
            lr=lr,
            weight_decay=decay,
            eps=1e-8,
            maximize=False,
        )

    def _update_by_muon(self, parameters: list[Any], lr: float | Tensor, decay: float) -> None:
        updates = []
        for parameter in parameters:
            gradient, momentum = parameter.grad, self._state_of(parameter, "exp_avg")["exp_avg"]
            nesterov = gradient.lerp(momentum.lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM)
            updates.append(_widthwise(_as_stored(nesterov).flatten(1)))
        torch._foreach_mul_(parameters, 1 - lr * decay)
        for parameter, (left, right) in zip(parameters, orthogonal_factors(updates), strict=True):
            # Momentum alone, however faint, would give a step of full size.
            left = left * (lr * torch.stack(_as_stored(parameter.grad).aminmax()).any())
            weights = _widthwise(_as_stored(parameter).view(len(parameter), -1))
            weights.addmm_(left, right, alpha=-_ADAM_STEP_SIZE * right.shape[1] ** 0.5)

    def _state_of(self, parameter: nn.Parameter, *moments: str) -> dict[str, Tensor]:
        if not (state := self.state[parameter]):
            state.update({moment: torch.zeros_like(parameter) for moment in moments})
        return state


def _as_stored(tensor: Tensor) -> Tensor:
    """View a channels-last tensor in its memory order, which spares the fused kernel a slow
    copy."""
    return tensor.permute(0, 2, 3, 1) if tensor.ndim == 4 else tensor


def _widthwise(matrix: Tensor) -> Tensor:
    return matrix.T if len(matrix) > matrix.shape[1] else matrix


def orthogonal_factors(matrices: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
    """Orthogonalise matrices that are no taller than wide. Each is returned as two factors, whose
    product has the same singular vectors, and all but the tiniest singular values near 1."""
    # Newton-Schulz rounds on the small Gram matrix alone are far cheaper, but need all of
    # float32's digits, which a GPU may have been told to drop.
    drops_digits = matrices[0].is_cuda and torch.backends.cuda.matmul.fp32_precision == "tf32"
    at_once = 1 if drops_digits else _ITERATIONS
    factors: dict[int, tuple[Tensor, Tensor]] = {}
    for height in {len(matrix) for matrix in matrices}:
        alike = {n: matrix for n, matrix in enumerate(matrices) if len(matrix) == height}
        rights = [*alike.values()]
        for done in range(0, _ITERATIONS, at_once):
            grams = torch.stack([right @ right.T for right in rights])
            if done:
                lefts = _newton_schulz(grams, at_once)
            else:
                squared_norms = grams.diagonal(0, 1, 2).sum(1).clamp(min=1e-24)[:, None, None]
                lefts = _newton_schulz(grams / squared_norms, at_once) * squared_norms.rsqrt()
            if done + at_once < _ITERATIONS:
                rights = [*map(torch.mm, lefts, rights)]
        factors |= dict(zip(alike, zip(lefts, rights, strict=True), strict=True))
    return [factors[n] for n in range(len(matrices))]


def _newton_schulz(grams: Tensor, rounds: int) -> Tensor:
    """From matrices' Gram matrices, compute the factors that so many Newton-Schulz iterations
    multiply them by."""
    a, b, c = _POLYNOMIAL
    product = None
    for left in reversed(range(rounds)):
        factor = torch.baddbmm(grams, grams, grams, beta=b, alpha=c)
        factor.diagonal(0, 1, 2).add_(a)
        product = factor if product is None else factor @ product
        if left:
            grams = factor @ grams @ factor
    assert product is not None
    return product
