"""What was dropped, cut or guessed. Notices go to the `addnorm` logger and into the command's result."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

logger = logging.getLogger("addnorm")
_collected: ContextVar[tuple[list[str], bool] | None] = ContextVar("notices", default=None)


def notify(message: str) -> None:
    """Tell the user, once per `collect` block."""
    seen, show = _collected.get() or ([], True)
    if message not in seen:
        seen.append(message)
        if show:
            logger.warning("Note: %s", message)


@contextmanager
def collect(*, show: bool = True) -> Iterator[list[str]]:
    """Gather the notices given inside the block; with `show` off, log none of them."""
    seen: list[str] = []
    token = _collected.set((seen, show))
    try:
        yield seen
    finally:
        _collected.reset(token)
