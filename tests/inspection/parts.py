"""Drawn parts for the tests of inspection: a woven surface, with a spot or a scratch or neither."""

import csv

import numpy as np
from PIL import Image, ImageFilter

import maskwright
from maskwright.core.labels.masks import Bitmap

KINDS = ["spot", "scratch"]


def part(seed, kind=None, size=(96, 80)):
    """A sample that is sound, or has one defect of this kind."""
    rng, (width, height) = np.random.default_rng(seed), size
    ys, xs = np.mgrid[:height, :width] + rng.uniform(0, 9, (2, 1, 1))
    grey = 130 + 25 * np.sin(xs / 1.3) * np.sin(ys / 1.3) + rng.normal(0, 6, (height, width))
    image = grey[..., None].repeat(3, 2).round().astype(np.uint8)
    if not kind:
        return maskwright.Sample(image, maskwright.Instances())
    shape = (18, 18) if kind == "spot" else (5, 40)
    y, x = (
        int(rng.integers(4, side - own - 4)) for side, own in zip(image.shape, shape, strict=False)
    )
    mask = Bitmap(np.ones(shape, bool), x, y)
    image[mask.region] = (230, 30, 30) if kind == "spot" else (0, 0, 40)
    return maskwright.Sample(
        image, maskwright.Instances([mask.box], [KINDS.index(kind)], masks=[mask])
    )


def write(folder, sound, spots=0, scratches=0, first=0):
    """Write parts in YOLO's layout. Sound ones get no label file."""
    (folder / "images").mkdir(parents=True)
    for seed, kind in enumerate([None] * sound + ["spot"] * spots + ["scratch"] * scratches, first):
        sample, name = part(seed, kind), f"{kind or 'sound'}-{seed * 7919 % 10007:x}z"
        Image.fromarray(sample.image).save(folder / f"images/{name}.png")
        if kind:
            x0, y0, x1, y1 = sample.instances.boxes[0] / np.tile(sample.size, 2)
            (folder / "labels").mkdir(exist_ok=True)
            line = f"{KINDS.index(kind)} {x0} {y0} {x1} {y0} {x1} {y1} {x0} {y1}"
            (folder / f"labels/{name}.txt").write_text(line, encoding="utf-8")
            (folder / "classes.txt").write_text("\n".join(KINDS), encoding="utf-8")
    return folder


def bad_frames():
    """What a dead lamp, a flash and a smeared lens give."""
    image = part(999).image
    return {
        "black": np.zeros_like(image),
        "dark": np.random.default_rng(0).integers(0, 6, image.shape, np.uint8),
        "white": np.full_like(image, 255),
        "blurred": np.asarray(Image.fromarray(image).filter(ImageFilter.GaussianBlur(2))),
    }


def counts(out):
    return list(csv.DictReader((out / "counts.csv").read_text("utf-8-sig").splitlines()))


def onnx_answers(file, images):
    """Each image's outputs by name, from ONNX Runtime."""
    import onnxruntime

    session = onnxruntime.InferenceSession(file)
    names = [output.name for output in session.get_outputs()]
    return [dict(zip(names, session.run(None, {"image": i}), strict=True)) for i in images]
