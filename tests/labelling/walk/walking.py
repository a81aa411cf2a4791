"""A seeded random walk over the page, in two tabs, beside the plain model."""

import json
import shutil
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
from labelling.driving import SHOWN, running, until
from labelling.stand_ins import SIDE, pixels_in, write_blank_images
from labelling.walk import gestures, pose_gestures  # noqa: F401 (it adds its own to the list)
from labelling.walk.meaning import NAMES, PROPOSALS, Mark, Sheet, write_dataset
from PIL import Image
from pycocotools import mask as rle
from scipy import ndimage

from maskwright.datasets.formats.project.stored import BoxMask, key_of, read_settings
from maskwright.labelling.jobs.exporting.labels import export_labels
from maskwright.labelling.jobs.snapshot import Snapshot

WATCH = (Path(__file__).parent / "watch.js").read_text(encoding="utf-8")
PATIENCE_SECONDS = 60


@dataclass
class Tab:
    hands: object
    image: str = NAMES[0]
    number: int = 1
    selected: list = field(default_factory=list)
    past: list = field(default_factory=list)
    future: list = field(default_factory=list)


def looks(marks):
    return Counter(mark.look for mark in marks)


def mark_of(item):
    """From the page's record of it."""
    pixels = pixels_in(*map(round, item["box"]))
    if mask := item.get("mask"):
        bitmap, pixels = BoxMask(tuple(mask["box"]), mask["runs"]).bitmap(), pixels_in(0, 0, 0, 0)
        pixels[bitmap.region] = bitmap.pixels
        assert list(item["box"]) == list(bitmap.box)
    points = {
        p["id"]: (*map(round, p["at"]), p.get("hidden", False)) for p in item.get("points", ())
    }
    return Mark("", pixels, item.get("class"), points=points)


def assert_same(found, meant, what):
    found, meant = looks(found), looks(meant)
    extra, missing = ([look[:3] for look in a - b] for a, b in [(found, meant), (meant, found)])
    assert not extra and not missing, f"{what}: not meant {extra}, missing {missing}"


