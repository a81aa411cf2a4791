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
assert not {"torch._dynamo", "torch._dynamo.utils", "skimage"} & sys.modules.keys()
assert gc.isenabled() and sys.modules["torch.compiler"].disable.__name__ == "disable"
"""


def test_predict_imports_no_compiler_and_leaves_no_stand_in_behind(tmp_path):
    Image.fromarray(tiny.scene(0).image).save(tmp_path / "x.png")
    card, model = tiny.plan_for(tiny.dataset(), **tiny.QUICK).card, tmp_path / "model.safetensors"
    save_model(model, card, build_network(card.architecture, len(card.classes)))
    words = ["predict", model, tmp_path / "x.png", "--out", tmp_path / "out"]
    subprocess.run([sys.executable, "-c", PROGRAM, *words], check=True)
    assert (tmp_path / "out/overlays/x.jpg").exists()
