"""The API that the page calls.

A handler takes the session, any `key` in its path, and typed fields of the query of a GET or else
of the JSON body. A parameter called `request` takes the whole body.
"""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import msgspec
from msgspec import Meta
from msgspec.structs import replace
from starlette.responses import Response

from maskwright.core.errors import MaskwrightError
from maskwright.core.images.pixel_size import parse_pixel_size
from maskwright.core.labels.tasks import Task
from maskwright.core.options.checking import Natural, Share
from maskwright.datasets.formats.project.stored import (
    BoxMask,
    ClassName,
    Colour,
    ImageLabels,
    LabelClass,
)
from maskwright.labelling.jobs.exporting.archive import Export, discard_unfinished, list_exports
from maskwright.labelling.jobs.exporting.labels import export_labels, label_formats
from maskwright.labelling.jobs.exporting.predictions import export_predictions
from maskwright.labelling.jobs.outlining.prompt import AnyBox, Prompt
from maskwright.labelling.jobs.proposing import core_around
from maskwright.labelling.jobs.runner import Result
from maskwright.labelling.jobs.training import require_something_to_learn, run_round
from maskwright.labelling.jobs.worker import Worker
from maskwright.labelling.project import classes as class_list
from maskwright.labelling.project.changes import Change
from maskwright.labelling.project.keypoints import PointEntry, put_keypoints
from maskwright.labelling.project.pictures import Look
from maskwright.labelling.server.session import Session

_Level = Annotated[int, Meta(ge=0, le=20)]
_Minutes = Annotated[float, Meta(gt=0, le=1440)]
_FewKeys = Annotated[tuple[str, ...], Meta(max_length=4)]
Handler = Callable[..., object]
ROUTES: list[tuple[str, str, Handler, bool]] = []
"""Method, path below `api/`, handler, and whether it may take long and so needs a thread."""


def _route(method: str, path: str, needs_thread: bool = True) -> Callable[[Handler], Handler]:
    """Return a decorator that adds a handler to `ROUTES`."""

    def listed(handler: Handler) -> Handler:
        ROUTES.append((method, path, handler, needs_thread))
        return handler

    return listed


# On a busy machine, waking a thread and hearing back takes twenty times as long as the work.
@_route("GET", "status", needs_thread=False)
def status(session: Session, since: int = -1, image: str = "") -> dict[str, Any]:
    """Return the state that the page polls for."""
    return session.status(since, image)


@_route("GET", "images")
def images(session: Session) -> list[dict[str, str]]:
    """List the key and name of every image file."""
    return [{"key": key, "name": name} for key, name in session.listing.names.items()]


@_route("GET", "images/{key}")
def image(session: Session, key: str) -> dict[str, Any]:
    """Describe an image: its size, planes, channels and default display settings."""
    picture = session.pictures[key]
    return {
        "key": key,
        "plane": picture.plane,
        "planes": picture.reader.plane_count,
        "size": picture.size,
        "is_slide": core_around(picture.reader, 0, 0) != (0, 0, *picture.size),
        "pixel_type": picture.sample.dtype.name,
        "channels": picture.channels,
        "look": picture.usual_look,
    }


@_route("GET", "images/{key}/tile")
def tile(
    session: Session, key: str, level: _Level, column: Natural, row: Natural, look: str = "null"
) -> Response:
    """Return one tile of an image, with the display settings that `look` gives as JSON."""
    chosen = msgspec.json.decode(look, type=Look | None)
    content, kind = session.pictures[key].tile(level, column, row, chosen)
    return Response(content, media_type=kind)


@_route("GET", "images/{key}/labels")
def labels(session: Session, key: str) -> ImageLabels:
    """Return an image's labels."""
    return session.labels(key)


@_route("POST", "images/{key}/changes")
def change(session: Session, key: str, request: Change) -> dict[str, int]:
    """Save a change to an image's labels, and return its new revision."""
    if key not in session.project.summaries:  # Labels are saved even if their image has just gone.
        session.listing.place(key)
    return {"revision": session.project.change(key, request, partial(session.blank_labels, key))}


@_route("POST", "images/{key}/focus")
def focus(
    session: Session, key: str, view: AnyBox, look: Look | None = None, ahead: _FewKeys = ()
) -> None:
    """Have SAM encode the view on screen, and then the images that may come next."""
    session.outliner.focus(key, view, look, ahead)


@_route("POST", "images/{key}/outline")
def outline(session: Session, key: str, request: Prompt) -> dict[str, Any]:
    """Return SAM's mask for a prompt, or say that it isn't ready."""
    bitmap = session.outliner.outline(key, request)
    return {"ready": bool(bitmap), "mask": BoxMask.of(bitmap) if bitmap and bitmap.area else None}


