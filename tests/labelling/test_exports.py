"""The page and the files agree."""

import csv
import json
import shutil
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import msgspec
import numpy as np
import pytest
import tifffile
import tiny
from labelling.driving import running, square, until, write_scenes

import maskwright
from maskwright.datasets.formats.project.stored import ImageLabels, key_of
from maskwright.labelling.jobs.exporting.archive import list_exports
from maskwright.labelling.jobs.exporting.labels import export_labels
from maskwright.labelling.jobs.snapshot import Snapshot
from maskwright.labelling.project.changes import Change
from maskwright.labelling.project.classes import set_task
from maskwright.labelling.project.opening import opened

PINNED = Path(__file__).parents[1] / "stored" / "project-1"


def exported(project, format):
    export_labels(Snapshot(project.folder, project.settings), format)
    return project.folder / "exports" / f"{format}-1"


def rows_of(file):
    return list(csv.DictReader(file.read_text("utf-8-sig").splitlines()))


def test_a_class_with_no_object_keeps_its_number(tmp_path):
    write_scenes(tmp_path / "data" / "images", 1)
    (tmp_path / "data" / "labels").mkdir()
    (tmp_path / "data" / "data.yaml").write_bytes(b"train: images\nnames: [a, b, c]\n")
    (tmp_path / "data" / "labels" / "0.txt").write_bytes(b"2 0.5 0.5 0.25 0.25\n")
    with opened(tmp_path / "data", tmp_path / "project") as project:
        (line,) = (exported(project, "yolo") / "labels/train/0.txt").read_text().splitlines()
        document = json.loads((exported(project, "coco") / "train.json").read_bytes())
    assert [*map(float, line.split())] == [2, 0.5, 0.5, 0.25, 0.25]
    maskwright.convert(project.folder, to="yolo", out=tmp_path / "converted")
    assert (tmp_path / "converted" / "labels/train/0.txt").read_text().splitlines() == [line]
    assert maskwright.read_dataset(project.folder).classes == ("c",)  # as training reads it
    assert [(each["id"], each["name"]) for each in document["categories"]] == [*enumerate("abc")]


@pytest.mark.parametrize("format", ["yolo", "voc"])
def test_an_unfinished_part_never_becomes_background(tmp_path, format):
    write_scenes(tmp_path / "images", 2)
    with opened(tmp_path / "images", tmp_path / "project") as project:
        for name, side in [("0.png", 64), ("1.png", 32)]:
            add = {"objects": [square("x")], "regions": [{"id": "r", "box": [0, 0, side, side]}]}
            blank = ImageLabels(name, (64, 64), 0, [], [], [])
            project.change(blank.key, msgspec.convert({"add": add}, Change), lambda b=blank: b)
    maskwright.convert(project.folder, to=format, out=tmp_path / "converted")
    for folder in (exported(project, format), tmp_path / "converted"):
        assert [Path(name).name for name in maskwright.read_dataset(folder).names] == ["0.png"]


def test_measured_labels_have_the_files_pixel_size_and_leave_ignore_regions_out(tmp_path):
    (tmp_path / "images").mkdir()
    scale = {"imagej": True, "resolution": (2, 2), "metadata": {"unit": "um"}}
    tifffile.imwrite(tmp_path / "images" / "0.tif", tiny.scene(0).image[..., 0], **scale)
    ignored = {"id": "y", "box": [20, 20, 40, 40], "origin": "imported", "kind": "dont_care"}
    add = {"objects": [square("x"), ignored], "regions": [{"id": "r", "box": [0, 0, 64, 64]}]}
    with opened(tmp_path / "images", tmp_path / "project") as project:
        blank = ImageLabels("0.tif", (64, 64), 0, [], [], [])
        project.change(blank.key, msgspec.convert({"add": add}, Change), lambda: blank)
    (row,) = rows_of(exported(project, "csv") / "objects.csv")
    assert (float(row["area"]), float(row["area_um2"])) == (64, 16)


def test_the_label_map_of_a_plane_is_named_after_its_stack(tmp_path):
    (tmp_path / "images").mkdir()
    planes = np.stack([tiny.scene(seed).image[..., 0] for seed in range(2)])
    tifffile.imwrite(tmp_path / "images" / "a.tif", planes, imagej=True, metadata={"axes": "ZYX"})
    add = {"objects": [square("x")], "regions": [{"id": "r", "box": [0, 0, 64, 64]}]}
    with opened(tmp_path / "images", tmp_path / "project") as project:
        set_task(project, "label_maps")
        blank = ImageLabels("a.tif", (64, 64), 0, [], [], [], plane=1)
        project.change(blank.key, msgspec.convert({"add": add}, Change), lambda: blank)
        out = exported(project, "label-maps")
    assert [file.name for file in (out / "labels").rglob("*.png")] == ["a_000001.png"]
    assert len(maskwright.read_dataset(out)) == 1


