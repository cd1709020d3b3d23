"""A command's output: its result on stdout, or an error message and an exit status."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import typer

from addnorm.core.errors import AddnormError, ProcessLost, WriteError, is_out_of_space, system_error
from addnorm.core.messages import message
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
def command(as_json: bool, after_interrupt: Callable[[], str] = str) -> Iterator[Finish]:
    """Yield `finish(result, text)`, which prints the JSON or the text. Turn bad input or a stop into an exit status."""

    def fail(label: str, message: str, status: int) -> typer.Exit:
        log(f"{label} {message}".strip())
        if as_json:
            with suppress(OSError):  # The standard output may be the file that could not be written.
                _print_json({"error": message or label})
        return typer.Exit(status)

    with collect() as warnings:

        def finish(result: Mapping[str, Any], text: str) -> None:
            with printing():
                if as_json:
                    _print_json({**result, "warnings": warnings})
                elif text:
                    print(escape_controls(text))

        try:
            yield finish
        except AddnormError as error:
            raise fail("Error:", str(error), 2) from None
        except ProcessLost as error:
            raise fail("Stopped.", f"{error} {after_interrupt()}".strip(), 1) from None
        except KeyboardInterrupt:
            raise fail("Stopped.", after_interrupt(), 1) from None
        except Exception as error:
            if not ((reason := system_error(error)) and is_out_of_space(reason)):
                raise
            failure = WriteError(reason.filename or message("unwritten-some-file"), reason, message("remedy-tmpdir"))
            raise fail("Error:", str(failure), 2) from None
