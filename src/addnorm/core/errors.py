"""Exceptions, and helpers for their messages. A message about bad input says where, what was found and what to do."""

import difflib
import errno
import re
from collections.abc import Iterable
from typing import Any

from addnorm.core.messages import Message, lookup, message, say


class AddnormError(ValueError):
    """Bad input of any kind. The command line prints it without a traceback and exits with status 2.

    `message` is the English text, for programs to read. `str` gives it in the language in use where it was raised.
    """

    def __init__(self, message: Message) -> None:
        super().__init__(say(message))
        self.message = message


class ConfigError(AddnormError):
    """A setting is unknown, out of range or in conflict with another."""


class MissingLibrary(AddnormError):
    """A command needs an optional dependency that is not installed."""


class DataError(AddnormError):
    """A data file cannot be read, or does not suit the task."""


class CellError(DataError):
    """A column holds cells that a model would misread."""


class ModelError(AddnormError):
    """A model cannot be found, read or written."""


class WriteError(AddnormError):
    """The system refused a write. `reason` is its error, and `otherwise` a remedy that begins in lower case."""

    def __init__(self, place: object, reason: OSError, otherwise: Message | None = None) -> None:
        self.place, self.reason, self.otherwise = place, reason, otherwise or message("remedy-other-out")
        remedy = Message(self.otherwise[0].upper() + self.otherwise[1:], self.otherwise.id, self.otherwise.arguments)
        if reason.errno == errno.EFBIG:
            remedy = message("remedy-file-limit", otherwise=self.otherwise)
        elif is_out_of_space(reason):
            remedy = message("remedy-free-space", otherwise=self.otherwise)
        known = lookup("system-error", errno.errorcode.get(reason.errno or 0, "").lower())
        cause = known if known == reason.strerror else reason.strerror
        super().__init__(message("cannot-write", place=place, reason=cause, remedy=remedy))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.place, self.reason, self.otherwise)


class TrainingError(AddnormError):
    """Training cannot go on: the loss diverged or memory ran out."""


class ProcessLost(Exception):
    """Another process of a distributed run has ended. This is not bad input, and the local training state is intact."""

    def __init__(self, message: Message) -> None:
        super().__init__(say(message))
        self.message = message


def invalid_setting(name: str, value: object, expected: Message) -> ConfigError:
    return ConfigError(message("setting-invalid", name=name, value=value, expected=expected))


def cause_of(error: BaseException) -> Message:
    """Return an error's text as one short line, to quote in another message. A library's text is never translated."""
    texts = (getattr(error, "message", None), *error.args)
    text = next((one for one in texts if isinstance(one, Message)), Message(str(error)))
    return Message(" ".join(text.split())[:200], text.id, text.arguments)


def system_error(error: BaseException | None) -> OSError | None:
    """Return the operating system's error that `error` is or wraps, with its `strerror` set. Otherwise return None."""
    if isinstance(error, WriteError):
        return error.reason
    if error is None or isinstance(error, AddnormError):
        return None
    if isinstance(error, OSError) and error.strerror:
        return error
    if quoted := re.search(r"([^:\n]+) \(os error (\d+)\)", str(error)):  # From a library written in Rust.
        return OSError(int(quoted[2]), quoted[1].strip(), None, int(quoted[2]))  # Windows reads the last number.
    wrapped = system_error(next((part for part in error.args if isinstance(part, OSError)), error.__cause__))
    return wrapped or (OSError(None, str(error)) if isinstance(error, OSError) else None)


def is_out_of_space(error: BaseException | None) -> bool:
    """Return whether `error` comes from a full disk, a used-up quota or the limit on the size of a file."""
    if (reason := system_error(error)) is None:
        return False
    has_no_temporary_folder = str(reason.strerror).startswith("No usable temporary")  # `tempfile` hides the cause.
    return reason.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) or has_no_temporary_folder


def listing(values: Iterable[object], most: int = 8) -> str:
    """Quote the first few values for a message, each cut to a readable length."""
    texts = [str(value) for value in values]
    shown = ", ".join(repr(text if len(text) <= 40 else text[:37] + "...") for text in texts[:most])
    return shown if len(texts) <= most else message("and-more", shown=shown, count=len(texts) - most)


def suggestion(wanted: str, choices: Iterable[str]) -> Message:
    """Return a sentence that suggests the choice closest to `wanted`, or lists the choices if none is close."""
    choices = list(choices)
    if close := difflib.get_close_matches(wanted, choices, n=1):
        return message("did-you-mean", choice=repr(close[0]))
    return message("choose-from", choices=listing(choices, most=40))
