"""Draw a set of house fronts: ten classes, some rare, with objects of 10 to 1,400 pixels.

python benchmarks/accuracy/facades.py OUT_DIR

OUT_DIR gets what yardstick/score.py reads: `train` with COCO labels, `test` and `test.json`.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

CLASSES = ["wall", "window", "sill", "cornice", "blind"]
CLASSES += ["balcony", "moulding", "pillar", "door", "shop"]
Part = tuple[str, tuple[float, float, float, float]]


def parts_of(width: int, height: int, rng: np.random.Generator) -> Iterator[Part]:
    """Lay out one house front, and yield each part's class and box, from back to front."""
    left, top = rng.uniform(0.02, 0.15, 2) * (width, height)
    right, bottom = rng.uniform(0.88, 0.99, 2) * (width, height)
    yield "wall", (left, top, right, bottom)
    storey = rng.uniform(130, 300)
    rows, bays = (
        max(round((bottom - top) / storey), 2),
        max(round((right - left) / storey * 1.3), 2),
    )
    storey, bay = (bottom - top) / rows, (right - left) / bays
    wide, tall = bay * rng.uniform(0.3, 0.5), storey * rng.uniform(0.4, 0.55)
    has = {name: rng.random() < share for name, share in _SHARES.items()}
    for row in range(rows - 1):
        y = top + (row + 0.25) * storey
        if has["moulding"]:
            yield "moulding", (left, y + 0.7 * storey, right, y + 0.79 * storey)
        for x in left + (np.arange(bays) + 0.5) * bay - wide / 2:
            yield "window", (x, y, x + wide, y + tall)
            if has["blind"] and rng.random() < 0.3:
                yield "blind", (x, y, x + wide, y + tall * rng.uniform(0.25, 0.6))
            if has["cornice"]:
                yield "cornice", (x - wide / 6, y - tall / 4, x + wide * 7 / 6, y - tall / 16)
            if has["balcony"] and rng.random() < 0.3:
                yield "balcony", (x - wide / 3, y + 0.7 * tall, x + wide * 4 / 3, y + 1.15 * tall)
            elif has["sill"]:
                yield "sill", (x - wide / 10, y + tall, x + wide * 1.1, y + 1.15 * tall)
    for x in left + np.arange(1, bays, 2) * bay if has["pillar"] else ():
        yield "pillar", (x - bay / 14, top + storey / 8, x + bay / 14, bottom - storey)
    x = left + bay * 0.25
    if has["door"]:
        yield "door", (x, bottom - 0.75 * storey, x + bay / 2, bottom)
    if has["shop"]:
        far = left + bay * rng.uniform(1.8, bays)
        yield "shop", (left + bay, bottom - 0.8 * storey, far, bottom - 0.1 * storey)


_SHARES = {"moulding": 0.5, "blind": 0.4, "cornice": 0.5, "balcony": 0.25, "sill": 0.8}
_SHARES |= {"pillar": 0.15, "door": 0.6, "shop": 0.2}


def picture_of(parts: list[Part], size: tuple[int, int], rng: np.random.Generator) -> Image.Image:
    """Paint the parts. Stonework of all classes shares the wall's colour, as in a real street."""
    clouds = rng.integers(60, 230, (6, 6, 3), dtype=np.uint8)
    image = Image.fromarray(clouds).resize(size, Image.Resampling.BICUBIC)
    pen, stone = ImageDraw.Draw(image), rng.integers(110, 210, 3)
    for name, (x0, y0, x1, y1) in parts:
        is_dark = name in ("window", "door", "shop")
        colour = rng.integers(20, 90, 3) if is_dark else stone + rng.integers(10, 40)
        fill, line = (tuple(c.tolist()) for c in (stone if name == "wall" else colour, stone - 60))
        pen.rectangle((x0, y0, x1, y1), None if name == "balcony" else fill, line, 2)
        bars = {"window": 2, "balcony": 10, "shop": 4}.get(name, 0)
        for x in np.linspace(x0, x1, bars + 1)[1:-1]:
            pen.line((x, y0, x, y1), line if name == "balcony" else "lightgrey", 3)
        for y in np.arange(y0, y1, 7) if name == "blind" else ():
            pen.line((x0, y, x1, y), line)
    shade = Image.fromarray(rng.uniform(0.65, 1.1, (8, 8)).astype(np.float32))
    light = np.asarray(shade.resize(size, Image.Resampling.BICUBIC))[..., None]
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(1))) * light
    return Image.fromarray((pixels + rng.normal(0, 6, pixels.shape)).clip(0, 255).astype(np.uint8))


def write_part(folder: Path, labels: Path, count: int, rng: np.random.Generator) -> None:
    folder.mkdir(parents=True)
    images, annotations = [], []
    for number in range(count):
        width, height = rng.permutation(
            [rng.integers(1000, 1500), rng.integers(650, 1000)]
        ).tolist()
        parts, file = [*parts_of(width, height, rng)], f"{folder.name}_{number}.jpg"
        picture_of(parts, (width, height), rng).save(folder / file, quality=90)
        images.append({"id": number, "file_name": file, "width": width, "height": height})
        for name, (x0, y0, x1, y1) in parts:
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": number,
                    "category_id": CLASSES.index(name) + 1,
                    "bbox": [x0, y0, x1 - x0, y1 - y0],
                    "area": (x1 - x0) * (y1 - y0),
                    "segmentation": [[x0, y0, x1, y0, x1, y1, x0, y1]],
                    "iscrowd": 0,
                }
            )
    categories = [{"id": n, "name": name} for n, name in enumerate(CLASSES, 1)]
    coco = {"images": images, "annotations": annotations, "categories": categories}
    labels.write_text(json.dumps(coco), encoding="utf-8")


def write_facades(out: Path, seed: int = 0) -> None:
    rng = np.random.default_rng(seed)
    write_part(out / "train", out / "train" / "annotations.json", 60, rng)
    write_part(out / "test", out / "test.json", 16, rng)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    write_facades(args.out, args.seed)
