"""Drawn fields of round cells, under a microscope whose scale and exposure can be changed."""

import uuid

import numpy as np
import tifffile
from PIL import Image

SIDE, CELL, MICRONS = 96, 32, 0.5
GROUND, BRIGHT = 40, 200


def field(seed, cells=6):
    """An 8-bit image and its label image. Each disc lies within a cell of a 3x3 grid."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:SIDE, :SIDE] + 0.5
    ids = np.zeros((SIDE, SIDE), np.uint16)
    for number, place in enumerate(rng.permutation(9)[:cells], 1):
        centre = CELL * (np.array(divmod(place, 3)) + 0.5) + rng.uniform(-2, 2, 2)
        ids[np.hypot(y - centre[0], x - centre[1]) < rng.uniform(9, 11)] = number
    pixels = np.where(ids, BRIGHT, GROUND) + rng.normal(0, 3, ids.shape)
    return pixels.round().astype(np.uint8), ids


def resized(pixels, across, down=None):
    size = round(pixels.shape[1] * across), round(pixels.shape[0] * (down or across))
    return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC))


def mosaic(images, across):
    return np.block([images[row : row + across] for row in range(0, len(images), across)])


def save(path, pixels, across=MICRONS, down=None, **more):
    """As a TIFF that states its pixel size, unless that is None."""
    path.parent.mkdir(parents=True, exist_ok=True)
    sizes = {"PhysicalSizeX": across, "PhysicalSizeY": down or across} if across else {}
    # A random UUID would change the file's fingerprint, and with it the split and the model.
    fixed = {"UUID": str(uuid.uuid5(uuid.NAMESPACE_URL, path.name))}
    tifffile.imwrite(path, pixels, ome=True, metadata=sizes | fixed, **more)
    return path


def write_dataset(folder, zooms):
    """A field for each zoom, with a pixel size to match."""
    for seed, zoom in enumerate(zooms):
        pixels, ids = field(seed, cells=4 + seed % 5)
        save(folder / "images" / f"{seed}.tif", resized(pixels, zoom), MICRONS / zoom)
        (folder / "instances").mkdir(exist_ok=True)
        Image.fromarray(ids.repeat(zoom, 0).repeat(zoom, 1)).save(folder / f"instances/{seed}.png")
    return folder
