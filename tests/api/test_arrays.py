"""Arrays in and out of Python: one path with files, label images, and results that draw."""

import io
import pickle
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import tifffile
import tiny
import torch
from PIL import Image
from scipy import ndimage

import maskwright
from maskwright import Instances, MaskwrightError, Sample
from maskwright.api.prediction.model import Model
from maskwright.datasets import Dataset
from maskwright.inference.predictor import Predictor
from maskwright.models.network import Detections

TYPES = [
    "bool",
    "uint8",
    "int8",
    "uint16",
    ">u2",
    "int16",
    "uint32",
    "int64",
    "float16",
    "float32",
    "float64",
]
IDS = np.zeros((40, 56), np.int32)
IDS[5:15, 30:50], IDS[22:36, 4:12] = 70_000, 3


class BrightThings(torch.nn.Module):
    """Finds what is bright in the last channel. Its scores depend on every value it is shown."""

    def predict(self, batch, min_score):
        image = batch.images[0]
        spans = ndimage.find_objects(ndimage.label(image[-1].numpy() > 0.5)[0])
        boxes = torch.tensor([[x.start, y.start, x.stop, y.stop] for y, x in spans]).view(-1, 4)
        weights = torch.linspace(0, 1, image.numel())
        scores = (image.flatten() * weights).mean().sigmoid().expand(len(spans))
        return [Detections(boxes.float(), scores, boxes[:, 0] * 0, torch.ones(len(spans), 8, 8))]


def picture(dtype, channels, seed=0):
    peak = {"bool": 1, "uint8": 250, "int8": 120}.get(dtype, 3000)
    noise = np.random.default_rng(seed).random((*IDS.shape, channels)) * 0.1
    values = (noise + 0.9 * (IDS > 0)[..., None]) * peak
    return (values if "float" in dtype else values.round()).astype(dtype)


def model_of(*images, network=None, **reading):
    data = Dataset.from_samples([Sample(image, IDS) for image in images])
    card = tiny.plan_for(data, scale=1, backbone="test_resnet", backbone_weights="none").card
    return Model(Predictor(replace(card, reading=reading), network or BrightThings(), tiny.CPU))


@pytest.mark.parametrize(("dtype", "channels"), [*product(TYPES, [1, 2, 3, 4, 5])])
def test_a_file_and_its_array_give_the_same_or_the_array_gets_its_cure(dtype, channels, tmp_path):
    pixels, path = picture(dtype, channels, seed=channels), tmp_path / "a.tif"
    if dtype in ("int16", "float32"):
        pixels[0] = -9999
    whole = model_of(pixels)
    picking = model_of(pixels[..., -1:], channels=[channels - 1])
    for model, axes in product([whole, picking], ["YXC", "CYX"]):
        stored = pixels if axes == "YXC" else np.moveaxis(pixels, 2, 0)
        tifffile.imwrite(path, stored, photometric="minisblack", metadata={"axes": axes})
        want = model.predict(path)
        assert sorted(want.boxes.tolist()) == [[4, 22, 12, 36], [30, 5, 50, 15]]
        try:
            got = model.predict(array := tifffile.imread(path))
        except MaskwrightError as error:
            assert axes == "CYX" and "np.moveaxis(image, 0, -1)" in str(error)
            got = model.predict(np.moveaxis(array, 0, -1))
        assert np.array_equal(got.boxes, want.boxes) and np.array_equal(got.scores, want.scores)


def test_a_model_that_names_float64_reads_float32_alike():
    model = model_of(pixels := picture("float64", 1))
    ranges = model._predictor.card.preprocessing.ranges
    ranges["float64"] = ranges.pop("float32")
    assert len(model.predict(pixels)) == 2


@pytest.mark.parametrize("dtype", ["int64", "float64", "uint16"])
def test_eight_bit_values_in_a_wider_type_are_still_seen(dtype):
    model = model_of(pixels := picture("uint8", 3))
    assert np.array_equal(model.predict(pixels.astype(dtype)).scores, model.predict(pixels).scores)


def test_values_on_another_scale_give_the_same_objects():
    model = model_of(pixels := picture("float32", 1) / 3000)
    assert np.array_equal(model.predict(pixels * 255).boxes, model.predict(pixels).boxes)


def test_rgba_is_read_as_its_file_is():
    model = model_of(pixels := picture("uint8", 3))
    rgba = Image.fromarray(pixels).convert("RGBA")
    assert np.array_equal(model.predict(np.array(rgba)).scores, model.predict(rgba).scores)


