"""Count the operators that a training step launches on a GPU, and how often it waits for it.

    python benchmarks/gpu/launches.py

It needs no GPU. The network runs on PyTorch's `meta` device, whose tensors have no values, so
every question about them shows. The counts are of the forward and backward passes, at batches of
4 and 16.
"""

import sys
from itertools import product
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from families.rcnn.test_host_waits import as_on_a_gpu, step_on_a_gpu

for static, images in product((False, True), (4, 16)):
    with as_on_a_gpu(triton=static):
        found = step_on_a_gpu(images, static=static, preset="fast", backbone="resnet18")
    kind = "static, with Triton" if static else "plain"
    print(f"{kind}, {images} images: {found.launches} launches, {found.waits.total()} waits")
