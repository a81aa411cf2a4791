"""Time and peak memory of `predict`'s work after the network, on a short series and a long one.

    python benchmarks/series/lengths.py

Each run is a process of its own. Drawn results stand in for the model: 200 wandering boxes in a
film of 200 and of 2,000 frames, and about 12 masks a slice in a volume of 100 and of 1,000 slices.
They are measured, tracked or joined, drawn and written, as in `predict`.
"""

import resource
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import tifffile

from maskwright import Instances
from maskwright.core.labels.masks import Bitmap
from maskwright.inference.options import PredictOptions
from maskwright.inference.pipeline.outputs import Outputs
from maskwright.inference.sources.inputs import find_inputs
from maskwright.inference.sources.source import open_source
from maskwright.inference.writers.result import Result

SIDE = 576
HOMES = 24 + 36 * np.array([*np.ndindex(15, 15)])[:200]


def boxes_in(frame):
    centres = HOMES + 5 * np.sin(frame / 9 + np.arange(400).reshape(200, 2))
    return Instances(np.hstack([centres - 7, centres + 7]), scores=np.full(200, 0.95))


def balls_in(z):
    """Cross-sections of 16 columns of balls, each ball 11 slices deep, one every 15 slices."""
    masks = []
    for at, (x, y) in enumerate(HOMES[::13].tolist()):
        squared = 18**2 - (3 * ((z + at) % 15 - 7)) ** 2
        if squared > 0:
            masks.append(
                Bitmap(((np.indices((40, 40)) - 19.5) ** 2).sum(0) < squared, x - 20, y - 20)
            )
    return Instances(masks=[mask.trimmed() for mask in masks], scores=np.full(len(masks), 0.95))


def run(kind, length, folder):
    is_film = kind == "film"
    planes = (np.zeros((SIDE, SIDE), np.uint8) for _ in range(length))
    shape, file = (length, SIDE, SIDE), folder / "x.tif"
    tifffile.imwrite(file, planes, shape=shape, dtype=np.uint8, compression="zlib")
    task, found_in = ("boxes", boxes_in) if is_film else ("masks", balls_in)
    card = SimpleNamespace(task=task, classes=["cell"], class_ids=[1], skeleton=None)
    options = PredictOptions(
        track=is_film,
        volume=not is_film,
        pixel_size="1um" if is_film else "1x1x3um",
        style="splash",
    )
    outputs = Outputs(card, folder / "out", [], options)

    @contextmanager
    def results_of(input):
        with open_source(input, None) as source:
            yield (
                Result(input, "stack", p.pixels, p.seen, found_in(n), p.frame, source.axes)
                for n, p in enumerate(source)
            )

    start = time.process_time()
    outputs.write(outputs.arranged(find_inputs([file], folder / "out"), None), results_of)
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    table = folder / "out" / ("tracks.csv" if is_film else "volumes.csv")
    rows = len(table.read_bytes().splitlines()) - 1
    print(f"{kind} of {length:,}: {seconds:.1f} CPU-s, {peak / 1024:.0f} MB, {rows:,} rows")


if __name__ == "__main__":
    if sys.argv[1:]:
        with TemporaryDirectory() as scratch:
            run(sys.argv[1], int(sys.argv[2]), Path(scratch))
    else:
        for case in ("film 200", "film 2000", "volume 100", "volume 1000"):
            subprocess.run([sys.executable, __file__, *case.split()], check=True)
