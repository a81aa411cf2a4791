"""Whole slides: peak memory by size, and whether every object is counted once.

python benchmarks/slide.py [--sides 15000 50000] [--model MODEL] [--keep DIR]

Draws pyramidal JPEG slides of noisy glass with patches of nuclei. Without a model, it trains one on
the smallest slide and a GeoJSON file of its nuclei. Then it runs the real `predict` on each. It
exits with status 1 at 2 GB, if the largest slide takes 20% more memory than the smallest, or if a
nucleus is missed or counted twice.
"""

import argparse
import csv
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from mosaic import cost
from scipy.spatial import KDTree

TILE, PATCH, SPACING, RADIUS = 512, 1200, 57, 13
GLASS, STAIN = np.array([238, 236, 240]), np.array([90, 50, 140])


def nuclei(side: int) -> np.ndarray:
    """(N, 2) centres: a jittered grid in three patches, each wider than the network's tiles."""
    rng = np.random.default_rng(side)
    grid = np.mgrid[0:PATCH:SPACING, 0:PATCH:SPACING].reshape(2, -1).T
    corners = np.array([[0.1, 0.2], [0.5, 0.45], [0.88, 0.9]]) * side
    return np.concatenate([c + grid + rng.uniform(-10, 10, grid.shape) for c in corners])


def tiles(side: int, centres: np.ndarray, shrink: int) -> Iterator[bytes]:
    """A level's encoded tiles. Those of bare glass are drawn from a few that are encoded once."""
    rng = np.random.default_rng(shrink)
    noises = [rng.normal(GLASS, 2, (TILE, TILE, 3)).astype(np.uint8) for _ in range(16)]
    blanks = [imagecodecs.jpeg8_encode(noise, level=80) for noise in noises]
    y, x = (np.mgrid[:TILE, :TILE] + 0.5) * shrink
    for top in range(0, side, TILE * shrink):
        for left in range(0, side, TILE * shrink):
            own, pick = centres - (left, top), rng.integers(len(noises))
            own = own[((own > -RADIUS) & (own < TILE * shrink + RADIUS)).all(1)]
            if not len(own):
                yield blanks[pick]
                continue
            distances, _ = KDTree(own).query(np.dstack([x, y]), distance_upper_bound=RADIUS)
            pixels = noises[pick] + (distances < RADIUS)[..., None] * (STAIN - GLASS)
            yield imagecodecs.jpeg8_encode(pixels.astype(np.uint8), level=80)


def write_slide(folder: Path, side: int) -> np.ndarray:
    folder.mkdir(exist_ok=True)
    centres, shrinks = nuclei(side), (1, 4, 16)
    with tifffile.TiffWriter(folder / "slide.tif", bigtiff=True) as file:
        for shrink in shrinks:
            file.write(
                tiles(side, centres, shrink),
                shape=(side // shrink, side // shrink, 3),
                dtype=np.uint8,
                tile=(TILE, TILE),
                compression="jpeg",
                **({"subifds": len(shrinks) - 1} if shrink == 1 else {"subfiletype": 1}),
            )
    turns = np.linspace(0, 2 * np.pi, 25)
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Polygon", "coordinates": [ring.round(2).tolist()]},
            "properties": {"objectType": "annotation", "classification": {"name": "nucleus"}},
        }
        for ring in centres[:, None] + RADIUS * np.c_[np.cos(turns), np.sin(turns)]
    ]
    collection = {"type": "FeatureCollection", "features": features}
    (folder / "slide.geojson").write_text(json.dumps(collection), encoding="utf-8")
    return centres


def main(sides: list[int], model: Path | None, steps: int, work: Path) -> bool:
    command = [sys.executable, "-m", "maskwright"]
    truths = {side: write_slide(work / str(side), side) for side in sides}
    if not model:
        model = work / "run"
        _, clock, peak = cost(
            [*command, "train", work / str(sides[0]), "--out", model, "--steps", steps]
        )
        print(f"Trained on the slide of {sides[0]} in {clock:.0f} s and {peak / 1e9:.2f} GB")
    print("side, nuclei, found, missed, counted twice, processor s, peak GB")
    peaks, is_right = [], True
    for side, centres in truths.items():
        slide, out = work / str(side) / "slide.tif", work / f"results-{side}"
        seconds, _, peak = cost(
            [*command, "predict", model, slide, "--out", out, "--format", "csv"]
        )
        with (out / "objects.csv").open(encoding="utf-8-sig", newline="") as file:
            found = [
                (float(row["centroid_x"]), float(row["centroid_y"])) for row in csv.DictReader(file)
            ]
        times = KDTree(np.reshape(found, (-1, 2))).query_ball_point(
            centres, RADIUS, return_length=True
        )
        counts = f"{len(centres)}, {len(found)}, {(times == 0).sum()}, {(times > 1).sum()}"
        print(f"{side}, {counts}, {seconds:.0f}, {peak / 1e9:.2f}", flush=True)
        peaks.append(peak)
        is_right &= bool((times == 1).all())
    return is_right and max(peaks) < 2e9 and peaks[-1] < 1.2 * peaks[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--sides", type=int, nargs="+", default=[15_000, 50_000])
    parser.add_argument("--model", type=Path)
    parser.add_argument("--steps", type=int, default=150, help="of training, without --model")
    parser.add_argument("--keep", type=Path, help="an existing folder for slides and results")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(sorted(args.sides), args.model, args.steps, args.keep or Path(scratch)))
