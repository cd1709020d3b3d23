"""ASGI middleware that checks a request's host, bearer token and body size before the body is parsed."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from addnorm.serving.access import host_name, is_loopback

_PUBLIC_PATHS = ("/", "/health")  # These paths need no token, as they reveal nothing about the model.


def problem(status: int, message: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"error": message.encode(errors="replace").decode()}, status, headers)


@dataclass
class Guard:
    app: ASGIApp
    token: str | None
    hosts: tuple[str, ...] | None
    max_bytes: int

    def _is_for_this_server(self, scope: Scope, address: str) -> bool:
        """Check the Host header. A web page that points its own name at this machine still sends that name."""
        name = host_name(Headers(scope=scope).get("host", ""))
        return self.hosts is None or bool(name and (name in ("localhost", address, *self.hosts) or is_loopback(name)))

    def _is_authorised(self, scope: Scope) -> bool:
        if self.token is None or scope["path"] in _PUBLIC_PATHS:
            return True
        scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and secrets.compare_digest(given.strip().encode(), self.token.encode())

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        address = (scope.get("server") or [""])[0]  # Of this machine's end of the connection.
        if self.token is None and is_loopback(address) is False:
            return problem(403, "This server has no token, so it answers only on loopback. Start it with a token.")
        if not self._is_for_this_server(scope, address):
            return problem(403, "The Host header does not name this server. Start it with --allow-host NAME.")
        if not self._is_authorised(scope):
            return problem(401, "Send the header Authorization: Bearer TOKEN.", {"WWW-Authenticate": "Bearer"})
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        if refusal := self._refusal(scope):
            return await refusal(scope, receive, send)
        body, more = bytearray(), True
        while more:  # Count the bytes as they arrive, since a chunked body has no Content-Length.
            if (message := await receive())["type"] != "http.request":
                return None
            body += message.get("body", b"")
            more = message.get("more_body", False)
            if len(body) > self.max_bytes:
                refusal = problem(413, f"The body is past {self.max_bytes:,} bytes. Send fewer rows at a time.")
                return await refusal(scope, receive, send)
        unread: list[Message] = [{"type": "http.request", "body": bytes(body)}]

        async def replay_body() -> Message:
            return unread.pop() if unread else await receive()

        return await self.app(scope, replay_body, send)
