"""An inspector's case: large textured images, nine in ten of them flawless, with tiny defects.

    python benchmarks/accuracy/inspector.py [--minutes 5] [--surface brushed|woven]
        [--keep DIR] [FLAGS]

Trains on 200 images of 2048x2048, then predicts new ones at the model's own threshold. A defect
is found if a box overlaps it with an IoU of 0.3 or more. FLAGS go to `maskwright train`.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from pycocotools.mask import iou

SIDE, SMALLEST, LARGEST = 2048, 6, 12
LEAST_RECALL, MOST_FALSE_ALARMS = 0.9, 0.2


def clouds(rng: np.random.Generator, across: float, down: float) -> np.ndarray:
    """Smooth noise of unit strength, with features of about this many pixels."""
    cells = rng.standard_normal((int(SIDE / down), int(SIDE / across)), np.float32)
    return np.asarray(Image.fromarray(cells).resize((SIDE, SIDE), Image.Resampling.BICUBIC))


def brushed(rng: np.random.Generator) -> np.ndarray:
    return 9 * clouds(rng, 60, 1.5) + 5 * clouds(rng, 9, 9)


def woven(rng: np.random.Generator) -> np.ndarray:
    places = np.arange(SIDE, dtype=np.float32) * 2 * np.pi / rng.uniform(7, 9)
    weft, warp = (np.sin(along + clouds(rng, 200, 200)) for along in (places, places[:, None]))
    return 16 * weft * warp + 7 * clouds(rng, 4, 4)


SURFACES = {"brushed": brushed, "woven": woven}


def add_defect(pixels: np.ndarray, rng: np.random.Generator) -> list[int]:
    """Draw a ragged pit or speck, darker or lighter than the surface; return its COCO box."""
    width, height = rng.integers(SMALLEST, LARGEST + 1, 2).tolist()
    x, y = rng.integers(0, SIDE - LARGEST, 2).tolist()
    down, across = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    rim = 1.15 + 0.12 * np.sin(3 * np.arctan2(down, across) + rng.uniform(0, 7))
    depth = rng.choice([-1, 1]) * rng.uniform(45, 80)
    pixels[y : y + height, x : x + width] += depth * (np.hypot(down, across) <= rim)
    return [x, y, width, height]


def write_set(folder: Path, surface: str, flawed: int, flawless: int, most: int, seed: int) -> None:
    rng = np.random.default_rng(seed)
    folder.mkdir(parents=True)
    images, defects = [], []
    for number in range(flawed + flawless):
        light = rng.uniform(110, 145) + 10 * clouds(rng, 400, 400)
        pixels = light + SURFACES[surface](rng) + 4 * clouds(rng, 1, 1)
        for _ in range(rng.integers(1, most + 1) * (number < flawed)):
            box = add_defect(pixels, rng)
            defects.append({"id": len(defects), "image_id": number, "category_id": 1, "bbox": box})
        name = f"{number:03}.jpg"
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / name, quality=92)
        images.append({"id": number, "file_name": name, "width": SIDE, "height": SIDE})
    coco = {"images": images, "annotations": defects, "categories": [{"id": 1, "name": "defect"}]}
    (folder / "annotations.json").write_text(json.dumps(coco), encoding="utf-8")


def boxes_by_image(file: Path) -> dict[str, list[list[float]]]:
    coco = json.loads(file.read_text(encoding="utf-8"))
    return {
        Path(image["file_name"]).name: [
            a["bbox"] for a in coco["annotations"] if a["image_id"] == image["id"]
        ]
        for image in coco["images"]
    }


def judge(truth_file: Path, predictions_file: Path) -> dict[str, float]:
    truth, found = boxes_by_image(truth_file), boxes_by_image(predictions_file)
    best = [
        np.max(iou([defect], found[name], [0] * len(found[name]))) if found[name] else 0
        for name, defects in truth.items()
        for defect in defects
    ]
    alarms = [len(found[name]) for name, defects in truth.items() if not defects]
    return {
        "defects": len(best),
        "recall": round(float(np.mean(np.array(best) >= 0.3)), 3),
        "recall_at_iou_0.5": round(float(np.mean(np.array(best) >= 0.5)), 3),
        "empty_images": len(alarms),
        "false_alarms_an_empty_image": round(float(np.mean(alarms)), 3),
    }


def maskwright(*words: object) -> None:
    subprocess.run([sys.executable, "-m", "maskwright", *map(str, words)], check=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--surface", choices=SURFACES, default="brushed")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep and reuse the images")
    args, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        data, run, out = args.keep or Path(scratch), Path(scratch, "run"), Path(scratch, "out")
        train, test = data / args.surface / "train", data / args.surface / "test"
        if not train.exists():
            write_set(train, args.surface, flawed=20, flawless=180, most=4, seed=0)
            write_set(test, args.surface, flawed=6, flawless=15, most=24, seed=1)
        maskwright("train", train, "--out", run, "--minutes", args.minutes, *flags)
        maskwright("predict", run, test, "--out", out)
        result = judge(test / "annotations.json", out / "predictions.json")
    print(json.dumps({"surface": args.surface, **result}))
    alarms = result["false_alarms_an_empty_image"]
    return int(result["recall"] < LEAST_RECALL or alarms > MOST_FALSE_ALARMS)


if __name__ == "__main__":
    sys.exit(main())
