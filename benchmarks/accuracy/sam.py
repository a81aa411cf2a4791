"""SAM's mean IoU from true boxes, and its processor time, by size, passes and precision.

    python benchmarks/accuracy/sam.py DATA [DATA ...] [--images 8]

Each DATA is a dataset with masks. The weights are downloaded once.
"""

import argparse
import time
from unittest import mock

import numpy as np

import maskwright
from maskwright.core.labels.instances import Kind
from maskwright.models.layers import bfloat16
from maskwright.models.prompted import masks_from_boxes, pretrained_sam

SETTINGS = ["512x1", "768x1", "1024x1", "512x4", "1024x4", "768x1-float32"]


def measure(sam, samples, side, passes):
    """Prompt SAM with the true boxes, and return its mean IoU and its seconds an image."""
    scores, seconds = [], 0
    for sample in samples:
        objects = sample.instances[sample.instances.kinds == Kind.NORMAL]
        pixels, start = sample.read_image(), time.process_time()
        masks, _ = masks_from_boxes(sam, pixels, objects.boxes, side=side, passes=passes)
        seconds += time.process_time() - start
        scores += [m.iou(true.bitmap()) for m, true in zip(masks, objects.masks, strict=True)]
    return np.mean(scores), seconds / len(samples)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--images", type=int, default=8)
    parser.add_argument("--settings", nargs="+", default=SETTINGS, help="SIDExPASSES[-float32]")
    arguments = parser.parse_args()
    sam = pretrained_sam()
    for path in arguments.data:
        data = maskwright.read_dataset(path)
        picked = np.unique(np.linspace(0, len(data) - 1, arguments.images).astype(int))
        samples = [data[at] for at in picked.tolist()]
        print(f"{path}: {sum(len(sample.instances) for sample in samples)} objects")
        for setting in arguments.settings:
            sizes, _, plain = setting.partition("-")
            is_lowered = bfloat16.has_bfloat16(sam.device) and not plain
            with mock.patch.object(bfloat16, "has_bfloat16", return_value=is_lowered):
                score, seconds = measure(sam, samples, *map(int, sizes.split("x")))
            print(f"  {setting:>14}  IoU {score:.3f}  {seconds:.2f} s an image", flush=True)


if __name__ == "__main__":
    main()
