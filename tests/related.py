"""Made-up pictures that are related to each other: frames of a film, and copies."""

import io
import json

import numpy as np
import tifffile
from PIL import Image

SIDE = 64


def film(seed, frames=1, speed=0.4):
    """Each frame with its label image: three bright squares that drift over a cloudy ground."""
    rng = np.random.default_rng(seed)
    clouds = Image.fromarray(rng.integers(0, 150, (16, 32), np.uint8))
    ground = np.asarray(clouds.resize((2 * SIDE, SIDE), Image.Resampling.BICUBIC))
    starts = np.column_stack([rng.integers(0, 30, 3), rng.integers((2, 23, 44), (8, 29, 50))])
    for frame in range(frames):
        shift = round(speed * frame)
        ids = np.zeros((SIDE, SIDE), np.uint8)
        for number, (x, y) in enumerate(starts, 1):
            ids[y : y + 12, x + shift : x + shift + 12] = number
        pixels = np.where(ids, 220, ground[:, SIDE - shift : 2 * SIDE - shift])
        yield (pixels + rng.integers(0, 12, ids.shape)).astype(np.uint8), ids


def picture(seed):
    return next(film(seed))


def reencoded(pixels, ids):
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=60)
    return np.asarray(Image.open(file)), ids


def resized(pixels, ids):
    pairs = (pixels, Image.Resampling.BICUBIC), (ids, Image.Resampling.NEAREST)
    return tuple(np.asarray(Image.fromarray(each).resize((90, 80), how)) for each, how in pairs)


CHANGES = {
    "reencoded": reencoded,
    "resized": resized,
    "dimmed": lambda pixels, ids: ((pixels**0.8).astype(np.uint8), ids),
    "cropped": lambda pixels, ids: (pixels[1:-1, 1:-1], ids[1:-1, 1:-1]),
    "mirrored": lambda pixels, ids: (pixels[:, ::-1], ids[:, ::-1]),
    "turned": lambda pixels, ids: (np.rot90(pixels), np.rot90(ids)),
}


def write(folder, pictures):
    """Save each picture under its name. A list of them is a stack."""
    for name, content in pictures.items():
        for at, part in enumerate(("images", "masks")):
            (folder / part).mkdir(parents=True, exist_ok=True)
            if isinstance(content, list):
                planes = np.stack([frame[at] for frame in content])
                options = {"imagej": True, "metadata": {"axes": "TYX"}}
                tifffile.imwrite(folder / part / f"{name}.tif", planes, **options)
            else:
                Image.fromarray(content[at]).save(folder / part / f"{name}.png")
    return folder


def unrelated(count, first=100):
    return {f"photo{seed}": picture(seed) for seed in range(first, first + count)}


def write_slide(folder, name, corners, size=(6200, 400)):
    """A slide with a square at each corner. Lower `SLIDE_PIXELS` for it to count as one."""
    folder.mkdir(exist_ok=True)
    if not (file := folder / f"{name}.tif").exists():
        pixels = np.full(size[::-1], sum(name.encode()) % 100, np.uint8)
        tifffile.imwrite(file, pixels, tile=(256, 256), compression="zlib")
    rings = ([[x, y], [x + 20, y], [x + 20, y + 20], [x, y + 20], [x, y]] for x, y in corners)
    properties = {"objectType": "annotation", "classification": {"name": "cell"}}
    features = [
        {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [ring]}}
        | {"properties": properties}
        for ring in rings
    ]
    document = json.dumps({"type": "FeatureCollection", "features": features})
    (folder / f"{name}.geojson").write_text(document, encoding="utf-8")
    return folder
