"""What the page may ask. A route is a plain function of the session and a typed request."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace
from starlette.responses import Response

from maskwright.core.errors import MaskwrightError
from maskwright.core.images.pixel_size import parse_pixel_size
from maskwright.core.options.checking import Natural, Share
from maskwright.core.tasks import Task
from maskwright.datasets.formats.project.stored import BoxMask, ClassName, ImageLabels, LabelClass
from maskwright.labelling.jobs.exporting.archive import Export, discard_unfinished, list_exports
from maskwright.labelling.jobs.exporting.labels import export_labels, label_formats
from maskwright.labelling.jobs.exporting.predictions import export_predictions
from maskwright.labelling.jobs.outlining.prompt import AnyBox, Prompt
from maskwright.labelling.jobs.proposing import core_around
from maskwright.labelling.jobs.runner import Result
from maskwright.labelling.jobs.training import run_round
from maskwright.labelling.jobs.worker import Worker
from maskwright.labelling.project import classes
from maskwright.labelling.project.changes import Change
from maskwright.labelling.project.pictures import Look
from maskwright.labelling.server.session import Session

Handler = Callable[..., object]
ROUTES: list[tuple[str, str, Handler, bool]] = []
"""Method, path below `api/`, handler, and whether it may take long and so needs a thread.

