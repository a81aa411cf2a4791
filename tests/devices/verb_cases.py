"""The verbs on the default accelerator: the GPU if there is one, or else the stand-in.

That can't be taken back, so test_verbs.py runs these in a process of their own. No case names a
device, but for the CPU, whose answers are the oracle.
"""

from functools import partial
from types import SimpleNamespace

import numpy as np
import posed
import pytest
import tiny
import tomli_w
import torch
from devices import stand_in
from inspection import parts
from PIL import Image
from stored.measures import STORED
from tiny_sam import tiny_sam
from torch.nn.modules.module import register_module_forward_pre_hook

import maskwright
from maskwright.datasets.formats.project.stored import key_of
from maskwright.families.rcnn import crowding, ladder
from maskwright.families.segmentation import planner as label_maps
from maskwright.labelling.jobs.proposing import propose
from maskwright.labelling.jobs.snapshot import Snapshot
from maskwright.labelling.jobs.training import run_round
from maskwright.labelling.project.opening import opened
from maskwright.labelling.project.rounds import Rounds
from maskwright.models.architecture import Dinov2Config
from maskwright.models.backbones.dinov2 import FrozenDinov2
from maskwright.models.model_file import load_card
from maskwright.models.prompted import Embedding
from maskwright.ops import backends
from maskwright.planning.objects import ObjectPlanner

DEVICE = "cuda" if torch.cuda.is_available() else stand_in.NAME
if DEVICE == stand_in.NAME:
    stand_in.install()
    for kernels in backends.KERNELS.values():  # It takes the routes of a GPU without Triton.
        kernels[DEVICE] = kernels.get("cuda", "reference")
SMALL = {"backbone": "test_resnet", "backbone_weights": "none"}
pytestmark = pytest.mark.usefixtures("narrow")


@pytest.fixture(autouse=True)
def on_the_device(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    # An untrained model finds as many objects as it may, and their masks would take minutes.
    monkeypatch.setattr(ObjectPlanner, "detections", lambda self: 2)
    monkeypatch.setattr(crowding, "LIMIT_GROWTH", (2,))
    seen = set()

    def note(module, inputs):
        seen.update(each.device.type for each in inputs if torch.is_tensor(each))

    with register_module_forward_pre_hook(note):
        yield
    assert DEVICE in seen


@pytest.fixture
def tiny_foundations(monkeypatch):
    """A DINOv2 of one narrow block and a tiny SAM stand for the published ones."""

    def one_block(**given):
        return Dinov2Config(**given | {"width": 64, "taps": [1]})

    for planner in (ladder, label_maps):
        monkeypatch.setattr(planner, "Dinov2Config", one_block)
    monkeypatch.setattr(ladder, "_SMALLEST_FOR_DINOV2", 0)
    monkeypatch.setattr(FrozenDinov2, "load_published", lambda self: None)
    monkeypatch.setattr("maskwright.training.run.measuring.dinov2_file", lambda width: None)
    monkeypatch.setattr("maskwright.training.run.measuring.sam_file", lambda: None)
    monkeypatch.setattr("maskwright.training.run.trials.sam.pretrained_sam", tiny_sam)
    monkeypatch.setattr("maskwright.inference.tasks.sam_masks._SIDE", 64)


def assert_predicts_as_the_cpu(model, image, min_score=None):
    found, expected = (
        maskwright.load(model, device=device).predict(image, min_score, scale=1)
        for device in (None, "cpu")
    )
    if isinstance(expected, np.ndarray):
        assert (found == expected).mean() > 0.97
        return
    assert len(expected)
    assert found.scores[0] == pytest.approx(expected.scores[0], abs=0.02)
    assert abs(found.boxes - expected.boxes[0]).max(1).min() < 1


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (tiny.dataset, {"preset": "accurate", "image_levels": 2}),
        (tiny.dataset, {"model": "rfcn", "deformable": "v1", "pooler": "deformable"}),
        (tiny.dataset, {"model": "faster-rcnn", "neck": "none", "pooler": "pool", "ohem": True}),
        (partial(tiny.dataset, label_map=True), {"preset": "accurate"}),
        (partial(tiny.dataset, label_map=True), {"model": "segnet-basic"}),
        (posed.dataset, {"preset": "fast"}),
    ],
    ids=["accurate masks", "rfcn", "classic", "accurate label maps", "segnet", "keypoints"],
)
def test_a_run_validates_and_moves_between_devices(tiny_foundations, tmp_path, data, options):
    data, own = data(4), {} if options.get("model") == "segnet-basic" else SMALL
    train = partial(maskwright.train, data, out=tmp_path, image_size=64, val_fraction=0.25)
    train(steps=1, batch_size=2, device="cpu", **own | options)
    train(steps=3, resume=True)
    assert any(name.startswith("val_") for line in tiny.metrics(tmp_path) for name in line)
    assert bool(load_card(tmp_path).architecture.dinov2) == (options.get("preset") == "accurate")
    train(steps=4, resume=True, device="cpu")
    assert tiny.steps_logged(tmp_path) == [1, 2, 3, 4]
    assert maskwright.evaluate(tmp_path, data.select([0]), split="all").images == 1


