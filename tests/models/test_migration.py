"""Imported models of format 1, which held each toolkit's conventions as flags of the network."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.torch import load_file
from stored import make_imports

from maskwright.models.files.migration import from_format_1
from maskwright.models.model_file import card_from, load_card
from maskwright.models.registry import build_network

PINS = json.loads(Path(make_imports.__file__).with_name("imports-1.json").read_bytes())


@pytest.mark.parametrize("toolkit", PINS)
def test_imported_and_fine_tuned_models_detect_what_they_did(toolkit, tmp_path):
    todays = make_imports.imported(toolkit, tmp_path)
    for state, pin in PINS[toolkit].items():
        weights, facts = from_format_1(load_file(todays), pin["header"]["facts"])
        card = card_from(facts)
        assert card == load_card(todays) if state == "imported" else not card.is_imported
        network = build_network(card.architecture, len(card.classes))
        network.load_state_dict(weights)
        assert len(pin["detected"]) == 5
        np.testing.assert_allclose(make_imports.detected(card, network), pin["detected"], atol=5e-3)
