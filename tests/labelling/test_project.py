"""The stored project: as a dataset, from a dataset, and through what befalls folders."""

import csv
import errno
import itertools
import json
import shutil
from pathlib import Path

import msgspec
import numpy as np
import pytest
import tifffile
import tiny
from filelock import FileLock
from hypothesis import given
from hypothesis import strategies as st
from labelling.driving import running, square, stored, until, write_scenes
from PIL import Image

import maskwright
from maskwright.core.errors import MaskwrightError
from maskwright.core.labels.instances import Kind
from maskwright.core.labels.tasks import MASKS
from maskwright.datasets.formats.project.stored import (
    FORMAT_VERSION,
    ImageLabels,
    Mark,
    Round,
    key_of,
    read_settings,
)
from maskwright.datasets.formats.project.truth import unfinished_boxes
from maskwright.labelling.jobs.exporting.labels import export_labels, label_formats
from maskwright.labelling.jobs.snapshot import Snapshot
from maskwright.labelling.jobs.trainer import choose_validation
from maskwright.labelling.project.changes import Change, ConflictError
from maskwright.labelling.project.classes import add_classes, put_class, remove_class, set_task
from maskwright.labelling.project.listing import Listing
from maskwright.labelling.project.opening import opened
from maskwright.labelling.project.rounds import Rounds, round_folder
from maskwright.labelling.project.validation import settle_splits, shares_a_stack, validation_keys
from maskwright.models.model_file import load_card

VERSION_1 = Path(__file__).parent / "version-1"


def finish(project, name, *objects, to=64, plane=None):
    add = {"objects": objects, "regions": [{"id": "whole", "box": [0, 0, to, to]}]}
    blank = ImageLabels(name, (64, 64), 0, [], [], [], plane)
    project.change(blank.key, msgspec.convert({"add": add}, Change), lambda: blank)


def listed(project):
    return list(Listing(project.images, project.settings.excluded).names.values())


def test_a_project_of_version_1_opens_as_it_always_did(tmp_path):
    """Never change the files in version-1. A later format gets a folder of its own."""
    shutil.copytree(VERSION_1, tmp_path, dirs_exist_ok=True)
    (tmp_path / "images" / "day 1").mkdir(parents=True)
    for shade, name in enumerate(["a.png", "day 1/é.png", "started.png"]):
        Image.new("L", (12, 8), shade).save(tmp_path / "images" / name)

    inspection = maskwright.check(tmp_path / "objects")
    dataset = inspection.dataset
    assert [f.file for f in inspection.findings if f.problem.name == "UNFINISHED_IMAGE"] == [
        (tmp_path / "images" / "started.png").as_posix()
    ]
    assert (dataset.task, dataset.classes, dataset.class_ids) == ("masks", ("cell", "dust"), (1, 5))
    whole, part = dataset.split("train")[0].instances, dataset.split("val")[0].instances
    assert whole.boxes.tolist() == [[1, 2, 4, 4], [6.5, 1, 9, 5], [9, 5, 12, 8]]
    assert (whole.labels.tolist(), whole.kinds.tolist()) == ([0, 1, 0], [0, 0, Kind.CROWD])
    assert whole.masks[0].pixels.tolist() == [[False, True, True], [True, True, False]]
    assert whole.masks[1] is None
    assert part.boxes.tolist() == [[0, 0, 2, 2], [6, 0, 12, 4], [0, 4, 12, 8]]
    assert part.kinds.tolist() == [0, Kind.DONT_CARE, Kind.DONT_CARE]

    areas = maskwright.read_dataset(tmp_path / "areas")
    assert areas.classes == ("background", "road")
    expected = np.zeros((8, 12), int)
    expected[:2, :3], expected[7, 0], expected[:, 10:] = 1, -1, -1
    assert np.array_equal(areas[0].read_label_map(), expected)

    with opened(tmp_path / "images", tmp_path / "objects") as project:
        (trained,) = Rounds(project).all
        assert (trained.score, trained.validation) == (41.5, (key_of("day 1/é.png"),))
        before = project.labels(key_of("a.png"))
        project.change(before.key, Change(remove=("r1",)), None)
    after = msgspec.structs.replace(before, revision=8, rejected=[])
    assert stored(tmp_path / "objects", "a.png") == after
    assert read_settings(tmp_path / "objects").format_version == FORMAT_VERSION


