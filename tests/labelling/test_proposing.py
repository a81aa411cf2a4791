"""What the app proposes is what `predict` would find."""

import csv
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
import tiny
import torch
from msgspec import structs
from PIL import Image
from tiny_sam import tiny_sam

from maskwright.core.images import Origin
from maskwright.core.labels.instances import Instances
from maskwright.core.labels.masks import Bitmap
from maskwright.inference.adaptation.adapter import Adapter
from maskwright.inference.adaptation.groups import Group
from maskwright.inference.adjustment import Adjustment
from maskwright.inference.predictor import Predictor
from maskwright.labelling.jobs import proposing
from maskwright.labelling.jobs.adapting import load_adapter
from maskwright.labelling.jobs.exporting.predictions import export_predictions
from maskwright.labelling.jobs.snapshot import Snapshot
from maskwright.labelling.project.opening import opened
from maskwright.labelling.project.rounds import Round, Rounds
from maskwright.models.model_file import load_model, save_model


def proposed(monkeypatch, card, network, file):
    adapter = Adapter(Predictor(card, network, tiny.CPU))
    monkeypatch.setattr(proposing, "_adapter", lambda *_: adapter)
    settings = SimpleNamespace(background=0, quick=True, pixel_size=None)
    project = SimpleNamespace(folder=file.parent, settings=settings)
    trained = Round(number=1, kept=True, class_ids=[0, 1, 2], min_score=0.5)
    return proposing.propose(project, trained, (file, 0), None, None)


def test_unlikely_pixels_are_not_proposed_as_areas(tmp_path, monkeypatch):
    card = tiny.plan_for(tiny.dataset(classes=1, label_map=True), **tiny.QUICK).card
    Image.new("RGB", (64, 64)).save(file := tmp_path / "blank.png")

    def predict(batch, _):
        logits = torch.zeros(2, *batch.images.shape[2:])
        logits[1] = -1.5  # a probability of 0.18
        logits[1, : logits.shape[1] // 2] = 1.5
        return [logits]

    network = torch.nn.Identity()
    network.predict = predict
    [area] = proposed(monkeypatch, card, network, file).objects
    assert tuple(area.box) == (0, 0, 64, 32)


def test_every_area_is_proposed_and_regions_are_counted_as_in_counts_csv(tmp_path, monkeypatch):
    card = tiny.plan_for(tiny.dataset(classes=2, label_map=True), **tiny.QUICK).card
    Image.new("RGB", (64, 64)).save(file := tmp_path / "blank.png")
    label_map = np.zeros((64, 64), np.int16)
    label_map[10:30, 10:30], label_map[15:20, 15:20], label_map[50, 50] = 1, 2, 1
    monkeypatch.setattr(Predictor, "run", lambda *_, **__: label_map)
    found = proposed(monkeypatch, card, torch.nn.Identity(), file)
    assert [each.mask.bitmap().area for each in found.objects] == [375, 1, 25]
    assert found.regions == 2  # The inner area is a part of the outer one's region.


def test_a_part_of_a_slide_is_seen_at_the_scale_of_training(tmp_path, monkeypatch):
    card = tiny.plan_for(tiny.dataset(), **tiny.QUICK).card
    steps = replace(card.preprocessing, image_size=128, typical_side=64)
    tifffile.imwrite(file := tmp_path / "slide.tif", np.zeros((512, 4096), "u1"), tile=(256, 256))
    monkeypatch.setattr("maskwright.core.images.tiff.SLIDE_PIXELS", 1000)
    seen = []

    def run(predictor, pixels, *_, adjustment, response):
        seen.append(adjustment.scaled(predictor.card.preprocessing, pixels.shape[1::-1]))
        return Instances(np.zeros((0, 4)), scores=np.zeros(0))

    monkeypatch.setattr(Predictor, "run", run)
    found = proposed(monkeypatch, replace(card, preprocessing=steps), torch.nn.Identity(), file)
    assert (found.core, seen) == ((2048, 0, 3072, 512), [(4096, 1024)])


@pytest.fixture
def pinned(tmp_path):
    shutil.copytree(
        Path(__file__).parents[1] / "stored" / "project-1", tmp_path, dirs_exist_ok=True
    )
    with opened(tmp_path / "images", tmp_path / "project") as project:
        return Snapshot(project.folder, project.settings), Rounds(project).current


def on_page(project, trained):
    file = project.folder.parent / "images" / "day 2" / "5.png"
    objects = proposing.propose(project, trained, (file, 0), None, None).objects
    return [each for each in objects if each.score >= project.settings.min_score(trained)]


def exported(project, trained, table):
    """The rows of the image that `on_page` shows."""
    export_predictions(project, trained)
    file = max(project.folder.glob(f"exports/predictions-*/{table}.csv"))
    rows = csv.DictReader(file.read_text("utf-8-sig").splitlines())
    return [row for row in rows if row["image"] == "day 2/5.png"]


@pytest.mark.parametrize(("is_given", "zoom"), [(False, 1), (True, 0.5)])
def test_a_corrected_pixel_size_rescales_only_a_model_from_elsewhere(pinned, is_given, zoom):
    project, trained = pinned
    card, network = load_model(file := project.folder / "rounds" / "2" / "model.safetensors")
    steps = replace(card.preprocessing, pixel_metres=[1e-6, 1e-6])
    save_model(file, replace(card, preprocessing=steps), network)
    project = replace(project, settings=structs.replace(project.settings, pixel_size="0.5um"))
    adapter = load_adapter(project, structs.replace(trained, given=is_given))
    origin = Origin(file=project.folder.parent / "images" / "day 2" / "5.png")
    assert adapter.run(tiny.scene(0).image, origin, "image").adjustment.zoom == (zoom, zoom)


def test_the_full_prediction_of_an_accurate_model_reaches_both_page_and_export(pinned, monkeypatch):
    def filled_boxes(sam, pixels, boxes, **_):
        corners = boxes.round().astype(int).tolist()
        masks = [Bitmap(np.ones((y1 - y0, x1 - x0), bool), x0, y0) for x0, y0, x1, y1 in corners]
        return masks, np.ones(len(masks))

    monkeypatch.setattr("maskwright.inference.tasks.sam_masks.masks_from_boxes", filled_boxes)
    (project, trained), areas = pinned, []
    card, network = load_model(model := project.folder / "rounds" / "2" / "model.safetensors")
    network.sam = tiny_sam()
    architecture = replace(card.architecture, sam=network.sam.config)
    save_model(model, replace(card, architecture=architecture), network)
    for quick in (True, False):
        project = replace(project, settings=structs.replace(project.settings, quick=quick))
        areas.append([each.mask.bitmap().area for each in on_page(project, trained)])
        assert [int(row["area"]) for row in exported(project, trained, "objects")] == areas[-1]
    assert sum(areas[1]) > 1.1 * sum(areas[0]) > 0


@pytest.mark.parametrize("first", ["page", "export"])
def test_the_page_and_the_export_see_an_image_at_one_scale(pinned, monkeypatch, first):
    """Left to itself, whichever comes second would choose a scale at which it finds nothing."""
    ways = [lambda: len(on_page(*pinned)), lambda: int(exported(*pinned, "counts")[0]["total"])]
    count = ways[first == "export"]()
    monkeypatch.setattr(Group, "guess", lambda *_: Adjustment((0.1, 0.1)))
    monkeypatch.setattr(Group, "doubts", lambda *_: False)
    assert ways[first == "page"]() == count > 0
