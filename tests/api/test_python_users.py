"""What people try from Python before they read the manual."""

import inspect
import logging
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tiny
from PIL import Image

import maskwright
from maskwright import MaskwrightError, Sample
from maskwright.core.options.train_options import TrainOptions


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """Data, and a run that a script with no `__main__` guard trained on it."""
    folder = tmp_path_factory.mktemp("work")
    tiny.write_coco(folder / "data")
    script = f"""
import maskwright
print("began")
maskwright.train("data", out="run", class_map={{"red": "ripe"}}, steps=1, **{tiny.QUICK})
"""
    (folder / "script.py").write_text(script, encoding="utf-8")
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=folder, capture_output=True, check=True
    )
    assert done.stdout.split() == [b"began"]
    return folder


def test_the_manual_lists_every_public_name_with_its_keywords():
    page = (Path(__file__).parents[2] / "docs/python.md").read_text("utf-8")
    for name in maskwright.__all__:
        assert f"`{name}" in page
        if name.islower():
            listed = re.search(rf"^\| `{name}\((.*?)\)`", page, re.M)[1]
            parameters = inspect.signature(getattr(maskwright, name)).parameters
            assert re.findall(r"\w+", listed) == list(parameters)


def test_mistyped_keywords_and_values_get_a_suggestion(work):
    data = work / "data"
    for verb in (maskwright.read_dataset, maskwright.check):
        with pytest.raises(MaskwrightError, match="did you mean classes"):
            verb(data, clases="a")
    with pytest.raises(MaskwrightError, match="did you mean class_map"):
        maskwright.evaluate(work / "run", data, classmap="a=b")
    with pytest.raises(MaskwrightError, match="did you mean mask-rcnn"):
        maskwright.train(data, out=work / "none", model="maskrcnn")


def test_numpys_numbers_are_options():
    options = TrainOptions(steps=np.int64(3), lr=np.float32(0.5), anchor_sizes=np.array([8, 16]))
    assert repr(options.given()) == repr({"anchor_sizes": [8.0, 16.0], "steps": 3, "lr": 0.5})


def test_samples_may_come_from_a_generator(work):
    assert maskwright.evaluate(work / "run", (tiny.scene(seed) for seed in range(2))).images == 2


@pytest.mark.parametrize(
    ("data", "cure"),
    [
        (["folder", tiny.scene(0)], "holds Sample and str"),
        ([(np.zeros((9, 9)), [[1, 1, 5, 5]])], "maskwright.Sample"),
        ([Sample(Image.new("RGB", (9, 9)))], "np.asarray"),
    ],
)
def test_data_of_another_kind_is_refused(data, cure, tmp_path):
    with pytest.raises(MaskwrightError, match=cure):
        maskwright.train(data, out=tmp_path)


def test_a_loaded_model_says_what_it_is_and_what_it_takes(work):
    model = maskwright.load(work / "run", device="cpu")
    assert repr(model) == "Model(mask-rcnn on cpu, classes ['ripe', 'green'])"
    with pytest.raises(MaskwrightError, match="channels last"):
        model.predict(np.zeros((3, 64, 64), np.uint8))
    with pytest.raises(MaskwrightError, match="one image at a time"):
        model.predict(np.zeros((2, 64, 64, 3), np.uint8))


@pytest.mark.usefixtures("narrow")
@pytest.mark.parametrize("class_map", [None, "red=ripe"])
def test_fine_tuning_warns_of_a_forgotten_renaming(work, tmp_path, caplog, class_map):
    options = {"init": work / "run", "class_map": class_map, "image_size": 64, "device": "cpu"}
    with caplog.at_level(logging.WARNING):
        maskwright.train(work / "data", out=tmp_path, steps=1, **options)
    warned = re.search(r"with --class-map red=ripe, .* new classes: red\.", caplog.text)
    assert bool(warned) == (class_map is None)
