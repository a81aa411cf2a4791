"""Running the server on loopback, on a thread so that it works beside a notebook's event loop."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import uvicorn

from maskwright.core.errors import MaskwrightError
from maskwright.labelling.server.app import build_app
from maskwright.labelling.server.guard import Guard
from maskwright.labelling.server.session import Session

USUAL_PORT = 8642
_LOOPBACK = "127.0.0.1"


def listener_on(port: int | None) -> socket.socket:
    """Open a listening socket on a port; by default on the usual one, or else on any free one."""
    if port is None:
        with suppress(OSError):
            return socket.create_server((_LOOPBACK, USUAL_PORT))
    try:
        return socket.create_server((_LOOPBACK, port or 0))
    except (OSError, OverflowError) as error:
        raise MaskwrightError(
            f"Port {port} can't be used ({error}). Give another --port; 0 picks a free one."
        ) from None


@contextmanager
def serving(session: Session, listener: socket.socket) -> Iterator[tuple[str, str]]:
    """Serve a session during the block. Yield its address, and a single-use one."""
    guard = Guard(build_app(session))
    config = uvicorn.Config(
        guard,
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=60,
        timeout_graceful_shutdown=3,
    )
    server, site = uvicorn.Server(config), f"http://{_LOOPBACK}:{listener.getsockname()[1]}"
    # Else each small answer waits 40 ms for the browser to acknowledge its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    try:
        yield f"{site}/{guard.secret}/", f"{site}/{guard.ticket}"
    finally:
        server.should_exit = True
        thread.join()
