"""Running uvicorn: opening the socket, and shutting down gracefully."""

import gc
import signal
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import uvicorn

from addnorm.core.errors import ConfigError
from addnorm.core.messages import message
from addnorm.serving.access import Access
from addnorm.serving.app import Limits, make_app
from addnorm.serving.service import Service

_GRACE_SECONDS = 60  # The longest wait for open requests at shutdown, so that a stalled client cannot block it.
_SWITCH_SECONDS = 1e-4  # A prediction takes the GIL hundreds of times, and by default can wait 5 ms for it each time.


@contextmanager
def _explaining_socket_errors(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError) as error:
        raise ConfigError(message("serve-cannot-listen", host=host, port=port, error=error)) from None


def run_server(
    service: Service,
    limits: Limits,
    *,
    host: str,
    port: int,
    token: str | None,
    allowed_hosts: Sequence[str],
    ready: Callable[[str, str | None], None],
) -> None:
    """Serve until SIGTERM or Ctrl-C, and finish the open requests. `ready` gets the URL, and any token made here."""
    with _explaining_socket_errors(host, port):
        family, *_, found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    access = Access.on(host, address := str(found[0]), token, allowed_hosts)
    app = make_app(service, limits, access.token, access.hosts)
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.freeze()  # A full collection would hold up every request while it goes through the libraries' objects.
    with _explaining_socket_errors(host, port):
        listener = socket.create_server((address, port), family=family, backlog=2048)
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio sets this only on sockets it creates.
        config = uvicorn.Config(
            app, log_level="warning", access_log=False, ws="none", timeout_graceful_shutdown=_GRACE_SECONDS
        )
        server = uvicorn.Server(config)
        # uvicorn raises the signal again after its shutdown, and the default handlers would then kill the process.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        url = f"http://{f'[{address}]' if ':' in address else address}:{listener.getsockname()[1]}"
        ready(url, None if token else access.token)
        server.run([listener])
