"""Access control: only a request to this machine's own name, from our own page, with the secret.

The secret is the first part of every path. A cookie would go to all other ports of the machine.
"""

import re
import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_REQUEST_BYTES = 32 << 20
# Any port, since a tunnel may have another at its near end.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """ASGI middleware that refuses requests from anywhere but our own page.

    Wraps the app. `ticket` leads to the secret once: a browser's command line is public.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self.secret, self.ticket = secrets.token_hex(16), secrets.token_hex(16)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        answer = self._refusal(scope) or self._app
        await answer({**scope, "root_path": f"/{self.secret}"}, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> Response | None:
        """Return the refusal or redirect that a request gets, or None if it may pass."""
        headers = Headers(scope=scope)
        host, length = headers.get("host", ""), headers.get("content-length", "0")
        if not _OWN_HOST.fullmatch(host):
            return PlainTextResponse("Use 127.0.0.1 or localhost in the address.", 403)
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return PlainTextResponse("Other pages may not use this server.", 403)
        given, slash, _ = scope["path"][1:].partition("/")
        if _is_same(given, self.ticket):
            self.ticket = secrets.token_hex(16)
            return RedirectResponse(f"/{self.secret}/")
        if not _is_same(given, self.secret):
            cure = (
                "Open the whole address that `maskwright label` printed. It is new at each start."
            )
            return PlainTextResponse(cure, 403)
        if not slash:
            return RedirectResponse(f"/{self.secret}/")
        if "transfer-encoding" in headers or not length.isdecimal():
            return PlainTextResponse("A request must state its length.", 411)
        if int(length) > MAX_REQUEST_BYTES:
            return PlainTextResponse(
                f"A request may have at most {MAX_REQUEST_BYTES:,} bytes.", 413
            )
        return None


def _is_same(given: str, secret: str) -> bool:
    """Compare a given string with a secret in constant time."""
    return given.isascii() and secrets.compare_digest(given, secret)
