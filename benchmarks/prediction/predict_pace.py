"""The time and the score of `predict`, beside those of another checkout, in one run.

    python benchmarks/prediction/predict_pace.py BEFORE_SRC
        [--mosaic IMAGES TRUTH MODEL [OWN_MODEL]] [--photos IMAGES TRUTH MODEL [OWN_MODEL]]
        [--race IMAGES MODEL] [--peer FOLDER] [--side 4000] [--rounds 1]

TRUTH is a COCO file of one class. Both checkouts run the real command with MODEL and no flag, on
one mosaic of the images or on the folder as it is. This one also runs OWN_MODEL. Ratios are by the
clock: of the whole command, and of that less the command's time on a tiny image. The mosaic's AP is
of what was written. On a few photos one object at the threshold would move AP by two points, so
they are scored from another run, with `--min-score 0.05`.

`--race` runs `yardstick/predict_race.py`, with Ultralytics from `--peer` if it isn't installed.
The status is 1 if MODEL misses a target.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from contextlib import redirect_stdout
from itertools import cycle
from pathlib import Path
from statistics import median

import numpy as np
from mosaic import cost, mosaic
from PIL import Image
from pycocotools.coco import COCO

import maskwright
from maskwright import Instances, Sample
from maskwright.core.images import read_image
from maskwright.core.labels.masks import RunLengths
from maskwright.metrics import make_scorer

SOURCE = Path(maskwright.__file__).parents[1]
TARGETS = {"mosaic": 0.4, "photos": 0.5, "image_s": 1.0, "command_s": 0.75}


def objects_in(file: Path) -> dict[str, Instances]:
    """Read a COCO file's objects as one class, by each image's name."""
    with redirect_stdout(None):
        coco = COCO(file)
    found = {}
    for number, image in coco.imgs.items():
        own = coco.imgToAnns[number]
        boxes = np.reshape([each["bbox"] for each in own], (-1, 4))
        found[Path(image["file_name"]).name] = Instances(
            np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]),
            [0] * len(own),
            scores=[each.get("score", 1) for each in own],
            masks=[RunLengths.from_coco(coco.annToRLE(each)) for each in own],
        )
    return found


def timed(
    source: Path, model: Path, inputs: Path, out: Path, *flags: str
) -> tuple[float, float, int]:
    """Run `predict` from the maskwright in `source`, and return its `cost`."""
    os.environ["PYTHONPATH"] = str(source)
    return cost(
        [sys.executable, "-m", "maskwright", "predict", model, inputs, "--out", out, *flags]
    )


def compare(kind: str, words: list[Path], args: argparse.Namespace, work: Path) -> bool:
    """Print each runner's time and score on the mosaic or the photos. Returns whether the same
    model meets its target."""
    inputs, truth, model, *own = words
    labelled = sorted(objects_in(truth).items())
    samples = {name: Sample(read_image(inputs / name), objects) for name, objects in labelled}
    if kind == "mosaic":
        inputs, whole = work / "mosaic.png", mosaic(cycle(samples.values()), args.side)
        Image.fromarray(whole.image).save(inputs, compress_level=1)
        samples = {inputs.name: whole}
    Image.fromarray(next(iter(samples.values())).image[:512, :512]).save(
        corner := work / "corner.png"
    )
    Image.new("RGB", (32, 32)).save(tiny := work / "tiny.png")
    runners = {"before": (args.before, model), "now": (SOURCE, model)}
    if own:
        runners["now with its own model"] = SOURCE, own[0]
    outs = {name: work / f"{kind}{number}" for number, name in enumerate(runners)}
    start_ups, costs = {}, {name: [] for name in runners}
    for name, runner in runners.items():
        timed(*runner, corner, outs[name])  # compiles, and chooses the routines
        start_ups[name] = timed(*runner, tiny, outs[name])[1]
    for _ in range(args.rounds):
        for name, runner in runners.items():
            costs[name].append(timed(*runner, inputs, outs[name]))

    print(f"{kind}: runner, seconds, ratio, less start-up, ratio, peak GB, objects, mask AP")
    figures = {}
    for name, runner in runners.items():
        count = sum(map(len, objects_in(outs[name] / "predictions.json").values()))
        if kind == "photos":
            timed(*runner, inputs, outs[name], "--min-score", "0.05")
        found = objects_in(outs[name] / "predictions.json")
        scorer = make_scorer("masks", ["object"], "coco")
        for file, sample in samples.items():
            scorer.add(sample, found[file])
        clock = median(each[1] for each in costs[name])
        figures[name] = clock, clock - start_ups[name], scorer.scores().overall["mask_ap"]
        (clock, rest, score), before = figures[name], figures["before"]
        times = f"{clock:.1f}, {clock / before[0]:.2f}, {rest:.1f}, {rest / before[1]:.2f}"
        peak = max(each[2] for each in costs[name]) / 1e9
        print(f"  {name}, {times}, {peak:.2f}, {count}, {score:.1f}", flush=True)
    now, before = figures["now"], figures["before"]
    return now[0] <= TARGETS[kind] * before[0] and now[2] >= before[2] - 1


def race(images: Path, model: Path, peer: Path | None) -> bool:
    """Print this checkout's times beside Ultralytics'. Returns whether they meet the targets."""
    os.environ["PYTHONPATH"] = os.pathsep.join(map(str, filter(None, [SOURCE, peer])))
    script = Path(__file__).parents[1] / "yardstick/predict_race.py"
    said = subprocess.check_output([sys.executable, script, model, images])
    ours, theirs = json.loads(said).values()
    for name, seconds in ours.items():
        print(f"race: {name} {seconds} against {theirs[name]}, {seconds / theirs[name]:.2f}")
    return all(ours[name] <= TARGETS[name] * theirs[name] for name in ours)


def main() -> bool:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("before", type=Path)
    parser.add_argument("--mosaic", type=Path, nargs="+")
    parser.add_argument("--photos", type=Path, nargs="+")
    parser.add_argument("--race", type=Path, nargs=2)
    parser.add_argument("--peer", type=lambda word: Path(word).resolve())
    parser.add_argument("--side", type=int, default=4000)
    parser.add_argument("--rounds", type=int, default=1)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        kinds = [kind for kind in ("mosaic", "photos") if getattr(args, kind)]
        met = [compare(kind, getattr(args, kind), args, Path(work)) for kind in kinds]
    return all([*met, not args.race or race(*args.race, args.peer)])


if __name__ == "__main__":
    sys.exit(not main())
