"""Running uvicorn: opening the socket, and shutting down gracefully."""

import ipaddress
import signal
import socket
from collections.abc import Callable

import uvicorn
from fastapi import FastAPI

from addnorm.errors import ConfigError
from addnorm.messages import message
from addnorm.notices import notify

_GRACE_SECONDS = 60  # The longest wait for open requests at shutdown, so that a stalled client cannot block it.


def _listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server((str(address[0]), port), family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"Cannot listen on {host}, port {port} ({error}). Choose another --host or --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio sets this only on sockets it creates.
    return listener


def run_server(app: FastAPI, host: str, port: int, has_token: bool, ready: Callable[[str], None]) -> None:
    """Call `ready` with the URL, and serve until SIGTERM or Ctrl-C. Finish the open requests before returning."""
    with _listen(host, port) as listener:
        address, port = listener.getsockname()[:2]
        if not (has_token or ipaddress.ip_address(address).is_loopback):
            notify(message("serving-without-token", address=address))
        server = uvicorn.Server(
            uvicorn.Config(
                app, log_level="warning", access_log=False, ws="none", timeout_graceful_shutdown=_GRACE_SECONDS
            )
        )
        # uvicorn raises the signal again after its shutdown, and the default handlers would then kill the process.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        ready(f"http://{f'[{address}]' if ':' in address else address}:{port}")
        server.run([listener])