def test_a_new_run_tries_sam_and_exports(tiny_foundations, tmp_path, caplog):
    pytest.importorskip("onnxruntime")
    with caplog.at_level("INFO", "maskwright"):
        options = {"preset": "accurate", "steps": 2, "image_size": 64}
        run = maskwright.train(tiny.dataset(3), out=tmp_path / "run", **SMALL, **options)
    assert "SAM's masks, which gave" in caplog.text or "SAM now draws" in caplog.text
    assert maskwright.export(run, out=tmp_path / "model.onnx").exists()


@pytest.mark.parametrize(
    "name",
    ["mask-rcnn-accurate", "semantic-fpn-accurate", "faster-rcnn-dinov2", "keypoint-rcnn"],
)
def test_a_stored_model_predicts_what_it_does_on_the_cpu(name):
    image = tiny.scene(0, size=(96, 80)).image
    assert_predicts_as_the_cpu(STORED / "format-2" / name, image, 0.05)


@pytest.mark.parametrize("name", ["rfcn-strips", "semantic-fpn-tiled"])
def test_tiles_are_joined_as_on_the_cpu(name):
    model = STORED / "format-1" / name
    image = tiny.scene(0, size=(3 * load_card(model).tile, 64), count=5).image
    assert_predicts_as_the_cpu(model, image, 0.05)


def test_a_film_is_tracked_as_on_the_cpu(tmp_path):
    frames = [np.roll(tiny.scene(0).image, n, 1) for n in range(2)]
    model, counts = STORED / "format-1/mask-rcnn-fast", []
    for device in (None, "cpu"):
        out = maskwright.predict(
            model, frames, out=tmp_path / str(device), device=device, track=True, scale=1
        )
        counts.append([row["total"] for row in parts.counts(out)])
    assert counts[0] == counts[1] and int(counts[0][0])


def test_uncertainty_is_sampled(tmp_path):
    model, image = STORED / "format-1/segnet-basic", tiny.scene(0).image
    out = maskwright.predict(model, image, out=tmp_path, uncertainty=True)
    assert np.asarray(Image.open(next((out / "uncertainty").iterdir()))).any()


def test_an_anomaly_model_is_fitted_with_labels(tmp_path):
    data = parts.write(tmp_path / "data", sound=12, spots=4)
    run = maskwright.train(data, out=tmp_path / "run", model="anomaly", steps=5, **SMALL)
    assert_predicts_as_the_cpu(run, parts.part(99, "spot").image, 0.05)


def test_sam_outlines_a_click_from_a_stored_embedding():
    image, logits = tiny.scene(0).image, []
    for device in (DEVICE, "cpu"):
        sam = tiny_sam().to(device)
        embedding = Embedding.from_bytes(sam.encode(image, 64).to_bytes())
        outlines = sam.prompt(embedding, points=[[[20, 20]]], labels=[[1]], boxes=[[5, 5, 40, 40]])
        logits.append(outlines.logits.float().cpu())
        assert outlines.bitmap(0).area <= 64 * 64
    assert (logits[0] - logits[1]).norm() < 0.1 * logits[1].norm()


def test_the_apps_jobs_train_and_propose(tmp_path):
    (images := tmp_path / "images").mkdir()
    with opened(tiny.write_coco(images, 4), tmp_path / "project") as project:
        options = SMALL | {"steps": 2, "image_size": 64}
        (project.folder / "train.toml").write_text(tomli_w.dumps(options), encoding="utf-8")
        rounds, keys = Rounds(project), {key_of(f"{n}.png") for n in range(4)}
        run_round(rounds, keys, 1, False, SimpleNamespace(run=lambda job, *given: job(*given)))
        snapshot = Snapshot(project.folder, project.settings)
        assert (
            propose(snapshot, rounds.latest, (images / "0.png", 0), None, None).objects is not None
        )
