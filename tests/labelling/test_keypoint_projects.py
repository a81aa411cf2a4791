"""Projects with keypoints, through the server: the manual's recipe, and datasets as a start."""

import csv
import json

import av
import numpy as np
import pytest
import tiny
from labelling.driving import running, until
from PIL import Image

import maskwright
from maskwright.cli import main
from maskwright.datasets.formats.project.stored import key_of

WHOLE = {"id": "all", "box": [0, 0, 64, 64]}


def frame(number):
    """A grey body with a red head and a green tail. Returns the pixels, and those two places."""
    x, y = 14 + number * 5 % 20, 18 + number * 7 % 24
    places = np.array([[x, y], [x + 14, y + 6]])
    pixels = np.full((64, 64, 3), 20, np.uint8)
    pixels[y - 3 : y + 9, x - 3 : x + 17] = 90
    for channel, (across, down) in enumerate(places):
        pixels[down - 2 : down + 2, across - 2 : across + 2, channel] = 255
    return pixels, places


def animal(places, id="a", ids=(1, 2)):
    points = [{"id": n, "at": at} for n, at in zip(ids, places.tolist(), strict=True)]
    box = [*(places[0] - 8).tolist(), *(places[1] + 8).tolist()]
    return {"id": id, "box": box, "origin": "hand", "class": 1, "points": points}


def test_from_unlabelled_frames_to_a_table_for_a_video(tmp_path, narrow, no_proposing_process):
    frames, project, run = (tmp_path / name for name in ("frames", "project", "run"))
    frames.mkdir()
    for number in range(9):
        Image.fromarray(frame(number)[0]).save(frames / f"{number}.png")
    with av.open(tmp_path / "film.avi", "w") as video:
        stream = video.add_stream("ffv1", width=64, height=64, pix_fmt="bgr0")
        for image in (*(av.VideoFrame.from_ndarray(frame(n)[0]) for n in range(9, 13)), None):
            video.mux(stream.encode(image))

    with running(frames, project, classes="worm") as server:
        server.ask("task", {"task": "keypoints", "points": ["head", "tail"]}, "PUT")
        for number in range(8):
            add = {"objects": [animal(frame(number)[1])], "regions": [WHOLE]}
            server.ask(f"images/{key_of(f'{number}.png')}/changes", {"add": add})
    quick = tiny.flags(tiny.QUICK | {"steps": 120, "val_fraction": 0})
    assert main(["train", str(project), "--out", str(run), *quick]) == 0
    film, out = str(tmp_path / "film.avi"), tmp_path / "poses"
    assert main(["predict", str(run), film, "--out", str(out), "--track"]) == 0

    with (out / "deeplabcut/film.csv").open(encoding="utf-8-sig") as file:
        _, parts, coords, *rows = csv.reader(file)
    assert (parts[1::3], coords[:4]) == (["head", "tail"], ["coords", "x", "y", "likelihood"])
    found = np.array(rows, float)[:, 1:].reshape(4, 2, 3)[..., :2] + 0.5  # From pixel centres.
    assert abs(found - [frame(n)[1] for n in range(9, 13)]).mean() < 1.5

    # The model's proposals follow their points through a new name and a new order.
    with running(frames, project, model=run) as server:
        points = [{"id": 2, "name": "head"}, {"id": 1, "name": "snout"}]
        server.ask("keypoints", {"points": points}, "PUT")
        best = until(lambda: server.ask(f"images/{key_of('8.png')}/proposals"))["objects"][0]
    places = np.array([each["at"] for each in best["points"]])
    assert abs(places - frame(8)[1][[each["id"] - 1 for each in best["points"]]]).max() < 3
    assert best["box"] == pytest.approx([*places.min(0) - 8, *places.max(0) + 8], abs=0.02)


def test_an_imported_dataset_comes_back_as_it_was(tmp_path):
    labels = tiny.write_coco(tmp_path / "data", 3, keypoints=True) / "annotations.json"
    document = json.loads(labels.read_bytes())
    for category in document["categories"]:
        category |= {"keypoints": ["a", "b", "c"], "skeleton": [[3, 1]], "flip_idx": [2, 1, 0]}
    document["annotations"][0]["keypoints"][2:6] = [1, 0, 0, 0]
    labels.write_text(json.dumps(document), encoding="utf-8")
    with running(tmp_path / "data", tmp_path / "project") as server:
        assert not server.ask("status")["boxes_from_points"]
    before, after = (maskwright.read_dataset(tmp_path / name) for name in ("data", "project"))
    assert (after.task, after.skeleton) == ("masks_and_keypoints", before.skeleton)
    assert np.array_equal(after.keypoints, before.keypoints)


def test_points_that_make_no_sense_are_refused(tmp_path):
    (tmp_path / "frames").mkdir()
    pixels, places = frame(0)
    Image.fromarray(pixels).save(tmp_path / "frames/0.png")
    with running(tmp_path / "frames", tmp_path / "project") as server:
        server.ask("task", {"task": "keypoints", "points": ["head", "tail"]}, "PUT")
        past_edge = animal(places) | {"points": [{"id": 1, "at": [70, 5]}]}
        for item in (animal(places, ids=(1, 9)), animal(places, ids=(1, 1)), past_edge):
            change = {"add": {"objects": [item]}}
            assert server.request(f"api/images/{key_of('0.png')}/changes", change).status == 422
        for body, cause in [
            ({"points": []}, b"at least one"),
            ({"points": [{"name": "a"}, {"name": " a"}]}, b"two keypoints are named a"),
            ({"points": [{"name": "a"}], "edges": [[0, 1]]}, b"an edge joins"),
            ({"points": [{"name": "a", "id": 7}]}, b"has removed a"),
        ]:
            assert cause in server.request("api/keypoints", body, "PUT").content
        server.ask("keypoints", {"points": [{"id": 1, "name": "head"}, {"name": "fin"}]}, "PUT")
        assert [each["id"] for each in server.ask("status")["skeleton"]["points"]] == [1, 3]
