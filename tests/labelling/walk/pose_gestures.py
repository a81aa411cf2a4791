"""The gestures on keypoints, under the same rules as those in `gestures.py`."""

import math

from labelling.stand_ins import POINTS, SIDE
from labelling.walk.gestures import NotNowError, gesture, point_on, replace
from labelling.walk.meaning import STRIP, Mark, on_screen

POSES = ["keypoints"]
_TOP = 24
"""From here down, the box round a point stays clear of the proposals."""


def any_place(walk):
    return int(walk.rng.integers(2, SIDE - 2)), int(walk.rng.integers(_TOP, SIDE - 2))


def points_near(walk, place):
    things = [*walk.sheet.objects, *walk.sheet.pending]
    return sum(math.dist(at[:2], place) < 3 for mark in things for at in mark.points.values())


def lone_point(walk, marks):
    """One of the marks, and the id of a point of it that no other is near."""
    free = [(m, id) for m in marks for id, at in m.points.items() if points_near(walk, at[:2]) == 1]
    if not free:
        raise NotNowError
    return walk.pick(free)


def take_tool(walk):
    walk.hands.press("z", "Escape")
    walk.tab.selected = []


def give_points(walk, mark, points):
    """Both versions stay selected, so that an undo leaves the object in hand."""
    made = [mark.with_points(points)] if points or mark.proposal is not None else []
    walk.tab.selected = [mark, *made] if mark in walk.sheet.objects else made
    replace(walk, [mark], made)


@gesture(6, POSES)
def click_points(walk):
    """In order: some hidden, some skipped, some taken back, and perhaps not to the end."""
    places = [any_place(walk) for _ in POINTS]
    if any(points_near(walk, place) for place in places):
        raise NotNowError
    take_tool(walk)
    mark, ways = None, ["click", "click", "click", "hidden", "skip", "mistake", "stop"]
    for id, place in enumerate(places, 1):
        if (way := walk.pick(ways)) == "stop" and mark:
            walk.hands.press(walk.pick(["Escape", "v"]))
            return
        if way == "mistake":  # Whether a point or a skip, one undo takes it back.
            walk.hands.click(on_screen(place), button=walk.pick(["left", "right"]))
            walk.hands.press("Control+z")
        if way == "skip":
            walk.hands.click(on_screen(place), button="right")
            walk.tab.past.append((None, [], []))
            walk.tab.future = []
            continue
        walk.hands.click(on_screen(place), shift=way == "hidden", times=walk.clicks())
        points = (mark.points if mark else {}) | {id: (*place, way == "hidden")}
        made = (mark or Mark("object", STRIP, walk.tab.number)).with_points(points)
        walk.change([mark] if mark else [], [made])
        mark = made


@gesture(4, POSES)
def drag_point(walk):
    """A proposal is accepted as its point moves."""
    mark, id = lone_point(walk, [*walk.sheet.objects, *walk.sheet.pending])
    x, y, is_hidden = mark.points[id]
    to = any_place(walk) if mark.proposal is None else (x, 13 - y)
    if math.dist(to, (x, y)) < 2:
        raise NotNowError
    take_tool(walk)
    walk.hands.drag(on_screen((x, y)), on_screen(to))
    give_points(walk, mark, mark.points | {id: (*to, is_hidden)})


@gesture(3, POSES)
def hide_or_remove_point(walk):
    """On the image, or in the list."""
    mark, id = lone_point(walk, walk.sheet.objects)
    (x, y, is_hidden), name = mark.points[id], POINTS[id - 1]
    removes = walk.rng.random() < 0.4 and (mark.proposal is None or len(mark.points) > 1)
    take_tool(walk)
    if walk.rng.random() < 0.6:
        button = "right" if removes else "left"
        walk.hands.click(on_screen((x, y)), button=button, shift=not removes, times=walk.clicks())
    else:
        walk.hands.click(on_screen((x, y)))
        walk.hands.page.locator("#keypoints .entry:has(button.square)", has_text=name).hover()
        state = "visible" if is_hidden else "hidden"
        walk.hands.button(f"Remove {name}" if removes else f"Mark {name} as {state}")
    others = {other: at for other, at in mark.points.items() if other != id}
    give_points(walk, mark, others if removes else mark.points | {id: (x, y, not is_hidden)})


@gesture(2, POSES)
def add_missing_point(walk):
    lacking = [m for m in walk.sheet.objects if m.proposal is None and len(m.points) < len(POINTS)]
    mark, known = lone_point(walk, lacking)
    id, place = walk.pick([n for n in (1, 2, 3) if n not in mark.points]), any_place(walk)
    take_tool(walk)
    walk.hands.click(on_screen(mark.points[known]))
    walk.hands.button(POINTS[id - 1])
    walk.hands.click(on_screen(place))
    give_points(walk, mark, mark.points | {id: (*place, False)})


@gesture(2, POSES)
def decide_by_a_point(walk):
    mark, id = lone_point(walk, walk.sheet.pending)
    take_tool(walk)
    walk.hands.click(on_screen(mark.points[id]), button=(way := walk.pick(["left", "right"])))
    replace(walk, [mark], [mark] * (way == "left"))


@gesture(2, POSES)
def move_pose(walk):
    mark, at = point_on(walk, [m for m in walk.sheet.objects if m.proposal is None])
    across, down = map(int, walk.rng.choice([-7, -3, 2, 6], 2))
    if not mark:
        raise NotNowError
    moved = {id: (x + across, y + down, hidden) for id, (x, y, hidden) in mark.points.items()}
    if not all(2 <= x < SIDE - 2 and _TOP <= y < SIDE - 2 for x, y, _ in moved.values()):
        raise NotNowError
    walk.hands.press("v")
    walk.hands.click(at)
    walk.hands.drag(at, (at[0] + across, at[1] + down))
    walk.change([mark], made := [mark.with_points(moved)])
    walk.tab.selected = made
