"""Pass or fail by image: the anomaly model beside PatchCore's method, and on drawn defects.

    python benchmarks/accuracy/inspection.py cracks SPLIT [--seeds 3]
    python benchmarks/accuracy/inspection.py rates DATASET
    python benchmarks/accuracy/inspection.py patchcore SPLIT
    python benchmarks/accuracy/inspection.py drawn [--side 256] [--sound 60]

SPLIT is the folder `cracks` of `yardstick/splits.py`, and DATASET the whole set.
`drawn` labels only scratches on a brushed surface, and tests on scratches, pits and stains.
Each prints the area under the ROC curve.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image, ImageDraw
from scipy import ndimage
from torch.nn import functional as F

import maskwright


def auroc(defective, sound) -> float:
    gaps = np.subtract.outer(defective, sound)
    return round(100 * float((gaps > 0).mean() + (gaps == 0).mean() / 2), 1)


def photos(split: Path) -> tuple[list[Path], list[Path], list[Path]]:
    """The sound training photos, and the cracked and the sound test photos."""
    is_bad = json.loads((split / "bad.json").read_text("utf-8"))
    training, test = (sorted((split / part).iterdir()) for part in ("train/images", "test"))
    return tuple(
        [file for file in files if is_bad[file.stem] == flag]
        for files, flag in ((training, False), (test, True), (test, False))
    )


def judged(run: Path, groups: dict[str, list]) -> dict[str, str]:
    """For each group but "sound", its area under the curve; and how many of each fail."""
    model = maskwright.load(run)
    scores = {
        name: [float(model.predict(image, 0.0).scores.max()) for image in images]
        for name, images in groups.items()
    }
    return {
        name: f"{auroc(own, scores['sound'])}, " * (name != "sound")
        + f"{sum(score >= model.min_score for score in own)} of {len(own)} fail"
        for name, own in scores.items()
    }


def cracks(split: Path, seeds: int, scratch: Path) -> None:
    sound, cracked, others = photos(split)
    alone = [maskwright.Sample(np.asarray(Image.open(file))) for file in sound]
    for name, data in (("sound only", alone), ("with labels", split / "train")):
        for seed in range(seeds):
            out = scratch / f"{name} {seed}"
            maskwright.train(data, out=out, unlabelled="empty", minutes=5, seed=seed)
            print(name, seed, judged(out, {"cracked": cracked, "sound": others}), flush=True)


def rates(dataset: Path, scratch: Path, folds: int = 5) -> None:
    """Count the false alarms on each stretch of the photos, with a model trained on the others."""
    photos = maskwright.read_dataset(dataset)
    samples = [maskwright.Sample(each.read_image(), each.instances) for each in photos]
    for fold, rows in enumerate(np.array_split(np.arange(len(samples)), folds)):
        others = samples[: rows[0]] + samples[rows[-1] + 1 :]
        run = maskwright.train(others, out=scratch / str(fold), model="anomaly", minutes=20)
        groups = {"cracked": [], "sound": []}
        for each in samples[rows[0] : rows[-1] + 1]:
            groups["cracked" if len(each.instances) else "sound"].append(each.image)
        print(fold, judged(run, groups), flush=True)


@torch.no_grad()
def patchcore(split: Path, size: tuple[int, int] = (160, 400), coreset: float = 0.01) -> None:
    """Roth et al.'s method: ResNet-50's stages 2 and 3, pooled 3x3, and a greedy coreset."""
    network = timm.create_model("resnet50.a1_in1k", True, features_only=True, out_indices=(2, 3))
    mean, std = (torch.tensor(network.pretrained_cfg[key]) for key in ("mean", "std"))

    def patches(file: Path) -> torch.Tensor:
        pixels = torch.tensor(np.array(Image.open(file).convert("RGB").resize(size))) / 255
        maps = network.eval()(((pixels - mean) / std).permute(2, 0, 1)[None])
        fine, coarse = (F.avg_pool2d(each, 3, 1, 1) for each in maps)
        coarse = F.interpolate(coarse, fine.shape[2:], mode="bilinear")
        return torch.cat([fine, coarse], 1)[0].flatten(1).T

    sound, cracked, others = photos(split)
    torch.manual_seed(0)
    pool = torch.cat([patches(file).half() for file in sound])
    projection = torch.randn(pool.shape[1], 128) / 128**0.5
    projected = torch.cat([rows.float() @ projection for rows in pool.split(8192)])
    squares, gaps, chosen = projected.square().sum(1), torch.full((len(pool),), torch.inf), [0]
    while len(chosen) < coreset * len(pool):
        last = chosen[-1]
        gaps = torch.minimum(gaps, squares + squares[last] - 2 * projected @ projected[last])
        chosen.append(int(gaps.argmax()))
    memory = pool[chosen].float()
    scores = (
        [float(torch.cdist(patches(file), memory).amin(1).max()) for file in files]
        for files in (cracked, others)
    )
    print("PatchCore's method", auroc(*scores))


def surface(seed: int, side: int, kind: str | None = None) -> maskwright.Sample:
    """A brushed surface under a lamp that varies, with one faint defect of this kind."""
    rng = np.random.default_rng(seed)

    def noise(*sigma: float) -> np.ndarray:
        field = ndimage.gaussian_filter(rng.standard_normal((side, side), np.float32), sigma)
        return field / field.std()

    grey = rng.uniform(80, 170) * (1 + 0.06 * noise(20, 0.8) + 0.04 * noise(0.7, 0.7))
    mark, centre = Image.new("L", (side, side)), rng.uniform(30, side - 30, 2)
    if kind == "scratch":
        angles = rng.uniform(0, 7) + rng.normal(0, 0.3, 8).cumsum()
        points = centre + 5 * np.c_[np.cos(angles), np.sin(angles)].cumsum(0)
        ImageDraw.Draw(mark).line(points.ravel().tolist(), 255, 2)
    elif kind:
        radii = rng.uniform(3, 5, 2) if kind == "pit" else rng.uniform(12, 25, 2)
        ImageDraw.Draw(mark).ellipse([*centre - radii, *centre + radii], 255)
    depth, blur = {"pit": (-0.4, 1), "stain": (0.18, 3)}.get(kind, (-0.3, 0.6))
    grey *= 1 + depth * ndimage.gaussian_filter(np.asarray(mark) / 255, blur)
    return maskwright.Sample(grey.clip(0, 255).astype(np.uint8), np.asarray(mark) // 255)


def drawn(side: int, sound: int, scratch: Path) -> None:
    good = [surface(seed, side) for seed in range(sound)]
    scratched = [surface(1000 + seed, side, "scratch") for seed in range(sound // 6)]
    kinds = {"sound": None, "scratch": "scratch", "pit": "pit", "stain": "stain"}
    groups = {
        name: [surface(2000 + 100 * at + seed, side, kind).image for seed in range(sound // 4)]
        for at, (name, kind) in enumerate(kinds.items())
    }
    for name, data in (("sound only", good), ("scratches labelled", good + scratched)):
        run = maskwright.train(data, out=scratch / name, unlabelled="empty", minutes=20)
        print(name, judged(run, groups), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["cracks", "rates", "patchcore", "drawn"])
    parser.add_argument("split", nargs="?", type=Path)
    for flag, default in (("--seeds", 3), ("--side", 256), ("--sound", 60)):
        parser.add_argument(flag, type=int, default=default)
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if asked.what == "cracks":
            cracks(asked.split, asked.seeds, Path(folder))
        elif asked.what == "rates":
            rates(asked.split, Path(folder))
        elif asked.what == "patchcore":
            patchcore(asked.split)
        else:
            drawn(asked.side, asked.sound, Path(folder))
