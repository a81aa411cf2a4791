"""The web application: the routes, the page's own files, and the files that jobs wrote."""

import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, get_type_hints

import msgspec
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
    request_type = get_type_hints(handler).get("request")

    def answer(request: Request, body: bytes) -> Response:
        arguments: dict[str, Any] = dict(request.path_params)
        try:
            if request_type and request.method in ("GET", "HEAD"):
                query = dict(request.query_params)
                arguments["request"] = msgspec.convert(query, request_type, strict=False)
            elif request_type:
                arguments["request"] = msgspec.json.decode(body, type=request_type)
            result = handler(session, **arguments)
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
