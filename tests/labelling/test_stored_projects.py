"""Projects that a release stored open whole. `tests/stored/make_project.py` pins them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from labelling.driving import running, until

import maskwright
from maskwright.datasets.formats.project.stored import FORMAT_VERSION, key_of

PINNED = sorted((Path(__file__).parents[1] / "stored").glob("project-*"))


@pytest.mark.parametrize("pinned", PINNED, ids=lambda path: path.name)
def test_a_stored_project_opens_whole(pinned, tmp_path, no_proposing_process):
    shutil.copytree(pinned, tmp_path, dirs_exist_ok=True)
    seen = json.loads((tmp_path / "seen.json").read_bytes())
    labels, project = seen.pop("labels"), tmp_path / "project"
    files = {file: file.read_bytes() for file in project.glob("labels/*")}
    settings = json.loads((project / "maskwright-project.json").read_bytes())
    with running(tmp_path / "images", project) as server:
        status = server.ask("status")
        assert {name: status[name] for name in seen} == seen
        assert [each["name"] for each in server.ask("images")] == list(labels)
        for name, stored in labels.items():
            assert server.ask(f"images/{key_of(name)}/labels") == stored
        proposals = until(lambda: server.ask(f"images/{key_of('day 2/6.png')}/proposals"))
        assert proposals["round"] == status["model"]["number"] == seen["rounds"][-1]["number"]
    assert {file: file.read_bytes() for file in project.glob("labels/*")} == files
    migrated = json.loads((project / "maskwright-project.json").read_bytes())
    del settings["image_folder"]  # It has moved.
    assert migrated | settings | {"format_version": FORMAT_VERSION} == migrated
    finished = [each for each in labels.values() if each["regions"]]
    dataset = maskwright.read_dataset(project)
    assert len(dataset) == len(finished)
    assert dataset.class_counts().sum() == sum(len(each["objects"]) for each in finished)
    points = [at for each in finished for item in each["objects"] for at in item.get("points", ())]
    assert np.count_nonzero(dataset.keypoints[..., 2]) == len(points)
