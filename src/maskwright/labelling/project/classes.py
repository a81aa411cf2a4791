"""Changing a project's classes and its task."""

from collections.abc import Iterable

from msgspec.structs import replace

from maskwright.core.errors import MaskwrightError
from maskwright.core.tasks import TASKS, Task
from maskwright.datasets.formats.project.stored import LabelClass
from maskwright.datasets.records.draft import IGNORE
from maskwright.datasets.records.values import class_name
from maskwright.labelling.project.store import Project
from maskwright.report.drawing.colours import class_colour, css

MAX_CLASSES = 10_000
_BACKGROUND, _BACKGROUND_COLOUR = "background", "#808080"


def background_among(classes: list[LabelClass]) -> int | None:
    return next((each.id for each in classes if each.name.strip("_").lower() == _BACKGROUND), None)


def add_classes(project: Project, names: Iterable[str]) -> list[LabelClass]:
    """The class of each name. Those that the project lacks are added."""
    with project.lock:
        classes = {each.name: each for each in project.settings.classes}
        names = [_usable(name) for name in names]
        for name in names:
            taken = [project.settings.highest_class_id, *(each.id for each in classes.values())]
            colour = class_colour(len(classes) - (project.settings.background is not None))
            classes.setdefault(name, LabelClass(max(taken) + 1, name, css(colour)))
        if len(classes) > len(project.settings.classes):
            _save(project, list(classes.values()))
        return [classes[name] for name in names]


def put_class(project: Project, entry: LabelClass) -> None:
    """Rename or recolour a class, or bring back one that was removed."""
    with project.lock:
        entry = replace(entry, name=_usable(entry.name))
        classes = {each.id: each for each in project.settings.classes} | {entry.id: entry}
        if len({each.name for each in classes.values()}) < len(classes):
            raise MaskwrightError(f"There is a class called {entry.name} already.")
        _save(project, list(classes.values()))


def remove_class(project: Project, number: int) -> None:
    with project.lock:
        settings = project.settings
        others = [each for each in settings.classes if each.id != number]
        if project.class_counts()[number] or number == settings.background:
            raise MaskwrightError("That class is in use. Give its objects another class first.")
        if all(each.id == settings.background for each in others):
            raise MaskwrightError("A project needs one class at least. Rename this one instead.")
        _save(project, others)


def set_task(project: Project, task: Task) -> None:
    """Label maps get a class for what is left unpainted."""
    with project.lock:
        settings = project.settings
        if task == settings.task:
            return
        if project.class_counts():
            raise MaskwrightError("The task can't change once objects are labelled.")
        classes = [each for each in settings.classes if each.id != settings.background]
        background = None
        if not TASKS[task].has_instances and (background := background_among(classes)) is None:
            background = min([1, *(each.id for each in classes)]) - 1
            classes.insert(0, LabelClass(background, _BACKGROUND, _BACKGROUND_COLOUR))
        project.save_settings(replace(settings, task=task, classes=classes, background=background))


def _usable(name: str) -> str:
    """As every reader would spell it."""
    if (spelt := class_name(name)) in ("", IGNORE):
        raise MaskwrightError(f"A class can't be called {name!r}. Choose another name.")
    return spelt


def _save(project: Project, classes: list[LabelClass]) -> None:
    if len(classes) > MAX_CLASSES:
        raise MaskwrightError(f"A project can have at most {MAX_CLASSES:,} classes.")
    old = project.settings
    highest = max(old.highest_class_id, *(each.id for each in (*old.classes, *classes)))
    project.save_settings(replace(old, classes=classes, highest_class_id=highest))
