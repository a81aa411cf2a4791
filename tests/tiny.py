"""Small made-up data, plans and networks for the tests."""

import json
import time
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import numpy as np
import torch
from PIL import Image

from maskwright.core import events
from maskwright.core.labels.instances import Instances
from maskwright.core.labels.masks import Bitmap
from maskwright.core.labels.sample import Sample
from maskwright.core.options.train_options import TrainOptions
from maskwright.datasets import Dataset
from maskwright.families.rcnn.presets import RCNN_PRESETS
from maskwright.planning.plan import Hardware
from maskwright.planning.planner import make_plan
from maskwright.planning.presets import PRESETS
from maskwright.planning.statistics.profile import profile_of
from maskwright.training.data.loader import Loader
from maskwright.training.distributed.context import DistributedContext

CPU = torch.device("cpu")
COLOURS = {"red": (230, 40, 40), "green": (40, 220, 60), "blue": (60, 80, 240)}
CLASSES = list(COLOURS)
QUICK = {"backbone": "test_resnet", "backbone_weights": "none", "image_size": 64, "device": "cpu"}
"""Options for a small backbone on small images."""


@contextmanager
def narrow():
    """Every preset with the same layers, but narrow ones and few regions: half the time a step.

    A short run also notes how its images look from two views, and not from sixteen.
    """
    shared = {name: replace(p, width=16, vgg_head_width=16) for name, p in PRESETS.items()}
    few = {"box_head_width": 32, "regions_sampled": 32, "training_proposals": 60, "proposals": 40}
    few["mask_head_width"] = 16
    heads = {
        name: replace(preset, **few, refining_width=min(preset.refining_width, 8))
        for name, preset in RCNN_PRESETS.items()
    }
    two_views = mock.patch("maskwright.training.run.appearance._FEWEST_VIEWS", 2)
    with mock.patch.dict(PRESETS, shared), mock.patch.dict(RCNN_PRESETS, heads), two_views:
        yield


def scene(seed, size=(64, 64), count=2, classes=2, side=(14, 24), label_map=False, keypoints=False):
    """L-shapes that don't touch, each in its class's colour, on a dark ground.

    Their keypoints are the top left, the inner and the bottom right corner.
    """
    rng = np.random.default_rng(seed)
    image = rng.integers(0, 30, (size[1], size[0], 3), dtype=np.uint8)
    labels, cell = np.zeros(size[::-1], np.int16), side[1] + 4
    cells = [(x, y) for x in range(size[0] // cell) for y in range(size[1] // cell)]
    masks, kinds = [], []
    for number, place in enumerate(rng.permutation(cells)[:count]):
        width, height = rng.integers(*side, 2)
        x, y = (place * cell + rng.integers(0, (cell - width, cell - height))).tolist()
        pixels = np.ones((height, width), bool)
        pixels[: height // 2, width // 2 :] = False
        kinds.append((seed + number) % classes)
        image[y : y + height, x : x + width][pixels] = COLOURS[CLASSES[kinds[-1]]]
        labels[y : y + height, x : x + width][pixels] = kinds[-1] + 1
        masks.append(Bitmap(pixels, x, y))
    if label_map:
        return Sample(image, label_map=labels)
    boxes = np.reshape([mask.box for mask in masks], (-1, 4))
    low, high = boxes[:, :2], boxes[:, 2:]
    points = np.stack([low, (low + high) // 2, high], 1) if keypoints else None
    return Sample(image, Instances(boxes, kinds, masks=masks, keypoints=points))


def dataset(images=4, classes=2, label_map=False, **scene_options):
    samples = [
        scene(n, classes=classes, label_map=label_map, **scene_options) for n in range(images)
    ]
    return Dataset.from_samples(samples, ["ground"] * label_map + CLASSES[:classes])


def plan_for(data, accelerated=False, **options):
    return make_plan(profile_of(data), Hardware(accelerated, 1), TrainOptions.of(options))[0]


def share_for(data, plan, step=0):
    loader = Loader(data, plan, DistributedContext(CPU))
    try:
        return loader.batch_of(step)
    finally:
        loader.close()


def batch_for(data, plan, step=0):
    return share_for(data, plan, step).batch


def write_coco(folder, images=6, classes=2, first_seed=0, **scene_options):
    folder.mkdir(parents=True, exist_ok=True)
    categories = [{"id": 10 * (n + 1), "name": name} for n, name in enumerate(CLASSES[:classes])]
    document = {"images": [], "annotations": [], "categories": categories}
    for number in range(first_seed, first_seed + images):
        sample = scene(number, classes=classes, **scene_options)
        Image.fromarray(sample.image).save(folder / f"{number}.png")
        width, height = sample.size
        entry = {"id": number, "file_name": f"{number}.png", "width": width, "height": height}
        document["images"].append(entry)
        objects = sample.instances
        for row, (label, mask) in enumerate(zip(objects.labels, objects.masks, strict=True)):
            document["annotations"].append(
                {
                    "id": len(document["annotations"]),
                    "image_id": number,
                    "category_id": categories[label]["id"],
                    "bbox": [mask.x, mask.y, *mask.pixels.shape[::-1]],
                    "segmentation": mask.run_lengths(height, width).to_coco(),
                }
            )
            if objects.keypoints is not None:
                document["annotations"][-1]["keypoints"] = objects.keypoints[row].ravel().tolist()
    (folder / "annotations.json").write_text(json.dumps(document), encoding="utf-8")
    return folder


def metrics(run):
    lines = (run / "metrics.jsonl").read_text(encoding="utf-8").split("\n")[:-1]
    return [json.loads(line) for line in lines]


def steps_logged(run):
    return [record["step"] for record in metrics(run) if "loss" in record]


def flags(options):
    return [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]


def wait_for_step(run, step, process):
    while not (run / "metrics.jsonl").exists() or len(steps_logged(run)) < step:
        assert process.poll() is None, "the run ended early"
        time.sleep(0.005)


def after_step(step, action):
    """Do something in the middle of the run that this block makes."""
    return events.listening(
        lambda e: isinstance(e, events.StepTaken) and e.step == step and action()
    )
