"""Messages by id. Their English and their Chinese are in the gettext catalogues under `locales/`.

A catalogue entry is a Python format string, and its plural form follows the argument `count`. A `Message` is its own
English text, so JSON and errors can hold it as any string; `say` gives it in the language that the user chose.
"""

import gettext
import locale
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, reduce
from pathlib import Path
from typing import Any, Self

LOCALES = Path(__file__).parent / "locales"
CATALOGUES = ("addnorm", "errors", "data_errors", "cli")  # An id is in one of them.
_language: ContextVar[str | None] = ContextVar("language", default=None)


class Message(str):
    """An English text, with the id and the arguments that it was made from. Without an id, it is never translated."""

    id: str
    arguments: Mapping[str, Any]

    def __new__(cls, text: str, id: str = "", arguments: Mapping[str, Any] | None = None) -> Self:
        self = super().__new__(cls, text)
        self.id, self.arguments = id, arguments or {}
        return self


@cache
def _catalogue(language: str) -> gettext.NullTranslations:
    whole = gettext.NullTranslations()
    for name in CATALOGUES:
        whole.add_fallback(gettext.translation(name, LOCALES, [language]))
    return whole


def _format(language: str, id: str, arguments: Mapping[str, Any]) -> str:
    catalogue, count = _catalogue(language), arguments.get("count", 1)
    template = catalogue.ngettext(id, id, round(count) if count == round(count) else 2)  # A fraction is plural.
    if not id or (template := catalogue.gettext(id) if template == id else template) == id:
        raise KeyError(f"The catalogue {language!r} has no message {id!r}")
    return template.format_map(arguments)


def _storable(value: Any) -> Any:
    """Return an argument as a value that JSON can hold: a numpy number as a plain one, and a path as text."""
    if isinstance(value, Exception) and isinstance(text := getattr(value, "message", None), Message):
        return text  # `str` would give the user's language.
    value = value.item() if hasattr(value, "item") else value
    return value if isinstance(value, str | int | float) else str(value)


def message(id: str, /, **arguments: Any) -> Message:
    """Return the message `id`. An argument that is a `Message` is translated too; any other stays as it is."""
    arguments = {name: _storable(value) for name, value in arguments.items()}
    return Message(_format("en", id, arguments), id, arguments)


def with_arguments(text: Message, arguments: Mapping[str, Any]) -> Message:
    """Return the same message with other arguments. One that this release no longer has becomes empty."""
    with suppress(KeyError, ValueError, TypeError, OverflowError):
        return Message(_format("en", text.id, arguments), text.id, arguments)
    return Message("")


def lookup(prefix: str, key: str, /, **arguments: Any) -> Message:
    """Return the message `prefix-key`. If there is none, as for the name of a user's own task, return the key."""
    with suppress(KeyError):
        return message(f"{prefix}-{key}".replace("_", "-"), **arguments)
    return Message(key)


def joined(id: str, parts: Iterable[Message]) -> Message:
    """Join one or more parts with the message `id`, whose arguments are `first` and `second`."""
    return reduce(lambda first, second: message(id, first=first, second=second), parts)


def system_language() -> str:
    """Return `zh` if the system's locale asks for Chinese messages, and otherwise `en`."""
    variables = (os.environ.get(name) for name in ("LC_ALL", "LC_MESSAGES", "LANG"))
    name = next(filter(None, variables), None) or locale.setlocale(locale.LC_CTYPE)  # Windows sets no variable.
    return "zh" if name.lower().startswith(("zh", "chinese")) else "en"


def language_code(name: object) -> str | None:
    """Return `en` or `zh` for a language's code, its name, or a locale such as zh-CN. Return None for any other."""
    names = {"en": "en", "english": "en", "zh": "zh", "chinese": "zh", "中文": "zh", "cn": "zh"}
    return names.get(re.split("[-_]", str(name).strip().lower())[0])


def asked_language() -> str | None:
    """Return the language that was chosen for the enclosing block, or else in ADDNORM_LANG, if any."""
    return _language.get() or language_code(os.environ.get("ADDNORM_LANG"))


def language() -> str:
    return asked_language() or system_language()


@contextmanager
def using_language(code: str | None) -> Iterator[None]:
    """Make `say` use this language inside the block. None keeps the language of the enclosing block."""
    token = _language.set(code or _language.get())
    try:
        yield
    finally:
        _language.reset(token)


def say(text: str) -> str:
    """Return a message in the user's language. A plain string stays as it is."""
    if language() == "en" or not isinstance(text, Message):
        return str(text)
    arguments = {name: say(one) if isinstance(one, Message) else one for name, one in text.arguments.items()}
    # A stored message can be garbled, or have an id or arguments that a later release dropped.
    with suppress(KeyError, ValueError, TypeError, OverflowError):
        return _format(language(), text.id, arguments)
    return str(text)


def translate(id: str, /, **arguments: Any) -> str:
    """Return the message `id` in the user's language, for text that is shown at once and never stored."""
    return say(message(id, **arguments))
