"""Checking JSON that was read from disk against the types that the code expects.

Only a failed check says that a file is damaged. A KeyError or a TypeError elsewhere is a bug, and surfaces as one.
"""

from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from addnorm.core.messages import Message, message

T = TypeVar("T")


class DamagedFile(Exception):
    """A stored file does not hold what its format requires. `store.folder.reading` turns this into a user's error."""

    def __init__(self, cause: Message) -> None:
        super().__init__(cause)


def _parse(value: Any, kind: Any, name: str) -> Any:
    origin, parts = get_origin(kind) or kind, get_args(kind)
    if kind is Any:
        return value
    if origin is UnionType:  # Always `X | None`.
        return None if value is None else _parse(value, parts[0], name)
    expected: Any = dict if is_dataclass(kind) else {float: int | float, tuple: list | tuple}.get(origin, origin)
    if not isinstance(value, expected):
        id = "stored-wrong-type" if name else "stored-wrong-content"
        raise DamagedFile(message(id, name=name, type=type(value).__name__))
    if is_dataclass(kind) and isinstance(kind, type):
        hints = get_type_hints(kind)
        required = {one.name for one in fields(kind) if one.default is one.default_factory is MISSING}
        present = [one.name for one in fields(kind) if one.name in value or one.name in required]
        return kind(**{key: entry(value, key, hints[key]) for key in present})
    if parts and origin is dict:
        return {key: _parse(part, parts[1], key) for key, part in value.items()}
    return origin(_parse(part, parts[0], name) for part in value) if parts else value


def parse(value: Any, kind: type[T]) -> T:
    """Return a JSON value as `kind`: a dataclass, a list, a dict or a plain type. A dataclass skips unknown keys."""
    return _parse(value, kind, "")


def entry(saved: Any, key: str, kind: Any = Any, default: Any = MISSING) -> Any:
    """Return `saved[key]`, parsed as `kind`. Without a default, the key must be there."""
    if not isinstance(saved, Mapping) or (key not in saved and default is MISSING):
        raise DamagedFile(message("stored-key-missing", key=key))
    return _parse(saved[key], kind, key) if key in saved else default
