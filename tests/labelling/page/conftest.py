from contextlib import ExitStack

import pytest
from labelling.driving import painted, running, stored
from labelling.stand_ins import write_blank_images


class Bench:
    """A new project of blank images, open in one tab, with the stand-ins behind it."""

    def __init__(self, folder, visit, stand_ins, stack):
        self.images, self.project = write_blank_images(folder / "images"), folder / "project"
        self._visit, self._stand_ins, self._stack = visit, stand_ins, stack

    def open(self, task=None, proposals=(), classes="nucleus,cell"):
        self._stand_ins.prepare(self.images, self.project, task, classes, proposals)
        self.server = self._stack.enter_context(running(self.images, self.project))
        self.hands = self._visit(self.server, welcomed=not proposals)
        if proposals:
            self.hands.reads("#proposals", "proposal")
        return self.hands

    def labels(self, name="0.png"):
        self.hands.saved()
        return stored(self.project, name)

    def objects(self, name="0.png"):
        """Each one's class and box, in order."""
        return sorted((item.class_id, *item.box) for item in self.labels(name).objects)

    def masks(self):
        return [painted(item) for item in self.labels().objects]

    def is_finished(self, name="0.png"):
        self.hands.saved()
        summaries = self.server.ask("status")["summaries"]
        key = next(each["key"] for each in self.server.ask("images") if each["name"] == name)
        return summaries.get(key, {}).get("state") in ("partly", "finished")


@pytest.fixture
def bench(tmp_path, visit, stand_ins):
    with ExitStack() as stack:
        yield Bench(tmp_path, visit, stand_ins, stack)
