"""`evaluate` leaves out what a model has seen, and says how sure its score is."""

import json
import logging
import re
import shutil

import pytest
import related
import tiny
from related import CHANGES, film, unrelated, write

import maskwright
from maskwright.cli import main
from maskwright.core.images import tiff
from maskwright.models.model_file import load_card

pytestmark = pytest.mark.usefixtures("narrow")
OPTIONS = tiny.QUICK | {"batch_size": 1, "steps": 1}
PHOTOS, FRAMES = unrelated(8), [*film(0, 20)]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    data = write(folder / "data", PHOTOS)
    return maskwright.train(data, out=folder / "run", val_fraction=0.25, **OPTIONS), data


def test_the_training_images_are_left_out_unless_they_are_asked_for(photos, caplog):
    scores = maskwright.evaluate(*photos)
    assert (scores.images, scores.left_out, scores.seen) == (2, 6, 0)
    assert "higher than" not in caplog.text
    for split in ("train", "all"):
        scores = maskwright.evaluate(*photos, split=split)
        assert (scores.images, scores.left_out, scores.seen) == (8, 0, 6)
        assert "trained on 6 of these 8 images" in caplog.messages[-1]


def test_copies_of_training_images_are_known_without_their_originals(photos, tmp_path):
    run, data = photos
    dataset = maskwright.read_dataset(data)
    trained = [name[-12:-4] for name in dataset.names[dataset.among(load_card(run).trained_on)]]
    copies = {how: CHANGES[how](*PHOTOS[name]) for how, name in zip(CHANGES, trained, strict=True)}
    scores = maskwright.evaluate(run, write(tmp_path, copies | unrelated(3, first=200)))
    assert (scores.images, scores.left_out) == (3, 6)


def test_the_interval_is_printed_and_reported(photos, tmp_path, capsys):
    command, page = ["eval", *map(str, photos)], tmp_path / "page.html"
    assert main([*command, "--json", "--report", str(page)]) == 0
    scores = json.loads(capsys.readouterr().out)
    low, high, groups, _ = scores["interval"].values()
    assert low <= scores["overall"]["mask_ap"] < high and groups == 2
    assert main(command) == 0
    words = f"95% interval {low:.1f} to {high:.1f}"
    pages = (path.read_text("utf-8") for path in (page, photos[0] / "report.html"))
    assert all(words in text for text in (capsys.readouterr().out, *pages))


def test_a_film_is_scored_on_its_block_and_resumed_on_the_same_split(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    data, run = write(tmp_path / "data", {"film": FRAMES}), tmp_path / "run"
    maskwright.train(data, out=run, **OPTIONS)
    assert re.search(r"mask_ap [\d.]+ \(95% interval .* same specimens\)", caplog.messages[-1])
    scores = maskwright.evaluate(run, data)
    assert (scores.images, scores.left_out, scores.seen) == (2, 18, 0)
    maskwright.train(data, out=run, resume=True, steps=2)
    tuned = maskwright.train(data, out=tmp_path / "tuned", init=run, steps=1, image_size=64)
    before, after = load_card(run), load_card(tuned)
    assert (after.trained_on, after.held_out) == (before.trained_on, before.held_out)
    write(data, unrelated(1))
    with pytest.raises(maskwright.MaskwrightError, match=r"photo100\.png is new"):
        maskwright.train(data, out=run, resume=True, steps=3)


def test_other_planes_of_a_stack_are_left_out_while_there_is_anything_else(tmp_path, caplog):
    planes = [related.picture(seed) for seed in range(6)]
    stack = maskwright.read_dataset(write(tmp_path / "data", {"stack": planes}))
    run = maskwright.train(stack[:3], out=tmp_path / "run", val_fraction=0, **OPTIONS)
    mixed = maskwright.read_dataset(write(tmp_path / "data", unrelated(2)))
    others = mixed.select(~mixed.among(load_card(run).trained_on))
    assert (len(others), maskwright.evaluate(run, others).images) == (5, 2)

    caplog.clear()
    scores = maskwright.evaluate(run, stack)
    assert (scores.images, scores.seen) == (3, 3) and "planes or close frames" in caplog.text
    scores = maskwright.evaluate(run, stack[:3])
    assert (scores.images, scores.seen) == (3, 3) and "trained on 3 of these 3" in caplog.text


def test_a_slides_windows_are_still_known_after_a_label_is_added(tmp_path, monkeypatch):
    monkeypatch.setattr(tiff, "SLIDE_PIXELS", 1000)
    corners, data = [(100, 100), (1500, 100), (2500, 100)], tmp_path / "data"
    related.write_slide(data, "a", corners, size=(3000, 400))
    options = OPTIONS | {"image_size": None, "scale": 0.25, "crop": 64, "val_fraction": 0}
    run = maskwright.train(data, out=tmp_path / "run", **options)
    related.write_slide(data, "a", [*corners, (300, 200)])
    related.write_slide(data, "b", corners[:1], size=(3000, 400))
    scores = maskwright.evaluate(run, data)
    assert (scores.images, scores.left_out) == (1, 3)


def test_a_mended_split_is_resumed_as_it_began(tmp_path):
    train, run = write(tmp_path / "train", PHOTOS), tmp_path / "run"
    val = write(tmp_path / "val", unrelated(3, first=107))
    maskwright.train(train, out=run, val=val, **OPTIONS)
    maskwright.train(train, out=run, val=val, resume=True, steps=2)
    assert [len(load_card(run).trained_on), len(load_card(run).held_out)] == [7, 3]

    same, run = shutil.copytree(train, tmp_path / "same"), tmp_path / "replaced"
    maskwright.train(train, out=run, val=same, **OPTIONS)
    maskwright.train(train, out=run, val=same, resume=True, steps=2)
    assert [len(load_card(run).trained_on), len(load_card(run).held_out)] == [7, 1]


def test_further_shots_of_a_trained_specimen_are_left_out(tmp_path):
    shots = [*unrelated(10).values()]
    images = {f"case{n // 2}_{n % 2}": shot for n, shot in enumerate(shots[:8])}
    data = write(tmp_path / "data", images)
    run = maskwright.train(data, out=tmp_path / "run", group_by="prefix", **OPTIONS)
    before = maskwright.evaluate(run, data)
    trained = maskwright.read_dataset(data)
    case = re.findall(r"case\d", trained.names[trained.among(load_card(run).trained_on)][0])[-1]
    more = write(tmp_path / "more", images | {f"{case}_2": shots[8], "case9_0": shots[9]})
    after = maskwright.evaluate(run, more)
    assert (after.images, after.left_out) == (before.images + 1, before.left_out + 1)
