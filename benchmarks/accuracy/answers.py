"""How right `predict`'s measurements and tracks are, on drawn scenes whose truth is known.

    python benchmarks/accuracy/answers.py FOLDER

Trains a small model in FOLDER, unless it is there, and then prints: how the columns compare with
scikit-image's and with the drawn areas, for square and oblong pixels; and the IDF1 of fifty
drifting discs, from a stack and from a video.
"""

import csv
import sys
from pathlib import Path

import av
import numpy as np
import tifffile
from PIL import Image
from scipy import ndimage
from scipy.optimize import linear_sum_assignment
from skimage import draw
from skimage.measure import regionprops

import maskwright

RADIUS, FRAMES, DISCS, SIDE = 9, 40, 50, 448
PROPERTIES = {
    "area": "area",
    "perimeter": "perimeter",
    "equivalent_diameter": "equivalent_diameter_area",
    "major_axis": "axis_major_length",
    "minor_axis": "axis_minor_length",
    "max_feret": "feret_diameter_max",
    "eccentricity": "eccentricity",
    "solidity": "solidity",
}


def photographed(ids, rng, dtype=np.uint16):
    light = ndimage.gaussian_filter(0.1 + 0.6 * (ids > 0), 0.7) + rng.normal(0, 0.02, ids.shape)
    return (light.clip(0, 1) * np.iinfo(dtype).max).astype(dtype)


def ellipses(rng, side=192, cell=48):
    ids = np.zeros((side, side), np.uint16)
    for number, place in enumerate(np.ndindex(side // cell, side // cell), 1):
        y, x = (np.array(place) + 0.5) * cell + rng.uniform(-3, 3, 2)
        ids[draw.ellipse(y, x, *rng.uniform(9, 19, 2), rotation=rng.uniform(-3, 3))] = number
    return ids


def discs(centres, side):
    ids = np.zeros((side, side), np.uint16)
    for number, (x, y) in enumerate(centres - 0.5, 1):
        ids[draw.disk((y, x), RADIUS, shape=ids.shape)] = number
    return ids


def train(run, rng):
    samples = []
    for n in range(48):
        ids = ellipses(rng) if n % 2 else discs(rng.uniform(RADIUS, 192 - RADIUS, (20, 2)), 192)
        regions = regionprops(ids)
        boxes = [np.array(region.bbox)[[1, 0, 3, 2]] for region in regions]
        found = maskwright.Instances(boxes, masks=[ids == region.label for region in regions])
        image = photographed(ids, rng, np.uint16 if n % 4 < 2 else np.uint8)
        samples.append(maskwright.Sample(image, found))
    maskwright.train(samples, out=run, preset="fast", scale=1, steps=250, seed=0)


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    numeric = rows[0].keys() - {"image", "class"}
    return {name: np.array([float(row[name] or "nan") for row in rows]) for name in numeric}


def measure(model, folder, rng, width, height):
    ids, file = ellipses(rng, 384), folder / "ellipses.tif"
    image = np.stack([photographed(ids, rng), rng.integers(0, 60000, ids.shape, np.uint16)])
    facts = {"axes": "CYX", "unit": "um"}
    tifffile.imwrite(file, image, imagej=True, resolution=(1 / width, 1 / height), metadata=facts)
    formats = "csv,instance-png,imagej"
    out = maskwright.predict(model, file, out=folder / "measured", format=formats, channels=[0])
    ours = table(out / "objects.csv")
    found = np.array(Image.open(out / "instance-png/instances/ellipses.png"))
    plain = regionprops(found, np.moveaxis(image, 0, -1))
    real = regionprops(found, spacing=(height, width))
    theirs = {f"mean_intensity_{c + 1}": [r.intensity_mean[c] for r in plain] for c in (0, 1)}
    for name, their_name in PROPERTIES.items():
        theirs[name] = [region[their_name] for region in plain]
        twin = name + ("_um2" if name == "area" else "_um")
        if twin in ours and (name != "perimeter" or width == height):
            theirs[twin] = [region[their_name] for region in real]
    worst = max(abs(ours[name] / values - 1).max() for name, values in theirs.items())
    drawn = ids[ours["centroid_y"].astype(int), ours["centroid_x"].astype(int)]
    errors = abs(ours["area_um2"] / (np.bincount(ids.ravel())[drawn] * width * height) - 1)
    print(
        f"{width} x {height} um: {len(plain)} of {ids.max()} ellipses; {len(theirs)} columns "
        f"within {worst:.0e} of scikit-image's; "
        f"areas off by {errors.mean():.1%}, at most {errors.max():.1%}"
    )


def drift(rng):
    """Return the (frames, discs, 2) centres of discs that drift, cross and bounce off walls."""
    travelled = rng.uniform(0, SIDE, (DISCS, 2)) + np.arange(FRAMES)[:, None, None] * rng.uniform(
        -2.5, 2.5, (DISCS, 2)
    )
    room = SIDE - 2 * RADIUS
    return RADIUS + abs(travelled % (2 * room) - room)


def idf1(path, truth):
    """Compute the IDF1 of the tracks in a CSV file against the true centres.

    A detection can stand for any disc whose centre lies within a radius of its own.
    """
    found = table(path)
    centres = np.column_stack([found["centroid_x"], found["centroid_y"]])
    near = np.linalg.norm(truth[found["frame"].astype(int)] - centres[:, None], axis=2) < RADIUS
    together = np.zeros((int(found["track"].max()) + 1, DISCS))
    np.add.at(together, found["track"].astype(int), near)
    hits = together[linear_sum_assignment(-together)].sum()
    return 2 * hits / (len(centres) + FRAMES * DISCS), len(centres), len(together) - 1


def track(model, folder, rng):
    truth = drift(rng)
    gaps = np.linalg.norm(truth[:, :, None] - truth[:, None], axis=3).min(0)
    print(f"{np.triu(gaps < 2 * RADIUS, 1).sum()} pairs of discs overlap at some time")
    frames = np.stack([photographed(discs(centres, SIDE), rng) for centres in truth])
    tifffile.imwrite(folder / "discs.tif", frames, imagej=True, metadata={"axes": "TYX"})
    with av.open(folder / "discs.mp4", "w") as video:
        stream = video.add_stream("libx264", 10, width=SIDE, height=SIDE)
        for frame in frames:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(np.uint8(frame >> 8), "gray")))
        video.mux(stream.encode())
    for name in ("discs.tif", "discs.mp4"):
        out = folder / f"tracked-{name[-3:]}"
        maskwright.predict(model, folder / name, out=out, track=True, channels=[0])
        score, detections, tracks = idf1(out / "objects.csv", truth)
        divisions = table(out / "growth.csv")["divisions"][0]
        print(
            f"{name}: IDF1 {score:.3f}; {detections} of {FRAMES * DISCS} found, "
            f"in {tracks} tracks, with {divisions:.0f} divisions"
        )


def main(folder):
    if not (folder / "run/model.safetensors").exists():
        train(folder / "run", np.random.default_rng(0))
    model, rng = maskwright.load(folder / "run"), np.random.default_rng(2)
    measure(model, folder, rng, 0.25, 0.25)
    measure(model, folder, rng, 0.25, 0.5)
    track(model, folder, rng)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