CORNERS = st.lists(st.integers(0, 12), min_size=2, max_size=2, unique=True).map(sorted)


@given(st.lists(st.tuples(CORNERS, CORNERS), max_size=5))
def test_all_that_is_not_finished_is_ignored_exactly_once(spans):
    regions = [Mark("r", (x0, y0, x1, y1)) for (x0, x1), (y0, y1) in spans]
    finished, ignored = np.zeros((2, 12, 12), int)
    for (x0, x1), (y0, y1) in spans:
        finished[y0:y1, x0:x1] = 1
    for box in unfinished_boxes(ImageLabels("a", (12, 12), 0, [], regions, [])):
        x0, y0, x1, y1 = map(int, box)
        ignored[y0:y1, x0:x1] += 1
    assert np.array_equal(ignored, 1 - finished)


def test_a_dataset_is_the_start_and_comes_back_the_same(tmp_path):
    data = tmp_path / "data"
    tiny.write_coco(data / "train", 3)
    tiny.write_coco(data / "val", 2, first_seed=3)
    original = maskwright.read_dataset(data)
    Image.fromarray(tiny.scene(9).image).save(data / "train" / "unlabelled.png")
    with opened(data, data / "project") as project:
        assert len(listed(project)) == 6
    maskwright.convert(data / "project", to="coco", out=tmp_path / "converted")
    for folder in (data, data / "project", tmp_path / "converted"):
        again = maskwright.read_dataset(folder)
        assert (again.classes, again.class_ids) == (original.classes, original.class_ids)
        assert np.array_equal(again.in_split("val"), original.in_split("val"))
        for ours, theirs in zip(again, original, strict=True):
            assert np.array_equal(ours.instances.boxes, theirs.instances.boxes)
            assert np.array_equal(ours.instances.labels, theirs.instances.labels)
            for a, b in zip(ours.instances.masks, theirs.instances.masks, strict=True):
                assert np.array_equal(a.bitmap().pixels, b.bitmap().pixels)


def test_a_stacks_planes_are_imported_as_planes(tmp_path):
    write_noise(tmp_path / "images", ["stack.tif"], planes=3)
    with opened(tmp_path / "images", tmp_path / "first") as project:
        finish(project, "stack.tif", square("x"), plane=2)
    with opened(tmp_path / "first", tmp_path / "second") as project:
        labels = project.labels(key_of("stack.tif", 2))
    assert (labels.image, labels.plane, len(labels.objects)) == ("stack.tif", 2, 1)


@pytest.mark.parametrize("first_class", ["background", "sky"])
def test_label_maps_are_the_start_and_are_not_listed_as_images(tmp_path, first_class):
    data = tmp_path / "data"
    write_scenes(data / "images")
    (data / "labels").mkdir()
    (data / "classes.txt").write_text(f"{first_class}\nred\ngreen\n", encoding="utf-8")
    for number in range(3):
        values = tiny.scene(number, label_map=True).label_map.astype(np.uint8)
        values[:5] = 255
        Image.fromarray(values).save(data / "labels" / f"{number}.png")
    with opened(data, tmp_path / "project") as project:
        assert listed(project) == [f"images/{number}.png" for number in range(3)]
    original, again = map(maskwright.read_dataset, (data, tmp_path / "project"))
    assert again.classes == original.classes and again.task == "label_maps"
    for ours, theirs in zip(again, original, strict=True):
        assert np.array_equal(ours.read_label_map(), theirs.read_label_map())


