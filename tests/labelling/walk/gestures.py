"""What a person does. Each gesture works the page, and says what it means to the plain model.

One that can't be made just now raises NotNowError before it has touched anything.
"""

from contextlib import suppress
from itertools import pairwise

import numpy as np
from labelling.stand_ins import SIDE, around, pixels_in
from labelling.walk.meaning import NAMES, STRIP, WHOLE, Mark, decision
from scipy import ndimage

BRUSH_RADIUS = 1.85
"""No pixel's centre is near the edge of a stroke along the grid, so its pixels are certain."""
MASKS = ("masks", "label_maps")
SHAPES = (*MASKS, "boxes")
GESTURES = []


class NotNowError(Exception):
    """There is nothing to make this gesture on."""


def gesture(weight=1.0, tasks=(*SHAPES, "keypoints")):
    def listed(function):
        GESTURES.append((function, weight, tasks))
        return function

    return listed


def any_box(walk):
    x, y = walk.rng.integers(1, SIDE - 8), walk.rng.integers(15, SIDE - 8)
    return x, y, min(x + walk.rng.integers(4, 20), SIDE), min(y + walk.rng.integers(4, 20), SIDE)


def point_on(walk, marks, among=None):
    """One of the marks, and a point at which it is the only smallest of all."""
    if marks:
        mark = walk.pick(marks)
        slack = 1.1 if mark.points else 1  # The box round some points is not in whole pixels.
        others = [
            m.pixels
            for m in among or walk.sheet.objects
            if m.id != mark.id and m.pixels.sum() <= slack * mark.pixels.sum()
        ]
        if len(free := np.argwhere(mark.pixels & ~np.any([pixels_in(0, 0, 0, 0), *others], 0))):
            y, x = walk.pick(free) + 0.5
            return mark, (x, y)
    return None, None


def pointing_key(walk):
    """The key of a tool under which a click selects, or decides on a proposal."""
    return "v" if walk.sheet.has_points else walk.pick(["v", "s"])


def select(walk):
    mark, at = point_on(walk, walk.sheet.objects)
    if not mark:
        raise NotNowError
    walk.hands.press(pointing_key(walk))
    walk.hands.click(at, times=walk.clicks())
    walk.tab.selected = [mark]
    return mark


def is_near_selection(walk, x, y):
    """There a drag would take hold of it."""
    boxes = (mark.box for mark in walk.selected)
    return any(x0 - 4 < x < x1 + 4 and y0 - 4 < y < y1 + 4 for x0, y0, x1, y1 in boxes)


def stroke_of(start, end):
    ys, xs = np.mgrid[:SIDE, :SIDE] + 0.5
    (x0, x1), (y0, y1) = np.sort([start, end], 0).T
    return np.hypot(xs - xs.clip(x0, x1), ys - ys.clip(y0, y1)) < BRUSH_RADIUS


def place(walk, old, made):
    """In a label map, new areas take their pixels from the others."""
    taken = np.any([mark.pixels for mark in made], 0)
    others = [mark for mark in walk.sheet.objects if mark not in old and walk.task == "label_maps"]
    covered = [mark for mark in others if (mark.pixels & taken).any()]
    left = [mark.but(pixels=mark.pixels & ~taken) for mark in covered]
    walk.change([*old, *covered], [*(mark for mark in left if mark.pixels.any()), *made])


@gesture(4, ["boxes"])
def draw_box(walk):
    x0, y0, x1, y1 = any_box(walk)
    if walk.sheet.objects and walk.rng.random() < 0.4:  # from the last one's corner
        x0, y0 = walk.sheet.objects[-1].box[2:]
        x1, y1 = x0 + 6, y0 + 7
    if max(x1, y1) > SIDE or y0 < 15 or is_near_selection(walk, x0, y0):
        raise NotNowError
    walk.hands.press("b")
    walk.hands.drag((x0, y0), (x1, y1))
    walk.change([], [Mark("object", pixels_in(x0, y0, x1, y1), walk.tab.number)])
    walk.tab.selected = []


