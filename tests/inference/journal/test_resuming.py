"""`--resume` ends with the files of an unbroken run, and does nothing twice.

A copy of the results folder, made in the middle of a pass, is what a kill then would have left.
`benchmarks/prediction/resuming.py` kills real processes.
"""

import errno
import json
import os
import shutil
import sys
import time
from dataclasses import replace
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
import tiny
from PIL import Image

import maskwright
from maskwright.core.images import ImageReader
from maskwright.core.results.verdicts import VerdictRule
from maskwright.inference.writers import pictures
from maskwright.measurement.measurer import Measurer


@pytest.fixture(autouse=True)
def in_turn(monkeypatch, caplog):
    """No thread writes while a folder is copied."""
    monkeypatch.setattr(pictures, "in_background", lambda output: output)
    monkeypatch.setattr("maskwright.inference.journal.heartbeat._SECONDS", 999)
    monkeypatch.setattr("maskwright.inference.writers.leftovers._SECONDS_UNSURE", 60)
    caplog.set_level("INFO", "maskwright")


def killed(run, out, at, copy, **options):
    """Predict into `out`, and leave in `copy` what a kill in this pass would have."""
    place = run.folder.parent

    def on_pass(number):
        if number == at:
            ignored = shutil.ignore_patterns(".maskwright-lock")
            shutil.copytree(place / out, place / copy, ignore=ignored)

    run.network.on_pass = on_pass
    run.predict(out, **options)
    run.network.on_pass = lambda _: None
    return place / copy


def interrupted(run, out, at, **options):
    def on_pass(number):
        if number == at:
            raise KeyboardInterrupt

    run.network.on_pass = on_pass
    with pytest.raises(KeyboardInterrupt):
        run.predict(out, **options)
    run.network.on_pass = lambda _: None


def calls_of(monkeypatch, owner, name):
    calls, usual = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(1) or usual(*a, **k))
    return calls


@pytest.mark.parametrize(
    ("kind", "task", "options"),
    [
        ("folder", "masks", {"format": "csv,kaggle,geojson,coco,yolo,labelme"}),
        ("folder", "label_maps", {"format": "label-maps"}),
        ("film", "masks", {"format": "ctc"}),
        ("volume", "label_maps", {}),
        ("slide", "masks", {}),
        ("slide", "label_maps", {"style": "none"}),
    ],
)
def test_a_run_that_was_killed_twice_ends_as_an_unbroken_one(
    kind, task, options, scene, results, tmp_path
):
    run = scene(kind, task, **options)
    once = killed(run, "whole", 3, "once")
    passes = run.network.passes
    assert not (once / "tracks.csv").exists() and not (once / "volumes.csv").exists()
    killed(run, "once", 3, "twice", resume=True)
    assert results(run.predict("twice", resume=True)) == results(tmp_path / "whole")
    assert run.network.passes == passes - 4


def test_after_files_were_added_changed_and_removed_only_they_are_worked_on(
    scene, results, monkeypatch, caplog
):
    run = scene("folder")
    run.predict("out")
    for name, seed in {"03.png": 7, "04.png": 8}.items():
        Image.fromarray(tiny.scene(seed).image).save(run.folder / name)
    (run.folder / "08.png").unlink()
    drawn, measured = (
        calls_of(monkeypatch, pictures, "_drawn"),
        calls_of(monkeypatch, Measurer, "measured"),
    )
    out = run.predict("out", resume=True)
    assert (run.network.passes, len(drawn), len(measured)) == (2, 2, 2)
    assert "finished. New: 1 file (03.png). Modified: 1 file (04.png). No longer" in caplog.text
    assert results(out) == results(run.predict("fresh"))
    assert len([*(out / ".maskwright-journal/sections").iterdir()]) == 6


@pytest.mark.parametrize("flag", ["track", "volume"])
def test_a_series_of_numbered_files_takes_in_one_more(flag, scene, results):
    run = scene("folder", **{flag: True})
    run.predict("out")
    Image.fromarray(tiny.scene(5).image).save(run.folder / "12.png")
    out = run.predict("out", resume=True)
    assert run.network.passes == 1
    assert results(out) == results(run.predict("fresh"))


