"""A detector's test scores beside those of its ONNX export, run by the example in docs/export.md.

python benchmarks/accuracy/onnx_accuracy.py RUN TEST_DATA
"""

import argparse
import json
import re
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime

import maskwright
from maskwright.metrics import make_scorer

MANUAL = Path(__file__).parents[2] / "docs" / "export.md"


def documented_paste():
    """Load the manual's function for pasting masks, so that a reader's code is measured."""
    source = re.search(r"^def paste\(.*?\n\n", MANUAL.read_text(encoding="utf-8"), re.M | re.S)
    names = {"np": np}
    exec(source[0], names)
    return names["paste"]


def as_prediction(outputs, size, paste):
    rows = {name: column[: outputs["count"]] for name, column in outputs.items() if column.ndim}
    masks = None
    if "masks" in rows:
        masks = (paste(*pair, *size) for pair in zip(rows["masks"], rows["boxes"], strict=True))
    return maskwright.Instances(rows["boxes"], rows["labels"], scores=rows["scores"], masks=masks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("data", type=Path)
    args = parser.parse_args()
    model, paste = maskwright.load(args.run, device="cpu"), documented_paste()
    data = maskwright.read_dataset(args.data).with_classes(model.classes)
    with tempfile.TemporaryDirectory() as folder:
        began = time.monotonic()
        file = maskwright.export(args.run, out=Path(folder, "model.onnx"))
        print(f"exported and checked in {time.monotonic() - began:.0f} s")
        session = onnxruntime.InferenceSession(file)
    names = [output.name for output in session.get_outputs()]

    def exported(image):
        outputs = dict(zip(names, session.run(names, {"image": image}), strict=True))
        return as_prediction(outputs, image.shape[:2], paste)

    for name, predict in {"model": lambda i: model.predict(i, 0.05), "onnx": exported}.items():
        scorer = make_scorer(data.task, data.classes, None)
        for sample in data:
            scorer.add(sample, predict(sample.read_image()))
        print(name, len(data), "images", json.dumps(scorer.scores().overall), flush=True)


if __name__ == "__main__":
    main()
