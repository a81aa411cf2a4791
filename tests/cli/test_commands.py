"""The whole path, as a user takes it."""

import json
import threading
import time
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest
import tiny
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import maskwright
from maskwright.cli import main
from maskwright.core.errors import CancelledError
from maskwright.training.engine.train_step import TrainStep

pytestmark = pytest.mark.usefixtures("narrow")
QUICK = tiny.flags(tiny.QUICK)


def run(*words):
    return main([str(word) for word in words])


@pytest.fixture(scope="module")
def work(tmp_path_factory, narrow):
    """A trained run, its data, and new images of twice the size."""
    folder = tmp_path_factory.mktemp("work")
    tiny.write_coco(folder / "data", 40)
    tiny.write_coco(folder / "new", 6, first_seed=100, size=(128, 120), side=(30, 48))
    assert (
        run("train", folder / "data", "--out", folder / "run", "--steps=120", "--lr=0.003", *QUICK)
        == 0
    )
    return folder


def test_a_run_holds_its_files_and_a_line_a_step(work):
    names = {path.name for path in (work / "run").iterdir() if path.name[0] != "."}
    assert names == {
        "model.safetensors",
        "checkpoint.safetensors",
        "settings.toml",
        "metrics.jsonl",
        "report.html",
    }
    assert len({(work / "run" / name).stat().st_mode for name in names}) == 1
    assert tiny.steps_logged(work / "run") == list(range(1, 121))
    assert tiny.metrics(work / "run")[-1].keys() & {"val_mask_ap", "loss"} == {"val_mask_ap"}


def test_predictions_are_right_in_the_images_own_pixels_and_eval_agrees(work, capsys):
    assert run("predict", work / "run", work / "new", "--out", work / "p", "--min-score=0.05") == 0
    predicted = json.loads((work / "p/predictions.json").read_text(encoding="utf-8"))
    assert [(c["id"], c["name"]) for c in predicted["categories"]] == [(10, "red"), (20, "green")]
    assert len(list((work / "p/overlays").iterdir())) == 6
    numbers = {image["id"]: int(image["file_name"][:-4]) for image in predicted["images"]}
    results = [a | {"image_id": numbers[a["image_id"]]} for a in predicted["annotations"]]
    truth = COCO(work / "new/annotations.json")
    for annotation in truth.anns.values():
        annotation.update(id=annotation["id"] + 1, iscrowd=0, area=1)
    truth.createIndex()
    oracle = COCOeval(truth, truth.loadRes(results), "segm")
    oracle.evaluate(), oracle.accumulate(), oracle.summarize()
    capsys.readouterr()

    assert run("eval", work / "run", work / "new", "--json") == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores["overall"]["mask_ap50"] > 80
    assert scores["overall"]["mask_ap"] == pytest.approx(100 * oracle.stats[0], abs=0.01)
    assert (set(scores["by_class"]), scores["max_detections"]) == ({"red", "green"}, 100)


@pytest.mark.parametrize("metric", ["coco", "voc07", "dsb"])
def test_eval_leaves_out_images_that_were_trained_on(work, capsys, metric):
    assert run("eval", work / "run/model.safetensors", work / "data", "--metric", metric) == 0
    printed = capsys.readouterr()
    assert "Of 40 images, leaving out 36 that the model was trained on" in printed.err
    assert "green" in printed.out


def test_eval_matches_classes_by_name(work):
    swapped = maskwright.evaluate(work / "run", work / "new", class_map=["red=green", "green=red"])
    assert swapped.overall["box_ap50"] < 30
    with pytest.raises(maskwright.MaskwrightError, match="--class-map"):
        maskwright.evaluate(work / "run", work / "new", class_map=["red=a", "green=b"])


def test_a_loaded_model_takes_files_arrays_and_pil_images(work):
    model, path = maskwright.load(work / "run"), work / "new/100.png"
    with Image.open(path) as picture:
        found = [model.predict(image) for image in (path, str(path), picture, np.array(picture))]
    assert sorted(model.classes[label] for label in found[0].labels) == ["green", "red"]
    assert all(np.array_equal(other.boxes, found[0].boxes) for other in found)


def test_one_unreadable_image_does_not_end_the_batch(work, tmp_path, capsys):
    (tmp_path / "cut.png").write_bytes((work / "new/100.png").read_bytes()[:99])
    words = ("predict", work / "run", tmp_path / "cut.png", work / "new/101.png")
    assert run(*words, "--out", tmp_path / "p") == 0
    assert str(tmp_path / "cut.png") in capsys.readouterr().err
    assert len(COCO(tmp_path / "p/predictions.json").imgs) == 1


def test_an_existing_run_is_never_overwritten(work, capsys):
    before = (work / "run/model.safetensors").read_bytes()
    assert run("train", work / "data", "--out", work / "run", "--steps=1", *QUICK) == 1
    assert "--resume" in capsys.readouterr().err
    assert (work / "run/model.safetensors").read_bytes() == before


def test_a_runs_settings_are_a_config_and_flags_win(work, tmp_path):
    config = work / "run/settings.toml"
    assert run("train", work / "data", "--out", tmp_path, "--config", config, "--epochs=0.1") == 0
    assert tiny.metrics(tmp_path)[0]["loss"] == tiny.metrics(work / "run")[0]["loss"]
    assert tiny.steps_logged(tmp_path) == [1, 2]


