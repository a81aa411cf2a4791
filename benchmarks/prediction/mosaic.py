"""Very large images: memory and time by area, and what tiling costs in accuracy.

python benchmarks/prediction/mosaic.py size MODEL IMAGES [--sides 2000 4000 8000]
    [--keep DIR] [FLAG...]
python benchmarks/prediction/mosaic.py seams MODEL DATA [--side 640] [--mosaics 12]

`size` runs the real command, with any further flags, on mosaics of a folder's images. It exits
with status 1 at 3 GB, or if a pixel of the largest costs 25% more than one of the next smaller.

`seams` scores a Mask R-CNN on mosaics of a labelled dataset, whole and in tiles of two sizes. It
exits with status 1 if mask AP differs by more than 1, or if no large object lay across a seam.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

import maskwright
from maskwright import Instances, Sample
from maskwright.core.images import IMAGE_SUFFIXES, read_image
from maskwright.core.labels.masks import Bitmap
from maskwright.core.preprocessing import for_display


def mosaic(samples: Iterator[Sample], side: int, row_height: int = 256) -> Sample:
    """Tile the tops of the next images into one square mosaic, with their masks cut to fit."""
    pixels, masks, labels = np.zeros((side, side, 3), np.uint8), [], []
    for top in range(0, side, row_height):
        left = 0
        while left < side:
            sample = next(samples)
            part = for_display(sample.read_image())[: min(row_height, side - top), : side - left]
            height, width, _ = part.shape
            pixels[top : top + height, left : left + width] = part
            objects = sample.instances or Instances()
            for label, mask in zip(objects.labels, objects.masks or (), strict=True):
                if (seen := mask.bitmap().within(0, 0, width, height).trimmed()).area:
                    masks.append(Bitmap(seen.pixels, seen.x + left, seen.y + top))
                    labels.append(label)
            left += width
    return Sample(pixels, Instances([mask.box for mask in masks], labels, masks=masks))


def cost(command: Sequence[object]) -> tuple[float, float, int]:
    """Run a command, and return its processor seconds, clock seconds and peak bytes."""
    start, seconds, peak = time.monotonic(), 0.0, 0
    process = psutil.Popen([str(word) for word in command], stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            seconds, peak = sum(process.cpu_times()[:2]), max(peak, process.memory_info().rss)
        time.sleep(0.02)
    if process.returncode:
        sys.exit(f"This failed: {' '.join(map(str, command))}")
    return seconds, time.monotonic() - start, peak


def size(model: Path, images: Path, sides: list[int], work: Path, flags: list[str]) -> bool:
    files = sorted(file for file in images.iterdir() if file.suffix.lower() in IMAGE_SUFFIXES)
    samples = [Sample(read_image(file)) for file in files[:100]]
    print("side, objects, processor s, clock s, processor s a megapixel after start-up, peak GB")
    rates, peaks, start_up = [], [], 0.0
    for side in (32, *sides):
        file, out = work / f"{side}.png", work / str(side)
        Image.fromarray(mosaic(cycle(samples), side).image).save(file, compress_level=1)
        command = [sys.executable, "-m", "maskwright", "predict", model, file, "--out", out, *flags]
        seconds, clock, peak = cost(command)
        start_up = start_up or seconds
        rates.append((seconds - start_up) / side**2 * 1e6)
        peaks.append(peak)
        found = out / "predictions.json"
        count = len(json.loads(found.read_bytes())["annotations"]) if found.exists() else "-"
        figures = f"{seconds:.1f}, {clock:.1f}, {rates[-1]:.2f}, {peak / 1e9:.2f}"
        print(f"{side}, {count}, {figures}", flush=True)
    return max(peaks) < 3e9 and (len(sides) < 2 or rates[-1] < 1.25 * rates[-2])


def seams(model: Path, data: Path, side: int, count: int) -> bool:
    from maskwright.inference.predictor import Predictor
    from maskwright.inference.tiling.tiles import cut_into_tiles
    from maskwright.metrics import make_scorer
    from maskwright.models.model_file import load_model
    from maskwright.runtime.devices import choose_device

    card, network = load_model(model)
    samples = cycle(maskwright.read_dataset(data).with_classes(card.classes))
    mosaics = [mosaic(samples, side) for _ in range(count)]
    boxes = np.concatenate([sample.instances.boxes for sample in mosaics])
    scaled = card.preprocessing.scaled((side, side))
    lengths = (boxes[:, 2:] - boxes[:, :2]) * scaled[0] / side
    print(f"{len(boxes)} objects; tiles overlap by {card.tile_overlap} of the network's pixels")
    print("tile, tiles, objects across a seam, of them longer than the overlap, mask AP")
    scores, large = [], 0
    for tile in (scaled[0], min(card.tile, scaled[0] - 1), scaled[0] // 3):
        tiles = cut_into_tiles((side, side), scaled, tile, card.tile_overlap)
        lines = np.array([each.core[:2] for each in tiles])[:, None]
        across = ((boxes[:, :2] < lines) & (lines < boxes[:, 2:])).any(0)
        large = (across & (lengths > card.tile_overlap)).any(1).sum()
        predictor = Predictor(replace(card, tile=tile), network, choose_device(None))
        scorer = make_scorer("masks", card.classes, "coco")
        for sample in mosaics:
            scorer.add(sample, predictor.run(sample.image, 0.05))
        scores.append(scorer.scores().overall["mask_ap"])
        print(f"{tile}, {len(tiles)}, {across.any(1).sum()}, {large}, {scores[-1]:.2f}", flush=True)
    return large > 0 and max(abs(score - scores[0]) for score in scores) <= 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("what", choices=("size", "seams"))
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sides", type=int, nargs="+", default=[2000, 4000, 8000])
    parser.add_argument("--keep", type=Path, help="an existing folder for mosaics and results")
    parser.add_argument("--side", type=int, default=640)
    parser.add_argument("--mosaics", type=int, default=12)
    args, further = parser.parse_known_args()
    if args.what == "seams":
        sys.exit(not seams(args.model, args.data, args.side, args.mosaics))
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not size(args.model, args.data, args.sides, args.keep or Path(scratch), further))
