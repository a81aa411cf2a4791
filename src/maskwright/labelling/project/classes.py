"""Changing a project's classes and its task."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from maskwright.core.errors import MaskwrightError
from maskwright.core.labels.tasks import TASKS, Task
from maskwright.datasets.formats.project.stored import LabelClass
from maskwright.datasets.records.draft import IGNORE
from maskwright.datasets.records.values import class_name
from maskwright.labelling.project.keypoints import name_keypoints
from maskwright.labelling.project.store import Project
from maskwright.report.drawing.colours import class_colour, css

MAX_CLASSES = 10_000
_BACKGROUND, _BACKGROUND_COLOUR = "background", "#808080"


def background_among(classes: list[LabelClass]) -> int | None:
    """Return the id of the class that is called background, if there is one."""
    return next((each.id for each in classes if _is_background(each.name)), None)


def add_classes(project: Project, names: Iterable[str]) -> list[LabelClass]:
    """Add the classes that the project lacks, and return the class of each name."""
    with project.lock:
        classes = {each.name: each for each in project.settings.classes}
        names = [_usable(name) for name in names]
        for name in names:
            taken = [project.settings.highest_class_id, *(each.id for each in classes.values())]
            if name not in classes:
                classes[name] = LabelClass(max(taken) + 1, name, _new_colour(classes.values()))
        if len(classes) > len(project.settings.classes):
            _save(project, list(classes.values()))
        return [classes[name] for name in names]


def put_class(project: Project, entry: LabelClass, place: int | None = None) -> None:
    """Rename or recolour a class, or bring one that was removed back to its `place` in the list."""
    with project.lock:
        entry = replace(entry, name=_usable(entry.name))
        classes = {each.id: each for each in project.settings.classes} | {entry.id: entry}
        if len({each.name for each in classes.values()}) < len(classes):
            raise MaskwrightError(f"There is a class called {entry.name} already.")
        ordered = list(classes.values())
        if place is not None and len(ordered) > len(project.settings.classes):
            ordered.insert(place, ordered.pop())
        _save(project, ordered)


def remove_class(project: Project, number: int) -> None:
    """Remove a class, unless it is in use or is the last one."""
    with project.lock:
        settings = project.settings
        others = [each for each in settings.classes if each.id != number]
        if project.class_counts[number] or number == settings.background:
            raise MaskwrightError("That class is in use. Give its objects another class first.")
        if all(each.id == settings.background for each in others):
            raise MaskwrightError("A project needs one class at least. Rename this one instead.")
        _save(project, others)


def set_task(project: Project, task: Task) -> None:
    """Change the task of a project with no objects. Label maps get a background class."""
    with project.lock:
        settings = project.settings
        if task == settings.task:
            return
        if project.class_counts:
            raise MaskwrightError("The task can't change once objects are labelled.")
        classes = [each for each in settings.classes if each.id != settings.background]
        background = None
        if TASKS[task].has_background and (background := background_among(classes)) is None:
            background = min([1, *(each.id for each in classes)]) - 1
            classes.insert(0, LabelClass(background, _BACKGROUND, _BACKGROUND_COLOUR))
        spec = TASKS[task]
        settings = replace(settings, task=task, classes=classes, background=background)
        if not spec.has_keypoints:
            settings = replace(settings, keypoints=[], edges=[])
        is_bare = spec.has_keypoints and not spec.has_masks
        project.save_settings(replace(settings, boxes_from_points=is_bare))


def set_up(project: Project, task: Task, names: list[str], points: Sequence[str] = ()) -> None:
    """Set the task with its keypoints, and any classes given, as the first screen does."""
    with project.lock:
        # The background is whatever has no label, so it is never a class to draw.
        names = [name for name in map(_usable, names) if not _is_background(name)]
        if TASKS[task].has_keypoints and not (points or project.settings.keypoints):
            raise MaskwrightError("Name the points, with commas between them.")
        set_task(project, task)
        if TASKS[task].has_keypoints and points:
            name_keypoints(project, points)
        if names:
            if project.class_counts:
                raise MaskwrightError("Objects are labelled already. Add classes in the list.")
            ground = [c for c in project.settings.classes if c.id == project.settings.background]
            first = max([0, *(each.id for each in ground)]) + 1
            drawn = [
                LabelClass(first + at, name, css(class_colour(at)))
                for at, name in enumerate(dict.fromkeys(names))
            ]
            _save(project, ground + drawn)


def _is_background(name: str) -> bool:
    """Whether a class name means the background."""
    return name.strip("_").lower() == _BACKGROUND


def _new_colour(classes: Iterable[LabelClass]) -> str:
    """Return the first colour of the palette that no class has."""
    taken = {each.colour for each in classes}
    colours = [css(class_colour(at)) for at in range(len(taken) + 1)]
    return next((colour for colour in colours if colour not in taken), colours[-1])


def _usable(name: str) -> str:
    """Return a class name as the readers spell it, or raise if it is empty or reserved."""
    if (spelt := class_name(name)) in ("", IGNORE):
        raise MaskwrightError(f"A class can't be called {name!r}. Choose another name.")
    return spelt


def _save(project: Project, classes: list[LabelClass]) -> None:
    """Store a new list of classes, and the highest id that was ever used."""
    if len(classes) > MAX_CLASSES:
        raise MaskwrightError(f"A project can have at most {MAX_CLASSES:,} classes.")
    old = project.settings
    highest = max(old.highest_class_id, *(each.id for each in (*old.classes, *classes)))
    project.save_settings(replace(old, classes=classes, highest_class_id=highest))