@gesture(4, MASKS)
def draw_polygon(walk):
    x0, y0, x1, y1 = box = any_box(walk)
    pixels, corners = pixels_in(*box), [(x0, y0), (x1, y0), (x1, y1), (x0, y1)]
    for mark in walk.sheet.objects if walk.task == "label_maps" else ():
        if mark.number != walk.tab.number and pixels_in(*box)[mark.pixels].mean() >= 0.9:
            pixels &= ~mark.pixels
    if not pixels.any():
        raise NotNowError
    walk.hands.press("p")
    if (way := walk.pick(["drag", "Enter", "v", "double click", "undo"])) == "drag":
        walk.hands.drag(*corners)
    elif way == "double click":
        walk.hands.click(*corners[:3])
        walk.hands.click(corners[3], times=2)
    elif way == "undo":
        walk.hands.click(*corners, ((x0 + x1) / 2, (y0 + y1) / 2))
        walk.hands.press(walk.pick(["Control+z", "Delete", "Backspace"]), "Enter")
    else:
        walk.hands.click(*corners)
        walk.hands.press(way)
    place(walk, [], [Mark("object", pixels, walk.tab.number)])
    walk.tab.selected = []


@gesture(3, SHAPES)
def click_for_sam(walk):
    at = walk.rng.integers(5, SIDE - 5) + 0.5, walk.rng.integers(19, SIDE - 5) + 0.5
    if any((mark.pixels & around(at)).any() for mark in walk.sheet.objects):
        raise NotNowError
    walk.hands.press("s")
    walk.tab.selected = []
    if walk.rng.random() < 0.3:
        walk.hands.hold("/outline")
        walk.hands.click(at)
        walk.hands.press(walk.pick(["Control+z", "Delete", "Escape"]))
        walk.hands.release()
    else:
        walk.hands.click(at, times=walk.clicks())
        walk.hands.page.wait_for_selector("#saving:not(:has-text('Outlining'))")
        walk.change([], [Mark("object", around(at), walk.tab.number)])


@gesture(2, MASKS)
def brush(walk):
    """Down from an object of the class in hand, from a proposal, or from bare ground."""
    things = [*walk.sheet.objects, *walk.sheet.pending]
    alike = [mark for mark in things if mark.number == walk.tab.number]
    onto, at = (
        point_on(walk, alike, things) if walk.rng.random() < 0.6 else (None, any_box(walk)[:2])
    )
    if not at:
        raise NotNowError
    x, y = map(int, at)
    # The stroke begins on a corner of four pixels, of which any may count as its start.
    near = [
        mark for mark in things if mark.pixels[max(y - 1, 0) : y + 1, max(x - 1, 0) : x + 1].any()
    ]
    stroke = stroke_of((x, y), end := (x, min(y + 9, SIDE)))
    pixels = stroke | onto.pixels if onto else stroke
    is_plain = (ndimage.binary_fill_holes(pixels) == pixels).all()
    if onto:
        is_plain &= near == [onto] and onto.pixels[y - 1 : y + 1, x - 1 : x + 1].sum() == 4
    else:
        is_plain &= y > 16 and not any((stroke & mark.pixels).any() for mark in things)
    if not is_plain:
        raise NotNowError
    walk.hands.press("b")
    walk.hands.drag((x, y), end)
    made = onto.but(pixels=pixels) if onto else Mark("object", pixels, walk.tab.number)
    was_selected = onto in walk.selected
    if onto in walk.sheet.objects or not onto:
        place(walk, [onto] if onto else [], [made])
    else:
        place(walk, [], [made, decision("accepted", onto.proposal)])
    walk.tab.selected = [made] * was_selected