def test_a_list_gives_a_list_and_a_stack_gets_its_cure(tmp_path):
    grey = picture("uint8", 1)[..., 0]
    stack, path = np.stack([grey, grey * 0, grey, grey, grey]), tmp_path / "a.tif"
    tifffile.imwrite(path, stack, imagej=True, metadata={"axes": "TYX"})
    for model in (model_of(grey), model_of(grey, channels=[0])):
        assert [len(found) for found in model.predict(list(stack))] == [2, 0, 2, 2, 2]
        for whole in (stack, stack[:3], stack[..., None], path):
            with pytest.raises(MaskwrightError, match="list"):
                model.predict(whole)


def test_a_label_image_goes_in_and_comes_out():
    objects = Sample(pixels := picture("uint8", 1), IDS).instances
    assert objects.boxes.tolist() == [[4, 22, 12, 36], [30, 5, 50, 15]]
    assert np.array_equal(np.array([0, 3, 70_000])[objects.to_label_image()], IDS)
    assert Instances.from_label_image(IDS, {3: 1, 70_000: 0}).labels.tolist() == [1, 0]
    assert len(Instances.from_label_image((IDS > 0) * 255)) == 2
    found = model_of(pixels).predict(pixels)
    assert np.array_equal(np.array([0, 70_000, 3])[found.to_label_image()], IDS)
    assert np.array_equal(found[:0].to_label_image(), IDS * 0)


def test_overlaps_go_to_the_earlier_row():
    objects = Instances(masks=[np.array([[1, 1, 0]]), np.array([[0, 1, 1]])])
    assert objects.to_label_image().tolist() == [[1, 1, 2]]


@pytest.mark.parametrize(
    ("sample", "cure"),
    [
        (lambda image: Sample(image, IDS.T), "Transpose it"),
        (lambda image: Sample(image, IDS[::2, ::2]), "at the image's size"),
        (lambda image: Sample(image, IDS / 7), "whole numbers"),
        (lambda image: Sample(image, Instances([4, 22, 12, 36], masks=[IDS[:38] == 3])), "size"),
        (
            lambda image: Sample(
                image[:, :40], Instances([4, 22, 12, 36], masks=[IDS[:, :40].T == 3])
            ),
            "swapped",
        ),
        (lambda image: Sample(np.moveaxis(image, 2, 0), IDS), "channels last"),
    ],
)
def test_masks_that_do_not_fit_are_refused(sample, cure):
    with pytest.raises(MaskwrightError, match=cure):
        Dataset.from_samples([sample(picture("uint8", 2))])


def test_a_result_draws_itself_and_keeps_no_image_alive():
    pixels = picture("uint8", 3)
    pixels[:4] = 200, 0, 0
    model = model_of(pixels)
    found = model.predict(pixels.copy())
    drawn = Image.open(io.BytesIO(found[:1]._repr_png_()))
    assert drawn.getpixel((1, 1)) == (200, 0, 0)
    assert not np.array_equal(drawn, found.draw())
    model.predict([pixels] * 5)
    assert found.draw().getpixel((1, 1)) == (64, 64, 64)
    assert np.array_equal(
        pickle.loads(pickle.dumps(found)).to_label_image(), found.to_label_image()
    )


def test_a_label_map_draws_itself_and_is_otherwise_an_array():
    card = tiny.plan_for(tiny.dataset(label_map=True), backbone_weights="none").card
    network = torch.nn.Module()
    network.predict = lambda batch, _: batch.images
    found = Model(Predictor(card, network, tiny.CPU)).predict(tiny.scene(0).image)
    assert found._repr_png_().startswith(b"\x89PNG") and found[:5]._repr_png_() is None
    assert type(found == 1) is np.ndarray and type(found.max()) is np.int16


def test_the_predict_verb_writes_for_arrays_what_it_does_for_their_files(tmp_path):
    model = model_of(pixels := picture("int16", 2))
    tifffile.imwrite(file := tmp_path / "image_0000.tif", pixels)
    tables = [
        (
            maskwright.predict(model, image, out=tmp_path / name, format="csv") / "objects.csv"
        ).read_bytes()
        for name, image in {
            "file": file,
            "array": pixels,
            "list": [np.moveaxis(pixels, 2, 0)],
        }.items()
    ]
    assert tables[0].count(b"image_0000") == 2 and len(set(tables)) == 1


def test_evaluate_takes_a_loaded_model_and_label_images():
    model = model_of(pixels := picture("int16", 1))
    assert maskwright.evaluate(model, [Sample(pixels, IDS)]).overall["mask_ap"] == pytest.approx(
        100
    )