def test_finished_images_are_not_decoded_again(scene, monkeypatch):
    run = scene("folder", format=())
    run.predict("out")
    decoded = calls_of(monkeypatch, ImageReader, "read_plane")
    run.predict("out", resume=True)
    assert not decoded
    run.predict("out")
    assert len(decoded) == 6 <= run.network.passes


def test_a_film_s_picture_is_kept_if_it_is_whole_and_else_drawn_on(scene, results, monkeypatch):
    run = scene("film", track=False)
    whole = results(run.predict("whole"))
    interrupted(run, "out", 6)
    assert results(run.predict("out", resume=True)) == whole
    drawn = calls_of(monkeypatch, pictures, "_drawn")
    assert results(run.predict("out", resume=True)) == whole
    assert not drawn


@pytest.mark.parametrize(
    ("options", "predicts"),
    [
        ({"min_score": 0.97}, True),
        ({"scale": 2}, True),
        ({"min_area": 300, "style": "splash"}, False),
    ],
)
def test_other_options_redo_what_depends_on_them(options, predicts, scene, results, caplog):
    run = scene("folder")
    before = results(run.predict("out"))
    after = results(run.predict("out", resume=True, **options))
    assert bool(run.network.passes) == predicts
    assert before != after == results(run.predict("fresh", **options))
    assert f"Other options: --{next(iter(options)).replace('_', '-')}" in caplog.text


def test_another_model_s_predictions_are_not_used(scene, caplog):
    run = scene("folder", style="none")
    run.predict("out")
    passes = run.network.passes
    run.network.weights += 1
    run.predict("out", resume=True)
    assert run.network.passes == passes
    assert "was made with another model" in caplog.text


def test_asking_for_float32_predicts_again(scene, monkeypatch, caplog):
    run = scene("folder", style="none", format=())
    monkeypatch.delenv("MASKWRIGHT_FLOAT32", raising=False)
    run.predict("out")
    monkeypatch.setenv("MASKWRIGHT_FLOAT32", "1")
    run.predict("out", resume=True)
    assert run.network.passes >= 6 and "with another MASKWRIGHT_FLOAT32" in caplog.text


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere every name is Unicode.")
def test_a_name_that_is_not_unicode_is_predicted_on_and_resumed(scene, results, monkeypatch):
    run, stem = scene("folder"), os.fsdecode(b"caf\xe9")
    (run.folder / "00.png").rename(run.folder / f"{stem}.png")
    assert f"overlays/{stem}.jpg" in (first := results(run.predict("out")))
    drawn = calls_of(monkeypatch, pictures, "_drawn")
    assert results(run.predict("out", resume=True)) == first and not drawn


def test_fiji_s_outlines_do_not_depend_on_the_time(scene):
    out = scene("folder", style="none", format="imagej").predict("out")
    with ZipFile(out / "imagej/00.zip") as archive:
        assert {entry.date_time for entry in archive.infolist()} == {(1980, 1, 1, 0, 0, 0)}


def test_a_run_outlives_its_journal(scene, results, tmp_path):
    run = scene("folder", format=())
    whole = results(run.predict("whole"))
    run.network.on_pass = lambda _: shutil.rmtree(tmp_path / "out/.maskwright-journal", True)
    assert results(run.predict("out")) == whole


def test_verdicts_are_given_and_counted_again(scene, results, caplog):
    run = scene("folder", style="none")
    predictor = run.model._predictor
    predictor.card = replace(predictor.card, verdict=VerdictRule(max_miss_rate=0.1))
    assert results(run.predict("out")) == results(run.predict("out", resume=True))
    first, second = (line for line in caplog.messages if "Verdicts" in line)
    assert first == second and not run.network.passes


def test_ctrl_c_says_how_to_go_on_and_leaves_the_most_results_so_far(scene, results, caplog):
    run = scene("folder", scale=1)
    out = run.folder.parent / "out"

    def rows():
        return len((out / "counts.csv").read_bytes().splitlines()) - 1

    interrupted(run, "out", 4)  # The first image also has a trial of its scale.
    assert rows() == 2 and "run the same command with --resume" in caplog.text
    interrupted(run, "out", 3, resume=True)
    assert rows() == 4 and "which had reached 02.png" in caplog.text
    Image.fromarray(tiny.scene(9).image).save(run.folder / "01.png")
    interrupted(run, "out", 1, resume=True)
    assert rows() == 4
    assert results(run.predict("out", resume=True)) == results(run.predict("fresh"))