@gesture(3, MASKS)
def erase(walk):
    things = [*walk.sheet.objects, *walk.sheet.pending]
    if not things:
        raise NotNowError
    x0, y0, x1, y1 = walk.pick(things).box
    rows = range(y0 + 1, y0 + 1 + walk.pick([1, (y1 - y0) * 2 // 3 + 1, y1 - y0 + 1]), 2)
    path = [(x, y) for n, y in enumerate(rows) for x in (x0, x1)[:: 1 - n % 2 * 2]]
    stroke = np.any([stroke_of(a, b) for a, b in pairwise(path)], 0)
    touched = [mark for mark in walk.selected if (mark.pixels & stroke).any()]
    were_selected = bool(touched)
    touched = touched or [mark for mark in things if (mark.pixels & stroke).any()]
    left = [mark.but(pixels=mark.pixels & ~stroke) for mark in touched]
    left = [mark for mark in left if mark.pixels.any()]
    walk.hands.press("e")
    walk.hands.drag(*path)
    replace(walk, touched, left)
    walk.tab.selected = left * were_selected


def replace(walk, old, made):
    """A proposal that is used is accepted. One of which nothing is left is rejected."""
    objects = [mark for mark in old if mark in walk.sheet.objects]
    living = {mark.proposal for mark in (*walk.sheet.objects, *made) if mark not in objects}
    proposals = [mark.proposal for mark in old if mark not in objects]
    decisions = [decision("accepted" if at in living else "rejected", at) for at in proposals]
    ended = set() if made else {mark.proposal for mark in objects} - living
    regretted = [mark for mark in walk.sheet.of("accepted") if mark.proposal in ended]
    decisions += [decision("rejected", mark.proposal) for mark in regretted]
    walk.change([*objects, *regretted], [*made, *decisions])


@gesture(1, MASKS)
def cut(walk):
    """Through one plain rectangle."""
    whole = [m for m in walk.sheet.objects if (m.pixels == pixels_in(*m.box)).all()]
    wide = [
        mark for mark in whole if mark.box[2] - mark.box[0] >= 6 and mark.box[3] - mark.box[1] > 2
    ]
    mark, at = point_on(walk, wide)
    if not mark:
        raise NotNowError
    x0, y0, x1, y1 = mark.box
    walk.hands.press("v")
    walk.hands.click(at)
    walk.hands.press("x")
    walk.hands.drag((x := (x0 + x1) // 2, y0 - 1), (x, y1 + 1))
    halves = pixels_in(x0, y0, x, y1), pixels_in(x, y0, x1, y1)
    walk.change([mark], [mark.but(pixels=half) for half in halves])
    walk.tab.selected = []


@gesture(2)
def only_select(walk):
    select(walk)


@gesture(3, SHAPES)
def move(walk):
    """By dragging its middle, or by a key."""
    large = [m for m in walk.sheet.objects if not (m.pixels & STRIP).any()]
    mark, at = point_on(walk, large)
    if not mark:
        raise NotNowError
    (x0, y0, x1, y1), depth = mark.box, ndimage.distance_transform_edt(np.pad(mark.pixels, 1))
    y, x = np.subtract(np.unravel_index(depth.argmax(), depth.shape), 0.5)
    is_dragged = depth.max() >= 3 and walk.rng.random() < 0.7
    across, down = walk.rng.choice([-7, -3, 2, 6], 2) if is_dragged else (1, 0)
    shift = np.clip(across, -x0, SIDE - x1), np.clip(down, -y0, SIDE - y1)
    if y0 + shift[1] < 15 or not any(shift):
        raise NotNowError
    walk.hands.press("v")
    walk.hands.click(at)
    if is_dragged:
        walk.hands.press(walk.pick(["v", "s"]))
        walk.hands.drag((x, y), (x + across, y + down))
    else:
        walk.hands.press("Shift+ArrowRight")
    place(walk, [mark], moved := [mark.but(pixels=np.roll(mark.pixels, shift, (1, 0)))])
    walk.tab.selected = moved


@gesture(2, ["boxes"])
def resize(walk):
    mark, at = point_on(
        walk, [m for m in walk.sheet.objects if 15 <= m.box[1] < m.box[3] < SIDE - 3]
    )
    if not mark:
        raise NotNowError
    x0, y0, x1, y1 = mark.box
    walk.hands.press(walk.pick(["v", "s", "b"]))
    walk.hands.click(at)
    walk.hands.drag((x1, y1), (x1 + 2, y1 + 3))
    walk.change([mark], made := [mark.but(pixels=pixels_in(x0, y0, x1 + 2, y1 + 3))])
    walk.tab.selected = made


@gesture(3)
def delete(walk):
    mark = select(walk)
    walk.hands.press(walk.pick(["Delete", "Backspace"]))
    replace(walk, [mark], [])


@gesture(1)
def merge(walk):
    free = [mark for mark in walk.sheet.objects if not (mark.pixels & STRIP).any()]
    (first, here), (second, there) = point_on(walk, free), point_on(walk, free)
    if not (first and second) or first.pixels.sum() == second.pixels.sum():
        raise NotNowError
    largest, pixels = max(first, second, key=lambda m: m.pixels.sum()), first.pixels | second.pixels
    whole = largest.but(pixels=pixels)
    if walk.task == "boxes":
        whole = largest.but(pixels=pixels_in(*whole.box))
    elif walk.task == "keypoints":
        if 0.9 < first.pixels.sum() / second.pixels.sum() < 1.1:
            raise NotNowError
        whole = largest.with_points(first.points | second.points | largest.points)
    walk.hands.press("v")
    walk.hands.click(here)
    walk.hands.click(there, shift=True)
    walk.hands.press("m")
    walk.change([first, second], [whole])
    walk.tab.selected = [whole]


@gesture(3)
def choose_class(walk):
    """Whatever is selected stays as it is."""
    walk.tab.number = number = walk.pick([1, 2])
    entry = walk.hands.page.locator(f'#classes [data-id="{number}"] .name')
    if (way := walk.pick(["key", "key", "click", "rename"])) == "key":
        walk.hands.press(str(number))
    elif way == "click":
        entry.click()
    else:
        entry.dblclick()
        walk.hands.page.get_by_label("Class name").press("Escape")


@gesture(2)
def reclassify(walk):
    mark = select(walk)
    give_class(walk, mark, 3 - mark.number)


def give_class(walk, mark, number):
    walk.tab.number = number
    walk.hands.press(str(number), "k")
    walk.change([mark], made := [mark.but(number=number)])
    walk.tab.selected = made


@gesture(4)
def decide(walk):
    if not (pending := walk.sheet.pending):
        raise NotNowError
    way, chosen = walk.pick(["left", "left", "right", "y", "Reject all"]), walk.pick(pending)
    if way == "y":
        walk.hands.press("y")
    elif way == "Reject all":
        walk.hands.double_click(way)
    else:
        walk.hands.press(pointing_key(walk))
        walk.hands.click((chosen.box[0] + 5, 4), button=way, times=walk.clicks())
    chosen = [chosen] if way in ("left", "right") else pending
    replace(walk, chosen, chosen if way in ("left", "y") else [])
    if way in ("left", "y"):
        walk.tab.selected = []


@gesture(2)
def take_back(walk):
    if not (rejected := walk.sheet.of("rejected")):
        raise NotNowError
    mark = walk.pick(rejected)
    walk.hands.press("v", "j")
    walk.hands.click((mark.box[0] + 5, 4), times=walk.clicks())
    walk.hands.press("j")
    walk.change([mark], [])


@gesture(2)
def finish(walk):
    sheet, box = walk.sheet, WHOLE
    if wholes := [mark for mark in sheet.of("region") if mark.pixels.all()]:
        walk.hands.double_click("Reopen")
        walk.change(wholes, [])
        return
    if walk.rng.random() < 0.3:
        box = 0, 0, walk.pick([15, 31, 47]), walk.rng.integers(20, 60)
        walk.hands.press("r")
        walk.hands.drag(box[2:], (-2, -2))
    elif walk.rng.random() < 0.5:
        walk.hands.press("Enter")
    else:
        walk.hands.double_click("Accept and finish" if sheet.pending else "Finish image")
    inside = [mark for mark in sheet.pending if mark.box[0] < box[2]]
    replace(walk, inside, [*inside, Mark("region", pixels_in(*box))])
    walk.tab.selected = []


@gesture(3)
def leaf(walk):
    at = NAMES.index(walk.tab.image)
    way = walk.pick([way for way in (-1, 1) if 0 <= at + way < len(NAMES)])
    walk.hands.press("d" if way > 0 else "a")
    walk.arrive(NAMES[at + way])


@gesture(4)
def undo(walk):
    travel(walk, walk.tab.past, walk.tab.future, "Control+z")


@gesture(2)
def redo(walk):
    travel(walk, walk.tab.future, walk.tab.past, "Control+Shift+z")


def travel(walk, source, target, keys):
    if not source:
        raise NotNowError
    image, gone, made = source.pop()
    walk.hands.press(keys)
    target.append((image, made, gone))
    if image:  # A keypoint that was skipped is a step that changes no image.
        walk.sheets[image].swap(made, gone)
        walk.arrive(image)


@gesture(0.5, MASKS)
def hide_labels(walk):
    """The next object that is drawn shows them again."""
    walk.hands.press("h")
    with suppress(NotNowError):
        draw_polygon(walk)
        return
    walk.hands.press("h")
