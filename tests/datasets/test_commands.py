"""`check` and `convert` as people run them."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from pycocotools.coco import COCO

from maskwright import Instances, MaskwrightError, convert, read_dataset
from maskwright.cli.app import main
from maskwright.core.labels.instances import Kind
from maskwright.core.labels.masks import Bitmap
from maskwright.datasets.formats.challenges.coco_writer import CocoWriter
from maskwright.datasets.formats.lines.yolo import YoloWriter

from . import scenes as s
from .layouts import assert_holds, save

SCENES = s.scenes_of("a.jpg", "b.jpg", shape="ell")


def test_check_starts_without_torch(tmp_path, cache_folder):
    save("instance-png", tmp_path / "data", SCENES)
    words = ["check", str(tmp_path / "data"), "--json", "--report", str(tmp_path / "r.html")]
    program = (
        f"import sys, maskwright.cli.app as a; a.main({words}); sys.exit('torch' in sys.modules)"
    )
    environment = os.environ | {"XDG_CACHE_HOME": str(cache_folder)}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment)
    assert json.loads(output)["objects"] == 4


def test_many_findings_are_counted_and_json_has_all(tmp_path, capsys):
    things = [s.Thing("bolt", (50, 5 * at, 70, 5 * at + 4)) for at in range(8)]
    save("voc", tmp_path, [s.Scene("a.jpg", things)])
    assert main(["check", str(tmp_path), "--class-map", "bolt=nut", "--channels", "0,2"]) == 0
    text = capsys.readouterr().out
    assert "(8)" in text and "and 3 more" in text and "nut" in text
    assert main(["check", str(tmp_path), "--json"]) == 0
    findings = json.loads(capsys.readouterr().out)["findings"]
    assert [finding["object"] for finding in findings] == [f"object {n}" for n in range(1, 9)]


@pytest.mark.parametrize("name", ["", "absent"])
def test_a_refusal_exits_with_1_and_is_json_too(name, tmp_path, capsys):
    report = tmp_path / "report.html"
    assert main(["check", str(tmp_path / name), "--json", "--report", str(report)]) == 1
    assert json.loads(capsys.readouterr().out)["findings"][0]["outcome"] == "refused"
    assert "Refused" in report.read_text("utf-8")


def test_the_report_shows_names_as_typed(tmp_path):
    save("coco", tmp_path / "data", [s.Scene("a.jpg", [s.Thing("<b>细胞</b>", (3, 4, 70, 30))])])
    assert main(["check", str(tmp_path / "data"), "--report", str(tmp_path / "r.html")]) == 0
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "<td>&lt;b&gt;细胞&lt;/b&gt;</td>" in page
    assert "data:image/jpeg" in page
    assert "<b>细胞" not in page and "http:" not in page


def test_coco_output_of_ignore_regions_and_difficult_objects(tmp_path, caplog):
    scene = s.Scene("a.jpg", [*SCENES[0].things, s.Thing("__ignore__", (0, 40, 9, 48))])
    document = s.voc_document(scene)
    s.tag_at(document, "object/difficult").text = "1"
    s.write_voc(tmp_path / "data", [scene], [document])
    convert(tmp_path / "data", to="coco", out=tmp_path / "coco")
    coco = COCO(tmp_path / "coco/train.json")
    assert [category["name"] for category in coco.cats.values()] == ["bolt", "washer"]
    assert [note["iscrowd"] for note in coco.anns.values()] == [0, 0, 1]
    assert read_dataset(tmp_path / "coco").kinds.tolist() == [Kind.DIFFICULT, 0, Kind.DONT_CARE]
    assert "can't hold" not in caplog.text
    convert(tmp_path / "data", to="yolo", out=tmp_path / "yolo")
    assert "ignore regions are left out (1)" in caplog.text
    assert "difficult objects become ordinary ones (1)" in caplog.text


@pytest.mark.parametrize("to", ["coco", "voc", "yolo", "labelme"])
def test_convert_writes_only_under_a_fresh_out(to, tmp_path):
    s.write_images(tmp_path / "pictures", SCENES)
    s.write_image(tmp_path / "pictures/a.jpg", SCENES[0].paint(), orientation=6)
    document = s.coco_document(SCENES)
    for image in document["images"]:
        image["file_name"] = f"../../pictures/{image['file_name']}"
    s.write_json(data := tmp_path / "my/set/labels.json", document)
    before, out = {*tmp_path.rglob("*")}, tmp_path / "out"
    convert(data, to=to, out=out)
    assert all(file.is_relative_to(out) for file in {*tmp_path.rglob("*")} - before)
    assert_holds(read_dataset(out), s.expect(SCENES, masks=True))
    with pytest.raises(MaskwrightError, match="not an empty folder"):
        convert(data, to=to, out=out)
    with pytest.raises(MaskwrightError, match="inside the dataset"):
        convert(out, to=to, out=out / "again")
    with pytest.raises(MaskwrightError, match="outside"):
        YoloWriter(out, [], []).add("../a.jpg", (1, 1), Instances())


def test_predictions_are_written_whole_or_not_at_all(tmp_path):
    mask = Bitmap(np.tri(4, dtype=bool), 2, 1)
    objects = Instances([mask.box], [1], masks=[mask], scores=[0.75])
    with CocoWriter(path := tmp_path / "p.json", ["a", "b"], [3, 9]) as writer:
        writer.add("empty.png", (8, 6), Instances())
        writer.add("x/full.png", (8, 6), objects)
    with pytest.raises(KeyboardInterrupt), CocoWriter(path, ["a"], [1]):
        raise KeyboardInterrupt
    assert [*tmp_path.iterdir()] == [path]
    coco = COCO(path)
    (note,) = coco.imgToAnns[2]
    assert (note["category_id"], note["score"], note["bbox"]) == (9, 0.75, [2, 1, 4, 4])
    assert np.array_equal(coco.annToMask(note)[1:5, 2:6], mask.pixels)
