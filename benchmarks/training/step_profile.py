"""Where a training step's time goes on the CPU, against this machine's sgemm rate.

    python benchmarks/training/step_profile.py [paper|fast|label-maps]

A rate counts the multiplications that a plain convolution would make, so Winograd's can be up to
four times sgemm's, and skipping gradients that are zero adds to it too.
"""

import argparse
import math
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import torch

import maskwright
from maskwright.core import events
from maskwright.ops import dense
from maskwright.ops.dense import routines

sys.path.insert(0, str(Path(__file__).parents[1] / "yardstick"))
from scenes import write_scenes

# The options, and how many steps warm up before as many again are timed.
CASES = {
    "paper": ({"preset": "paper", "image_size": 1067, "batch_size": 1, "augment": "none"}, 3),
    "fast": ({"image_size": 320}, 20),
    "label-maps": ({"scale": 0.5, "crop": 256, "classes": ["dark", "light"]}, 20),
}
seconds, operations = Counter(), Counter()


def sgemm_rate() -> float:
    matrix, best = torch.randn(2048, 2048), math.inf
    for _ in range(5):
        began = time.perf_counter()
        matrix @ matrix
        best = min(best, time.perf_counter() - began)
    return 2 * 2048**3 / best


def watch(module: object, name: str, part: str, places: tuple[int, int, int]) -> None:
    """Time a function whose features, weight and geometry are the arguments in those places."""
    function = getattr(module, name)

    def timed(*arguments: object) -> object:
        features, weight, geometry = (arguments[place] for place in places)
        began, result = time.perf_counter(), function(*arguments)
        kind = f"{weight.shape[2]}x{weight.shape[3]} {part}"
        seconds[kind] += time.perf_counter() - began
        cells = len(features) * math.prod(geometry.output_size(features, weight))
        operations[kind] += 2 * cells * weight.numel()
        return result

    setattr(module, name, timed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", nargs="?", choices=CASES, default="paper")
    case = parser.parse_args().case
    options, steps = CASES[case]
    for module in (dense, routines):  # the second for fully connected layers
        watch(module, "convolve", "forward", (1, 2, 6))
    watch(routines, "_features_gradient", "input gradient", (0, 1, 4))
    watch(routines, "_weight_gradient", "weight gradient", (0, 1, 4))
    marks = []

    def mark(event: events.Event) -> None:
        if isinstance(event, events.StepTaken) and event.step in (steps, 2 * steps):
            marks.append((time.perf_counter(), seconds.copy(), operations.copy()))

    with tempfile.TemporaryDirectory() as work, events.listening(mark):
        data = write_scenes(Path(work, "scenes"), 1067, 800, 7)
        if case == "label-maps":
            images = [sample.read_image() for sample in maskwright.read_dataset(data)]
            data = [maskwright.Sample(i, label_map=np.int16(i.max(2) > 115)) for i in images]
        maskwright.train(
            data, out=Path(work, "run"), steps=2 * steps, val_fraction=0, device="cpu", **options
        )
    step, spent, done = (after - before for before, after in zip(*marks, strict=True))
    print(f"{case}: {step / steps:.2f} s a step; sgemm {sgemm_rate() / 1e9:.0f} GFLOP/s")
    for kind, taken in sorted(spent.items()):
        print(f"  {kind:22}{taken / step:5.0%}{done[kind] / taken / 1e9:6.0f} GFLOP/s")
    print(f"  {'all else':22}{1 - spent.total() / step:5.0%}")


if __name__ == "__main__":
    main()
