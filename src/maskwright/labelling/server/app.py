"""The web application: the routes, the page's own files, and the files that jobs wrote."""

import os
from collections.abc import Awaitable, Callable
from inspect import signature
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import asdict
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Route

from maskwright.core.errors import MaskwrightError
from maskwright.labelling.jobs.exporting.archive import EXPORTS
from maskwright.labelling.jobs.wording import in_page_words
from maskwright.labelling.project.changes import ConflictError
from maskwright.labelling.project.listing import UnknownImageError
from maskwright.labelling.project.rounds import ROUNDS
from maskwright.labelling.server.routes import ROUTES, Handler
from maskwright.labelling.server.session import Session

_STATIC = Path(__file__).resolve().parents[1] / "static"
_NO_SUCH_FILE = "There is no such file."
# Python would ask Windows' registry, which often calls a script plain text.
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
    ".jpg": "image/jpeg",
    ".png": "image/png",
}
_REPORT_POLICY = (
    "sandbox allow-scripts allow-popups allow-downloads; default-src 'none'; "
    "img-src 'self' data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'"
)


def build_app(session: Session) -> Starlette:
    """Build the web application that serves a session."""
    project = session.project.folder

    page = {f.relative_to(_STATIC).as_posix(): f.read_bytes() for f in _STATIC.rglob("*.*")}

    async def page_file(request: Request) -> Response:
        if (name := request.path_params["name"] or "index.html") not in page:
            return PlainTextResponse(_NO_SUCH_FILE, 404)
        caching = {"Cache-Control": "private, max-age=3600"}  # Each start has new addresses.
        return Response(page[name], 200, caching, _MEDIA_TYPES.get(Path(name).suffix))

    def project_file(request: Request) -> Response:
        response = _result_file(project, request.path_params["name"])
        response.headers["Content-Security-Policy"] = _REPORT_POLICY
        return response

    routes = [
        Route(f"/api/{path}", _endpoint(handler, session, needs_thread), methods=[method])
        for method, path, handler, needs_thread in ROUTES
    ]
    routes += [Route("/files/{name:path}", project_file), Route("/{name:path}", page_file)]
    return Starlette(routes=routes)


def _result_file(project: Path, name: str) -> Response:
    """Serve a file that, with links followed, lies in the project's exports or rounds."""
    allowed = project / EXPORTS, project / ROUNDS
    # On Windows, merely resolving a path with a drive or backslashes can reach another machine.
    if not name.startswith("/") and not {*name} & {*"\\:\0"}:
        path = Path(os.path.realpath(project / name))
        if any(map(path.is_relative_to, allowed)) and os.path.isfile(path):  # noqa: PTH113 (never raises)
            kind = _MEDIA_TYPES.get(path.suffix)
            return FileResponse(path, media_type=kind, filename=None if kind else path.name)
    return PlainTextResponse(_NO_SUCH_FILE, 404)


def _endpoint(
    handler: Handler, session: Session, needs_thread: bool
) -> Callable[[Request], Awaitable[Response]]:
    """Wrap a handler: decode its arguments, encode its result, and map errors to statuses."""
    fields = [
        (p.name, p.annotation, msgspec.NODEFAULT if p.default is p.empty else p.default)
        for p in signature(handler).parameters.values()
        if p.name not in ("session", "key")
    ]
    whole_body, fields_type = handler.__annotations__.get("request"), msgspec.defstruct("", fields)

    def answer(request: Request, body: bytes) -> Response:
        arguments: dict[str, Any] = {}
        try:
            if whole_body:
                arguments = {"request": msgspec.json.decode(body, type=whole_body)}
            elif request.method in ("GET", "HEAD"):
                query = dict(request.query_params)
                arguments = asdict(msgspec.convert(query, fields_type, strict=False))
            elif fields:
                arguments = asdict(msgspec.json.decode(body, type=fields_type))
            result = handler(session, **request.path_params, **arguments)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            return PlainTextResponse(f"The request can't be used: {error}.", 400)
        except OSError as error:
            cause = f"{session.project.folder} can't be written to: {error.strerror or error}."
            return PlainTextResponse(cause, 507)
        # The page tries a change again after a 503, as when a drive is unplugged or a file is held.
        except UnknownImageError as error:
            return PlainTextResponse(str(error), 404 if session.listing.root.is_dir() else 503)
        except ConflictError as error:
            return PlainTextResponse(str(error), 409)
        except MaskwrightError as error:
            may_pass = getattr(error.__cause__, "errno", None)
            return PlainTextResponse(in_page_words(str(error)), 503 if may_pass else 422)
        if isinstance(result, Response):
            return result
        return Response(msgspec.json.encode(result), media_type="application/json")

    async def endpoint(request: Request) -> Response:
        try:
            body = await request.body()
        except ClientDisconnect:
            return Response(status_code=400)
        if needs_thread:
            return await run_in_threadpool(answer, request, body)
        return answer(request, body)

    return endpoint
