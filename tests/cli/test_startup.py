import subprocess
import sys

import tiny
from PIL import Image

from maskwright.models.model_file import save_model
from maskwright.models.registry import build_network

PROGRAM = """
import gc, sys
from maskwright.cli import main

assert main(sys.argv[1:]) == 0
assert "skimage" not in sys.modules
assert gc.isenabled()
"""


def test_predict_skips_the_measuring_library_and_leaves_the_garbage_collector_on(tmp_path):
    Image.fromarray(tiny.scene(0).image).save(tmp_path / "x.png")
    card, model = tiny.plan_for(tiny.dataset(), **tiny.QUICK).card, tmp_path / "model.safetensors"
    save_model(model, card, build_network(card.architecture, len(card.classes)))
    words = ["predict", model, tmp_path / "x.png", "--out", tmp_path / "out"]
    subprocess.run([sys.executable, "-c", PROGRAM, *words], check=True)
    assert (tmp_path / "out/overlays/x.jpg").exists()
