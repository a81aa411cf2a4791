"""Every model learns: from random weights, through `train`, its file and `evaluate`."""

import csv

import numpy as np
import pytest
import tifffile
import tiny
from stored import backbones  # noqa: F401 (two short VGGs)

import maskwright
from maskwright.core.options.model_table import MODELS

pytestmark = pytest.mark.usefixtures("narrow")
BRIEF = tiny.QUICK | {"steps": 50, "augment": "none", "val_fraction": 0, "lr": 0.003}
UNPOOLING = {"image_size": 32, "batch_size": 2, "lr": 0.01}
FAMILIES = {name: {} for name in MODELS if name != "mask-rcnn" and not MODELS[name].is_fitted} | {
    "semantic-fpn": {"batch_size": 2},
    "segnet": UNPOOLING | {"backbone": "vgg_stored_64"},
    "segnet-basic": UNPOOLING | {"backbone": None},
    "deconvnet": UNPOOLING | {"backbone": "vgg_stored_512"},
}


@pytest.mark.parametrize("model", FAMILIES)
def test_it_fits_two_images(model, tmp_path):
    task = MODELS[model].task
    data = tiny.dataset(2, label_map=task == "label_maps", keypoints=task == "keypoints")
    run = maskwright.train(data, out=tmp_path, model=model, **BRIEF | FAMILIES[model])
    scores = maskwright.evaluate(run, data).overall
    # All background would score a mean IoU of 29.
    assert scores.get("box_ap50", scores.get("mean_iou")) > 60
    assert task != "keypoints" or scores["keypoint_ap50"] > 60


def test_mask_rcnn_learns_what_only_16_bits_show_and_measures_it(tmp_path):
    """The objects are 40 levels of 65,536 above the ground, in the second of two channels."""

    def write(folder, seed):
        ids = tiny.scene(seed).instances.to_label_image((64, 64))
        noise = np.random.default_rng(seed).integers(0, 5, (2, 64, 64))
        pixels = noise + np.stack([np.full_like(ids, 30_000), 1030 + 40 * (ids > 0)])
        for part, values in {"images": pixels, "instances": ids}.items():
            (folder / part).mkdir(parents=True, exist_ok=True)
            tifffile.imwrite(folder / part / f"{seed}.tif", values.astype(np.uint16), imagej=True)
        return np.bincount(ids.ravel())[1:]

    for seed in range(8):
        write(tmp_path / "data", seed)
    areas = write(tmp_path / "new", 99)
    run = maskwright.train(tmp_path / "data", out=tmp_path / "run", **BRIEF)
    out = maskwright.predict(run, tmp_path / "new/images", out=tmp_path / "out", format="csv")

    rows = list(csv.DictReader((out / "objects.csv").read_text("utf-8-sig").splitlines()))
    assert sorted(float(row["area"]) for row in rows) == pytest.approx(sorted(areas), rel=0.25)
    for row in rows:
        assert float(row["mean_intensity_1"]) == pytest.approx(30_002, abs=1)
        assert float(row["mean_intensity_2"]) == pytest.approx(1072, abs=8)