def test_a_run_without_the_flag_says_that_it_could_go_on(scene, caplog):
    run = scene("folder", style="none")
    interrupted(run, "out", 4)
    for _ in range(2):
        run.predict("out")
    assert caplog.text.count("press Ctrl-C and add --resume") == 1


def test_a_table_that_was_changed_after_a_kill_is_set_aside(scene):
    run = scene("folder")
    out = killed(run, "whole", 4, "out")
    (out / "counts.csv").write_bytes(b"mine")
    os.utime(out / "counts.csv", (time.time() + 99,) * 2)
    run.predict("out", resume=True)
    assert (out / "earlier-results-1/counts.csv").read_bytes() == b"mine"


@pytest.mark.parametrize("how", ["moved in", "renamed"])
def test_a_picture_that_was_put_among_a_killed_run_s_is_not_deleted(how, scene):
    run = scene("folder", format=())
    out = killed(run, "whole", 5, "out")
    mine = (out / "overlays/00.jpg").rename(out / "overlays/mine.jpg")
    if how == "moved in":
        os.utime(mine, (1e9, 1e9))
    elif sys.platform == "win32":
        pytest.skip("Windows keeps no time of a renaming.")
    else:  # The run was an hour ago.
        then, state = time.time() - 3600, out / ".maskwright-journal/state.json"
        state.write_text(json.dumps(json.loads(state.read_text()) | {"alive_at": then}))
        for file in out.rglob("*"):
            os.utime(file, (then, then))
    run.predict("out", resume=True)
    assert (out / "earlier-results-1/overlays/mine.jpg").exists()


def test_a_kill_while_the_results_are_moved_into_place_is_survived(
    scene, results, monkeypatch, tmp_path
):
    run = scene("folder", format="kaggle", style="splash")
    for file in sorted(run.folder.iterdir())[1:]:
        file.unlink()
    out, move, copies = run.predict("out"), Path.replace, []

    def copied_and_moved(source, target):
        copies.append(f"copy{len(copies)}")
        shutil.copytree(out, tmp_path / copies[-1], ignore=shutil.ignore_patterns("*-lock"))
        return move(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", copied_and_moved)
        run.predict("out", resume=True)
    assert len(copies) > 10
    for copy in copies:
        assert results(run.predict(copy, resume=True)) == results(out)


def test_a_picture_that_a_full_disk_cut_short_is_drawn_again(scene, results, monkeypatch, caplog):
    run = scene("folder", format=())

    def save(_, file):
        file.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="Make room"):
        usual = pictures._save
        patch.setattr(pictures, "_save", lambda *a: (save if a[1].stem == "04" else usual)(*a))
        run.predict("out")
    assert "with --resume" in caplog.text
    assert results(run.predict("out", resume=True)) == results(run.predict("fresh"))


def test_style_none_writes_no_pictures_and_links_to_none(scene):
    run = scene("folder", format="csv,coco")
    assert "overlays/00.jpg" in (run.predict("out") / "measurements.html").read_text("utf-8")
    out = run.predict("out", style="none")
    page = (out / "measurements.html").read_text("utf-8")
    assert "00.png" in page and "overlays" not in page and 'href=""' not in page
    assert not (out / "overlays").exists()
    assert len(maskwright.read_dataset(out)) == 6


def test_a_good_image_that_does_not_fit_in_memory_is_not_called_damaged(scene, monkeypatch, caplog):
    run, decode = scene("folder", style="none"), ImageReader._decoded

    def decoded(reader, plane):
        return np.empty(1 << 60, "u1") if reader.name.endswith("04.png") else decode(reader, plane)

    monkeypatch.setattr(ImageReader, "_decoded", decoded)
    run.predict("out")
    assert "04.png: there is not enough free memory" in caplog.text
    assert "good copy" not in caplog.text and "5 of 6" in caplog.text
