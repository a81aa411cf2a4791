"""Predicting into a folder again: its results are those of one run, and a person's files stay."""

import errno
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import maskwright
from maskwright import MaskwrightError

EVERYTHING = "csv,kaggle,imagej,geojson,coco,voc,yolo,labelme,instance-png"


@pytest.fixture
def predict(stand_in, tmp_path):
    """Predicts on the named images, each of which has one object, into the folder `out`."""

    def run(*names, out="out", **options):
        for name in names:
            (tmp_path / name).parent.mkdir(exist_ok=True)
            ids = np.pad(np.ones((4, 4), np.uint8), 6)
            if name.endswith(".tif"):
                frames = np.stack([ids, ids])
                tifffile.imwrite(tmp_path / name, frames, imagej=True, metadata={"axes": "TYX"})
            else:
                Image.fromarray(ids).save(tmp_path / name)
        inputs = [tmp_path / name for name in names]
        return maskwright.predict("model", inputs, out=tmp_path / out, **options)

    return run


def contents(folder):
    """What a person sees there: each file's bytes, and None for each folder."""
    paths = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*")}
    return {
        name: path.read_bytes() if path.is_file() else None
        for name, path in paths.items()
        if not path.name.startswith(".maskwright") or path.is_dir()
        if not name.startswith(".maskwright-journal")
    }


def answering(stand_in, action, after=0):
    """Have the model do something when it comes to the image after so many."""
    calls = iter(range(1000))

    def answer(pixels, card):
        if next(calls) == after:
            action()
        return stand_in.objects_in(pixels, card)

    stand_in(answer=answer)


def raising(error):
    def action():
        raise error

    return action


@pytest.mark.parametrize(
    ("model", "first", "second"),
    [
        ("mask-rcnn", {"format": EVERYTHING, "track": True}, {}),
        ("mask-rcnn", {"format": EVERYTHING}, {"format": EVERYTHING}),
        ("segnet", {"format": "csv,label-maps"}, {}),
    ],
)
def test_a_rerun_leaves_what_a_first_run_would(model, first, second, predict, stand_in):
    stand_in(model)
    predict("a.png", "day2/b.png", "film.tif", **first)
    stand_in()
    again, fresh = predict("c.png", **second), predict("c.png", out="fresh", **second)
    assert contents(again).keys() == contents(fresh).keys()
    assert contents(again)["predictions.json"] == contents(fresh)["predictions.json"]


def test_a_second_run_at_the_same_time_is_refused(predict, stand_in):
    def second_run():
        with pytest.raises(MaskwrightError, match="Another run is writing to"):
            predict("c.png", format="csv")

    answering(stand_in, second_run, after=1)
    table = (predict("a.png", "b.png", format="csv") / "counts.csv").read_text("utf-8-sig")
    assert [line.partition(",")[0] for line in table.splitlines()] == ["image", "a.png", "b.png"]


@pytest.mark.parametrize(
    ("error", "after"),
    [
        (MaskwrightError("It is unreadable."), 0),
        (KeyboardInterrupt(), 0),
        (OSError(errno.ENOSPC, "No space"), 1),
        (RuntimeError("A driver has crashed."), 1),
    ],
)
def test_a_run_that_fails_leaves_the_earlier_results_whole(error, after, predict, stand_in):
    out = predict("a.png", "b.png", format=EVERYTHING)
    before = contents(out)
    answering(stand_in, raising(error), after)
    with pytest.raises((MaskwrightError, type(error))):
        predict(*["c.png", "a.png"][: after + 1], format=EVERYTHING)
    assert contents(out) == before


def test_a_first_run_that_finds_nothing_to_use_leaves_no_empty_tables(predict, stand_in, tmp_path):
    answering(stand_in, raising(MaskwrightError("It is unreadable.")))
    with pytest.raises(MaskwrightError, match="None of the images"):
        predict("a.png", format="csv")
    assert not contents(tmp_path / "out")


def test_ctrl_c_in_a_rerun_leaves_the_results_so_far(predict, stand_in):
    out = predict("a.png", "b.png", format="csv,coco,kaggle")
    table = (out / "counts.csv").read_bytes()
    answering(stand_in, raising(KeyboardInterrupt()), after=1)
    with pytest.raises(KeyboardInterrupt):
        predict("c.png", "d.png", format="csv,coco")
    assert (out / "earlier-results-1/counts.csv").read_bytes() == table
    shutil.rmtree(out / "earlier-results-1")
    assert contents(out) == contents(predict("c.png", out="fresh", format="csv,coco"))