@_route("GET", "images/{key}/proposals")
def proposals(session: Session, key: str, x: int = 0, y: int = 0) -> dict[str, Any] | None:
    """Return the model's proposals around a point, or None while they are being worked out."""
    if not (answer := session.adviser.proposals(key, max(x, 0), max(y, 0))):
        return None
    trained, proposer, found = answer
    return {
        "round": trained.number,
        "proposer": proposer,
        "window": found.core,
        "objects": found.objects,
        "warning": found.warning,
        "regions": found.regions,
    }


@_route("POST", "classes")
def add_class(session: Session, name: ClassName) -> LabelClass:
    """Add a class with a new name."""
    known = session.project.settings.classes
    if (entry := class_list.add_classes(session.project, [name])[0]) in known:
        raise MaskwrightError(f"There is a class called {entry.name} already.")
    return entry


@_route("PUT", "classes")
def put_class(
    session: Session, id: int, name: ClassName, colour: Colour, place: Natural | None = None
) -> None:
    """Rename or recolour a class, or put a removed one back at its `place` in the list."""
    class_list.put_class(session.project, LabelClass(id, name, colour), place)


@_route("DELETE", "classes")
def remove_class(session: Session, id: int) -> None:
    """Remove a class that no object has."""
    class_list.remove_class(session.project, id)


@_route("PUT", "task")
def set_task(
    session: Session,
    task: Task,
    classes: tuple[ClassName, ...] = (),
    points: tuple[ClassName, ...] = (),
) -> None:
    """Set the task, and replace the classes and the keypoints by any that are given."""
    if session.rounds.all and (classes or task != session.project.settings.task):
        raise MaskwrightError("The task can't change once there is a model.")
    class_list.set_up(session.project, task, list(classes), points)


@_route("PUT", "keypoints")
def set_keypoints(
    session: Session, points: list[PointEntry], edges: tuple[tuple[int, int], ...] = ()
) -> None:
    """Replace the list of keypoints, and the edges between their positions in it."""
    put_keypoints(session.project, points, edges)


@_route("POST", "presumed-empty")
def settle_presumed_empty(session: Session, are_empty: bool) -> None:
    """Confirm or reopen the images that version 0.2 imported as finished with no labels."""
    session.project.settle_presumed_empty(are_empty)


@_route("POST", "train")
def train(session: Session, minutes: _Minutes = 1, widen_validation: bool = False) -> None:
    """Start a round of training."""
    require_something_to_learn(session.project)
    arguments = session.rounds, session.listing.names, minutes, widen_validation
    session.runner.start("train", partial(run_round, *arguments))


@_route("POST", "stop")
def stop(session: Session) -> None:
    """Stop the running job."""
    session.runner.stop()


@_route("PUT", "settings")
def put_settings(
    session: Session,
    pixel_size: Annotated[str, Meta(max_length=100)] | None = None,
    min_scores: dict[int, Share] | None = None,
    quick: bool | None = None,
) -> None:
    """Change the settings that are given, and leave the others as they are."""
    with session.project.lock:
        settings = session.project.settings
        settings = replace(settings, min_scores=settings.min_scores | (min_scores or {}))
        if pixel_size is not None:
            if text := pixel_size.strip():
                parse_pixel_size(text)  # which refuses what is no size
            settings = replace(settings, pixel_size=text or None)
        if quick is not None:
            settings = replace(settings, quick=quick)
        session.project.save_settings(settings)


@_route("GET", "exports")
def exports(session: Session) -> list[Export]:
    """List the exports, the latest first."""
    return list_exports(session.project.folder)


@_route("POST", "export/predictions")
def predict(session: Session) -> None:
    """Start exporting the model's results on all images."""
    if not (trained := session.rounds.current):
        raise MaskwrightError("There is no model yet. Train one first.")
    _export(session, partial(export_predictions, session.snapshot, trained))


@_route("POST", "export/labels")
def convert(session: Session, format: str) -> None:
    """Start exporting the labels in a format."""
    if format not in (formats := label_formats(session.project.settings.spec)):
        raise MaskwrightError(f"The format must be one of {', '.join(formats)}.")
    _export(session, partial(export_labels, session.snapshot, format))


def _export(session: Session, write: Callable[[], Result]) -> None:
    """Start an export job in the worker, and clear away its files if it doesn't finish."""

    def work(worker: Worker) -> Result:
        try:
            return worker.run(write)
        finally:
            discard_unfinished(session.project.folder)  # A worker that is stopped can't.

    session.runner.start("export", work)
