"""Optional dependencies, which only some commands need."""

from collections.abc import Iterator
from contextlib import contextmanager

from addnorm.core.errors import MissingLibrary


@contextmanager
def requires_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import inside the block into an error that tells the user to install the pip extra `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingLibrary(
            f'{purpose} needs {error.name}, which is not installed. In the addnorm clone, run: pip install ".[{extra}]"'
        ) from None
