"""In the app, images that are finished as empty train a model that finds the first defects."""

from types import SimpleNamespace

import msgspec
import pytest
import tomli_w
from inspection import parts
from PIL import Image

from maskwright.core.errors import MaskwrightError
from maskwright.datasets.formats.project.stored import ImageLabels, key_of
from maskwright.labelling.jobs.proposing import propose
from maskwright.labelling.jobs.snapshot import Snapshot
from maskwright.labelling.jobs.training import require_something_to_learn, run_round
from maskwright.labelling.project.changes import Change
from maskwright.labelling.project.opening import opened
from maskwright.labelling.project.rounds import Rounds

OPTIONS = {"model": "anomaly", "backbone": "test_resnet", "backbone_weights": "none", "steps": 20}
IN_THIS_PROCESS = SimpleNamespace(run=lambda job, *arguments: job(*arguments))


def test_from_empty_images_to_proposals_and_on_with_those_as_labels(tmp_path):
    (images := tmp_path / "images").mkdir()
    names = [f"{letter}.png" for letter in "abcdefghij"]
    for seed, name in enumerate(names):
        Image.fromarray(parts.part(seed, "spot" if seed > 7 else None).image).save(images / name)

    def finish(name, *objects):
        add = {"objects": objects, "regions": [{"id": "whole", "box": [0, 0, 96, 80]}]}
        blank = ImageLabels(name, (96, 80), 0, [], [], [], None)
        project.change(blank.key, msgspec.convert({"add": add}, Change), lambda: blank)

    def proposed_after_a_round(name):
        require_something_to_learn(project)
        run_round(rounds, {*map(key_of, names)}, 1, False, IN_THIS_PROCESS)
        snapshot = Snapshot(project.folder, project.settings)
        return propose(snapshot, rounds.latest, (images / name, 0), None, None).objects[0]

    with opened(images, tmp_path / "project", ["stain"]) as project:
        (project.folder / "train.toml").write_text(tomli_w.dumps(OPTIONS), encoding="utf-8")
        rounds, [stain] = Rounds(project), project.settings.classes
        with pytest.raises(MaskwrightError, match="finish 3 or more as empty"):
            require_something_to_learn(project)
        for name in names[:8]:
            finish(name)
        first = proposed_after_a_round("i.png")
        x0, y0, x1, y1 = parts.part(8, "spot").instances.boxes[0]
        assert first.class_id == stain.id and first.score > rounds.latest.min_score
        assert first.box[0] < (x0 + x1) / 2 < first.box[2]
        assert first.box[1] < (y0 + y1) / 2 < first.box[3]

        finish("i.png", msgspec.to_builtins(first))
        assert proposed_after_a_round("j.png").score > rounds.latest.min_score
        assert [each.name for each in project.settings.classes] == ["stain", "anomaly"]
