"""Optional dependencies, which only some commands need."""

from collections.abc import Iterator
from contextlib import contextmanager

from addnorm.core.errors import MissingLibrary
from addnorm.core.messages import Message, message


@contextmanager
def requires_extra(extra: str, purpose: Message) -> Iterator[None]:
    """Turn a failed import inside the block into an error that tells the user to install the pip extra `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingLibrary(message("run-missing-library", purpose=purpose, library=error.name, extra=extra)) from None
