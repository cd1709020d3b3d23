"""The `addnorm` program and its commands."""

import io
import logging
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from addnorm.cli import options as o
from addnorm.cli import reviewing, shipping, training, using
from addnorm.cli.output import command, printing
from addnorm.core.errors import ConfigError
from addnorm.core.messages import message
from addnorm.version import __version__

app = typer.Typer(
    help="From the file you have to a trained, checked model: for tables, for text, and for translation.",
    epilog="Start with: addnorm demo, or addnorm fit reviews.csv --target label",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"addnorm {__version__}", flush=True)
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


_EPILOG = "With --set: mlm=false, nsp=false, whole_word=true, add_characters=true, documents=line, positions=sinusoidal"

app.command()(training.fit)
app.command(epilog=_EPILOG)(training.pretrain)
for function in (
    training.compare,
    training.inspect,
    using.predict,
    using.evaluate,
    using.drift,
    using.fill,
    using.follows,
    using.embed,
    reviewing.similar,
    reviewing.suggest,
    reviewing.audit,
    reviewing.attention,
    shipping.export,
    shipping.serve,
    reviewing.report,
):
    app.command()(function)


@app.command(
    hidden=True, add_help_option=False, context_settings={"allow_extra_args": True, "ignore_unknown_options": True}
)
def train() -> None:
    """Point to `fit`. Typer's own suggestion for this word would be `pretrain`."""
    with command(as_json=False):
        raise ConfigError(message("run-no-train-command"))


@app.command()
def demo(
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep its files here, not in a temporary folder.")
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Train, score and predict on a table that comes with the install. Nothing is downloaded."""
    with command(as_json) as finish:
        from addnorm.cli.demo import run_demo

        finish(*run_demo(out))


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # A GBK or ASCII console cannot show every character.
    logging.getLogger("matplotlib.font_manager").setLevel(logging.ERROR)  # It works without its cache of fonts.
    try:
        with command(as_json=False), printing():  # For --help and --version.
            app(prog_name="addnorm", windows_expand_args=False)  # Expanding * and ~ would also rewrite --text.
    except typer.Exit as stop:
        sys.exit(stop.exit_code)
    finally:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            try:
                stream.flush()
            except OSError:  # Python would try again at exit, print the exception, and change the exit status.
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
