"""Adds runs to this folder, with what they predict and how they go on.

Run it from `tests/`, with the release that is being pinned: `python -m stored.make_runs`. It leaves
alone whatever is there already, since a stored run is never rewritten. The runs that it doesn't
list were written by its earlier versions.
"""

import json
import shutil
import tempfile
from contextlib import chdir, suppress
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import tiny
from inspection import parts
from stored import make_data, measures
from stored.measures import CHECKPOINT, MODEL, STORED

import maskwright
from maskwright.models.architecture import Dinov2Config
from maskwright.models.files.tensor_file import FORMAT_VERSION
from maskwright.training.run import measuring, session
from maskwright.training.run.trainer import Trainer

STEPS, IMAGE = 80, "data/unseen.png"
ACCURATE = {"preset": "accurate", "backbone": "resnet_stored", "backbone_weights": "none"}
ACCURATE |= {"lr": 0.005}
NARROW_DINOV2 = Dinov2Config(width=64, taps=[1], patches=2)

# By name: the data, the options, and the changes to the plan that no option makes.
RUNS = {
    "mask-rcnn-accurate": (
        "data/objects",
        ACCURATE | {"image_size": 128, "image_levels": 2, "detections": 12, "unlabelled": "empty"},
        {"recipe": {"copy_paste": 0.7, "tries_sam": False}},
    ),
    "semantic-fpn-accurate": (
        "data/maps",
        ACCURATE | {"format": "label-maps", "masks_as": "classes", "ignore_label": 9, "scale": 1.0},
        {"dinov2": {"width": 64, "taps": [1]}},
    ),
    "keypoint-rcnn": (
        "data/poses",
        ACCURATE | {"preset": "fast", "scale": 1.0, "detections": 12},
        {"top_down": {"width": 8, "detector_shrink": 2, "flipped": [2, 1, 0]}},
    ),
    "faster-rcnn-dinov2": (
        "data/objects",
        ACCURATE
        | {
            "model": "faster-rcnn",
            "image_size": 128,
            "image_levels": 2,
            "detections": 12,
            "unlabelled": "empty",
        },
        {
            "architecture": {"dinov2": NARROW_DINOV2, "flipped_classes": [1, 0]},
            "recipe": {"hflip": True, "vflip": True, "encodes_reflections": True},
        },
    ),
}


def changed(plan, changes):
    def part(owner, name):
        return replace(getattr(owner, name), **changes.get(name, {}))

    shape = part(plan.card, "architecture")
    shape = replace(shape, **{name: part(shape, name) for name in changes if hasattr(shape, name)})
    card = replace(
        part(plan, "card"), architecture=shape, preprocessing=part(plan.card, "preprocessing")
    )
    return replace(plan, card=card, recipe=part(plan, "recipe"))


def train(run, data, options, changes):
    """To a validation; then on, with a longer budget, until two steps before its end."""
    make_plan, is_over = measuring.make_plan, Trainer._is_over

    def changed_plan(*arguments):
        plan, reasons = make_plan(*arguments)
        return changed(plan, changes), reasons

    def stopping(trainer, _):
        return is_over(trainer, trainer.state.step == STEPS + 4)

    with (
        patch.object(measuring, "make_plan", changed_plan),
        patch.object(measuring, "dinov2_file"),
        patch.object(session.FrozenDinov2, "load_published"),
    ):
        maskwright.train(data, out=run, steps=STEPS, device="cpu", **options)
    with patch.object(Trainer, "_is_over", stopping), suppress(maskwright.MaskwrightError):
        maskwright.train(data, out=run, resume=True, steps=STEPS + 6)
    assert tiny.steps_logged(run)[-1] == STEPS + 4


def pin(out, data, **more):
    with measures.with_duplicates():
        pins = {"data": data, "image": IMAGE, "predictions": measures.predictions(out, IMAGE)}
    (out / "pins.json").write_text(json.dumps(pins | more) + "\n", encoding="utf-8")


def store(name, out):
    (data, options, changes), run = RUNS[name], Path(name).resolve()
    train(run, data, options, changes)
    out.mkdir()
    for file in (MODEL, CHECKPOINT, "settings.toml", "metrics.jsonl"):
        shutil.copyfile(run / file, out / file)
    pin(out, data, changes=measures.resume(measures.unpacked(out, run / "copy"), data))


def store_anomaly(out):
    """A finished run with a head, and the highest scores that it gives."""
    data = [parts.part(seed, "spot" if seed < 4 else None) for seed in range(14)]
    options = {"backbone": "resnet_stored", "backbone_weights": "none", "scale": 1.5}
    run = maskwright.train(data, out="anomaly", model="anomaly", steps=40, **options)
    out.mkdir()
    for file in (MODEL, CHECKPOINT, "settings.toml"):
        shutil.copyfile(run / file, out / file)
    images = [parts.part(99, kind).image for kind in (None, *parts.KINDS)]
    scores = [float(found.scores[0]) for found in maskwright.load(run).predict(images, 0.0)]
    (out / "scores.json").write_text(json.dumps(scores) + "\n", encoding="utf-8")


def main():
    folder = STORED / f"format-{FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    make_data.write_missing(STORED / "data")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch), tiny.narrow():
        shutil.copytree(STORED / "data", "data")  # so that stored paths are relative
        if not (folder / "anomaly").exists():
            store_anomaly(folder / "anomaly")
        for name in RUNS:
            if not (folder / name).exists():
                store(name, folder / name)


if __name__ == "__main__":
    main()
