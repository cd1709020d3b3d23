"""Dependencies that may be absent: those of the pip extras, and those that the light install leaves out."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from addnorm.core.errors import MissingLibrary
from addnorm.core.messages import Message, message

_NOT_IN_LIGHT = ("torch", "scipy", "sklearn", "matplotlib", "sacrebleu", "rjieba", "threadpoolctl")


@contextmanager
def requires_extra(extra: str, purpose: Message) -> Iterator[None]:
    """Turn a failed import inside the block into an error that tells the user to install the pip extra `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingLibrary(message("run-missing-library", purpose=purpose, library=error.name, extra=extra)) from None


@contextmanager
def requires_whole_install() -> Iterator[None]:
    """Turn a failed import of a library that the light install lacks into an error that says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (library := str(error.name).partition(".")[0]) not in _NOT_IN_LIGHT:
            raise
        raise MissingLibrary(message("run-light-install", library=library)) from None


def require_libraries(*libraries: str) -> None:
    """Refuse at once, and without importing them, work that would later need libraries that are not installed."""
    for library in libraries:
        if not find_spec(library):
            raise MissingLibrary(message("run-light-install", library=library))
