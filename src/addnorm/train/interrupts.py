"""Ctrl-C between steps, where the state is whole."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Stopped(KeyboardInterrupt):
    """The user asked to stop, and training did so at a point where its state can be saved."""


@contextmanager
def deferred_interrupts(enabled: bool) -> Iterator[Callable[[], None]]:
    """Hold back Ctrl-C and SIGTERM until the yielded function is called. A second one acts at once."""
    asked = False

    def ask(*_: object) -> None:
        nonlocal asked
        if asked:
            raise KeyboardInterrupt
        asked = True

    def check() -> None:
        if asked:
            raise Stopped

    may_handle = enabled and threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, ask) for number in (signal.SIGINT, signal.SIGTERM) if may_handle}
    try:
        yield check
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
