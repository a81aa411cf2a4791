"""A frozen transformer runs in bfloat16, except where it is compared with an exported graph."""

import torch

from maskwright.models.architecture import Dinov2Config
from maskwright.models.backbones.dinov2 import FrozenDinov2
from maskwright.models.layers import bfloat16
from maskwright.ops.exporting import as_exported


def test_an_export_is_checked_against_float32_on_a_cpu_with_bfloat16(monkeypatch):
    torch.manual_seed(0)
    encoder = FrozenDinov2(Dinov2Config(width=64, taps=[1], patches=2))
    images = torch.randn(1, 3, 64, 64)
    monkeypatch.setattr(bfloat16, "has_bfloat16", lambda _: False)
    exact = encoder(images)
    monkeypatch.setattr(bfloat16, "has_bfloat16", lambda _: True)
    assert not torch.equal(encoder(images), exact)
    with as_exported():
        assert torch.equal(encoder(images), exact)
