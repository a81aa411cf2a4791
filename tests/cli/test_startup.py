import subprocess
import sys

import tiny
from PIL import Image

from maskwright.models.model_file import save_model
from maskwright.models.registry import build_network

PROGRAM = """
import gc, sys
from maskwright.cli import main, startup

assert main(sys.argv[1:]) == 0
assert not {"torch._dynamo", "torch._dynamo.eval_frame", "skimage"} & sys.modules.keys()
assert gc.isenabled()
with startup.without_dynamo():
    from torch._dynamo.eval_frame import OptimizedModule
    assert sys.modules["torch._dynamo"].OptimizedModule is OptimizedModule
"""


def test_predict_imports_no_compiler_and_whoever_needs_it_gets_the_real_one(tmp_path):
    Image.fromarray(tiny.scene(0).image).save(tmp_path / "x.png")
    card, model = tiny.plan_for(tiny.dataset(), **tiny.QUICK).card, tmp_path / "model.safetensors"
    save_model(model, card, build_network(card.architecture, len(card.classes)))
    words = ["predict", model, tmp_path / "x.png", "--out", tmp_path / "out"]
    subprocess.run([sys.executable, "-c", PROGRAM, *words], check=True)
    assert (tmp_path / "out/overlays/x.jpg").exists()
