"""Notices: warnings about what was dropped, cut or guessed. They go to the `addnorm` logger and a command's result."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from addnorm.core.messages import Message, translate

logger = logging.getLogger("addnorm")
_collected: ContextVar[tuple[list[Message], bool] | None] = ContextVar("notices", default=None)

_held: ContextVar[list[Message] | None] = ContextVar("held", default=None)

_URGENT = ("checkpoint-unwritten", "resume-step")  # These are of no use once the run has ended.
# The beginnings of ids, from the weightiest notices down. All other notices follow them.
_BY_WEIGHT = (
    # The model is of little use, or its score cannot be trusted.
    (
        *("class-always-predicted", "class-only-ranked", "entities-none-found", "head-guesses", "no-labels"),
        *("corpus-too-small", "base-rows-unknown", "valid-few-rare-rows", "split-new-class", "report-unwritten"),
        *("suggested-marks-read", "words-kept", "words-hold-", "words-cover-", "words-new-types", "words-never-"),
        "match-base-kept",
    ),
    # The target, or the file's layout, was guessed or may be wrong.
    (
        *("columns-leak", "target-", "number-ambiguous", "header-like-data", "codes-guessed", "empty-as-"),
        *("labels-missing", "annotations-disputed", "label-studio-disputed", "answer-offset-", "lines-end-early"),
        *("forecast-ends-in-zeros", "forecast-gaps-", "forecast-summed", "forecast-averaged", "forecast-known-absent"),
    ),
    # Rows, cells or settings were not used.
    (
        *("rows-unlabelled", "odd-rows-", "totals-skipped", "sheets-skipped", "pairs-empty", "pairs-too-long"),
        *("cells-unreadable", "text-is-unread", "few-labels-text-only", "unused-settings-", "time-too-short"),
        *("forecast-part-steps", "forecast-closed-rows", "forecast-future-unused", "forecast-suggested"),
    ),
    # Columns were left out, texts were cut, or training was shortened.
    ("columns-", "rows-cut", "fitted-to-", "class-in-one-row", "labels-rare", "cascade-fell-back", "valid-copies"),
)


def _log(notice: Message) -> None:
    logger.warning("%s", translate("notice", text=notice))


def notify(text: Message) -> None:
    """Record and log a notice, unless the enclosing `collect` block already has it."""
    seen, show = _collected.get() or ([], True)
    if text not in seen:
        seen.append(text)
        if show and (held := _held.get()) is not None and text.id not in _URGENT:
            held.append(text)
        elif show:
            _log(text)


@contextmanager
def collect(*, muted: bool = False) -> Iterator[list[Message]]:
    """Yield the list that gathers notices. Nested blocks share one list; a `muted` one has its own and logs nothing."""
    state = ([], False) if muted else _collected.get() or ([], True)
    token = _collected.set(state)
    try:
        yield state[0]
    finally:
        _collected.reset(token)


@contextmanager
def omitting(*ids: str) -> Iterator[None]:
    """Hold back the block's notices, and give them at its end, except those with these ids."""
    with collect(muted=True) as notices:
        yield
    for notice in notices:
        if notice.id not in ids:
            notify(notice)


def _rank(notice: Message) -> int:
    return next((rank for rank, ids in enumerate(_BY_WEIGHT) if notice.id.startswith(ids)), len(_BY_WEIGHT))


@contextmanager
def logging_at_end() -> Iterator[None]:
    """Log the block's notices when it ends, however it ends, with the weightiest first."""
    held: list[Message] = []
    token = _held.set(held)
    try:
        yield
    finally:
        _held.reset(token)
        for notice in sorted(held, key=_rank):
            _log(notice)
