"""What was dropped, cut or guessed. Notices go to the `addnorm` logger and into the command's result."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from addnorm.messages import Message, translate

logger = logging.getLogger("addnorm")
_collected: ContextVar[tuple[list[Message], bool] | None] = ContextVar("notices", default=None)


def notify(text: Message) -> None:
    """Tell the user, once per `collect` block."""
    seen, show = _collected.get() or ([], True)
    if text not in seen:
        seen.append(text)
        if show:
            logger.warning("%s", translate("notice", text=text))


@contextmanager
def collect(*, muted: bool = False) -> Iterator[list[Message]]:
    """Gather the notices given inside the block, along with an enclosing block's. Muted ones reach nobody else."""
    state = ([], False) if muted else _collected.get() or ([], True)
    token = _collected.set(state)
    try:
        yield state[0]
    finally:
        _collected.reset(token)
