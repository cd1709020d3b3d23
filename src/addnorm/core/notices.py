"""Notices: warnings about what was dropped, cut or guessed. They go to the `addnorm` logger and a command's result."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from addnorm.core.messages import Message, translate

logger = logging.getLogger("addnorm")
_collected: ContextVar[tuple[list[Message], bool] | None] = ContextVar("notices", default=None)


def notify(text: Message) -> None:
    """Record and log a notice, unless the enclosing `collect` block already has it."""
    seen, show = _collected.get() or ([], True)
    if text not in seen:
        seen.append(text)
        if show:
            logger.warning("%s", translate("notice", text=text))


@contextmanager
def collect(*, muted: bool = False) -> Iterator[list[Message]]:
    """Yield the list that gathers notices. Nested blocks share one list; a `muted` one has its own and logs nothing."""
    state = ([], False) if muted else _collected.get() or ([], True)
    token = _collected.set(state)
    try:
        yield state[0]
    finally:
        _collected.reset(token)


@contextmanager
def omitting(*ids: str) -> Iterator[None]:
    """Hold back the block's notices, and give them at its end, except those with these ids."""
    with collect(muted=True) as notices:
        yield
    for notice in notices:
        if notice.id not in ids:
            notify(notice)
