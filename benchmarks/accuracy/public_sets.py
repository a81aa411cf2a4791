"""Test scores after a fixed time, through the command line alone, and optionally the peer's.

python benchmarks/accuracy/public_sets.py DATA_DIR [--sets nuclei bccd] [--seeds 0 1 2]
    [--minutes 5] [--images 10] [--numbered] [--peer-minutes 15] [--keep DIR] [FLAGS]

DATA_DIR is as for yardstick/splits.py. FLAGS go to `maskwright train`. `--sets` also takes
`facades`, which facades.py draws.
"""

import argparse
import json
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

YARDSTICK = Path(__file__).parents[1] / "yardstick"
SETS = ["car_parts", "touching_cells", "balloon", "nuclei", "bccd", "camvid"]
OUR_FLAGS = {"camvid": ["--ignore-label", "11"]}
PEER_FLAGS = {"nuclei": ["--crop", "256"]}


def python(*words: object) -> str:
    command = [sys.executable, *map(str, words)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def drawn_from(data: Path, count: int, seed: int, folder: Path) -> Path:
    """Copy `count` random images of a training set, with their labels, in its own format."""
    pictures = [path for path in data.rglob("*") if path.suffix in {".jpg", ".png"}]
    stems = sorted({path.stem for path in pictures if path.parent.name != "masks"})
    dropped = set(random.Random(seed).sample(stems, len(stems) - count))
    shutil.copytree(
        data, folder, ignore=lambda _, names: [n for n in names if Path(n).stem in dropped]
    )
    for via in folder.glob("*.json"):
        entries = json.loads(via.read_text(encoding="utf-8")).items()
        kept = {key: each for key, each in entries if Path(each["filename"]).stem not in dropped}
        via.write_text(json.dumps(kept), encoding="utf-8")
    return folder


def rename_classes(coco: Path, names: dict[str, str]) -> None:
    document = json.loads(coco.read_text(encoding="utf-8"))
    for category in document["categories"]:
        category["name"] = names[category["name"]]
    coco.write_text(json.dumps(document), encoding="utf-8")


def number_classes(coco: Path) -> dict[str, str]:
    """Name a COCO file's classes by numbers in a random order. Returns each number's old name."""
    names = [each["name"] for each in json.loads(coco.read_text(encoding="utf-8"))["categories"]]
    shuffled = random.Random(0).sample(names, len(names))
    rename_classes(coco, {name: str(number) for number, name in enumerate(shuffled, 1)})
    return {str(number): name for number, name in enumerate(shuffled, 1)}


def ours(
    split: Path, data: Path, work: Path, minutes: float, flags: list[str], names: dict[str, str]
) -> dict[str, object]:
    """Train, predict and score. `names` gives the true name of each class that was numbered."""
    run, out, began = work / "run", work / "predictions", time.monotonic()
    flags = ["--minutes", str(minutes), *OUR_FLAGS.get(split.name, []), *flags]
    python("-m", "maskwright", "train", data, "--out", run, *flags)
    trained = time.monotonic()
    python("-m", "maskwright", "predict", run, split / "test", "--out", out, "--min-score", 0.05)
    an_image = (time.monotonic() - trained) / len(list((split / "test").iterdir()))
    result = out / "labels" if (out / "labels").exists() else out / "predictions.json"
    if names:
        rename_classes(result, names)
    last = json.loads((run / "metrics.jsonl").read_text(encoding="utf-8").splitlines()[-1])
    scores = json.loads(python(YARDSTICK / "score.py", split, result))
    times = {"seconds": round(trained - began), "seconds_an_image": round(an_image, 2)}
    return scores | {"steps": last["step"]} | times


def peer(split: Path, work: Path, minutes: float) -> dict[str, object]:
    flags = ["--minutes", minutes, *PEER_FLAGS.get(split.name, [])]
    steps = int(python(YARDSTICK / "peer_fit.py", split, work / "peer", *flags).split()[0])
    return json.loads(python(YARDSTICK / "score.py", split, work / "peer")) | {"steps": steps}


def headline(scores: dict[str, object]) -> object:
    return next(scores[name] for name in ("miou", "mask_ap", "box_ap") if name in scores)


def show(**facts: object) -> None:
    print(json.dumps(facts), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--images", type=int, help="train on so many, which the seed draws")
    parser.add_argument("--numbered", action="store_true", help="hide a COCO set's class names")
    parser.add_argument("--peer-minutes", type=float, help="also train the peer, for so long")
    parser.add_argument("--keep", type=Path, help="a new folder for the splits and the runs")
    args, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or scratch
        for name in args.sets:
            split = Path(folder, name)
            if name == "facades":
                python(Path(__file__).with_name("facades.py"), split)
            else:
                python(YARDSTICK / "splits.py", args.data, folder, name)
            scores = []
            names = number_classes(split / "train/annotations.json") if args.numbered else {}
            for seed in args.seeds:
                data, work = split / "train", split / str(seed)
                if args.images:
                    data = drawn_from(data, args.images, seed, work / "train")
                result = ours(split, data, work, args.minutes, [f"--seed={seed}", *flags], names)
                scores.append(headline(result))
                show(set=name, seed=seed, **result)
            show(set=name, mean=round(statistics.mean(scores), 1))
            if args.peer_minutes:
                show(set=name, peer=peer(split, split, args.peer_minutes))


if __name__ == "__main__":
    main()
