"""A person at the labelling app, played from the true masks.

Every click, drag and key is an action. The person takes the suggested image, and labels only a
rectangle of it if it is too much work. A proposal that fits is accepted, a false one is rejected,
and any other object gets a box, drawn a little off.
"""

import time
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from pycocotools import mask as rle
from scipy import ndimage
from served import App
from skimage import draw, measure

GOOD_IOU, POOR_IOU = 0.75, 0.6
"""A proposal is accepted from the first. Below the second, SAM's outline gets one more click."""
POLYGON_IOU = 0.9
BOX_ERROR = 0.03
"""The spread of each edge, as a share of the box's side."""
WORK_AN_IMAGE = 10
SCREEN_PX, LEAST_OBJECT_PX = 700, 14
Code = dict[str, Any]


@dataclass
class Target:
    """A true object, a proposal, or both; and the actions that it will take."""

    box: np.ndarray
    truth: Code | None
    proposal: Code | None = None
    work: int = 1


def code_of(pixels: np.ndarray) -> Code:
    return rle.encode(np.asfortranarray(pixels, np.uint8))


def pixels_of(mask: Code, size: list[int]) -> np.ndarray:
    (x0, y0, x1, y1), runs = mask["box"], mask["runs"]
    pixels = np.zeros(size[::-1], bool)
    pixels[y0:y1, x0:x1] = np.repeat(np.arange(len(runs)) % 2, runs).reshape(y1 - y0, x1 - x0)
    return pixels


def mask_of(pixels: np.ndarray) -> Code:
    rows, columns = ndimage.find_objects(pixels.astype(np.uint8))[0]
    flat = pixels[rows, columns].ravel()
    runs = np.diff(np.flatnonzero(np.diff(flat, prepend=False)), prepend=0, append=len(flat))
    return {"box": [columns.start, rows.start, columns.stop, rows.stop], "runs": runs.tolist()}


def polygon_of(truth: Code) -> tuple[int, np.ndarray]:
    """The fewest corners that follow the object well, and the pixels within them."""
    whole = rle.decode(truth) > 0
    region = ndimage.find_objects(whole.astype(np.uint8))[0]
    part = whole[region]
    outline = max(measure.find_contours(np.pad(part, 1), 0.5), key=len) - 1
    for tolerance in np.geomspace(max(part.shape) / 4, 0.25, 24):
        corners = measure.approximate_polygon(outline, tolerance)
        drawn = draw.polygon2mask(part.shape, corners)
        if (drawn & part).sum() >= POLYGON_IOU * (drawn | part).sum():
            break
    whole[region] = drawn if drawn.any() else part
    return max(len(corners) - 1, 3), whole


