"""A SAM and a model whose answers a test knows in advance, behind the real server."""

import json

import numpy as np
from PIL import Image

from maskwright.core.labels.masks import Bitmap
from maskwright.datasets.formats.project.stored import BoxMask, Keypoint, LabelledObject
from maskwright.labelling.jobs import adviser
from maskwright.labelling.jobs.outlining.outliner import Outliner
from maskwright.labelling.jobs.proposing import Proposals
from maskwright.labelling.project.classes import set_up
from maskwright.labelling.project.opening import opened

SIDE = 64
POINTS = ("nose", "ear", "tail")


def pixels_in(x0, y0, x1, y1):
    pixels = np.zeros((SIDE, SIDE), bool)
    pixels[max(y0, 0) : y1, max(x0, 0) : x1] = True
    return pixels


def around(point, reach=4):
    x, y = map(int, point)
    return pixels_in(x - reach, y - reach, x + reach, y + reach)


def points_in(box):
    """A proposal's keypoints, by id, as x, y and whether it is hidden. It has no tail."""
    return {1: (box[0] + 2, box[1] + 2, False), 2: (box[2] - 2, box[1] + 7, False)}


def write_blank_images(folder, count=3):
    """Black but for one dark pixel, so that all that is lit on the page is a label."""
    folder.mkdir(parents=True)
    for number in range(count):
        pixels = np.zeros((SIDE, SIDE, 3), np.uint8)
        pixels[0, number] = 1
        Image.fromarray(pixels).save(folder / f"{number}.png")
    return folder


class _SameProcess:
    def __init__(self, niceness):
        self.start = self.close = lambda: None

    def run(self, function, *arguments):
        return function(*arguments)


def propose_in_this_process(monkeypatch):
    """A process of its own would take seconds to import PyTorch again."""
    monkeypatch.setattr(adviser, "Worker", _SameProcess)


class StandIns:
    """SAM gives the box that it is asked for, and adds or removes a square at each click.

    Attributes:
        proposals: (box, class id, score) of each, the same on every image.
        facts: further fields of each `Proposals`.
    """

    def __init__(self, monkeypatch):
        self.proposals, self.suspects, self.facts = [], [], {}
        monkeypatch.setattr(Outliner, "outline", self._outline)
        propose_in_this_process(monkeypatch)
        monkeypatch.setattr(adviser, "propose", lambda *arguments: self.propose(*arguments))

    def prepare(self, images, project, task=None, classes=None, proposals=()):
        """Make the project and, for any proposals, a round."""
        with opened(images, project, classes) as made:
            if task:
                set_up(made, task, [], POINTS)
            ids = [each.id for each in made.settings.classes]
        if proposals:
            self.proposals = proposals
            (folder := project / "rounds" / "1").mkdir(parents=True)
            (folder / "model.safetensors").touch()
            record = {"number": 1, "kept": True, "class_ids": ids, "min_score": 0.5}
            (folder / "round.json").write_text(json.dumps(record), encoding="utf-8")

    def propose(self, project, trained, image, point, labels):
        objects = []
        for at, (box, number, score) in enumerate(self.proposals):
            mask = BoxMask.of(Bitmap(pixels_in(*box)).trimmed())
            shape = {} if project.settings.task == "boxes" else {"mask": mask}
            if project.settings.task == "keypoints":
                places = points_in(box).items()
                shape = {
                    "points": tuple(Keypoint(n, (x + 0.3, y + 0.3)) for n, (x, y, _) in places)
                }
            facts = {"round": trained.number, "score": score}
            objects.append(LabelledObject(f"p{at}", box, "model", number, **shape, **facts))
        return Proposals(
            objects, (0, 0, SIDE, SIDE), 0.5, self.suspects if labels else [], **self.facts
        )

    def _outline(self, key, prompt):
        pixels = pixels_in(*map(round, prompt.box or (0, 0, 0, 0)))
        for point, label in zip(prompt.points, prompt.labels, strict=True):
            pixels = pixels | around(point) if label else pixels & ~around(point)
        return Bitmap(pixels).trimmed()
