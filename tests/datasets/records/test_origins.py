"""Every image of a dataset knows where it came from."""

import json
from dataclasses import replace

import numpy as np
import pytest
import tifffile
import tiny
from PIL import Image

from maskwright.core.images import ImageFile, Origin, tiff
from maskwright.core.images.pixel_size import PixelSize
from maskwright.core.labels.instances import Instances
from maskwright.core.labels.sample import Sample
from maskwright.core.options.read_options import ReadOptions
from maskwright.datasets import Dataset, in_windows, read_checked
from maskwright.datasets.files.images import probing
from maskwright.datasets.records.dataset import merged
from maskwright.training.engine.windows import Portion, samples_of

RNG = np.random.default_rng(0)
HALF_A_MICRON = {"imagej": True, "resolution": (2, 4)}


@pytest.fixture
def folder(tmp_path):
    """A film of three planes with a scale, the last empty; a TIFF with another; and a PNG."""
    for name in ("images", "masks"):
        (tmp_path / name).mkdir()
    masks = np.zeros((3, 32, 32), np.uint8)
    masks[:2, 4:12, 4:12], masks[:2, 20:28, 4:12] = 1, 2
    pixels = RNG.integers(0, 255, masks.shape, np.uint8)
    facts = {"axes": "TYX", "unit": "um", "finterval": 30}
    tifffile.imwrite(tmp_path / "images/film.tif", pixels, **HALF_A_MICRON, metadata=facts)
    tifffile.imwrite(tmp_path / "masks/film.tif", masks, imagej=True, metadata={"axes": "TYX"})
    one = tmp_path / "images/one.tif"
    tifffile.imwrite(one, pixels[0].T, imagej=True, resolution=(1, 1), metadata={"unit": "mm"})
    Image.fromarray(pixels[1].T).save(tmp_path / "images/plain.png")
    for name in ("one", "plain"):
        Image.fromarray(masks[0]).save(tmp_path / f"masks/{name}.png")
    return tmp_path


def read(folder, **options):
    return read_checked([folder], ReadOptions(masks_as="instances"), **options)


@pytest.mark.parametrize("decode_seconds", [None, 0])
def test_files_and_planes_have_their_origin(folder, decode_seconds):
    dataset = read(folder, decode_seconds=decode_seconds)
    places = [(s.origin.file.name, s.origin.plane, s.origin.frame_seconds) for s in dataset]
    film = [("film.tif", plane, 30) for plane in range(3)]
    assert places == [*film, ("one.tif", None, None), ("plain.png", None, None)]
    assert [s.origin.labels for s in dataset] == ["labelled"] * 2 + ["empty"] + ["labelled"] * 2
    expected = [*[(0.5e-6, 0.25e-6)] * 3, (1e-3, 1e-3), (np.nan, np.nan)]
    np.testing.assert_allclose(dataset.pixel_metres, expected)
    assert dataset[:0].pixel_metres.shape == (0, 2)


def test_the_origin_is_cached_with_the_header(folder, monkeypatch):
    (folder / "images/film.tif").unlink(), (folder / "masks/film.tif").unlink()
    first = read(folder)
    monkeypatch.setattr(probing, "_of_file", None)
    assert [s.origin for s in read(folder)] == [s.origin for s in first]


def test_origins_follow_their_images(folder):
    dataset = read(folder)
    origins = [sample.origin for sample in dataset]
    assert [s.origin for s in merged([dataset[3:], dataset[:3]])] == origins[3:] + origins[:3]
    assert [s.origin for s in Dataset.from_samples(dataset)] == origins
    [part] = samples_of(dataset, [Portion(1, (16, 0, 32, 32), 0, frozenset())])
    assert part.origin == replace(origins[1], window=(16, 0, 32, 32), labels="empty")


def test_a_sample_has_the_origin_that_it_states_or_that_of_its_file(folder):
    stated = Origin(pixel_size=PixelSize(2, 2, "nm", "the caller"))
    of_file = Sample(ImageFile(folder / "images/one.tif"), Instances([[1, 1, 9, 9]], [0]))
    dataset = Dataset.from_samples([replace(tiny.scene(0), origin=stated), tiny.scene(1), of_file])
    np.testing.assert_allclose(dataset.pixel_metres[:, 0], [2e-9, np.nan, 1e-3])
    assert [s.origin.file for s in dataset] == [None, None, folder / "images/one.tif"]


def test_a_window_knows_its_place_on_the_slide(tmp_path, monkeypatch):
    monkeypatch.setattr(tiff, "SLIDE_PIXELS", 1 << 20)
    slide, pixels = tmp_path / "slide.ome.tif", np.zeros((600, 2400), np.uint8)
    tifffile.imwrite(slide, pixels, tile=(256, 256), metadata={"PhysicalSizeX": 0.25})
    boxes = [
        {"id": x, "image_id": 1, "category_id": 1, "bbox": [x, 290, 20, 20]} for x in (290, 1990)
    ]
    images, classes = [{"id": 1, "file_name": slide.name}], [{"id": 1, "name": "cell"}]
    document = {"images": images, "annotations": boxes, "categories": classes}
    (tmp_path / "labels.json").write_text(json.dumps(document), encoding="utf-8")

    windows = in_windows(read_checked([tmp_path], ReadOptions()))
    expected = [(slide, (172, 172, 428, 428)), (slide, (1872, 172, 2128, 428))]
    assert [(s.origin.file, s.origin.window) for s in windows] == expected
    np.testing.assert_allclose(windows.pixel_metres, 0.25e-6)
    [part] = samples_of(windows, [Portion(1, (100, 100, 200, 200), 0, frozenset())])
    assert part.origin.window == (1972, 272, 2072, 372)
