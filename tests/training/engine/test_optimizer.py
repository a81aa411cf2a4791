from dataclasses import replace

import pytest
import tiny
import torch
from torch import nn
from torch.testing import assert_close

from maskwright.models.registry import build_network
from maskwright.training.engine.optimizer import MuonAdamW, orthogonal_factors


def orthogonalised(matrix):
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    others = torch.randn(len(matrix), 300), torch.randn(5, 7)
    return torch.mm(*orthogonal_factors([*others, matrix])[-1])


@pytest.mark.parametrize("shape", [(32, 200), (90, 40), (64, 64)])
@pytest.mark.parametrize("rank", [3, 64])
def test_orthogonalising_applies_the_polynomial_to_each_singular_value(shape, rank):
    generator = torch.Generator().manual_seed(rank)
    left, right = (torch.randn(side, rank, generator=generator) for side in shape)
    matrix = 1e-4 * left @ right.T
    u, values, v = torch.linalg.svd(matrix.double() / matrix.norm(), full_matrices=False)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    assert_close(orthogonalised(matrix), (u * values @ v).float(), atol=5e-3, rtol=0)


def test_a_gradient_of_zeros_moves_nothing():
    assert not orthogonalised(torch.zeros(32, 40)).any()


def test_updates_agree_with_pytorchs_muon_and_adamw():
    plan = tiny.plan_for(tiny.dataset(), **tiny.QUICK)
    network = build_network(plan.card.architecture, 2)
    ours = MuonAdamW(network, replace(plan.recipe, muon_backbone=False))
    layers = network.rpn.hidden.weight, next(network.backbone.parameters())
    copies = [nn.Parameter(weight.detach().flatten(1).clone()) for weight in layers]
    before = [copy.detach().clone() for copy in copies]
    theirs = [
        torch.optim.Muon(copies[:1], 2e-3, 0.05, 0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(copies[1:], 1e-3, (0.9, 0.99), weight_decay=0.05),
    ]
    torch.manual_seed(0)
    for _ in range(3):
        for weight, copy, optimiser in zip(layers, copies, theirs, strict=True):
            weight.grad = torch.randn(weight.shape)
            copy.grad = weight.grad.flatten(1).clone()
            optimiser.step()
        ours.step(1e-3)
    # PyTorch's Muon rounds to bfloat16.
    for weight, copy, start, error in zip(layers, copies, before, (0.05, 1e-4), strict=True):
        assert (weight.flatten(1) - copy).norm() < error * (copy - start).norm()


@pytest.mark.parametrize("weights", ["none", "imagenet"])
def test_muon_serves_a_backbone_only_if_it_starts_from_nothing(weights):
    plan = tiny.plan_for(tiny.dataset(), backbone_weights=weights)
    network = build_network(plan.card.architecture, 2)
    groups = MuonAdamW(network, plan.recipe).param_groups
    by_muon = {weight for group in groups if group["orthogonal"] for weight in group["params"]}
    assert network.rpn.hidden.weight in by_muon
    assert (network.backbone.body.layer2[0].conv1.weight in by_muon) == (weights == "none")


def test_a_layer_that_a_batch_does_not_reach_stands_still():
    plan = tiny.plan_for(tiny.dataset(), **tiny.QUICK)
    network = build_network(plan.card.architecture, 2)
    optimiser, weight = MuonAdamW(network, plan.recipe), network.mask_head.hidden[0].weight
    for gradient in (torch.randn_like(weight), torch.zeros_like(weight)):
        before, weight.grad = weight.detach().clone(), gradient
        optimiser.step(1e-3)
    assert_close(weight.detach(), before, rtol=2e-4, atol=0)  # the weight decay