def test_a_budget_of_minutes_is_spent_and_the_rate_comes_down(work, tmp_path, monkeypatch):
    ticks = iter(range(10**6))
    # Each look at the clock stands for work, but for a progress bar's.
    monkeypatch.setattr("maskwright.core.events.time", SimpleNamespace(monotonic=time.monotonic))
    monkeypatch.setattr(time, "monotonic", lambda: next(ticks) / 4)
    maskwright.train(work / "data", out=tmp_path, minutes=0.5, **tiny.QUICK)
    assert 25 < time.monotonic() < 33
    rates = [record["lr"] for record in tiny.metrics(tmp_path) if "lr" in record]
    assert rates[-1] < max(rates) / 10


def test_a_slow_first_step_leaves_the_warm_up_whole(work, tmp_path, monkeypatch):
    now, gradients = [0.0], TrainStep.gradients

    def timed(*arguments):
        now[0] += 1 if now[0] else 500
        return gradients(*arguments)

    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(TrainStep, "gradients", timed)
    cancel = threading.Event()
    with tiny.after_step(4, cancel.set), pytest.raises(CancelledError):
        maskwright.train(
            work / "data", out=tmp_path, minutes=60, lr=1e-3, cancel=cancel, **tiny.QUICK
        )
    assert [record["lr"] for record in tiny.metrics(tmp_path) if "lr" in record] == [2e-5] * 4


def test_label_maps_come_back_in_the_datasets_own_ids(tmp_path):
    ids = np.array([0, 3, 7], np.uint8)
    for number in range(12):
        sample = tiny.scene(number, label_map=True)
        for folder, pixels in (("images", sample.image), ("labels", ids[sample.label_map])):
            (tmp_path / "data" / folder).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(tmp_path / "data" / folder / f"{number}.png")
    words = ("train", tmp_path / "data", "--out", tmp_path / "run", "--masks-as=classes")
    assert run(*words, "--steps=40", "--lr=0.01", *QUICK) == 0
    assert run("predict", tmp_path / "run", tmp_path / "data/images", "--out", tmp_path / "p") == 0
    found, true = (np.array(Image.open(tmp_path / f / "labels/5.png")) for f in ("p", "data"))
    assert set(np.unique(found)) == {0, 3, 7}
    assert (found == true).mean() > 0.9
    assert (
        run("predict", tmp_path / "run", tmp_path / "data/images", "--out", tmp_path / "data") == 1
    )
    assert np.array_equal(np.array(Image.open(tmp_path / "data/labels/5.png")), true)


def test_samples_in_memory_train(tmp_path):
    samples = [tiny.scene(seed) for seed in range(3)]
    maskwright.train(samples, out=tmp_path, classes=["a", "b"], steps=1, **tiny.QUICK)
    assert maskwright.load(tmp_path).classes == ["a", "b"]
    assert set(maskwright.evaluate(tmp_path, samples, split="all").by_class) == {"a", "b"}
    with pytest.raises(maskwright.MaskwrightError, match="read_dataset"):
        maskwright.train(samples, out=tmp_path / "other", channels=[0])


def test_picked_channels_and_class_files_travel_with_the_model(work, tmp_path):
    (tmp_path / "names.txt").write_text("red\n", encoding="utf-8")
    options = {"channels": "2,1,0", "classes": tmp_path / "names.txt", "steps": 1}
    maskwright.train(work / "data", out=tmp_path / "run", detections=5, **options, **tiny.QUICK)
    (tmp_path / "names.txt").unlink()
    assert list(maskwright.evaluate(tmp_path / "run", work / "new").by_class) == ["red"]
    model, path = maskwright.load(tmp_path / "run"), work / "new/100.png"
    found = [model.predict(image, 0.0) for image in (path, np.array(Image.open(path)))]
    assert np.array_equal(found[0].scores, found[1].scores)


def test_images_too_large_to_validate_on_leave_the_time_to_training(tmp_path, monkeypatch):
    data = tiny.dataset(3, size=(1500, 1500), count=1, classes=1, side=(7, 11))
    ticks = iter(range(10**6))
    monkeypatch.setattr(time, "monotonic", lambda: next(ticks))
    options = tiny.QUICK | {"image_size": None, "crop": 64, "val_fraction": 0.4}
    maskwright.train(data, out=tmp_path, minutes=1, **options)
    assert len(tiny.steps_logged(tmp_path)) == len(tiny.metrics(tmp_path)) > 8


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("train absent --out {out}", 1, "absent"),
        ("train {data} --out {out} --backbone resnet26t", 1, "--backbone-weights"),
        ("train {data} --out {out} --device cuda:99", 1, "--device cpu"),
        ("train {data} --out {out} --backbone ResNet50", 1, "Did you mean resnet50"),
        ("train {data}", 2, "--out"),
        ("eval {out} {data}", 1, "no model"),
        ("eval {data}/0.png {data}", 1, "no maskwright model"),
    ],
)
def test_refusals_have_a_status_and_a_cure(work, tmp_path, capsys, words, status, message):
    words = [word.format(data=work / "data", out=tmp_path) for word in words.split()]
    assert run(*words) == status
    assert message in capsys.readouterr().err
    assert not [path for path in tmp_path.iterdir() if path.name[0] != "."]


def test_the_demo_runs_again_and_without_a_network(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("maskwright.models.hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "no cache"))
    demo = import_module("maskwright.api.demo")
    draw = demo.write_scenes
    monkeypatch.setattr(demo, "write_scenes", lambda to, n, seed: draw(to, max(n // 20, 3), seed))
    (tmp_path / "run").mkdir()
    assert run("demo", "--out", tmp_path) == 1
    (tmp_path / ".maskwright-demo").touch()
    assert run("demo", "--out", tmp_path, "--minutes=0.02") == 0
    assert "training from scratch" in capsys.readouterr().err
    assert len(list((tmp_path / "predictions/overlays").iterdir())) == 3
