"""Libraries that only some commands need."""

from collections.abc import Iterator
from contextlib import contextmanager

from addnorm.errors import MissingLibrary


@contextmanager
def needing(extra: str, purpose: str) -> Iterator[None]:
    """Around the imports of an extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingLibrary(
            f'{purpose} needs {error.name}, which is not installed. In the addnorm clone, run: pip install ".[{extra}]"'
        ) from None
