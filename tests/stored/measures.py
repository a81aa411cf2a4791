"""What is pinned of a stored run, measured through the public API and the run's files alone."""

import json
import lzma
import shutil
import tomllib
import zlib
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.numpy import load_file
from stored import backbones  # noqa: F401

import maskwright

STORED = Path(__file__).parent
CHECKPOINT, MODEL = "checkpoint.safetensors", "model.safetensors"
MIN_SCORE, PROJECTIONS = 0.02, 4
RENAMED = {"average": "ema", "proposer": "rpn", "box_stage": "roi_heads"}
RENAMED |= {"context": "dinov2", "context_head": "dinov2_head"}
# Some processors run DINOv2 and SAM in bfloat16, and the pins must hold on all.
in_float32 = patch.object(torch.cpu, "_is_avx512_bf16_supported", lambda: False)


def with_duplicates():
    """The pins hold every object that the network finds, before duplicates are removed."""
    return patch("maskwright.models.model_file.ModelCard.overlap_limits", lambda _: None)


def unpacked(run, to):
    """A copy of the run, with its compressed files as they were written."""
    for packed in shutil.copytree(run, to).glob("*.xz"):
        packed.with_suffix("").write_bytes(lzma.decompress(packed.read_bytes()))
    return to


def current_name(tensor):
    """What a tensor of a format 1 checkpoint is called now. Other names stay as they are."""
    role, _, layer = tensor.partition("/")
    module, dot, rest = layer.partition(".")
    return f"{RENAMED.get(role, role)}/{RENAMED.get(module, module)}{dot}{rest}"


def header(file):
    with safe_open(file, "np") as opened:
        return json.loads(opened.metadata()["maskwright"])


def _pinned_scale(run, image):
    """The pins show an image at the model's own size or factor, whatever scale would suit it."""
    steps = header(run / MODEL)["facts"]["preprocessing"]
    if not (steps["image_size"] and steps.get("typical_side")):
        return 1
    with Image.open(STORED / image) as opened:
        return max(opened.size) / steps["typical_side"]


@in_float32
def predictions(run, image):
    """Box, score in percent, class, mask area and keypoints; or class counts by quarter."""
    model = maskwright.load(run, device="cpu")
    found = model.predict(STORED / image, MIN_SCORE, scale=_pinned_scale(run, image))
    if isinstance(found, np.ndarray):
        quarters = (q for half in np.array_split(found, 2) for q in np.array_split(half, 2, 1))
        return [np.bincount(q.ravel(), minlength=len(model.classes)).tolist() for q in quarters]
    areas = [mask.area for mask in found.masks] if found.masks else np.zeros(len(found))
    columns = [found.boxes, 100 * found.scores, found.labels, areas]
    columns += [] if found.keypoints is None else [*found.keypoints.transpose(1, 0, 2)]
    return np.column_stack(columns).round(3).tolist()


@in_float32
def resume(run, data):
    """Finish the run. For each weight and its moving average, the norm of the change and its
    projections on random directions, which are off by about as much as the change is."""
    before = {name: tensor.copy() for name, tensor in load_file(run / CHECKPOINT).items()}
    with chdir(STORED):  # a run's settings may name its validation set
        maskwright.train(data, out=run, resume=True)
    after, changes = load_file(run / CHECKPOINT), {}
    for name in sorted(
        name for name in before if name.startswith(("weights/", "average/", "ema/"))
    ):
        change = after[current_name(name)].ravel().astype(float) - before[name].ravel()
        rng = np.random.RandomState(zlib.crc32(name.encode()))  # its stream is frozen for good
        signs = rng.randint(0, 2, (PROJECTIONS, len(change)), np.int8) * 2 - 1
        changes[name] = [float(f"{x:.5g}") for x in (np.linalg.norm(change), *signs @ change)]
    return changes


def spellings(run):
    """Every key in the run's files, and every tensor's name."""
    keys = _keys(tomllib.loads((run / "settings.toml").read_text(encoding="utf-8")), "settings")
    for file in (MODEL, CHECKPOINT):
        stored = header(run / file)
        stored["facts"].get("kernels", {}).clear()  # which layers have a choice depends on the CPU
        with safe_open(run / file, "np") as opened:
            keys |= _keys(stored, file) | _keys(dict.fromkeys(opened.keys()), f"{file}:tensors")
    return keys


def _keys(value, path):
    inner = value.items() if isinstance(value, dict) else ()
    return {path}.union(*(_keys(part, f"{path}.{key}") for key, part in inner))