def test_vocs_truncated_flag_comes_back(tmp_path):
    maskwright.convert(tiny.write_coco(tmp_path / "coco", 1), to="voc", out=tmp_path / "data")
    file = tmp_path / "data" / "Annotations" / "0.xml"
    file.write_bytes(file.read_bytes().replace(b"<truncated>0", b"<truncated>1", 1))
    with opened(tmp_path / "data", tmp_path / "project") as project:
        written = ElementTree.parse(exported(project, "voc") / "Annotations" / "0.xml")
    assert [each.text for each in written.iter("truncated")] == ["1", "0"]


def test_the_counts_on_screen_are_those_in_the_spreadsheet(tmp_path, visit, no_proposing_process):
    shutil.copytree(PINNED, tmp_path, dirs_exist_ok=True)
    images, project = tmp_path / "images", tmp_path / "project"
    write_scenes(images / "day 3", 1, first_seed=20)
    (images / "day 3" / "broken.png").write_bytes(b"not a picture")
    with running(images, project) as server:
        hands = visit(server)
        hands.page.get_by_role("button", name="day 3/0.png").click()
        found = until(lambda: server.ask(f"images/{key_of('day 3/0.png')}/proposals"))["objects"]
        # A threshold that tells them apart, and is not the model's own.
        least = int(100 * found[0]["score"]) / 100
        count = sum(each["score"] >= least for each in found)
        assert 0 < count < len(found) and least != server.ask("status")["min_score"]
        hands.page.get_by_label("Least score").fill(f"{least:g}")
        until(lambda: server.ask("status")["min_score"] == least)
        hands.reload()
        hands.reads("#proposals", f"{count} proposal{'s' * (count > 1)} above {least:.2f} (quick)")

        hands.button("Export")
        hands.double_click("Predict on all images")
        hands.reads("#exported", "unsuited to the model: day 3/broken.png")
        with hands.page.expect_download() as download:
            hands.page.get_by_role("link", name="predictions-1.zip").click()
        zipfile.ZipFile(download.value.path()).extractall(out := tmp_path / "unzipped")
        rows = {row["image"]: row for row in rows_of(out / "counts.csv")}
        own, broken = rows["day 3/0.png"], rows["day 3/broken.png"]
        assert (own["total"], own["min_score"], own["prediction"]) == (
            f"{count}",
            f"{least:g}",
            "quick",
        )
        assert not broken["total"] and "left out" in broken["warning"]
        assert any((out / "imagej").rglob("*.zip")) and any((out / "geojson").rglob("*.geojson"))
        page = (out / "measurements.html").read_text("utf-8")
        assert "--pixel-size" not in page and "is a file's first channel.</p>" in page

        hands.page.get_by_label("Format").select_option("csv")
        hands.button("Export labels")
        hands.button("Leave it out")
        hands.page.get_by_role("link", name="csv-1.zip").wait_for()
        assert hands.page.get_by_role("link", name="predictions-1.zip").is_visible()
        labelled = {row["image"] for row in rows_of(project / "exports/csv-1/counts.csv")}
        assert "day 2/5.png" in labelled and labelled < rows.keys()

        server.ask("export/predictions", {})
        until(
            lambda: (
                (project / "exports" / ".unfinished" / "predictions-2").exists()
                or not server.ask("status")["job"]
            )
        )
        server.ask("stop", {})
        until(lambda: not server.ask("status")["job"])
    for export in list_exports(project):  # A stopped export leaves nothing that looks whole.
        assert export.links[0].title == f"{export.name}.zip"
    assert {path.stem for path in (project / "exports").glob("[!.]*")} == {
        e.name for e in list_exports(project)
    }
    assert not (project / "exports" / ".unfinished").exists()


def test_a_given_models_report_can_be_opened(tmp_path):
    shutil.copytree(PINNED / "project" / "rounds" / "2", run := tmp_path / "run")
    (run / "report.html").write_bytes(b"its report")
    write_scenes(tmp_path / "images", 1)
    with running(tmp_path / "images", tmp_path / "project", model=run) as server:
        assert server.request(server.ask("status")["report"]).content == b"its report"
