"""PVANet against Table 1 of Kim et al., 2016 (arXiv:1608.08021), which is for 1056 x 640 pixels."""

import pytest
import tiny
import torch
from torch import nn

from maskwright import MaskwrightError
from maskwright.models.backbones.pvanet import PVANet
from maskwright.models.registry import build_network

# By layer: the output's height, width and channels; thousands of weights; millions of products.
TABLE = {
    "conv1.0": ((528, 320, 32), 2.4, 397),
    "conv2.1": ((264, 160, 64), 11, 468),
    **{f"conv2.{n}": ((264, 160, 64), 9.8, 414) for n in (2, 3)},
    "conv3.0": ((132, 80, 128), 44, 468),
    **{f"conv3.{n}": ((132, 80, 128), 39, 414) for n in (1, 2, 3)},
    "conv4.0": ((66, 40, 256), 247, 653),
    **{f"conv4.{n}": ((66, 40, 256), 205, 542) for n in (1, 2, 3)},
    "conv5.0": ((33, 20, 384), 573, 378),
    **{f"conv5.{n}": ((33, 20, 384), 418, 276) for n in (1, 2, 3)},
    "convf": ((66, 40, 512), 393, 1038),
}


def test_shapes_weights_and_products_are_the_papers():
    with torch.device("meta"):
        network, shapes = PVANet(3, hyper_feature=True), {}
        for module in network.modules():
            module.register_forward_hook(lambda m, _, output: shapes.update({m: output}))
        network(torch.zeros(1, 3, 1056, 640))
    listed = 0
    for name, expected in TABLE.items():
        block = network.get_submodule(name)
        layers = [layer for layer in block.modules() if isinstance(layer, nn.Conv2d)]
        weights = sum(layer.weight.numel() for layer in layers)
        products = sum(layer.weight.numel() * shapes[layer][0, 0].numel() for layer in layers)
        shape = tuple(shapes[block].permute(0, 2, 3, 1).shape[1:])
        assert (shape, round(weights / 1e3, int(weights < 1e4)), round(products / 1e6)) == expected
        listed += weights
    assert listed == sum(p.numel() for p in network.parameters() if p.ndim > 1)


def test_crelu_keeps_both_signs():
    first, images = PVANet(3).conv1[0].eval(), torch.randn(1, 3, 16, 16)
    positive, negative = first(images).chunk(2, 1)
    torch.testing.assert_close(positive - negative, first[0](images), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "channels"),
    [({"neck": "none"}, [32, 64, 128, 256, 512]), ({"max_stride": 32}, [32, 64, 128, 256, 384])],
)
def test_it_starts_from_scratch_with_the_hyper_feature_or_a_pyramid(options, channels):
    plan = tiny.plan_for(tiny.dataset(), backbone="pvanet", **options)
    assert (plan.settings.backbone_weights, plan.recipe.freeze) == ("none", "none")
    assert build_network(plan.card.architecture, 2).backbone.channels == channels


def test_pretrained_weights_are_refused():
    with pytest.raises(MaskwrightError, match="pvanet has no pretrained weights"):
        tiny.plan_for(tiny.dataset(), backbone="pvanet", backbone_weights="imagenet")
