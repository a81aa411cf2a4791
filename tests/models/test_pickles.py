"""PyTorch's format from before 1.6, against the tensors that PyTorch was given to save."""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from maskwright.core.errors import MaskwrightError
from maskwright.models.files.outside_weights import read_tensors

KINDS = ("bool", "uint8", "int8", "short", "int", "long", "half", "bfloat16", "float", "double")


@pytest.fixture
def saved(tmp_path):
    torch.manual_seed(0)
    whole = 9 * torch.rand(4, 6, 3, 2)
    tensors = {kind: whole.to(getattr(torch, kind)) for kind in KINDS}
    tensors |= {"part": whole[1:, ::2].mT, "one": whole[2, 1, 0, 1], "none": torch.ones(0, 3)}
    tensors["parameter"] = torch.nn.Parameter(whole.contiguous(memory_format=torch.channels_last))
    tensors |= {"marked": whole + 1, "marked_parameter": torch.nn.Parameter(whole + 2)}
    tensors["marked"].no_decay = tensors["marked_parameter"].no_decay = True
    layer = torch.nn.BatchNorm2d(3).state_dict()
    others = argparse.Namespace(out=Path("out")), np.float64(0.4), np.ones(2), Counter([8]), {1}
    others += torch.half, torch.bfloat16, bytearray(b"a"), 1j, torch.eye(2).to_sparse()
    stored = tensors | {"layer": layer, "others": (*others, whole.shape, whole.device, b"\xff")}
    torch.save(stored, tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    return tmp_path / "old.pth", tensors | {f"layer.{name}": t for name, t in layer.items()}


def test_every_type_and_view_is_read(saved):
    assert_close(read_tensors(saved[0]), saved[1], rtol=0, atol=0)


def test_a_file_that_is_cut_off_anywhere_is_refused(saved):
    content = saved[0].read_bytes()
    for length in [*range(0, len(content), 97), len(content) - 1]:
        saved[0].write_bytes(content[:length])
        with pytest.raises(MaskwrightError, match=r"old\.pth is cut off"):
            read_tensors(saved[0])
