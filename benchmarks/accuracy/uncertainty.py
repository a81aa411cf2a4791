"""Whether `predict --uncertainty` points at a label-map model's errors.

    python benchmarks/accuracy/uncertainty.py RUN DATA [--ignore-label N] [--every N]

Exits 1 unless the least sure tenth of the test pixels holds three times its share of the errors.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import maskwright


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("data")
    parser.add_argument("--ignore-label", type=int)
    parser.add_argument("--every", type=int, default=1, help="use only one image in so many")
    given = parser.parse_args()
    model = maskwright.load(given.run)
    data = maskwright.read_dataset(given.data, ignore_label=given.ignore_label).split("test")
    data = data.with_classes(model.classes)[:: given.every]
    doubts, errors = [], []
    with tempfile.TemporaryDirectory() as out:
        maskwright.predict(model, list(data.names), out=out, uncertainty=True)
        for sample in data:
            truth, file = sample.read_label_map(), f"{Path(sample.name).stem}.png"
            found, doubt = (
                np.array(Image.open(Path(out, d, file))) for d in ("labels", "uncertainty")
            )
            doubts.append(doubt[truth >= 0])
            errors.append((found != np.array(model.class_ids)[truth])[truth >= 0])
    wrong = np.concatenate(errors)[np.argsort(np.concatenate(doubts), kind="stable")]
    ratio = wrong[-len(wrong) // 10 :].mean() / wrong.mean()
    print(
        f"{wrong.mean():.1%} of pixels are wrong; the least sure tenth has {ratio:.2f} times that"
    )
    return int(ratio < 3)


if __name__ == "__main__":
    sys.exit(main())
