"""The random walk. MASKWRIGHT_WALK gives other steps for each project and a seed, as in 2000,7."""

import os

import pytest
from labelling.walk.walking import Walk

STEPS, SEED = map(int, os.environ.get("MASKWRIGHT_WALK", "45,0").split(","))
TASKS = ("masks", "boxes", "label_maps", "keypoints")
PROJECTS = [(task, start) for task in TASKS for start in ("new", "imported")]


@pytest.fixture
def screen():
    """Wide, so that the controls cover nothing, and coarse, so that it is drawn quickly."""
    return {"viewport": {"width": 1366, "height": 600}, "device_scale_factor": 0.5}


@pytest.mark.filterwarnings("ignore:__array__ implementation")  # pycocotools'
@pytest.mark.parametrize(("task", "start"), PROJECTS)
def test_a_random_walk_saves_what_was_meant(task, start, tmp_path, visit, stand_ins):
    seed = [SEED, PROJECTS.index((task, start))]
    steps = STEPS // 2 if task == "keypoints" else STEPS  # Its gestures take several clicks each.
    with Walk(tmp_path, task, start == "imported", seed, visit, stand_ins) as walk:
        walk.take(steps)
    assert len(walk.done) >= steps
