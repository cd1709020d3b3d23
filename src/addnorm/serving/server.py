"""Listening, and stopping."""

import ipaddress
import signal
import socket
from collections.abc import Callable

import uvicorn
from fastapi import FastAPI

from addnorm.errors import ConfigError
from addnorm.messages import message
from addnorm.notices import notify

_GRACE_SECONDS = 60  # A client that stalls must not keep it from stopping.


def _listening(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server((str(address[0]), port), family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"Cannot listen on {host}, port {port} ({error}). Choose another --host or --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio sets it only on sockets of its own.
    return listener


def run_server(app: FastAPI, host: str, port: int, has_token: bool, ready: Callable[[str], None]) -> None:
    """Until SIGTERM or Ctrl-C. Then it takes no new connection, and returns once those it has are answered."""
    with _listening(host, port) as listener:
        address, port = listener.getsockname()[:2]
        if not (has_token or ipaddress.ip_address(address).is_loopback):
            notify(message("serving-without-token", address=address))
        server = uvicorn.Server(
            uvicorn.Config(
                app, log_level="warning", access_log=False, ws="none", timeout_graceful_shutdown=_GRACE_SECONDS
            )
        )
        for number in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises the signal again at the end, which would kill.
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        ready(f"http://{f'[{address}]' if ':' in address else address}:{port}")
        server.run([listener])
