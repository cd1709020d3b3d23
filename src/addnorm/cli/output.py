"""A command's output: its result on stdout, or an error message and an exit status."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import typer

from addnorm.core.errors import AddnormError, ProcessLost, WriteError, is_out_of_space, system_error
from addnorm.core.extras import requires_whole_install
from addnorm.core.messages import Message, joined, message, say
from addnorm.core.notices import collect
from addnorm.core.terminal import escape_controls, log

Finish = Callable[[Mapping[str, Any], str], None]


@contextmanager
def printing() -> Iterator[None]:
    """Flush what the block prints, and turn a lack of space into a `WriteError`."""
    try:
        yield
        print(end="", flush=True)  # Unlike `sys.stdout.flush`, this allows for a closed stream.
    except OSError as error:
        if not is_out_of_space(error):  # Typer ends quietly if the reader of a pipe has gone.
            raise
        raise WriteError(message("unwritten-stdout"), error, message("remedy-redirect")) from None


def _print_json(value: Mapping[str, Any]) -> None:
    is_utf8 = (sys.stdout.encoding or "").lower().replace("-", "") == "utf8"
    print(json.dumps(value, ensure_ascii=not is_utf8, allow_nan=False))


@contextmanager
def command(as_json: bool, after_interrupt: Callable[[], Message | None] = lambda: None) -> Iterator[Finish]:
    """Yield `finish(result, text)`, which prints the JSON or the text. Turn bad input or a stop into an exit status."""

    def fail(status: int, label: Message, *sentences: Message | None) -> typer.Exit:
        log(say(joined("join-sentences", [label, *filter(None, sentences)])))
        if as_json:
            with suppress(OSError):  # The standard output may be the file that could not be written.
                _print_json({"error": " ".join(filter(None, sentences)) or label})
        return typer.Exit(status)

    with collect() as warnings:

        def finish(result: Mapping[str, Any], text: str) -> None:
            with printing():
                if as_json:
                    _print_json({**result, "warnings": warnings})
                elif text:
                    print(escape_controls(text))

        try:
            with requires_whole_install():
                yield finish
        except AddnormError as error:
            raise fail(2, message("command-error"), error.message) from None
        except ProcessLost as error:
            raise fail(1, message("command-stopped"), error.message, after_interrupt()) from None
        except KeyboardInterrupt:
            raise fail(1, message("command-stopped"), after_interrupt()) from None
        except Exception as error:
            if not ((reason := system_error(error)) and is_out_of_space(reason)):
                raise
            failure = WriteError(reason.filename or message("unwritten-some-file"), reason, message("remedy-tmpdir"))
            raise fail(2, message("command-error"), failure.message) from None
