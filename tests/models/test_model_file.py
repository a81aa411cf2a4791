"""Model files and checkpoints: damage is refused, with a checksum or without."""

import json
import shutil
from functools import reduce
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open

from maskwright import MaskwrightError
from maskwright.models.files import tensor_file
from maskwright.models.files.migration import from_format_1
from maskwright.models.model_file import card_from, load_model, save_model

OLD_RUN = Path(__file__).parents[1] / "stored" / "format-1" / "mask-rcnn"


@pytest.fixture
def old(tmp_path):
    return Path(shutil.copy(OLD_RUN / "model.safetensors", tmp_path))


def overwrite(file, share, content=None):
    """At this share of the body; without content, zeros from there to the end."""
    data = bytearray(file.read_bytes())
    body = 8 + int.from_bytes(data[:8], "little")
    start = body + int(share * (len(data) - body))
    content = bytes(len(data) - start) if content is None else content
    data[start : start + len(content)] = content
    file.write_bytes(data)


@pytest.mark.parametrize("share", [0, 0.37, 0.9])
@pytest.mark.parametrize("content", [b"\x01\x02", bytes(4096), None], ids=["2", "4096", "rest"])
def test_any_change_to_the_weights_is_refused(old, share, content):
    save_model(old, *load_model(old))
    overwrite(old, share, content)
    with pytest.raises(MaskwrightError, match=r"model\.safetensors is .*damaged.*checksum"):
        load_model(old)


@pytest.mark.parametrize(
    ("share", "content", "fault"),
    [
        (0, None, "all zeros"),
        (0.8, None, "all zeros"),
        (0.5, np.random.default_rng(0).bytes(4096), "not finite"),
        (0.5, b"\xff" * 4096, "not finite"),
    ],
    ids=["zeroed", "end zeroed", "noise", "ones"],
)
def test_gross_damage_to_a_file_without_a_checksum_is_refused(old, share, content, fault):
    overwrite(old, share, content)
    with pytest.raises(MaskwrightError, match=fault):
        load_model(old)


def test_a_blank_stretch_in_a_file_without_a_checksum_is_warned_of(old, caplog):
    load_model(old)
    assert not caplog.records
    overwrite(old, 0.5, bytes(4096))
    load_model(old)
    assert "may be damaged" in caplog.text


def test_a_checkpoints_optimiser_state_is_under_the_checksum_too(tmp_path):
    file = tmp_path / "checkpoint.safetensors"
    tensor_file.write(file, "checkpoint", {"exp_avg/rpn.hidden.weight": torch.ones(99)}, {})
    with tensor_file.reading(file, "checkpoint") as (tensors, _):
        assert list(tensors) == ["exp_avg/rpn.hidden.weight"]
    overwrite(file, 0.5, b"\x01")
    with pytest.raises(tensor_file.DamagedFileError), tensor_file.reading(file, "checkpoint"):
        pass


def test_a_class_that_is_named_like_an_old_key_is_not_migrated():
    with safe_open(OLD_RUN / "model.safetensors", "pt") as file:
        facts = json.loads(file.metadata()["maskwright"])["facts"]
    facts["reading"] = {"class_map": {"mirror": "rate"}}
    tensors, facts = from_format_1({"average/proposer.proposer.weight": None}, facts)
    assert [*tensors] == ["ema/rpn.proposer.weight"]
    assert card_from(facts).reading == {"class_map": {"mirror": "rate"}}


@pytest.mark.parametrize("part", [(), ("architecture", "rpn"), ("preprocessing",)])
def test_a_field_of_a_newer_release_is_refused_and_not_passed_over(old, part):
    with tensor_file.reading(old, "model") as (tensors, facts):
        reduce(dict.get, part, facts)["novelty"] = 1
    tensor_file.write(old, "model", tensors, facts)
    with pytest.raises(MaskwrightError, match=r"doesn't know.*novelty"):
        load_model(old)