class Person:
    def __init__(self, app: App, truth: dict[str, list[Code]], seed: int, polygons: bool) -> None:
        """`truth` has each file name's masks. With `polygons`, only that tool is used."""
        self.app, self.polygons, self.rng = app, polygons, np.random.default_rng(seed)
        self.truth = {each["key"]: truth[each["name"]] for each in app.ask("images")}
        self.key, self.ids = next(iter(self.truth)), count()
        self.actions = self.images = self.polygon_actions = 0
        self.ious: list[float] = []

    def label_until(self, actions: int) -> None:
        while self.key and (left := actions - self.actions) >= 8:
            self._label(min(left - 6, WORK_AN_IMAGE * (10 if self.polygons else 1)))
            self.key = self.app.at_rest(self.key)["suggestion"]
            self.actions += 1
            self.images += 1

    def _label(self, work: int) -> None:
        self.path = f"images/{self.key}"
        self.size = self.app.ask(self.path)["size"]
        targets, region = self._part(self._targets(), work)
        self.view = [0, 0, *self.size]
        sides = [(target.box[2:] - target.box[:2]).max() for target in targets]
        if np.median(sides) * SCREEN_PX / max(self.size) < LEAST_OBJECT_PX:
            self.actions += 1
            self.view = (region + np.array([-1, -1, 1, 1]) * 20).tolist()
        self.app.ask(f"{self.path}/focus", {"view": self.view})
        added: dict[str, list[Code]] = {"objects": [], "rejected": []}
        for target in targets:
            self.actions += target.work
            if not target.truth:
                added["rejected"].append(self._mark(box=target.box.tolist()))
            elif item := self._outline(target):
                added["objects"].append(item)
        # Enter; or R, a drag, and S again.
        self.actions += 1 if region.tolist() == [0, 0, *self.size] else 3
        added["regions"] = [self._mark(box=region.tolist())]
        self.app.ask(f"{self.path}/changes", {"add": added})

    def _targets(self) -> list[Target]:
        truths, offered = self.truth[self.key], []
        targets = [Target(np.cumsum(rle.toBbox(t).reshape(2, 2), 0).ravel(), t) for t in truths]
        if self.polygons:
            return [Target(t.box, t.truth, work=polygon_of(t.truth)[0] + 1) for t in targets]
        if model := self.app.ask("status")["model"]:
            while not (answer := self.app.ask(f"{self.path}/proposals")):
                time.sleep(0.2)
            offered = [item for item in answer["objects"] if item["score"] >= model["min_score"]]
        for item in offered:
            # A weak model may find an object and outline none of it.
            overlaps = self._ious(item["mask"], truths) if "mask" in item else np.zeros(len(truths))
            target = targets[overlaps.argmax()]
            if overlaps.max() <= 0.5 or target.proposal:
                targets.append(Target(np.array(item["box"]), None))
            elif overlaps.max() >= GOOD_IOU:
                target.proposal, target.work = item, 0
        return targets

    def _part(self, targets: list[Target], work: int) -> tuple[list[Target], np.ndarray]:
        """The square round a random object that holds so much work, if the image has much more."""
        if sum(target.work for target in targets) <= work + 2:
            return targets, np.array([0, 0, *self.size])
        centres = np.array([target.box.reshape(2, 2).mean(0) for target in targets])
        middle = centres[self.rng.integers(len(self.truth[self.key]))]
        distances = abs(centres - middle).max(1)
        order = np.argsort(distances)
        kept = max((np.cumsum([targets[at].work for at in order]) <= work).sum(), 1)
        reach = distances[order[kept - 1 : kept + 1]].mean() or max(self.size)
        region = np.r_[middle - reach, middle + reach].clip(0, self.size * 2).round().astype(int)
        return [targets[at] for at in order[:kept]], region

    def _outline(self, target: Target) -> Code | None:
        corners, drawn = polygon_of(target.truth)
        item = target.proposal and target.proposal | self._mark()
        if not item:
            mask, origin = (mask_of(drawn), "hand") if self.polygons else (self._sam(target), "sam")
            if not mask:
                return None
            item = self._mark(box=mask["box"], mask=mask, origin=origin) | {"class": 1}
        self.polygon_actions += corners + 1
        self.ious.append(self._ious(item["mask"], [target.truth])[0])
        return item

    def _sam(self, target: Target) -> Code | None:
        sides = np.tile(target.box[2:] - target.box[:2], 2)
        box = (target.box + self.rng.normal(0, BOX_ERROR, 4) * sides).round().clip(0, self.size * 2)
        mask = self._prompt(box=box.tolist())
        if mask and self._ious(mask, [target.truth])[0] < POOR_IOU:
            truth = rle.decode(target.truth) > 0
            depth = ndimage.distance_transform_edt(truth != pixels_of(mask, self.size))
            y, x = (int(at) for at in np.unravel_index(depth.argmax(), depth.shape))
            self.actions += 1
            click = {"points": [[x + 0.5, y + 0.5]], "labels": [int(truth[y, x])]}
            return self._prompt(box=box.tolist(), **click) or mask
        return mask

    def _prompt(self, **prompt: object) -> Code | None:
        request = prompt | {"view": self.view}
        while not (answer := self.app.ask(f"{self.path}/outline", request))["ready"]:
            pass  # The server waits for SAM a while before it answers.
        return answer["mask"]

    def _ious(self, mask: Code, truths: list[Code]) -> np.ndarray:
        return rle.iou([code_of(pixels_of(mask, self.size))], truths, [0] * len(truths))[0]

    def _mark(self, **fields: object) -> Code:
        return {"id": f"m{next(self.ids)}", **fields}