def test_a_file_that_cannot_be_replaced_undoes_the_replacement(predict, monkeypatch):
    out, replace = predict("a.png", format="csv"), Path.replace
    before = contents(out)

    def held_open(source, target):
        if source == out / "objects.csv":
            raise PermissionError(errno.EACCES, "It is in use")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", held_open)
    with pytest.raises(MaskwrightError, match=r"objects\.csv can't be replaced.*new ones are in"):
        predict("b.png", format="csv")
    assert contents(out).items() >= before.items()
    monkeypatch.setattr(Path, "replace", replace)
    assert (out / ".maskwright-partial/overlays/b.jpg").exists()


def test_a_person_s_own_and_corrected_files_stay(predict, stand_in, caplog):
    stand_in("segnet")
    out = predict("a.png", "b.png", "c.png", format="csv,imagej")
    mine = ["notes.txt", "overlays/figure.jpg", "overlays/d.jpg", "labels/a.png", "labels/b.png"]
    mine += ["areas.csv", "imagej/b.zip"]
    for name in mine:
        (out / name).write_bytes(b"mine")
    for _ in range(2):
        predict("a.png", "d.png")
    files = {name: data for name, data in contents(out).items() if data}
    assert {name for name, data in files.items() if data == b"mine"} == set(mine)
    assert files.keys() - set(mine) == {"overlays/a.jpg", "labels/d.png"}
    assert all(str(out / name) in caplog.text for name in mine[2:])

    (out / "labels/a.png").unlink()
    assert Image.open(predict("a.png") / "labels/a.png").size == (16, 16)


def test_a_dataset_that_a_person_has_worked_on_stays_whole(predict):
    out = predict("a.png", "b.png", format="labelme")
    (out / "labelme/a.json").write_bytes(b"mine")
    before = contents(out / "labelme")
    assert contents(predict("c.png") / "labelme") == before
    assert contents(predict("c.png", format="labelme") / "labelme").items() > before.items()


def test_a_changed_table_is_refused_before_any_work(predict):
    out = predict("a.png", format="csv")
    (out / "counts.csv").write_bytes(b"mine")
    before = contents(out)
    with pytest.raises(MaskwrightError, match=r"counts\.csv was changed"):
        predict("b.png", format="csv")
    assert contents(out) == before


def test_a_table_that_is_changed_during_the_run_is_set_aside(predict, stand_in):
    out = predict("a.png", format="csv")
    answering(stand_in, lambda: (out / "counts.csv").write_bytes(b"mine"))
    predict("b.png", format="csv")
    assert contents(out / "earlier-results-1") == {"counts.csv": b"mine"}
    assert b"b.png" in (out / "counts.csv").read_bytes()


def test_results_without_a_manifest_are_set_aside_and_never_deleted(predict):
    out = predict("a.png", format="csv,yolo")
    # As release 0.2 left them: only the datasets' images and labels were listed.
    (out / ".maskwright-predictions").write_bytes(b"")
    entries = (out / ".maskwright-yolo").read_bytes().splitlines()
    (out / ".maskwright-yolo").write_bytes(b"\n".join(e for e in entries if b"data.yaml" not in e))
    before = {name: data for name, data in contents(out).items() if not name.startswith("yolo")}
    for _ in range(2):
        predict("b.png", format="yolo")
    assert contents(out / "earlier-results-1") == before
    now = {name for name in contents(out) if not name.startswith("earlier-results-1")}
    assert now == contents(predict("b.png", out="fresh", format="yolo")).keys()
    assert len(maskwright.read_dataset(out)) == 1


def test_what_a_killed_rerun_left_is_cleared(predict):
    out = predict("a.png")
    (out / ".maskwright-partial/overlays").mkdir(parents=True)
    (out / ".maskwright-partial/overlays/x.jpg").write_bytes(b"half")
    assert contents(predict("b.png")).keys() == {"predictions.json", "overlays", "overlays/b.jpg"}
