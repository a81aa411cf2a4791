"""A small trained model gives the same objects the same answer, however they are shown to it."""

import csv
import json
import logging
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
import tiny
from hypothesis import given, settings
from hypothesis import strategies as st
from inference.adaptation import discs
from inference.adaptation.discs import CELL, MICRONS, field, mosaic, resized, save
from scipy import ndimage

import maskwright
from maskwright.inference.adaptation.scale import leniency_for, scale_options
from maskwright.inference.adjustment import Adjustment, Response
from maskwright.models.appearance import Appearance
from maskwright.models.model_file import load_model, save_model

seeds = st.integers(1000, 2000)
few = settings(max_examples=12)


@pytest.fixture(scope="module")
def run(tmp_path_factory, narrow):
    folder = tmp_path_factory.mktemp("discs")
    data = discs.write_dataset(folder / "data", [1] * 20)
    options = tiny.QUICK | {"image_size": 96, "steps": 250, "lr": 0.003}
    return maskwright.train(data, out=folder / "run", **options)


@pytest.fixture(scope="module")
def stored(run):
    """The same weights as release 0.2 stored them: with no appearance and no pixel size."""
    card, network = load_model(run)
    steps = replace(card.preprocessing, pixel_metres=None)
    card = replace(card, appearance=None, preprocessing=steps)
    save_model(file := run.parent / "stored.safetensors", card, network)
    return file


@pytest.fixture(scope="module")
def model(run):
    return maskwright.load(run)


def answer(model, pixels, across=MICRONS, down=None, stated=True):
    """The count, and the total area in square microns."""
    pixel_size = f"{across}x{down or across}um"
    found = model.predict(pixels, pixel_size=pixel_size if stated else None)
    return np.array([len(found), maskwright.measure(found, pixels, pixel_size)["area_um2"].sum()])


def table(out, name="counts.csv"):
    return list(csv.DictReader((out / name).read_text("utf-8-sig").splitlines()))


def test_the_model_is_good_enough_to_judge_by(model):
    for seed in range(1000, 1010):
        pixels, ids = field(seed)
        truth = ids.max(), np.count_nonzero(ids) * MICRONS**2
        assert answer(model, pixels) == pytest.approx(truth, rel=0.1)


@few
@given(seeds, st.sampled_from([(2, 2), (3, 3), (1, 4), (3, 2)]), st.booleans())
def test_a_mosaic_has_the_objects_of_its_parts(run, seed, shape, stated):
    model, images = maskwright.load(run), [field(seed + n)[0] for n in range(np.prod(shape))]
    parts = sum(answer(model, image) for image in images)
    assert answer(model, mosaic(images, shape[1]), stated=stated) == pytest.approx(parts, rel=0.05)


@few
@given(seeds, st.integers(0, 1), st.integers(0, 1), st.booleans())
def test_a_crop_has_the_objects_that_lie_in_it(run, seed, column, row, stated):
    model, (pixels, _) = maskwright.load(run), field(seed, cells=8)
    whole, corner = model.predict(pixels), CELL * np.array([column, row])
    centres = (whole.boxes[:, :2] + whole.boxes[:, 2:]) / 2
    inside = whole[((centres > corner) & (centres < corner + 2 * CELL)).all(1)]
    expected = len(inside), sum(mask.area for mask in inside.masks) * MICRONS**2
    part = pixels[corner[1] :, corner[0] :][: 2 * CELL, : 2 * CELL]
    assert answer(model, part, stated=stated) == pytest.approx(expected, rel=0.05)


@few
@given(seeds, st.floats(0.8, 5), st.floats(0.8, 5))
def test_a_stated_pixel_size_undoes_resampling(model, seed, across, down):
    pixels = mosaic([field(seed + n)[0] for n in range(2)], 2)
    other = resized(pixels, across, down)
    microns = MICRONS * np.divide(pixels.shape, other.shape)[::-1]
    assert answer(model, other, *microns) == pytest.approx(answer(model, pixels), rel=0.05)