A handler's `request` is the query of a GET, or else the body.
"""


def _route(method: str, path: str, needs_thread: bool = True) -> Callable[[Handler], Handler]:
    """Return a decorator that adds a handler to `ROUTES`."""

    def listed(handler: Handler) -> Handler:
        ROUTES.append((method, path, handler, needs_thread))
        return handler

    return listed


class _StatusQuery(Struct):
    """The query of `GET status`."""

    since: int = -1
    image: str = ""


# On a busy machine, waking a thread and hearing back takes twenty times as long as the work.
@_route("GET", "status", needs_thread=False)
def status(session: Session, request: _StatusQuery) -> dict[str, Any]:
    return session.status(request.since, request.image)


@_route("GET", "images")
def images(session: Session) -> list[dict[str, str]]:
    return [{"key": key, "name": name} for key, name in session.listing.names.items()]


@_route("GET", "images/{key}")
def image(session: Session, key: str) -> dict[str, Any]:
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


class _TileQuery(Struct):
    """The query for one tile of an image."""

    level: Annotated[int, Meta(ge=0, le=20)]
    column: Natural
    row: Natural
    look: str = "null"


@_route("GET", "images/{key}/tile")
def tile(session: Session, key: str, request: _TileQuery) -> Response:
    look = msgspec.json.decode(request.look, type=Look | None)
    content, kind = session.pictures[key].tile(request.level, request.column, request.row, look)
    return Response(content, media_type=kind)


@_route("GET", "images/{key}/labels")
def labels(session: Session, key: str) -> ImageLabels:
    return session.labels(key)


@_route("POST", "images/{key}/changes")
def change(session: Session, key: str, request: Change) -> dict[str, int]:
    if key not in session.project.summaries:  # Labels are saved even if their image has just gone.
        session.listing.place(key)
    return {"revision": session.project.change(key, request, partial(session.blank_labels, key))}


class _Focus(Struct):
    """The view on screen and the next images, for SAM to encode ahead."""

    view: AnyBox
    look: Look | None = None
    ahead: Annotated[tuple[str, ...], Meta(max_length=4)] = ()


@_route("POST", "images/{key}/focus")
def focus(session: Session, key: str, request: _Focus) -> None:
    session.outliner.focus(key, request.view, request.look, request.ahead)


@_route("POST", "images/{key}/outline")
def outline(session: Session, key: str, request: Prompt) -> dict[str, Any]:
    bitmap = session.outliner.outline(key, request)
    return {"ready": bool(bitmap), "mask": BoxMask.of(bitmap) if bitmap and bitmap.area else None}


class _Point(Struct):
    """The place in an image that proposals are wanted around."""

    x: int = 0
    y: int = 0


@_route("GET", "images/{key}/proposals")
def proposals(session: Session, key: str, request: _Point) -> dict[str, Any] | None:
    if not (answer := session.adviser.opinion(key, max(request.x, 0), max(request.y, 0))):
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


class _NewClass(Struct):
    """The body of `POST classes`."""

    name: ClassName


@_route("POST", "classes")
def add_class(session: Session, request: _NewClass) -> LabelClass:
    known = session.project.settings.classes
    if (entry := classes.add_classes(session.project, [request.name])[0]) in known:
        raise MaskwrightError(f"There is a class called {entry.name} already.")
    return entry


class _PlacedClass(LabelClass, frozen=True):
    """The body of `PUT classes`. `place` is where one that was removed goes in the list."""

    place: Natural | None = None


@_route("PUT", "classes")
def put_class(session: Session, request: _PlacedClass) -> None:
    entry = LabelClass(request.id, request.name, request.colour)
    classes.put_class(session.project, entry, request.place)


@_route("DELETE", "classes")
def remove_class(session: Session, request: LabelClass) -> None:
    classes.remove_class(session.project, request.id)


class _TaskChoice(Struct):
    """The body of `PUT task`."""

    task: Task
    classes: tuple[ClassName, ...] = ()


@_route("PUT", "task")
def set_task(session: Session, request: _TaskChoice) -> None:
    if session.rounds.all and (request.classes or request.task != session.project.settings.task):
        raise MaskwrightError("The task can't change once there is a model.")
    classes.set_up(session.project, request.task, list(request.classes))


class _Verdict(Struct):
    """The body of `POST presumed-empty`."""

    are_empty: bool


@_route("POST", "presumed-empty")
def settle_presumed_empty(session: Session, request: _Verdict) -> None:
    """Confirm or reopen the images that version 0.2 imported as finished with no labels."""
    session.project.settle_presumed_empty(request.are_empty)


class _Training(Struct):
    """The body of `POST train`."""

    minutes: Annotated[float, Meta(gt=0, le=1440)] = 1
    widen_validation: bool = False


@_route("POST", "train")
def train(session: Session, request: _Training) -> None:
    if not any(each.is_used and each.counts for each in session.project.summaries.values()):
        raise MaskwrightError("There is nothing to learn from yet. Label an image, and finish it.")
    arguments = session.rounds, session.listing.names, request.minutes, request.widen_validation
    session.runner.start("train", partial(run_round, *arguments))


@_route("POST", "stop")
def stop(session: Session) -> None:
    session.runner.stop()


class _Settings(Struct):
    """The body of `PUT settings`. What it leaves out stays as it is."""

    pixel_size: Annotated[str, Meta(max_length=100)] | None = None
    min_scores: dict[int, Share] = msgspec.field(default_factory=dict)
    quick: bool | None = None


@_route("PUT", "settings")
def put_settings(session: Session, request: _Settings) -> None:
    with session.project.lock:
        settings = session.project.settings
        settings = replace(settings, min_scores=settings.min_scores | request.min_scores)
        if request.pixel_size is not None:
            if text := request.pixel_size.strip():
                parse_pixel_size(text)  # which refuses what is no size
            settings = replace(settings, pixel_size=text or None)
        if request.quick is not None:
            settings = replace(settings, quick=request.quick)
        session.project.save_settings(settings)


@_route("GET", "exports")
def exports(session: Session) -> list[Export]:
    return list_exports(session.project.folder)


@_route("POST", "export/predictions")
def predict(session: Session) -> None:
    if not (trained := session.rounds.current):
        raise MaskwrightError("There is no model yet. Train one first.")
    _export(session, partial(export_predictions, session.snapshot, trained))


class _Converting(Struct):
    """The body of `POST export/labels`."""

    format: str


@_route("POST", "export/labels")
def convert(session: Session, request: _Converting) -> None:
    if request.format not in (formats := label_formats(session.project.settings.spec)):
        raise MaskwrightError(f"The format must be one of {', '.join(formats)}.")
    _export(session, partial(export_labels, session.snapshot, request.format))


def _export(session: Session, write: Callable[[], Result]) -> None:
    def work(worker: Worker) -> Result:
        try:
            return worker.run(write)
        finally:
            discard_unfinished(session.project.folder)  # A worker that is stopped can't.

    session.runner.start("export", work)
