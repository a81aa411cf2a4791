"""Pin the cards that a release writes for imported models, as imported and after fine-tuning.

    PYTHONPATH=RELEASE/src:RELEASE/tests python tests/stored/make_imports.py FOLDER imports-N.json

The weights are too large to store, so each card is pinned with what that release detects when the
card is given the seeded weights of the import. FOLDER gets the models and the runs.
"""

import json
import sys
from pathlib import Path

import tiny
import torch
import yaml
from oracles import detectron2_cases, matterport
from safetensors import safe_open

import maskwright
from maskwright.models.batch import Batch, View
from maskwright.models.model_file import load_card, load_model
from maskwright.models.registry import build_network

MATTERPORT = {
    "IMAGE_MIN_DIM": 48,
    "IMAGE_MAX_DIM": 64,
    "RPN_ANCHOR_SCALES": (16, 24, 32, 48, 64),
    "RPN_ANCHOR_STRIDE": 2,
    "POST_NMS_ROIS_INFERENCE": 40,
}
IMAGE = detectron2_cases.image()[:53, :71]


def imported(toolkit, folder):
    config = folder / f"{toolkit}.txt"
    if toolkit == "matterport":
        weights = matterport.write(folder / "weights.h5", matterport.seeded_weights())
        config.write_text(matterport.displayed(MATTERPORT), encoding="utf-8")
    else:
        torch.save(detectron2_cases.seeded_state("unusual"), weights := folder / "weights.pth")
        config.write_text(
            yaml.safe_dump({"MODEL": {}} | detectron2_cases.CASES["unusual"]), "utf-8"
        )
    out = folder / f"{toolkit}.safetensors"
    return maskwright.import_weights(weights, out=out, config=config, classes=tiny.CLASSES)


@torch.no_grad()
def detected(card, network):
    """Box, score, label and mean mask probability of the five best detections."""
    steps = card.preprocessing
    view = View(steps.network_input(IMAGE, steps.scaled(IMAGE.shape[1::-1])))
    [found] = network.eval().predict(Batch.of([view], tiny.CPU), 0.3)
    masks = [] if found.masks is None else [found.masks.mean((1, 2))]
    rows = torch.column_stack([found.boxes, found.scores, found.labels, *masks])[:5]
    return rows.double().round(decimals=4).tolist()


def main(folder, out):
    pins, data = {}, tiny.dataset(1, classes=3, count=3)
    for toolkit in ("matterport", "detectron2"):
        model, run = imported(toolkit, folder), folder / toolkit
        maskwright.train(data, out=run, init=model, steps=1, batch_size=1, val_fraction=0)
        weights = load_model(model)[1].state_dict()
        for state, file in {"imported": model, "fine-tuned": run / "model.safetensors"}.items():
            network = build_network((card := load_card(file)).architecture, len(card.classes))
            network.load_state_dict(weights)
            with safe_open(file, "pt") as stored:
                header = json.loads(stored.metadata()["maskwright"])
            header.pop("checksum", None)
            pins.setdefault(toolkit, {})[state] = {
                "header": header,
                "detected": detected(card, network),
            }
    out.write_text(json.dumps(pins) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
