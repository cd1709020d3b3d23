"""Deferring Ctrl-C to the gap between steps, where the training state is consistent."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Stopped(KeyboardInterrupt):
    """The user asked to stop, and training did so at a point where its state can be saved."""


@contextmanager
def deferred_interrupts(enabled: bool) -> Iterator[Callable[[], bool]]:
    """Defer Ctrl-C and SIGTERM, and yield a function that says whether one came. A second signal interrupts at once."""
    asked = False

    def ask(*_: object) -> None:
        nonlocal asked
        if asked:
            raise KeyboardInterrupt
        asked = True

    may_handle = enabled and threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, ask) for number in (signal.SIGINT, signal.SIGTERM) if may_handle}
    try:
        yield lambda: asked
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
