"""What the person meant: a plain model of a project's labels, in whole arrays."""

import json
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np
from labelling.stand_ins import POINTS, SIDE, pixels_in, points_in, write_blank_images
from PIL import Image

from maskwright.core.labels.masks import Bitmap

NAMES = [f"{number}.png" for number in range(3)]
WHOLE = (0, 0, SIDE, SIDE)
PROPOSALS = [((2 + 16 * n, 2, 12 + 16 * n, 12), 1 + n % 2, 0.9) for n in range(4)]
"""In a strip along the top, where the walk draws nothing else."""
STRIP = pixels_in(0, 0, SIDE, 14)
_ids = count()


@dataclass(frozen=True, eq=False)
class Mark:
    """An object, a finished region, or a decision on a proposal. A box is its pixels.

    `points` has x, y and whether it is hidden, by each keypoint's id.
    """

    kind: str
    pixels: np.ndarray
    number: int | None = None
    proposal: int | None = None
    id: object = field(default_factory=lambda: next(_ids))
    points: dict = field(default_factory=dict)

    @property
    def box(self):
        return Bitmap(self.pixels).trimmed().box

    @property
    def look(self):
        """All that matters of it."""
        return (
            self.number,
            self.box,
            tuple(sorted(self.points.items())),
            np.packbits(self.pixels).tobytes(),
        )

    def but(self, **changes):
        return replace(self, **changes, id=next(_ids))

    def with_points(self, points):
        """The box follows them, at 8 pixels. A proposal's was not made from them, and stays."""
        xs, ys, _ = zip(*points.values(), strict=True)
        around = pixels_in(min(xs) - 8, min(ys) - 8, max(xs) + 8, max(ys) + 8)
        return self.but(points=points, pixels=around if self.proposal is None else self.pixels)

    def holds(self, x, y):
        return bool(self.pixels[int(y), int(x)])


def on_screen(point):
    """Where a keypoint is clicked: on its pixel, and so that it rounds down."""
    return point[0] + 0.3, point[1] + 0.3


def proposed(at, has_points=False):
    """The object that a proposal becomes, which is the same in every tab."""
    box, number, _ = PROPOSALS[at]
    return Mark(
        "object", pixels_in(*box), number, at, ("object", at), points_in(box) if has_points else {}
    )


def decision(kind, at):
    return Mark(kind, proposed(at).pixels, None, at, ("decision", at))


class Sheet:
    """One image's marks."""

    def __init__(self, marks=(), has_points=False):
        self.has_points = has_points
        self.marks = {mark.id: mark for mark in marks}

    def of(self, kind):
        return [mark for mark in self.marks.values() if mark.kind == kind]

    @property
    def objects(self):
        return self.of("object")

    @property
    def finished(self):
        return np.any([pixels_in(0, 0, 0, 0), *(mark.pixels for mark in self.of("region"))], 0)

    @property
    def pending(self):
        waiting = (
            proposed(at, self.has_points)
            for at in range(len(PROPOSALS))
            if ("decision", at) not in self.marks
        )
        return [each for each in waiting if not self.finished[7, each.box[0] + 5]]

    def swap(self, gone, made):
        """Nothing happens if another tab has changed any of it since."""
        left = {id: mark for id, mark in self.marks.items() if id not in {m.id for m in gone}}
        looks = [mark.look for mark in (*left.values(), *made) if mark.kind == "object"]
        is_new = all(mark.id not in left for mark in made) and len({*looks}) == len(looks)
        if is_new and all(mark.id in self.marks for mark in gone):
            self.marks = left | {mark.id: mark for mark in made}

    def label_map(self):
        values = np.zeros((SIDE, SIDE), np.uint8)
        for each in self.objects:
            values[each.pixels] = each.number
        return np.where(self.finished, values, 255)


def write_dataset(folder, task, rng):
    """Each image has other objects, in the same order of classes. Returns their sheets."""
    images = write_blank_images(folder / "images", len(NAMES))
    sheets, annotations = {}, []
    for at, name in enumerate(NAMES):
        corners = [(4 + 20 * n + rng.integers(6), rng.integers(18, 46)) for n in range(3)]
        shapes = [
            pixels_in(x, y, x + rng.integers(6, 12), y + rng.integers(6, 12)) for x, y in corners
        ]
        objects = [Mark("object", pixels, 1 + n % 2) for n, pixels in enumerate(shapes)]
        if has_points := task == "keypoints":
            poses = ({1: (x, y + 6, False), 3: (x + 5, y + 11, True)} for x, y in corners)
            objects = [mark.with_points(pose) for mark, pose in zip(objects, poses, strict=True)]
        sheets[name] = Sheet([*objects, Mark("region", pixels_in(*WHOLE))], has_points)
        for each in objects:
            x0, y0, x1, y1 = map(int, each.box)
            annotation = {"id": len(annotations), "image_id": at, "category_id": each.number}
            annotation["bbox"] = [x0, y0, x1 - x0, y1 - y0]
            if task == "masks":
                annotation["segmentation"] = Bitmap(each.pixels).run_lengths(SIDE, SIDE).to_coco()
            if has_points:
                own = (each.points.get(id) for id in (1, 2, 3))
                values = [(*on_screen(at), 2 - at[2]) if at else (0, 0, 0) for at in own]
                annotation |= {"bbox": [], "keypoints": np.ravel(values).tolist()}
            annotations.append(annotation)
    if task == "label_maps":
        (folder / "labels").mkdir()
        (folder / "classes.txt").write_text("background\na\nb\n", encoding="utf-8")
        for name, sheet in sheets.items():
            Image.fromarray(sheet.label_map()).save(folder / "labels" / name)
    else:
        document = {
            "images": [{"id": at, "file_name": name} for at, name in enumerate(NAMES)],
            "categories": [{"id": n + 1, "name": "ab"[n], "keypoints": POINTS} for n in range(2)],
            "annotations": annotations,
        }
        (images / "labels.json").write_text(json.dumps(document), encoding="utf-8")
    return sheets