@few
@given(
    seeds,
    st.floats(-4, 0.3),
    st.sampled_from([(1, "u1"), (16, "u2"), (257, "u2"), (1 / 255, "f4")]),
)
def test_gain_and_bit_depth_change_nothing(model, seed, stops, depth):
    pixels = field(seed)[0]
    other = pixels * 2**stops * depth[0]
    other = (other if depth[1] == "f4" else other.round()).astype(depth[1])
    assert answer(model, other) == pytest.approx(answer(model, pixels), rel=0.05)


@pytest.mark.parametrize(
    ("change", "zoom", "copies"),
    [
        (lambda image: mosaic([image] * 9, 3), 1, 9),
        (lambda image: resized(image, 3), 3, 1),
        (lambda image: resized(mosaic([image] * 4, 2), 2), 2, 4),
        (lambda image: image // 16, 1, 1),
        (lambda image: image // 6, 1, 1),
        (lambda image: image.astype(np.uint16) * 16, 1, 1),
        (lambda image: mosaic([image // 8] * 9, 3), 1, 9),
    ],
    ids=["mosaic", "more pixels", "both", "dim", "less dim", "12 bits", "dim mosaic"],
)
def test_a_stored_model_adapts_by_its_own_evidence(stored, change, zoom, copies):
    model, pixels = maskwright.load(stored), field(1000)[0]
    count, area = copies * answer(model, pixels)
    changed = answer(model, change(pixels), MICRONS / zoom)
    assert (changed[0], changed[1]) == (count, pytest.approx(area, rel=0.1))


def test_a_stored_model_never_counts_faint_marks_on_black_in_silence(stored):
    bleed_through = (field(1000)[1] > 0) * np.uint8(14)
    found = maskwright.load(stored).predict(bleed_through)
    assert not len(found) or "brightened by a guess" in found.warning


@pytest.mark.parametrize("which", ["run", "stored"])
def test_one_folder_may_mix_wider_fields_with_finer_pixels(which, request, tmp_path, caplog):
    wide, fine = mosaic([field(n)[0] for n in range(1000, 1009)], 3), resized(field(1000)[0], 3)
    for name, pixels in zip("abcde", [wide, wide, fine, wide, fine], strict=True):
        save(tmp_path / "in" / f"{name}.tif", pixels, None)
    caplog.set_level(logging.INFO)
    model = request.getfixturevalue(which)
    out = maskwright.predict(model, tmp_path / "in", out=tmp_path / "out", format="csv")
    assert [int(row["total"]) for row in table(out)] == [54, 54, 6, 54, 6]
    notes = [line for line in caplog.messages if "images like it" in line]
    assert len(notes) == 2
    assert ("so it can't warn of an image that is blurred" in caplog.text) == (which == "stored")
    assert "as large as in training: the model's confidence is" in notes[0]
    assert "3 times as large" in notes[1]
    assert "3 times as large" in (out / "measurements.html").read_text(encoding="utf-8")


def test_a_file_and_a_slide_are_matched_by_their_tags(run, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("maskwright.core.images.tiff.SLIDE_PIXELS", 500**2)
    pixels = resized(mosaic([field(n)[0] for n in range(1000, 1004)], 2), 3)
    save(tmp_path / "in/image.tif", pixels, MICRONS / 3)
    save(tmp_path / "in/slide.tif", pixels, MICRONS / 3, tile=(128, 128))
    save(tmp_path / "in/slide_dim_and_untagged.tif", pixels // 8, None, tile=(128, 128))
    caplog.set_level(logging.INFO)
    out = maskwright.predict(run, tmp_path / "in", out=tmp_path / "out", format="csv")
    assert [int(row["total"]) for row in table(out)] == [24] * 3
    assert "its pixels are 0.1667 um, and the training images' were 0.5 um" in caplog.text
    assert len(maskwright.load(run).predict(tmp_path / "in/slide.tif")) == 24


def test_scale_overrides_the_tags_and_the_evidence(run, model, tmp_path):
    file = save(tmp_path / "wrong.tif", resized(field(1000)[0], 4), 2 * MICRONS)
    assert model.predict(file).warning
    found = model.predict(file, scale=4)
    assert (len(found), found.scale, found.warning) == (6, 4, "")
    out = maskwright.predict(run, file, out=tmp_path / "out", format="csv", scale=4)
    assert table(out)[0]["total"] == "6"


def test_an_absurd_pixel_size_is_named_and_not_followed(model):
    found = model.predict(field(1000)[0], pixel_size="1mm")
    assert (len(found), found.scale) == (6, 1)
    assert "1 mm are far from the 0.5 um of training" in found.warning


def test_eval_follows_the_same_rule(run):
    def sample(first):
        images, ids = zip(*(field(first + n) for n in range(9)), strict=True)
        numbered = [np.where(each, each + 10 * n, 0) for n, each in enumerate(ids)]
        return maskwright.Sample(mosaic(list(images), 3) // 4, mosaic(numbered, 3))

    assert maskwright.evaluate(run, [sample(1000), sample(1010)]).overall["box_ap50"] > 95


@pytest.mark.parametrize("which", ["run", "stored"])
@pytest.mark.parametrize(
    ("ground", "noise", "kind"), [(40, 3, "u1"), (3, 1, "u1"), (0, 2, "u1"), (100, 8, "u2")]
)
def test_an_empty_noisy_frame_is_not_stretched_into_objects(which, ground, noise, kind, request):
    model, rng = maskwright.load(request.getfixturevalue(which)), np.random.default_rng(0)
    model.predict(field(1000)[0] // 16)  # so that a high gain is known to have worked
    for _ in range(2):
        pixels = rng.normal(ground, noise, (96, 96))
        vignette = 5 * noise * (1 - ((np.indices((96, 96)) / 96 - 0.5) ** 2).sum(0) * 2)
        for frame in (pixels, pixels + vignette):
            assert not len(model.predict(frame.clip(0).astype(kind)))


def test_odd_images_are_warned_of_everywhere_and_ordinary_ones_are_not(run, tmp_path, caplog):
    pixels, stripes = field(1000)[0], np.where(np.indices((96, 96)).sum(0) % 8 < 4, 200, 40)
    odd = {
        "black": (0 * pixels, "blank"),
        "blurred": (ndimage.gaussian_filter(pixels, 4), "blurred"),
        "inverted": (255 - pixels, "inverted"),
        "stripes": (stripes.astype(np.uint8), "training images"),
    }
    for name, (image, _) in odd.items():
        save(tmp_path / "in" / f"{name}.tif", image)
    for seed in range(1000, 1020):
        save(tmp_path / "in" / f"z{seed}.tif", field(seed, 3 + seed % 7)[0])
    out = maskwright.predict(run, tmp_path / "in", out=tmp_path / "out", format="csv")

    rows = table(out)
    assert list(rows[0])[-2:] == ["highest_score", "warning"]
    assert [row["warning"] for row in rows[4:]] == [""] * 20
    assert "4 of the results should not be trusted" in caplog.messages[-1]
    page = (out / "measurements.html").read_text(encoding="utf-8")
    images = json.loads((out / "predictions.json").read_text(encoding="utf-8"))["images"]
    for (image, word), row, entry in zip(odd.values(), rows, images, strict=False):
        assert word in row["warning"]
        assert f"&#9888; {row['warning']}" in page
        found = maskwright.load(run).predict(image, pixel_size="0.5um")
        assert pickle.loads(pickle.dumps(found[:1])).warning == entry["warning"] == row["warning"]


def test_a_small_crop_may_lie_further_off_but_not_an_image_that_a_trial_shrinks(some_card):
    appearance = Appearance(
        levels=[], colours=[], sides=[1000, 1000], exemplars=[[100] * 4], radii=[0.2], faults={}
    )
    steps = replace(some_card.preprocessing, image_size=None, scale=1.0, typical_side=1000)
    card = replace(some_card, preprocessing=steps, appearance=appearance)

    def distance(side, zoom=1):
        scales = scale_options(card, (side, side), None, None, False)
        leniency = leniency_for(card, (side, side), scales, Adjustment((zoom, zoom)))
        response = Response(descriptors=[np.full((1, 4), 1.3, np.float32)])
        return response.summary(appearance, leniency).departure.distance

    found = [distance(1000), distance(160), distance(80), distance(320, 0.25), distance(80, 4)]
    assert found == pytest.approx([1.5, 1.5, 0.75, 1.5, 1.5], abs=0.001)


def test_a_small_crop_that_is_blurred_is_still_known_for_that():
    faults = {"blurred": [1.5, 0, 0], "shrunk": [0, 1.5, 0]}
    appearance = Appearance(
        levels=[], colours=[], sides=[999, 999], exemplars=[[0, 0]], radii=[0.5], faults=faults
    )
    blurred, sound = (appearance.departure(view[None], 2.5) for view in np.eye(2, dtype="f4"))
    assert blurred.worst > 1 > sound.worst and blurred.likeliest == "blurred"


def test_the_threshold_has_no_say_in_the_scale(run):
    pixels = resized(mosaic([field(n)[0] for n in range(1000, 1004)], 2), 2)
    scales = {maskwright.load(run).predict(pixels, least).scale for least in (0.01, 0.5, 0.99)}
    assert len(scales) == 1


def test_plain_images_take_one_pass_each_and_a_group_is_searched_once(run, monkeypatch):
    model, passes = maskwright.load(run), []
    network = model._predictor.network
    predict = network.predict
    monkeypatch.setattr(network, "predict", lambda *given: passes.append(1) or predict(*given))
    model.predict([field(seed)[0] for seed in range(1000, 1005)])
    assert len(passes) == 5
    wide = [mosaic([field(seed + n)[0] for n in range(4)], 2) for seed in range(1000, 1005)]
    model.predict(wide[0])
    passes.clear()
    model.predict(wide[1:])
    assert len(passes) == 4


def test_an_export_says_what_it_expects_and_takes_a_scale(run, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    file = maskwright.export(run, out=tmp_path / "model.onnx", scale=2)
    session = onnxruntime.InferenceSession(file)
    facts = {name: json.loads(v) for name, v in session.get_modelmeta().custom_metadata_map.items()}
    assert facts["pixel_size_m"] == pytest.approx([0.25e-6] * 2)
    assert "scales every image by 0.5" in facts["notes"]
    pixels = resized(mosaic([field(n)[0] for n in range(1000, 1006)], 3), 2)
    [scores] = session.run(["scores"], {"image": pixels[..., None]})
    assert (scores >= facts["min_score"]).sum() == 36


def test_resuming_a_finished_run_gives_a_stored_model_its_appearance(run, stored, tmp_path):
    copy, blurred = shutil.copytree(run, tmp_path / "run"), ndimage.gaussian_filter(field(0)[0], 4)
    shutil.copyfile(stored, copy / "model.safetensors")
    assert "training images" not in maskwright.load(copy).predict(blurred).warning
    maskwright.train(run.parent / "data", out=copy, resume=True)
    assert tiny.steps_logged(copy) == tiny.steps_logged(run)
    assert maskwright.load(copy).predict(field(0)[0], pixel_size="0.25um").scale == pytest.approx(2)
    assert "training images" in maskwright.load(copy).predict(blurred).warning
    # With no pixel size the scale is searched, and what the blur is then called varies by run.
    assert "blurred" in maskwright.load(copy).predict(blurred, pixel_size="0.5um").warning