def test_confirmed_labels_are_exported_in_every_format(tmp_path):
    shutil.copytree(VERSION_1, tmp_path, dirs_exist_ok=True)
    write_scenes(tmp_path / "images")
    Image.new("L", (12, 8)).save(tmp_path / "images" / "a.png")
    areas = Snapshot(tmp_path / "areas", read_settings(tmp_path / "areas"))
    export_labels(areas, "label-maps")
    (again,) = maskwright.read_dataset(areas.folder / "exports" / "label-maps-1")
    assert np.array_equal(again.read_label_map(), areas.read()[0][0].read_label_map())

    with opened(tmp_path / "images", tmp_path / "project") as project:
        finish(project, "0.png", square("x"), square("y", 20, 20, 6))
        finish(project, "1.png", square("x"), to=32)
    snapshot = Snapshot(project.folder, msgspec.structs.replace(project.settings, pixel_size="2um"))
    told = {name: export_labels(snapshot, name)[0] for name in label_formats(MASKS)}
    assert all("2 images" in told[name] for name in ("coco", "labelme"))
    for name in ("voc", "yolo", "csv", "imagej", "instance-png"):
        assert "1 image," in told[name] and "partly labelled" in told[name]
    with (project.folder / "exports/csv-1/objects.csv").open(encoding="utf-8-sig") as file:
        rows = [(row["image"], float(row["area_um2"])) for row in csv.DictReader(file)]
    assert rows == [("0.png", 256), ("0.png", 144)]


def test_a_project_follows_its_images_and_refuses_others(tmp_path):
    write_scenes(tmp_path / "a" / "images")
    with opened(tmp_path / "a" / "images", tmp_path / "a" / "project") as project:
        finish(project, "0.png", square("x"))
    (tmp_path / "a").rename(tmp_path / "b")
    project = tmp_path / "b" / "project"
    assert len(maskwright.read_dataset(project)) == 1

    write_scenes(tmp_path / "namesakes", first_seed=10)
    with (
        pytest.raises(MaskwrightError, match="holds labels for"),
        opened(tmp_path / "namesakes", project),
    ):
        pass
    (tmp_path / "b" / "images").rename(tmp_path / "moved")
    with pytest.raises(MaskwrightError, match="maskwright label IMAGES"):
        maskwright.read_dataset(project)
    with opened(tmp_path / "moved", project):
        pass
    project.rename(tmp_path / "alone")
    assert len(maskwright.read_dataset(tmp_path / "alone")) == 1


@pytest.mark.parametrize(
    ("images", "out", "cause"),
    [
        ("missing", "new", "does not exist"),
        ("empty", "new", "no images"),
        ("images/0.png", "new", "one image"),
        ("images", "images", "folder of its own"),
        ("images", "mine", "is no project"),
    ],
)
def test_what_cannot_be_a_project_is_refused_and_nothing_is_written(tmp_path, images, out, cause):
    write_scenes(tmp_path / "images", 1)
    write_scenes(tmp_path / "mine", 1)
    (tmp_path / "empty").mkdir()
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(MaskwrightError, match=cause), opened(tmp_path / images, tmp_path / out):
        pass
    assert sorted(tmp_path.rglob("*")) == before


def test_damage_is_named_and_never_written_over(tmp_path):
    images, folder = tmp_path / "images", tmp_path / "project"
    write_scenes(images)
    with opened(images, folder) as project:
        for number in range(3):
            finish(project, f"{number}.png", square("x"))
    damaged = folder / "labels" / f"{key_of('0.png')}.json"
    damaged.write_bytes(b'{"image": "0.p')
    Image.new("RGB", (32, 32)).save(images / "1.png")
    assert damaged.name in str(maskwright.check(folder).findings)
    with running(images, folder) as server:
        answer = server.request(f"api/images/{key_of('0.png')}/changes", {"remove": ["x"]})
        assert answer.status == 422 and damaged.name in answer.content.decode()
        assert b"is now 32 x 32" in server.request(f"api/images/{key_of('1.png')}/labels").content
    assert damaged.read_bytes() == b'{"image": "0.p'

    settings = folder / "maskwright-project.json"
    later = json.loads(settings.read_bytes()) | {"format_version": FORMAT_VERSION + 1, "new": True}
    settings.write_text(json.dumps(later), encoding="utf-8")
    with pytest.raises(MaskwrightError, match="later maskwright"):
        maskwright.read_dataset(folder)


def settle(project, files, widen=False):
    snapshot = Snapshot(project.folder, project.settings)
    settle_splits(project, files, widen, lambda *asked: choose_validation(snapshot, None, *asked))


def write_noise(folder, names, planes=None):
    folder.mkdir(exist_ok=True)
    for seed, name in enumerate(names):
        pixels = np.random.default_rng(seed).integers(0, 255, (planes or 1, 64, 64), np.uint8)
        if planes:
            tifffile.imwrite(folder / name, pixels, imagej=True, metadata={"axes": "TYX"})
        else:
            Image.fromarray(pixels[0]).save(folder / name)


