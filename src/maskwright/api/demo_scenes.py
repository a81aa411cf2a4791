"""The demo's pictures: shaded shapes on a soft background, with their masks."""

import colorsys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from maskwright.core.labels.instances import Instances
from maskwright.core.labels.masks import Bitmap
from maskwright.datasets.formats.challenges.coco_writer import CocoWriter

Field = NDArray[np.floating[Any]]

_WIDTH, _HEIGHT = 256, 192
_MARGIN_PX = 4
_MOST_HIDDEN = 0.2


# A shape gives the depth of each point below its outline (negative outside), for a radius of 1.
def _disc(x: Field, y: Field) -> Field:
    return 1 - np.hypot(x, y)


def _star(x: Field, y: Field) -> Field:
    from_tip = _folded_angle(x, y, 5)
    return 0.56 - np.hypot(x, y) * np.cos(from_tip - np.arccos(0.56))


def _leaf(x: Field, y: Field) -> Field:
    return 1.25 - np.hypot(x, np.abs(y) + 0.75)


def _nut(x: Field, y: Field) -> Field:
    radius = np.hypot(x, y)
    return np.minimum(0.87 - radius * np.cos(_folded_angle(x, y, 6)), radius - 0.36)


def _folded_angle(x: Field, y: Field, arms: int) -> Field:
    """The angle from each point to the nearest of so many evenly spread arms."""
    half = np.pi / arms
    return np.abs(np.arctan2(y, x) % (2 * half) - half)


_SHAPES_AND_HUES: dict[str, tuple[Callable[[Field, Field], Field], float]] = {
    "disc": (_disc, 0.97),
    "star": (_star, 0.12),
    "leaf": (_leaf, 0.33),
    "nut": (_nut, 0.56),
}


def write_scenes(folder: Path, count: int, seed: int) -> None:
    """Write `images/` and a COCO `annotations.json` into `folder`."""
    pictures = folder / "images"
    pictures.mkdir(parents=True, exist_ok=True)
    classes = list(_SHAPES_AND_HUES)
    with CocoWriter(folder / "annotations.json", classes, range(1, len(classes) + 1)) as writer:
        for number in range(1, count + 1):
            picture, objects = _scene(np.random.default_rng([seed, number]))
            picture.save(pictures / (name := f"scene_{number:03}.jpg"), quality=95, subsampling=0)
            writer.add(name, picture.size, objects)


def _scene(random: np.random.Generator) -> tuple[Image.Image, Instances]:
    canvas = _background(random)
    owners = np.zeros((_HEIGHT, _WIDTH), np.uint8)  # objects count from 1
    labels: list[int] = []
    whole_areas: list[int] = []
    for label in random.integers(len(_SHAPES_AND_HUES), size=random.integers(3, 8)).tolist():
        shape, hue = list(_SHAPES_AND_HUES.values())[label]
        radius = random.uniform(15, 32)
        reach = int(radius) + _MARGIN_PX
        y, x = np.ogrid[-reach : reach + 1, -reach : reach + 1]
        angle = random.uniform(0, 2 * np.pi)
        cos, sin = np.cos(angle) / radius, np.sin(angle) / radius
        depth_px = radius * shape(x * cos + y * sin, y * cos - x * sin)
        inside = depth_px > 0
        if not (window := _free_window(random, owners, inside, whole_areas)):
            continue
        colour = colorsys.hsv_to_rgb(
            (hue + random.uniform(-0.05, 0.05)) % 1, random.uniform(0.55, 0.85), 255
        )
        _paint(canvas[window], depth_px, np.array(colour))
        labels.append(label)
        whole_areas.append(int(inside.sum()))
        owners[window][inside] = len(labels)
    masks = [Bitmap(owners == number).trimmed() for number in range(1, len(labels) + 1)]
    return Image.fromarray(canvas), Instances(labels=labels, masks=masks)


def _background(random: np.random.Generator) -> NDArray[np.uint8]:
    tint = np.array(colorsys.hsv_to_rgb(random.uniform(0.5, 0.8), random.uniform(0.1, 0.45), 56))
    clouds = Image.fromarray((tint + random.uniform(-9, 9, (4, 5, 1))).astype(np.uint8))
    smooth = np.asarray(clouds.resize((_WIDTH, _HEIGHT), Image.Resampling.BICUBIC))
    return smooth + random.integers(7, size=(_HEIGHT, _WIDTH, 1), dtype=np.uint8)


def _free_window(
    random: np.random.Generator,
    owners: NDArray[np.uint8],
    inside: NDArray[np.bool_],
    whole_areas: list[int],
) -> tuple[slice, slice] | None:
    """Find a place where a new shape leaves most of every earlier one visible. None if 100 tries
    fail."""
    side, bins = len(inside), len(whole_areas) + 1
    visible = np.bincount(owners[owners > 0], minlength=bins)
    for _ in range(100):
        top, left = random.integers(0, (_HEIGHT - side + 1, _WIDTH - side + 1))
        window = slice(top, top + side), slice(left, left + side)
        left_over = visible - np.bincount(owners[window][inside], minlength=bins)
        if (left_over[1:] >= (1 - _MOST_HIDDEN) * np.array(whole_areas)).all():
            return window
    return None


def _paint(patch: NDArray[np.uint8], depth_px: Field, colour: Field) -> None:
    """Lay a bevelled shape, lit from the top left, and its shadow on `patch`."""
    shadow = np.roll((depth_px + 1.5) / 3, (2, 2), (0, 1)).clip(0, 1)
    slope_y, slope_x = np.gradient(np.tanh(depth_px / 5) * 5)
    ramp = np.linspace(0.06, -0.06, len(depth_px))
    light = 0.86 + 0.12 * (slope_x + slope_y) + ramp + ramp[:, None]
    cover = (depth_px + 0.5).clip(0, 1)
    behind = (1 - 0.5 * shadow) * (1 - cover)
    patch[:] = (patch * behind[..., None] + colour * (light * cover)[..., None]).clip(0, 255)
