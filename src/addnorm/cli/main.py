"""The `addnorm` program and its commands."""

import gc
import io
import logging
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from addnorm.cli import options as o
from addnorm.cli import reviewing, shipping, training, using
from addnorm.cli.help import Command, complaint, print_help
from addnorm.cli.output import command, printing
from addnorm.core.config import chosen_language
from addnorm.core.errors import ConfigError
from addnorm.core.messages import message
from addnorm.core.shell import command_line
from addnorm.version import __version__

# Between two full garbage collections. Python's usual 10 would search all of torch again and again as it is imported.
_YOUNG_COLLECTIONS = 100


class Program(TyperGroup):
    """Chooses the language before anything is parsed, for --help, for every command and for every error."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        lang = next(one for one in self.params if one.name == "lang")
        for each in self.commands.values():
            each.params += [lang] * all(one.name != "lang" for one in each.params)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        print_help(self, ctx)

    def main(self, args: Sequence[str] | None = None, *_: Any, standalone_mode: bool = True, **options: Any) -> Any:
        words = sys.argv[1:] if args is None else list(args)
        options["prog_name"] = "addnorm"
        wanted, as_json = o.early_flags(words)
        try:
            with command(as_json):
                language = chosen_language(wanted or os.environ.get("ADDNORM_LANG"))
            with language, command(as_json=False), printing():
                try:
                    status = super().main(words, standalone_mode=False, **options)
                except typer.TyperException as error:
                    asked = command_line(*[word for word in words if word in self.commands][:1])
                    problem = complaint(error.format_message())
                    raise ConfigError(message("command-see-help", problem=problem, command=asked)) from None
        except typer.Exit as stop:
            status = stop.exit_code
        return sys.exit(status) if standalone_mode else status


app = typer.Typer(
    cls=Program,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"addnorm {__version__}", flush=True)
        raise typer.Exit


@app.callback(invoke_without_command=True)
def _program(
    context: typer.Context,
    lang: Annotated[o.Text, typer.Option(metavar="en|zh", expose_value=False)] = None,
    version: Annotated[bool, typer.Option("--version", callback=_show_version)] = False,
) -> None:
    if context.invoked_subcommand is None:
        context.get_help()
        raise typer.Exit(2)


def demo(out: Annotated[Path | None, typer.Option(metavar="DIR")] = None, as_json: o.Json = False) -> None:
    with command(as_json) as finish:
        from addnorm.cli.demo import run_demo

        finish(run_demo(out, lambda line: None if as_json else finish({}, line)), "")


_JOBS: dict[str, tuple[Callable[..., None], ...]] = {
    "start": (demo, training.inspect),
    "train": (training.fit, training.compare, reviewing.suggest),
    "check": (using.evaluate, reviewing.report, reviewing.audit, using.drift),
    "use": (using.predict, using.embed, reviewing.similar),
    "bert": (training.pretrain, using.fill, using.follows, reviewing.attention),
    "ship": (shipping.export, shipping.serve),
}
for job, functions in _JOBS.items():
    for function in functions:
        app.command(cls=Command, rich_help_panel=job)(function)


@app.command(
    hidden=True, add_help_option=False, context_settings={"allow_extra_args": True, "ignore_unknown_options": True}
)
def train() -> None:
    """Point to `fit`. Typer's own suggestion for this word would be `pretrain`."""
    raise ConfigError(message("run-no-train-command"))


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # A GBK or ASCII console cannot show every character.
    logging.getLogger("matplotlib.font_manager").setLevel(logging.ERROR)  # It works without its cache of fonts.
    gc.set_threshold(*gc.get_threshold()[:2], _YOUNG_COLLECTIONS)
    try:
        app(windows_expand_args=False)  # Expanding * and ~ would also rewrite --text.
    finally:
        gc.freeze()  # At exit, Python would search every object of torch for garbage, several times.
        for stream in filter(None, (sys.stdout, sys.stderr)):
            try:
                stream.flush()
            except OSError:  # Python would try again at exit, print the exception, and change the exit status.
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
