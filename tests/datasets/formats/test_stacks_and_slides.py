"""Stacks with stacks of masks, and slides with QuPath's outlines, as training data."""

import json

import numpy as np
import pytest
import tifffile
import tiny

import maskwright
from maskwright import Kind
from maskwright.core.images import errors, tiff
from maskwright.datasets import in_windows


def time_lapse(folder, dtype, mask_how, planes=5):
    """Two channels. Frame n has a square and a bar, n pixels further to the right."""
    masks = np.zeros((5, 40, 60), dtype)
    for number, mask in enumerate(masks):
        mask[4:14, number : number + 10], mask[20:36, 30 + number : 36 + number] = 1, 2
    noise = np.random.default_rng(0).integers(0, 99, (5, 2, 40, 60))
    stack = (noise + 900 * (masks[:, None] > 0)).astype(np.uint16)
    tifffile.imwrite(folder / "a.tif", stack, imagej=True, metadata={"axes": "TCYX"})
    tifffile.imwrite(folder / "a_instances.tif", masks[:planes], **mask_how)
    return np.moveaxis(stack, 1, -1), masks


@pytest.mark.parametrize(
    ("dtype", "how"),
    [
        ("int32", {}),
        ("uint16", {"imagej": True}),
        ("uint8", {"imagej": True, "colormap": np.tile(np.arange(256, dtype="u2") * 257, (3, 1))}),
        ("uint8", {"ome": True, "metadata": {"axes": "TYX"}}),
    ],
)
def test_each_plane_is_a_sample(dtype, how, tmp_path):
    stack, masks = time_lapse(tmp_path, dtype, how)
    data = maskwright.read_dataset(tmp_path)
    assert np.array_equal([sample.read_image() for sample in data], stack)
    assert np.array_equal([sample.instances.to_label_image((40, 60)) for sample in data], masks)
    maps = maskwright.read_dataset(tmp_path, masks_as="classes", channels=[1])
    assert np.array_equal([sample.read_label_map() for sample in maps], masks)
    assert np.array_equal(maps[3].read_image(), stack[3, ..., 1:])


def test_a_stack_converts_to_files_of_its_planes(tmp_path):
    (tmp_path / "data").mkdir()
    stack, _ = time_lapse(tmp_path / "data", "uint16", {})
    maskwright.convert(tmp_path / "data", to="coco", out=tmp_path / "coco")
    copies = maskwright.read_dataset(tmp_path / "coco")
    assert np.array_equal([sample.read_image() for sample in copies], stack)


def test_stacks_of_unequal_lengths_are_refused(tmp_path):
    time_lapse(tmp_path, "uint16", {}, planes=2)
    checked = maskwright.check(tmp_path)
    assert not checked.ok and "stack of" in str(checked.to_json())


@pytest.fixture
def slide(tmp_path, monkeypatch):
    """Past the limit for one image, with squares in two places, one of them across the grid."""
    monkeypatch.setattr(tiff, "SLIDE_PIXELS", 500_000)
    monkeypatch.setattr(errors, "MAX_PIXELS", 3_200_000)
    pixels = np.full((1500, 2400, 3), 230, np.uint8)
    corners = [(x, y) for x in (*range(900, 1150, 31), 2300) for y in range(100, 200, 31)]
    features = []
    for x, y in corners:
        pixels[y : y + 20, x : x + 20] = 40
        ring = [[x, y], [x + 20, y], [x + 20, y + 20], [x, y + 20], [x, y]]
        geometry = {"type": "Polygon", "coordinates": [ring]}
        properties = {"objectType": "annotation", "classification": {"name": "cell"}}
        features.append({"type": "Feature", "geometry": geometry, "properties": properties})
    (folder := tmp_path / "data").mkdir()
    tifffile.imwrite(folder / "a.svs", pixels, tile=(256, 256), compression="zlib")
    document = json.dumps({"type": "FeatureCollection", "features": features})
    (folder / "a.geojson").write_text(document, encoding="utf-8")
    return folder, set(corners)


def test_a_slides_windows_hold_every_object_where_its_pixels_are(slide):
    folder, corners = slide
    windows, whole = in_windows(maskwright.read_dataset(folder)), set()
    assert len(windows) == 3
    for sample in windows:
        objects, dark = sample.instances, sample.read_image()[..., 0] < 100
        assert (dark != (objects.to_label_image(dark.shape) > 0)).mean() < 0.002
        own = objects.boxes[objects.kinds == Kind.NORMAL, :2] + sample.image.window[:2]
        whole |= set(map(tuple, own.tolist()))
    assert whole >= corners


def test_a_slide_is_checked_trained_on_and_scored(slide, tmp_path):
    assert maskwright.check(slide[0], report=tmp_path / "check.html").ok
    options = tiny.QUICK | {"image_size": None, "crop": 64}
    run = maskwright.train(slide[0], out=tmp_path / "run", steps=1, **options)
    assert "\nscale = " in (run / "settings.toml").read_text(encoding="utf-8")
    assert maskwright.evaluate(maskwright.load(run), slide[0], split="all").images == 3
