"""Exceptions, and helpers for their messages. A message about bad input says where, what was found and what to do."""

import difflib
from collections.abc import Iterable

from addnorm.messages import Message, message


class AddnormError(ValueError):
    """Bad input of any kind. The command line prints it without a traceback and exits with status 2."""


class ConfigError(AddnormError):
    """A setting is unknown, out of range or in conflict with another."""


class MissingLibrary(AddnormError):
    """A command needs an optional dependency that is not installed."""


class DataError(AddnormError):
    """A data file cannot be read, or does not suit the task."""


class CellError(DataError):
    """A column holds cells that a model would misread. `finding` says so, as a message that can be translated."""

    def __init__(self, finding: Message) -> None:
        super().__init__(finding)
        self.finding = finding


class ModelError(AddnormError):
    """A model cannot be found, read or written."""


class TrainingError(AddnormError):
    """Training cannot go on: the loss diverged or memory ran out."""


class ProcessLost(Exception):
    """Another process of a distributed run has ended. This is not bad input, and the local training state is intact."""


def listing(values: Iterable[object], most: int = 8) -> str:
    """Quote the first few values for a message, each cut to a readable length."""
    texts = [str(value) for value in values]
    shown = ", ".join(repr(text if len(text) <= 40 else text[:37] + "...") for text in texts[:most])
    return shown if len(texts) <= most else message("and-more", shown=shown, count=len(texts) - most)


def suggestion(wanted: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the choice closest to `wanted`, or lists the choices if none is close."""
    choices = list(choices)
    close = difflib.get_close_matches(wanted, choices, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from {listing(choices, most=40)}."


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
