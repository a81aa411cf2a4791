"""Writes the runs in this folder, with what they predict and how they go on.

Run it with the release that is being pinned, from `tests/`: `python -m stored.make_runs`. It uses
that release's internals, and no test imports it. These runs are of commit 2a83314. It leaves alone
whatever is there already: a stored run is never rewritten.
"""

import json
import lzma
import shutil
import tempfile
from contextlib import chdir, suppress
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import timm
import tiny
import torch
from maskwright.training.loop import Loop
from maskwright.training.presets import PRESETS
from PIL import Image
from safetensors.numpy import load_file, save_file
from safetensors.torch import save_file as save_tensors
from stored import measures
from stored.measures import CHECKPOINT, MODEL, STORED

import maskwright
from maskwright.models.tensor_file import FORMAT_VERSION
from maskwright.training import session

NARROW = {"width": 8, "box_head_width": 32, "decoder_width": 8, "mask_convolutions": 1}
NARROW |= {"vgg_head_width": 4, "segnet_basic_width": 8, "regions_sampled": 32}
NARROW |= {"training_proposals": 60, "proposals": 40}
SCRATCH = {"backbone": "resnet_stored", "backbone_weights": "none", "lr": 0.005}
PRETRAINED = SCRATCH | {"backbone_weights": "backbone.safetensors"}
MAPS = {"format": "label-maps", "masks_as": "classes", "ignore_label": 9, "lr": 0.005}
UNPOOLING = MAPS | {"backbone_weights": "none", "image_size": 32, "val_fraction": 0}
TORCHVISION = {
    "preprocessing": {"image_size": 96, "shorter_side": 70, "antialias": False},
    "proposer": {"anchor_offset": 0, "whole_anchors": True, "anchors_span_canvas": True}
    | {"convolutions": 2, "nms_iou": 0.6, "anchors_sampled": 64},
    "box_head": {"convolutions": 1, "second_layer": False, "backgrounds": 3, "aligned": False}
    | {"pooled_size": 5, "sampling_ratio": 1, "room_grows": False, "box_weights": [8, 8, 4, 4]},
    "mask_head": {"snapped": True, "pooled_size": 10},
}
TILED = {"card": {"tile": 64, "tile_overlap": 24}}

# By name: the data, the options, and the changes to the plan that no option makes.
RUNS = {
    "mask-rcnn-fast": (
        "objects",
        SCRATCH
        | {"scale": 1.25, "crop": 48, "detections": 2, "seed": 3, "val": "data/held-out"}
        | {"format": "coco", "class_map": ["red=scarlet"], "unlabelled": "empty"},
        TILED | {"recipe": {"turn": True, "centred_share": 0.8}, "mask_head": {"width": 32}},
    ),
    "mask-rcnn-torchvision": (
        "objects",
        PRETRAINED
        | {"preset": "paper", "image_size": 96, "detections": 12, "augment": "flip"}
        | {"anchor_sizes": [12, 20, 32, 48, 64], "anchor_ratios": [0.5, 1, 2]},
        TORCHVISION,
    ),
    "mask-rcnn-deformable": (
        "objects",
        PRETRAINED
        | {"deformable": "v2", "pooler": "deformable", "freeze": "stem", "channels": [2, 0]}
        | {"image_size": 64, "detections": 12, "max_stride": 32},
        {"box_head": {"pooled_size": 3}},
    ),
    "faster-rcnn-16-bit": (
        "deep",
        SCRATCH
        | {"model": "faster-rcnn", "neck": "none", "ohem": True, "class_attribute": "kind"}
        | {"image_size": 96, "detections": 12, "augment": "none", "batch_size": 3}
        | {"minutes": 600, "epochs": 1000, "checkpoint_steps": 500, "memory_limit": "16GB"}
        | {"precision": "float32", "devices": 1, "tensorboard": False},
        {"neck": {"width": 8}, "tally": {"setbacks": 1, "recent_skips": 0.5}},
    ),
    "rfcn": (
        "objects",
        SCRATCH | {"model": "rfcn", "image_size": 96, "detections": 12, "ohem": True},
        {"box_head": {"pooled_size": 3}},
    ),
    "rfcn-deformable": (
        "objects",
        SCRATCH
        | {"model": "rfcn", "preset": "paper", "deformable": "v1", "pooler": "deformable"}
        | {"image_size": 96, "detections": 12, "freeze": "stage2"},
        {"box_head": {"pooled_size": 3}},
    ),
    "semantic-fpn-tiled": (
        "maps",
        SCRATCH | MAPS | {"scale": 1.0, "crop": 48, "class_balance": "median"},
        TILED | {"decoder": {"width": 32}},
    ),
    "semantic-fpn-tuned": (
        "maps",
        MAPS
        | {"init": "first", "freeze": "neck", "image_size": 64, "class_balance": "none"}
        | {"classes": ["ground", "red", "green"]},
        {"pieces": {"micro_batch": 1, "recompute": True}},
    ),
    "segnet-basic": ("maps", UNPOOLING | {"model": "segnet-basic"}, {}),
    "segnet": ("maps", UNPOOLING | {"model": "segnet", "backbone": "vgg_stored_64"}, {}),
    "deconvnet": ("maps", UNPOOLING | {"model": "deconvnet", "backbone": "vgg_stored_512"}, {}),
}
TOO_LARGE = ("segnet", "deconvnet")
"""Their widths are fixed, so their large tensors are made to repeat, and their files compressed."""


