"""The `addnorm` program and its commands."""

import io
import json
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from addnorm.cli import options as o
from addnorm.cli.output import command
from addnorm.config import READING
from addnorm.display import pages
from addnorm.display.shell import command_line
from addnorm.errors import ConfigError
from addnorm.files import user_path
from addnorm.notices import notify
from addnorm.version import __version__

app = typer.Typer(
    help="From the file you have to a trained, checked model: an MLP for tables, BERT for text.",
    epilog="Start with: addnorm demo, or addnorm fit reviews.csv --target label",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"addnorm {__version__}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


@app.command("fit", help="Work out the task, show the plan, train, score against baselines, and save the model.")
@app.command("inspect", help="Show what fit would see and do, without training; or describe a model folder.")
def fit_or_inspect(
    context: typer.Context,
    data: o.Data,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The model folder; by default NAME-model.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with an interrupted run.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the model that is at --out.")] = False,
    target: o.Target = None,
    task: o.Task = None,
    valid: o.Valid = None,
    ignore: o.Ignore = None,
    type_: o.Type = None,
    time_: o.Time = None,
    epochs: o.Epochs = None,
    steps: o.Steps = None,
    batch_size: o.BatchSize = None,
    lr: o.Lr = None,
    seed: o.Seed = None,
    set_: o.Set = None,
    config: o.Config = None,
    base: o.Base = None,
    layers: o.Layers = None,
    freeze: o.Freeze = None,
    max_length: o.MaxLength = None,
    preset: o.Preset = None,
    device: o.Device = None,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    header_row: o.HeaderRow = None,
    separator: o.Separator = None,
    as_json: o.Json = False,
) -> None:
    """The two take the same flags, so any fit command can be previewed by changing one word."""
    began, folder = time.monotonic(), user_path(out or f"{data.stem}-model")

    def how_to_resume() -> str:
        from addnorm.store.run import Run

        return "Run the same command with --resume to go on." if Run(folder).plan_file.exists() else ""

    with command(as_json, how_to_resume) as finish:
        given = o.settings_from({**context.params, "time": time_})
        if context.info_name == "inspect":
            from addnorm.inspection import describe

            facts = describe(data, valid, given)
            finish(facts, pages.inspection(facts))
            return

        from addnorm.fitting.flow import Job, run_job
        from addnorm.train.budget import Clock

        clock = Clock(began)
        job = Job(data=data, given=given, valid=valid, out=folder, resume=resume, overwrite=overwrite, clock=clock)
        model = run_job(job)
        texts = [word for kind in model.columns.values() if kind == "text" for word in ("--text", "...")]
        lines = [
            pages.summary(model.summary),
            f"Saved {folder}. To repeat this run: {model.summary['command']}",
            "Next",
            "  " + command_line("evaluate", folder, "TEST.csv"),
            "  " + command_line("predict", folder, *(texts or ["NEW.csv", "--out", "predictions.xlsx"])),
        ]
        finish({"model": str(folder), **model.summary}, "\n".join(lines))


@app.command()
def predict(
    context: typer.Context,
    model: o.ModelFolder,
    data: Annotated[Path | None, typer.Argument(metavar="[DATA]", help="A table with the model's columns.")] = None,
    text: Annotated[o.Texts, typer.Option(help="One input in place of DATA; give it once per input column.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help=".csv, .tsv, .xlsx, .jsonl or .parquet.")] = None,
    device: o.Device = None,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    header_row: o.HeaderRow = None,
    separator: o.Separator = None,
    as_json: o.Json = False,
) -> None:
    """Add a prediction to each row. Without --out, the rows are printed as CSV."""
    with command(as_json) as finish:
        if (data is None) == (not text):
            raise ConfigError(f"Give either a DATA file or --text; {'both were' if text else 'neither was'} given.")
        from addnorm.data.write import check_output, delimited_text, write_table
        from addnorm.model import load
        from addnorm.store.folder import OWN_FILES, is_model

        if out is not None:
            out = user_path(out)
            check_output(out, data and user_path(data))
            if is_model(out.parent) and out.name in OWN_FILES:
                raise ConfigError(f"{out} is part of a model. Choose another --out.")
        reading = {name: context.params[name] for name in READING}
        trained = load(model, device=device or "auto")
        frame = trained.predict(data or [text], **reading)
        if out is not None:
            if out.exists():
                notify(f"Replacing {out}.")
            write_table(frame, out)
            finish({"rows": frame.height, "out": str(out)}, f"Wrote {frame.height:,} predictions to {out}.")
        elif as_json:
            finish({"rows": frame.height, "predictions": json.loads(frame.write_json())}, "")
        elif text:
            added = list(frame.row(0, named=True).items())[len(trained.columns) :]
            finish({}, pages.prediction(dict(added)))
        elif sys.stdout.isatty():
            finish({}, delimited_text(frame).rstrip("\n"))
        else:
            sys.stdout.buffer.write(delimited_text(frame).encode())


@app.command()
def evaluate(
    context: typer.Context,
    model: o.ModelFolder,
    data: o.Data,
    device: o.Device = None,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    header_row: o.HeaderRow = None,
    separator: o.Separator = None,
    as_json: o.Json = False,
) -> None:
    """Score a model on labelled rows."""
    with command(as_json) as finish:
        from addnorm.model import load

        facts = load(model, device=device or "auto").evaluate(data, **{name: context.params[name] for name in READING})
        finish(facts, pages.evaluation(facts))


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
    app(prog_name="addnorm")
