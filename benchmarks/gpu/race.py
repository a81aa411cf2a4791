"""A mixed-precision training step of Mask R-CNN, ours beside torchvision's.

Both have frozen batch norm, a frozen stem and first stage, the same backbone weights and fused
AdamW. Ours reads JPEGs through its loader, and none twice; torchvision's batch is on the GPU.
"""

import json
import time
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image, ImageDraw
from safetensors.torch import load_file, save_file
from scenes import write_scenes
from sizes import Findings, Setup
from torch import Tensor
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

from maskwright.runtime.devices import training_precision

_OBJECTS = 7
_RATE = 1e-5
_DATA, _WEIGHTS = "scenes", "backbone.safetensors"


def prepare(setup: Setup) -> Findings:
    """Write the JPEGs, and a file of random weights, without which batch norm would train too."""
    torch.manual_seed(0)
    backbone = timm.create_model(setup.backbone, num_classes=0)
    weights = backbone.state_dict()
    for name, tensor in weights.items():
        if name.endswith("weight") and not tensor.any():  # timm switches each residual branch off
            tensor.fill_(0.2)
    save_file(weights, setup.work / _WEIGHTS)
    images = max(setup.batches) * (setup.warm_steps + setup.timed_steps)
    write_scenes(setup.work / _DATA, *setup.size, _OBJECTS, images)
    yield "images", images


def train(setup: Setup, name: str, batch: int, steps: int) -> list[dict[str, Any]]:
    return setup.train(
        setup.work / _DATA,
        name,
        model="mask-rcnn",
        preset="paper" if setup.on_gpu else "fast",
        backbone=setup.backbone,
        backbone_weights=setup.work / _WEIGHTS,
        freeze="stage1",
        image_size=max(setup.size),
        crop=0,
        augment="flip",
        batch_size=batch,
        lr=_RATE,
        steps=steps,
    )


def time_maskwright(setup: Setup, name: str) -> Findings:
    for batch in setup.batches:
        lines = train(setup, f"{name}-{batch}", batch, setup.warm_steps + setup.timed_steps)
        warm, *timed = (line for line in lines if line["step"] >= setup.warm_steps)
        seconds = timed[-1]["seconds"] - warm["seconds"]
        figures = {
            "step_seconds": round(seconds / (timed[-1]["step"] - warm["step"]), 4),
            "waiting_share": round(sum(line["waiting_seconds"] for line in timed) / seconds, 3),
        }
        yield f"batch_{batch}", figures | _peak_memory(setup)


def time_torchvision(setup: Setup) -> Findings:
    """Time torchvision's training step in both memory layouts, and report the quicker."""
    for batch in setup.batches:
        by_layout = {
            str(layout).removeprefix("torch."): round(_peer_step(setup, batch, layout), 4)
            for layout in (torch.contiguous_format, torch.channels_last)
        }
        figures = {"step_seconds": min(by_layout.values()), "by_layout": by_layout}
        yield f"batch_{batch}", figures | _peak_memory(setup)


def _peer_step(setup: Setup, batch: int, layout: torch.memory_format) -> float:
    torch.manual_seed(0)
    backbone = resnet_fpn_backbone(backbone_name=setup.backbone, weights=None)
    backbone.body.load_state_dict(load_file(setup.work / _WEIGHTS))
    toy = {} if setup.on_gpu else {"box_batch_size_per_image": 8}
    model = MaskRCNN(backbone, 2, min_size=min(setup.size), max_size=max(setup.size), **toy)
    model.to(setup.device, memory_format=layout)
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trainable, _RATE, fused=True)
    precision = training_precision(torch.device(setup.device))
    scaler = torch.GradScaler(setup.device, enabled=precision == torch.float16)
    images, targets = zip(*(_example(setup, number + 1) for number in range(batch)), strict=True)

    def clock_after(steps: int) -> float:
        for _ in range(steps):
            optimizer.zero_grad()
            with torch.autocast(setup.device, precision, enabled=precision is not None):
                loss = sum(model(list(images), list(targets)).values())
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        if setup.on_gpu:
            torch.cuda.synchronize()
        assert loss.isfinite(), "torchvision's model diverged"
        return time.perf_counter()

    began = clock_after(setup.warm_steps)
    return (clock_after(setup.timed_steps) - began) / setup.timed_steps


def _example(setup: Setup, number: int) -> tuple[Tensor, dict[str, Tensor]]:
    coco = json.loads((setup.work / _DATA / "annotations.json").read_text("utf-8"))
    objects = [entry for entry in coco["annotations"] if entry["image_id"] == number]
    masks = [Image.new("L", setup.size) for _ in objects]
    for mask, entry in zip(masks, objects, strict=True):
        ImageDraw.Draw(mask).polygon(entry["segmentation"][0], fill=1)
    corners, sides = torch.tensor([entry["bbox"] for entry in objects]).split(2, 1)
    target = {
        "boxes": torch.cat([corners, corners + sides], 1),
        "labels": torch.ones(len(objects), dtype=torch.int64),
        "masks": torch.from_numpy(np.stack(masks)),
    }
    pixels = torch.from_numpy(np.array(Image.open(setup.work / _DATA / f"{number}.jpg")))
    image = pixels.to(setup.device).permute(2, 0, 1).contiguous() / 255
    return image, {name: tensor.to(setup.device) for name, tensor in target.items()}


def _peak_memory(setup: Setup) -> dict[str, float]:
    """Return the GPU's peak memory since the last call."""
    if not setup.on_gpu:
        return {}
    peak = torch.cuda.max_memory_allocated()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    return {"peak_gb": round(peak / 1e9, 2)}
