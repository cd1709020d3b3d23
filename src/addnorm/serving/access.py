"""Who may use the server: its bearer token, and the host names that it answers to."""

import ipaddress
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from addnorm.core.errors import ConfigError
from addnorm.core.messages import message

_HOST = re.compile(r"\[([0-9a-f:.]+)\](?::\d*)?|([\w.-]+?)\.?(?::\d*)?", re.ASCII)


def host_name(header: str) -> str | None:
    """Return the name or the address in a Host header, without its port. Return None if the header is malformed."""
    match = _HOST.fullmatch(header.lower())
    return match and (match[1] or match[2])


def is_loopback(host: str) -> bool | None:
    """Return whether an IP address is this machine's loopback, or None if `host` is a name."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def check_token(token: str | None) -> None:
    if token is not None and not token.strip():
        raise ConfigError(message("serve-token-empty"))
    if token is not None and not re.fullmatch(r"[!-~]+", token):
        raise ConfigError(message("serve-token-characters"))


@dataclass(frozen=True)
class Access:
    token: str | None
    hosts: tuple[str, ...] | None  # The host names to accept beside this machine's own. None accepts any.

    @classmethod
    def on(cls, host: str, address: str, token: str | None, allowed_hosts: Sequence[str]) -> Self:
        """Return the rules for a server on `host`, which resolves to `address`. Off loopback it always has a token."""
        check_token(token)
        if wrong := [name for name in allowed_hosts if not host_name(name)]:
            raise ConfigError(message("serve-not-a-host", host=wrong[0]))
        hosts = tuple(filter(None, map(host_name, [host, *allowed_hosts])))
        if is_loopback(address):
            return cls(token, hosts)
        return cls(token or secrets.token_hex(16), hosts if allowed_hosts else None)
