"""The whole loop in Chromium, with tiny networks: from a folder with no labels to a spreadsheet."""

import csv
import json
import zipfile

import psutil
import tiny
import tomli_w
from labelling.driving import painted, running, stored, until, write_scenes
from labelling.stand_ins import propose_in_this_process

import maskwright
from maskwright.datasets.formats.project.stored import key_of
from maskwright.labelling.jobs import worker

NARROW = "; import tiny\nwith tiny.narrow(): serve()"
"""Ends a worker's start, so that the networks which it trains are narrow ones."""


def trace(hands, scene):
    """Each L-shape, with the polygon tool."""
    hands.press("p")
    for x0, y0, x1, y1 in scene.instances.boxes.astype(int):
        x, y = x0 + (x1 - x0) // 2, y0 + (y1 - y0) // 2
        hands.drag((x0, y0), (x, y0), (x, y), (x1, y), (x1, y1), (x0, y1))


def train_for(project, **options):
    (project / "train.toml").write_text(tomli_w.dumps(tiny.QUICK | options), encoding="utf-8")


def test_from_no_labels_to_a_spreadsheet(tmp_path, visit, monkeypatch):
    monkeypatch.setattr(worker, "_START", worker._START.replace("; serve()", NARROW))
    images, project = tmp_path / "images", tmp_path / "project"
    scenes = write_scenes(images, 6)
    with running(images, project, classes="shape") as server:
        hands = visit(server, welcomed=True)
        hands.press("t")
        hands.reads("#notice", "nothing to learn from")

        hands.drag((8, 8), (40, 40))
        hands.reads("#finishing", "1 object")
        hands.saved()
        (outlined,) = stored(project, "0.png").objects
        assert outlined.origin == "sam"
        rows, columns = painted(outlined).nonzero()
        hands.click((columns[len(rows) // 2] + 0.5, rows[len(rows) // 2] + 0.5), button="right")
        until(lambda: stored(project, "0.png").objects[0].id != outlined.id)
        hands.saved()
        (corrected,) = stored(project, "0.png").objects
        assert not (painted(corrected) & ~painted(outlined)).any()
        hands.press("Control+z", "Control+z")

        for number in range(4):
            hands.sees(f"{number}.png")
            trace(hands, scenes[number])
            hands.press(*["Enter"] * (number < 3), "d")
        train_for(project, steps=120)
        hands.press("t")
        hands.button("Every object is labelled: finish it")
        hands.page.locator("#model progress").wait_for()
        hands.press("d")  # The page goes on working.
        hands.sees("5.png")
        hands.reads("#model", "mask AP, on 1 validation image")
        splits = [stored(project, f"{number}.png").split for number in range(4)]
        assert sorted(splits) == ["train", "train", "train", "val"]

        hands.page.get_by_label("Least score").fill("0.05")
        hands.page.get_by_label("Least score").blur()
        first, second, *_ = server.ask(f"images/{key_of('5.png')}/proposals")["objects"]
        assert len(maskwright.read_dataset(project)) == 4  # Proposals are not labels.
        hands.press("s")
        hands.click((first["box"][0] + 3, first["box"][3] - 3))
        hands.click((second["box"][0] + 3, second["box"][3] - 3), button="right")
        hands.saved()
        labels = stored(project, "5.png")
        assert [(each.origin, each.round) for each in labels.objects] == [("model", 1)]
        assert len(labels.rejected) == 1
        hands.press("Control+z")
        hands.page.get_by_label("Least score").fill(f"{second['score'] // 0.05 * 0.05:.2g}")
        hands.page.get_by_label("Least score").blur()
        hands.button("Export")
        hands.button("Export labels")
        hands.reads("dialog", "Finishing accepts")
        hands.button("Every object is labelled: finish it")
        hands.saved()
        accepted = len(stored(project, "5.png").objects)
        until(lambda: (done := server.ask("status")["outcome"]) and done["kind"] != "train")
        hands.press("Escape", "Control+z")
        until(lambda: not stored(project, "5.png").regions)
        hands.press("Enter", "Enter")
        hands.sees("4.png")
        hands.saved()
        assert len(stored(project, "5.png").objects) == accepted >= 2

        # A round that can't make out the objects is scored on the same image, and is not used.
        hands.page.locator("#classes").get_by_text("shape").dblclick()
        hands.page.get_by_label("Class name").fill("ell")
        hands.press("Enter")
        hands.reads("#classes", "ell")
        train_for(project, steps=1, image_size=16)
        hands.press("Control+t")
        hands.reads("#model", "R2")
        status = server.ask("status")
        good, wrecked = status["rounds"]
        assert wrecked["validation"] == good["validation"]
        assert wrecked["score"] < wrecked["previous_score"] == good["score"]
        assert status["model"] == good
        assert b"Training report" in server.request(status["report"]).content

        hands.button("Export")
        hands.page.get_by_label("Pixel size").fill("0.5um")
        hands.button("Predict on all images")
        with hands.page.expect_download() as download:
            hands.page.get_by_role("link", name="objects.csv").first.click()
        rows = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
        assert {row["class"] for row in rows} == {"ell"}
        assert {row["image"] for row in rows} == {f"{number}.png" for number in range(6)}
        assert float(rows[0]["area_um2"]) == float(rows[0]["area"]) / 4
        hands.reads("dialog", '--pixel-size "0.5um"')

        hands.page.get_by_label("Format").select_option("labelme")
        hands.button("Export labels")
        with hands.page.expect_download() as download:
            hands.page.get_by_role("link", name="labelme-1.zip").click()
        zipfile.ZipFile(download.value.path()).extractall(tmp_path / "exported")
        exported, own = (maskwright.read_dataset(each) for each in (tmp_path / "exported", project))
        assert exported.class_counts() == own.class_counts() >= 10
        hands.button("Close")

        # Neither a crash nor the stop button harms the server or the model.
        train_for(project, steps=100_000)
        hands.press("t")
        hands.reads("#model", "Training")
        workers = [p for p in psutil.Process().children() if "jobs.worker" in str(p.cmdline())]
        assert workers and all(each.nice() > psutil.Process().nice() for each in workers)
        for each in workers:
            each.kill()
        hands.reads("#model", "ended without warning")
        hands.press("t")
        hands.button("Stop")
        hands.reads("#notice", "Stopped")
        assert server.ask("status")["rounds"] == [good, wrecked]

    propose_in_this_process(monkeypatch)
    check_mistakes_are_listed(tmp_path, project / "rounds" / "1", visit)


def check_mistakes_are_listed(tmp_path, model, visit):
    """The same model, on a dataset from which one label is missing."""
    file = tiny.write_coco(tmp_path / "data", 2, classes=1) / "annotations.json"
    document = json.loads(file.read_text("utf-8").replace('"red"', '"shape"'))
    x, y, width, height = document["annotations"].pop()["bbox"]
    file.write_text(json.dumps(document), "utf-8")
    with running(tmp_path / "data", tmp_path / "mending", model=model) as server:
        hands = visit(server)
        until(lambda: server.ask("status")["is_idle"], 600)
        assert [each["key"] for each in server.ask("status")["mistakes"]] == [key_of("1.png")]
        hands.button("1 likely label mistake")
        hands.page.get_by_text("Unlabelled shape?").click()
        hands.sees("1.png")
        hands.reads("#proposals", "1 proposal")
        hands.press("y")
        hands.reads("#images", "None found in 2 images")
    missing, found = (
        (x, y, x + width, y + height),
        stored(tmp_path / "mending", "1.png").objects[-1],
    )
    assert max(abs(a - b) for a, b in zip(missing, found.box, strict=True)) <= 4
    assert json.loads(file.read_text("utf-8")) == document
