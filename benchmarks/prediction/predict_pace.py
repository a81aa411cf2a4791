"""Seconds an image that `predict` takes on a folder of photographs, or on one large mosaic.

    python benchmarks/prediction/predict_pace.py folder MODEL IMAGES [--count 200] [--before SRC]
    python benchmarks/prediction/predict_pace.py mosaic MODEL IMAGES [--side 4000] [--before SRC]

It runs the real command, and takes off that command's time on one tiny image. `--before` is the
`src` folder of another checkout, which is timed too; the status is then 1 unless this one takes at
most half as long by the clock.
"""

import argparse
import os
import shutil
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path

from mosaic import cost, mosaic
from PIL import Image

import maskwright
from maskwright.core.images import IMAGE_SUFFIXES, read_image


def pace(source: Path, model: Path, inputs: Path, one: Path, count: int) -> float:
    """Time `predict` by the clock, less its start-up, for the maskwright in `source`."""
    os.environ["PYTHONPATH"] = str(source)

    def run(images: Path) -> tuple[float, float, int]:
        with tempfile.TemporaryDirectory() as out:
            return cost(
                [sys.executable, "-m", "maskwright", "predict", model, images, "--out", out]
            )

    run(one)  # compiles, and chooses the routines
    tiny = one.with_name("tiny.png")
    Image.new("RGB", (32, 32)).save(tiny)
    start_up, (seconds, clock, peak) = run(tiny), run(inputs)
    seconds, clock = (seconds - start_up[0]) / count, (clock - start_up[1]) / count
    print(f"{source}: {clock:.3f} s an image, {seconds:.3f} of the processor, {peak / 1e9:.2f} GB")
    return clock


def main() -> bool:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("what", choices=("folder", "mosaic"))
    parser.add_argument("model", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--side", type=int, default=4000)
    parser.add_argument("--before", type=Path)
    args = parser.parse_args()
    files = sorted(file for file in args.images.iterdir() if file.suffix.lower() in IMAGE_SUFFIXES)
    with tempfile.TemporaryDirectory() as work:
        (inputs := Path(work, "inputs")).mkdir()
        if args.what == "folder":
            for number, file in enumerate(islice(cycle(files), args.count)):
                shutil.copyfile(file, inputs / f"{number:04}{file.suffix}")
            one, count = shutil.copy(files[0], work), args.count
        else:
            samples = [maskwright.Sample(read_image(file)) for file in files[:100]]
            whole = Image.fromarray(mosaic(cycle(samples), args.side).image)
            whole.save(inputs / "mosaic.png", compress_level=1)
            one, count = Path(work, "corner.png"), 1
            whole.crop((0, 0, 512, 512)).save(one)
        job = args.model, inputs, Path(one), count
        now = pace(Path(maskwright.__file__).parents[1], *job)
        if args.before:
            print(f"{(share := now / pace(args.before, *job)):.2f} of the time before")
            return share <= 0.5
    return True


if __name__ == "__main__":
    sys.exit(not main())