def test_validation_stays_the_same_and_leaves_every_class_to_training(tmp_path):
    write_noise(tmp_path / "images", [f"{n}.png" for n in ["rare", "first", *"abcdefghijklmn"]])
    with opened(tmp_path / "images", tmp_path / "project", "common,rare") as project:
        finish(project, "rare.png", square("x", number=2))
        finish(project, "first.png", square("x"))
        files = {key_of(f"{name}.png") for name in ["rare", "first", *"abcdefghijklmn"]}
        settle(project, files)
        assert not validation_keys(project, files)
        history = []
        for names, widen in [("ab", False), ("cdefghijk", False), ("lmn", True)]:
            trained = {key for key, each in project.summaries.items() if each.split == "train"}
            for name in names:
                finish(project, f"{name}.png", square("x"))
            settle(project, files, widen)
            history.append(set(validation_keys(project, files)))
            assert not history[-1] & trained
    assert history[0] == history[1] < history[2] and list(map(len, history)) == [1, 1, 3]


def test_an_image_that_came_as_empty_is_checked_for_mistakes_too(tmp_path):
    tiny.write_coco(tmp_path / "data/bad", 1, classes=1)
    tiny.write_coco(tmp_path / "data/good", 1, classes=1, first_seed=5, count=0)
    with opened(tmp_path / "data", tmp_path / "project", unlabelled="empty") as project:
        facts = [(each.counts.total(), each.is_imported) for each in project.summaries.values()]
    assert sorted(facts) == [(0, True), (2, True)]


def test_a_lone_plane_validates_first_and_one_that_is_gone_is_replaced(tmp_path):
    write_noise(tmp_path / "images", ["other.png", "lone.png"])
    write_noise(tmp_path / "images", ["stack.tif"], planes=6)
    with opened(tmp_path / "images", tmp_path / "project") as project:
        finish(project, "lone.png", square("x"), square("y", 20), square("z", 40))
        for plane in range(3):
            finish(project, "stack.tif", square("x"), plane=plane)
        files = {key_of("lone.png"), key_of("stack.tif")}
        settle(project, files)
        assert validation_keys(project, files) == [key_of("lone.png")]
        assert not shares_a_stack(project, files)

        files.remove(key_of("lone.png"))
        finish(project, "stack.tif", square("x"), plane=3)
        finish(project, "stack.tif", square("x"), plane=4)
        settle(project, files)
        assert validation_keys(project, files) == [key_of("stack.tif", 4)]
        assert shares_a_stack(project, files)


def test_the_planes_of_a_stack_validate_together(tmp_path):
    names = [f"{name}.tif" for name in "abcde"]
    write_noise(tmp_path / "images", names, planes=3)
    with opened(tmp_path / "images", tmp_path / "project") as project:
        for name, plane in itertools.product(names, range(3)):
            finish(project, name, *[square(f"{n}", 10 * n) for n in range(plane + 1)], plane=plane)
        files = {*map(key_of, names)}
        settle(project, files)
        assert len(validation_keys(project, files)) == 3
        assert not shares_a_stack(project, files)


def test_a_given_model_keeps_its_own_validation_images(tmp_path):
    data = tiny.write_coco(tmp_path / "data", 6)
    run = maskwright.train(data, out=tmp_path / "run", steps=1, val_fraction=0.3, **tiny.QUICK)
    with opened(data, tmp_path / "project", model=run) as project:
        assert all(each.split for each in project.summaries.values())
    validating = maskwright.read_dataset(tmp_path / "project").split("val")
    assert sorted(validating.fingerprints.tolist()) == load_card(run).held_out


@pytest.mark.parametrize(("unlabelled", "finished"), [(None, 1), ("skip", 1), ("empty", 2)])
def test_a_partly_labelled_export_is_pointed_out(tmp_path, caplog, unlabelled, finished):
    file = tiny.write_coco(tmp_path / "data", 2) / "annotations.json"
    document = json.loads(file.read_bytes())
    first = document["images"][0]["id"]
    document["annotations"] = [a for a in document["annotations"] if a["image_id"] == first]
    file.write_text(json.dumps(document), "utf-8")
    caplog.set_level("INFO", "maskwright")
    with opened(tmp_path / "data", tmp_path / "project", unlabelled=unlabelled) as project:
        assert (len(project.summaries), len(listed(project))) == (finished, 2)
    assert ("still to be labelled" in caplog.text) == (finished == 1)


