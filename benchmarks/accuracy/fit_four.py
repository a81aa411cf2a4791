"""Whether the models that are too heavy for a short run can at least fit four small images.

python benchmarks/accuracy/fit_four.py DATA_DIR

DATA_DIR is as for yardstick/splits.py. Each model starts from scratch, and is scored on those
four images after it has been saved and loaded.
"""

import logging
import sys
import tempfile
from pathlib import Path

import maskwright

VGG_DETECTOR = {"neck": "none", "backbone": "vgg16", "image_size": 224, "batch_size": 1, "lr": 2e-4}
CASES = {
    "segnet": ("camvid", "pixel_accuracy", {"image_size": 64, "steps": 80}),
    "deconvnet": ("camvid", "pixel_accuracy", {"image_size": 64, "steps": 140}),
    "faster-rcnn": ("bccd", "box_ap50", VGG_DETECTOR | {"steps": 500}),
}

if __name__ == "__main__":
    logging.disable(logging.WARNING)  # that it is scored on what it was trained on
    for model in sys.argv[2:] or CASES:
        name, score, options = CASES[model]
        void = {"ignore_label": 11} if name == "camvid" else {}
        four = maskwright.read_dataset(Path(sys.argv[1], name), **void).split("train")[:4]
        with tempfile.TemporaryDirectory() as run:
            plain = {"backbone_weights": "none", "augment": "none", "val_fraction": 0}
            plain |= {"class_balance": "none"} if void else {}
            maskwright.train(four, out=run, model=model, **plain, **options)
            print(model, score, round(maskwright.evaluate(run, four).overall[score], 1), flush=True)