def write_data(folder):
    objects = tiny.write_coco(folder / "objects", 8)
    Image.fromarray(tiny.scene(50, count=0).image).save(objects / "empty.png")
    tiny.write_coco(folder / "held-out", 2, first_seed=20)
    for part in ("deep", "maps/images", "maps/masks"):
        (folder / part).mkdir(parents=True)

    def deep(image):
        return Image.fromarray(image[..., 0].astype(np.uint16) * 12 + image[..., 1] * np.uint16(5))

    via = {}
    for number in range(8):
        sample, name = tiny.scene(number), f"{number}.png"
        deep(sample.image).save(folder / "deep" / name)
        regions = [
            {
                "shape_attributes": {
                    "name": "rect",
                    "x": x,
                    "y": y,
                    "width": r - x,
                    "height": b - y,
                },
                "region_attributes": {"kind": tiny.CLASSES[label]},
            }
            for (x, y, r, b), label in zip(
                sample.instances.boxes.tolist(), sample.instances.labels, strict=True
            )
        ]
        via[name] = {"filename": name, "size": -1, "regions": regions, "file_attributes": {}}
        labels = tiny.scene(number, label_map=True).label_map.astype(np.uint8)
        labels[:3] = 9
        Image.fromarray(sample.image).save(folder / "maps/images" / name)
        Image.fromarray(labels).save(folder / "maps/masks" / name)
    (folder / "deep/via_region_data.json").write_text(json.dumps(via), encoding="utf-8")
    unseen = tiny.scene(99, size=(101, 75), count=5).image
    Image.fromarray(unseen).save(folder / "unseen.png")
    deep(unseen).save(folder / "unseen-deep.png")


def changed(plan, changes):
    def part(owner, name):
        return replace(getattr(owner, name), **changes.get(name, {}))

    shape = plan.card.architecture
    shape = replace(shape, **{name: part(shape, name) for name in changes if hasattr(shape, name)})
    card = replace(
        part(plan, "card"), architecture=shape, preprocessing=part(plan.card, "preprocessing")
    )
    return replace(plan, card=card, recipe=part(plan, "recipe"))


def make_repetitive(file):
    stored = json.dumps(measures.header(file))
    tensors = {
        name: np.resize(t.ravel()[:1009], t.shape) if t.size > 30_000 else t.copy()
        for name, t in load_file(file).items()
    }
    save_file(tensors, file, {"maskwright": stored})


def train(run, data, options, changes):
    """To a validation; then on, with a longer budget, until two steps before its end."""
    make_plan, is_over = session.make_plan, Loop._is_over
    steps = 30 if run.name in TOO_LARGE else 80

    def changed_plan(*arguments):
        plan, reasons = make_plan(*arguments)
        return changed(plan, changes), reasons

    def stopping(loop, _):
        if stop := loop.tally.step == steps + 4:
            loop.tally = replace(loop.tally, **changes.get("tally", {}))
            loop.memory.planned = replace(loop.memory.planned, **changes.get("pieces", {}))
        return is_over(loop, stop)

    def shrink():
        for file in (MODEL, CHECKPOINT) if run.name in TOO_LARGE else ():
            make_repetitive(run / file)

    with patch.object(session, "make_plan", changed_plan):
        maskwright.train(data, out=run, steps=steps, device="cpu", **options)
    shrink()
    budget = {name: options[name] for name in ("minutes", "epochs") if name in options}
    with patch.object(Loop, "_is_over", stopping), suppress(maskwright.MaskwrightError):
        maskwright.train(data, out=run, resume=True, steps=steps + 6, **budget)
    assert tiny.steps_logged(run)[-1] == steps + 4
    shrink()


def store(name, out):
    data, options, changes = RUNS[name]
    image = "data/unseen-deep.png" if data == "deep" else "data/unseen.png"
    data, run = f"data/{data}", Path(name)
    if "init" in options:
        measures.unpacked(out.with_name("semantic-fpn-tiled"), Path(options["init"]))
    train(run, data, options, changes)
    kept = Path("kept", name)
    kept.mkdir(parents=True)
    for file in (MODEL, CHECKPOINT, "settings.toml", "metrics.jsonl"):
        if name in TOO_LARGE and file in (MODEL, CHECKPOINT):
            (kept / f"{file}.xz").write_bytes(lzma.compress((run / file).read_bytes()))
        else:
            shutil.copyfile(run / file, kept / file)
    copy = measures.unpacked(kept, Path("resumed", name).resolve())
    pins = {"data": data, "image": image, "predictions": measures.predictions(copy, image)}
    pins["changes"] = measures.resume(copy, data)
    (kept / "pins.json").write_text(json.dumps(pins) + "\n", encoding="utf-8")
    shutil.copytree(kept, out)


def main():
    if not (STORED / "data").exists():
        write_data(STORED / "data")
    for name, preset in PRESETS.items():
        PRESETS[name] = replace(preset, **NARROW)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):  # so that paths are relative
        shutil.copytree(STORED / "data", "data")
        torch.manual_seed(0)
        backbone = timm.create_model("resnet_stored", zero_init_last=False)
        backbone(torch.randn(8, 3, 64, 64))  # gives the norms statistics to freeze
        save_tensors(backbone.state_dict(), PRETRAINED["backbone_weights"])
        for name in RUNS:
            if not (out := STORED / f"format-{FORMAT_VERSION}" / name).exists():
                store(name, out)


if __name__ == "__main__":
    main()