class Walk(ExitStack):
    def __init__(self, folder, task, is_imported, seed, visit, stand_ins):
        super().__init__()
        self.task, self.rng, self.done = task, np.random.default_rng(seed), []
        self.data, self.project = folder / "data", folder / "project"
        if is_imported:
            self.sheets = write_dataset(self.data, task, self.rng)
        else:
            write_blank_images(self.data / "images", len(NAMES))
            self.sheets = {name: Sheet(has_points=task == "keypoints") for name in NAMES}
        stand_ins.prepare(self.data, self.project, task, None if is_imported else "a,b", PROPOSALS)
        self._serving, self._exported = self.enter_context(ExitStack()), None
        self.server = self._serving.enter_context(running(self.data, self.project))
        self.tabs = [Tab(visit(self.server)) for _ in range(2)]
        for tab in self.tabs:
            self.tab, tab.hands.view = tab, cache(tab.hands.view)  # The walk never zooms.
            self._watch()

    hands = property(lambda self: self.tab.hands)
    sheet = property(lambda self: self.sheets[self.tab.image])
    selected = property(
        lambda self: [self.sheet.marks[m.id] for m in self.tab.selected if m.id in self.sheet.marks]
    )

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def clicks(self):
        return self.pick([1, 1, 2])

    def change(self, gone, made):
        self.sheet.swap(gone, made)
        self.tab.past.append((self.tab.image, gone, made))
        self.tab.future = []

    def arrive(self, image):
        if image != self.tab.image:
            self.tab.image, self.tab.selected = image, []
        self.hands.page.evaluate("(key) => arrival(key)", key_of(f"images/{image}"))

    def take(self, steps):
        events = [self.gesture, self.hurry, self.switch, self.race, self.reload, self.restart]
        chosen = self.rng.choice(events, steps, p=[0.885, 0.05, 0.04, 0.015, 0.007, 0.003])
        chosen[self.rng.choice(steps, len(events), replace=False)] = events  # even in a short walk
        for step, event in enumerate(chosen):
            event()
            try:
                self.check()
            except AssertionError as error:
                raise AssertionError(f"Step {step}, after {self.done[-6:]}. {error}") from None

    def gesture(self):
        usable = [each for each in gestures.GESTURES if self.task in each[2]]
        weights = np.array([weight for _, weight, _ in usable])
        while True:
            function = usable[self.rng.choice(len(usable), p=weights / weights.sum())][0]
            with suppress(gestures.NotNowError):
                function(self)
                return self.done.append(function.__name__)

    def hurry(self):
        """Several gestures while replies are slow, and perhaps a reload before all is saved."""
        self.done.append("slow replies")
        self.hands.page.evaluate("network.lag = 120")
        self.gesture()
        self.gesture()
        self.hands.page.evaluate("network.lag = 0")
        if self.rng.random() < 0.15:
            self.reload()

    def switch(self):
        self.done.append("other tab")
        self.tab = self.tabs[self.tab is self.tabs[0]]

    def race(self):
        """Both tabs change the same thing, the second before it has heard of the first."""
        image = self.tab.image
        self.switch()
        self.hands.page.get_by_role("button", name=image).click()
        self.arrive(image)
        self.check()
        pending, (mark, at) = self.sheet.pending, gestures.point_on(self, self.sheet.objects)
        self.hands.hold("status")
        for turn in range(2):
            self.switch()
            self.done.append("race")
            if pending:
                self.hands.press("y")
                self.change(
                    [], [*pending, *(gestures.decision("accepted", m.proposal) for m in pending)]
                )
                self.tab.selected = []
            elif mark and (not turn or self._shows(mark)):
                self.hands.press("v")
                self.hands.click(at)
                gestures.give_class(self, mark, 3 - mark.number)
            self.hands.saved()
        self.hands.release()

    def reload(self):
        self.done.append("reload")
        self.hands.reload()
        self._watch()

    def restart(self):
        """With a change that only the browser has."""
        self.done.append("restart")
        self._serving.close()
        with suppress(gestures.NotNowError):
            gestures.delete(self)
        port = self.server.parts.port
        self.server = self._serving.enter_context(running(self.data, self.project, port=port))
        for tab in self.tabs:
            self.tab = tab
            self.hands.page.goto(f"{self.server.address}#{key_of(f'images/{self.tab.image}')}")
            self.hands.page.wait_for_selector(SHOWN)
            self._watch()

    def _watch(self):
        self.tab.past, self.tab.future, self.tab.selected, self.tab.number = [], [], [], 1
        self.hands.page.evaluate(WATCH, gestures.BRUSH_RADIUS)
        self.arrive(self.tab.image)

    def _sight(self):
        return json.loads(self.hands.page.evaluate("(side) => sight(side)", SIDE))

    def _shows(self, mark):
        return mark.look in looks(map(mark_of, self.hands.objects_shown()))

    def check(self):
        """What is drawn, what is stored and what an export holds are all what was meant."""
        faults = []

        def agrees():
            try:
                self._check_page()
                self._check_files()
            except AssertionError as error:
                faults.append(error)
                return False
            return True

        try:
            until(agrees, PATIENCE_SECONDS)
        except AssertionError:
            raise faults[-1] from None
        state = [list(sheet.marks) for sheet in self.sheets.values()]
        if state != self._exported:
            self._check_export()
        self._exported = state

    def _check_page(self):
        seen, sheet = self._sight(), self.sheet
        assert seen["key"] == key_of(f"images/{self.tab.image}")
        meant = sheet.objects, sheet.of("region"), sheet.pending, self.selected
        for name, marks in zip(("objects", "regions", "pending", "selected"), meant, strict=True):
            assert_same(map(mark_of, seen[name]), marks, f"The page's {name}")
        lit = np.array([*map(int, seen["lit"])], bool).reshape(SIDE, SIDE)
        covered = np.any([pixels_in(0, 0, 0, 0), *(mark.pixels for mark in sheet.objects)], 0)
        if sheet.has_points:  # Its box is only a faint line, and a hidden point is a ring.
            points = [at for mark in sheet.objects for at in mark.points.values()]
            assert all(lit[y, x] or is_hidden for x, y, is_hidden in points), "A point is not drawn"
        else:
            assert lit[covered].all(), "An object is not drawn"
        # Handles, the dots of clicks and the tags of regions are lit too.
        if seen["isBare"] and all(mark.pixels.all() for mark in sheet.of("region")):
            # An outline has a width, and so has the frame of a finished image.
            outlined = np.any([covered, *(mark.pixels for mark in sheet.pending)], 0)
            near = ndimage.binary_dilation(outlined, np.ones((3, 3)), border_value=1)
            assert not lit[~near].any(), "Something is drawn where no object is"

    def _check_files(self):
        for name, sheet in self.sheets.items():
            path = self.project / "labels" / f"{key_of(f'images/{name}')}.json"
            labels = json.loads(path.read_bytes()) if path.exists() else {}
            for kind in ("objects", "regions", "rejected", "accepted"):
                meant = sheet.of(kind.removesuffix("s"))
                assert_same(map(mark_of, labels.get(kind, [])), meant, f"{name}'s stored {kind}")

    def _check_export(self):
        sheets = {name: sheet for name, sheet in self.sheets.items() if sheet.finished.any()}
        if not any(mark.pixels[s.finished].any() for s in sheets.values() for mark in s.objects):
            return  # There is nothing to export yet.
        format = "label-maps" if self.task == "label_maps" else "coco"
        export_labels(Snapshot(self.project, read_settings(self.project)), format)
        out = self.project / "exports" / f"{format}-1"
        if self.task == "label_maps":
            files = {file.name: file for file in out.glob("labels/*/*")}
            assert files.keys() == sheets.keys()
            for name, sheet in sheets.items():
                assert np.array_equal(Image.open(files[name]), sheet.label_map()), (
                    f"{name}'s export"
                )
        else:
            document = json.loads((out / "train.json").read_bytes())
            names = {each["id"]: each["file_name"].split("/")[-1] for each in document["images"]}
            assert {*names.values()} == sheets.keys()
            assert [each["id"] for each in document["categories"]] == [1, 2]
            for number, name in names.items():
                own = [each for each in document["annotations"] if each["image_id"] == number]
                marks = [_exported(each) for each in own if not each["iscrowd"]]
                assert_same(marks, sheets[name].objects, f"{name}'s export")
                ignored = [_exported(each).pixels for each in own if each["iscrowd"]]
                assert (np.any([pixels_in(0, 0, 0, 0), *ignored], 0) != sheets[name].finished).all()
        shutil.rmtree(out.parent)


def _exported(annotation):
    x, y, width, height = annotation["bbox"]
    pixels = pixels_in(*map(round, (x, y, x + width, y + height)))
    if runs := annotation.get("segmentation"):
        coded = runs if isinstance(runs["counts"], str) else rle.frPyObjects(runs, SIDE, SIDE)
        pixels = rle.decode(coded).astype(bool)
    values = enumerate(np.reshape(annotation.get("keypoints", ()), (-1, 3)).round().tolist(), 1)
    points = {id: (x, y, visibility == 1) for id, (x, y, visibility) in values if visibility}
    return Mark("", pixels, annotation["category_id"], points=points)