def test_a_new_class_never_gets_the_id_of_one_that_was_removed(tmp_path):
    write_scenes(tmp_path / "images", 1)
    with opened(tmp_path / "images", tmp_path / "project", "person,bicycle") as project:
        bicycle = project.settings.classes[1]
        remove_class(project, bicycle.id)
    with opened(tmp_path / "images", tmp_path / "project") as project:
        add_classes(project, ["helmet"])
        put_class(project, bicycle)
    classes = {each.id: each.name for each in project.settings.classes}
    assert classes == {1: "person", 2: "bicycle", 3: "helmet"}


def test_an_export_names_the_labels_whose_image_has_gone(tmp_path):
    write_scenes(tmp_path / "images")
    with opened(tmp_path / "images", tmp_path / "project") as project:
        for number in range(3):
            finish(project, f"{number}.png", square("x"))
    (tmp_path / "images" / "1.png").unlink()
    message, _ = export_labels(Snapshot(project.folder, project.settings), "coco")
    assert "An annotated image is missing" in message and "1.png" in message


def test_a_damaged_round_is_left_out_and_its_model_stays(tmp_path, caplog):
    write_scenes(tmp_path / "images", 1)
    with opened(tmp_path / "images", tmp_path / "project") as project:
        (folder := round_folder(project.folder, 1)).mkdir(parents=True)
        Rounds(project).add(Round(1, True, [1], 0.5))
        (folder / "round.json").write_bytes(b"{")
        assert Rounds(project).begin() == 2 and (folder / "round.json").exists()
    assert "that round is left out" in caplog.text


def test_a_change_may_be_tried_again_while_the_images_are_out_of_reach(tmp_path):
    write_scenes(tmp_path / "images")
    path, change = f"api/images/{key_of('2.png')}/changes", {"add": {"objects": [square("x")]}}
    with running(tmp_path / "images", tmp_path / "project") as server:
        (tmp_path / "images").rename(tmp_path / "unplugged")
        assert server.request(path, change).status == 503
        until(lambda: server.ask("status") and not server.ask("images"))
        assert server.request(path, change).status == 503
        (tmp_path / "unplugged").rename(tmp_path / "images")
        until(lambda: server.ask("status") and server.request(path, change).status == 200)


def test_a_label_map_of_a_whole_slide_is_refused(tmp_path):
    write_scenes(tmp_path / "images", 1)
    with opened(tmp_path / "images", tmp_path / "project") as project:
        set_task(project, "label_maps")
        blank = ImageLabels("slide.tif", (50_000, 50_000), 0, [], [], [])
        with pytest.raises(MaskwrightError, match="Export parts of this slide"):
            project.change(blank.key, Change(), lambda: blank)


def test_a_project_that_cannot_be_written_to_is_refused_in_plain_words(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    write_scenes(tmp_path / "images", 1)
    monkeypatch.setattr(FileLock, "acquire", refuse)
    with (
        pytest.raises(MaskwrightError, match=r"project can't be written \(Read-only"),
        opened(tmp_path / "images", tmp_path / "project"),
    ):
        pass


def test_a_change_that_comes_late_or_twice_spoils_nothing(tmp_path):
    write_scenes(tmp_path / "images", 1)
    blank = ImageLabels("0.png", (64, 64), 0, [], [], [])
    with opened(tmp_path / "images", tmp_path / "project") as project:

        def change(id, *objects, remove=()):
            sent = {"id": id, "add": {"objects": objects}, "remove": remove}
            project.change(blank.key, msgspec.convert(sent, Change), lambda: blank)
            return [item.id for item in project.labels(blank.key).objects]

        assert change("1", square("a")) == change("2", square("a")) == ["a"]
        assert change("3", square("b", 20), remove=["a"]) == ["b"]
        assert change("1", square("a")) == ["b"]
        with pytest.raises(ConflictError):
            change("4", square("c", 40), remove=["a"])
        with pytest.raises(MaskwrightError, match="there already"):
            change("5", square("d", 20))
