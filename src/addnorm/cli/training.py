"""The commands that train, and `inspect`, which previews them."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from addnorm.cli import options as o
from addnorm.cli.output import command
from addnorm.config import Settings
from addnorm.display import corpus_pages, pages
from addnorm.display.language import say, speaking
from addnorm.display.shell import command_line
from addnorm.errors import ConfigError, listing
from addnorm.files import unused_name, user_path

if TYPE_CHECKING:
    from addnorm.fitting.running import Job
    from addnorm.model import Model

Result = tuple[Mapping[str, Any], str]
_DATA = (
    "A .csv, .tsv, .txt, .xlsx, .jsonl or .parquet table; a CoNLL file; SQuAD's .json. "
    "With --target-file, one text per line. "
    "For pretrain, also text files, .gz files and folders."
)


def _after_fit(job: "Job", model: "Model") -> Result:
    texts = ["--text", "..."] * len(model.columns) if set(model.columns.values()) == {"text"} else []
    test = ["SOURCE.txt", "--target-file", "TARGET.txt"] if job.given.get("target_file") else [f"TEST{job.data.suffix}"]
    following = [
        ("evaluate", job.out, *test),
        ("predict", job.out, *(texts or ["NEW.csv", "--out", "predictions.xlsx"])),
    ]
    return _saved(job, model.summary, pages.summary(model.summary), following)


def _after_pretrain(job: "Job", model: "Model") -> Result:
    facts = model.summary
    sample = "我[MASK]天去面试" if facts["language"] == "Chinese" else "It is one of [MASK] largest."
    following = [("fill", job.out, sample)] if facts["objectives"]["mlm"] else []
    fit = ("fit", "LABELLED.csv", "--target", "COLUMN", "--base", job.out)
    rival = (
        ["--vary", f"base={job.out},{facts['base']}"]
        if facts["base"]
        else [*fit[4:], "--vary", "pretrained=true,false"]
    )
    return _saved(job, facts, corpus_pages.summary(facts), [*following, fit, ("compare", *fit[1:4], *rival)])


def _saved(job: "Job", facts: Mapping[str, Any], page: str, following: Sequence[tuple[object, ...]]) -> Result:
    from addnorm.store.folder import REPORT

    report = str(job.out / REPORT) if job.out and (job.out / REPORT).exists() else None
    said = [f"Saved {job.out}. To repeat this run: {facts['command']}", *[f"The report is in {report}."] * bool(report)]
    lines = [page, *map(say, [*said, "Next"]), *("  " + command_line(*words) for words in following)]
    return {"model": str(job.out), **facts, "report": report}, "\n".join(lines)


def _train(job: "Job", on_corpus: bool) -> Result | None:
    """Under torchrun, only the leading process has a result."""
    from addnorm.fitting.flow import train_on_table
    from addnorm.fitting.pretraining import train_on_corpus
    from addnorm.fitting.running import help_with_job, run_job
    from addnorm.train.distributed import process_group
    from addnorm.train.hardware import choose_device

    train, after = (train_on_corpus, _after_pretrain) if on_corpus else (train_on_table, _after_fit)
    with process_group(choose_device(Settings.of(job.given).device)) as context:
        if context.is_main:
            return after(job, run_job(job, train))
        help_with_job(job, train)
        return None


def _inspect(data: list[Path], valid: str | None, given: Mapping[str, Any]) -> Result:
    from addnorm.inspection import describe

    facts = describe(data, valid, given)
    return facts, (corpus_pages if facts["task"] == "pretrain" else pages).inspection(facts)


def train(
    context: typer.Context,
    data: Annotated[list[Path], typer.Argument(metavar="DATA", help=_DATA)],
    out: o.Out = None,
    curves: o.Curves = None,
    resume: o.Resume = False,
    overwrite: o.Overwrite = False,
    vary: Annotated[o.Texts, typer.Option(metavar="NAME=A,B", help="A setting and its values. Repeatable.")] = None,
    seeds: Annotated[int, typer.Option(metavar="N", help="Runs of each variant.")] = 3,
    target: o.Target = None,
    task: o.Task = None,
    valid: o.Valid = None,
    ignore: o.Ignore = None,
    type_: o.Type = None,
    split_by_group: o.SplitByGroup = None,
    split_by_time: o.SplitByTime = None,
    class_weight: o.ClassWeight = None,
    quality: o.Quality = None,
    time_: o.Time = None,
    epochs: o.Epochs = None,
    steps: o.Steps = None,
    batch_size: o.BatchSize = None,
    lr: o.Lr = None,
    seed: o.Seed = None,
    set_: o.Set = None,
    config: o.Config = None,
    base: o.Base = None,
    size: o.Size = None,
    layers: o.Layers = None,
    freeze: o.Freeze = None,
    max_length: o.MaxLength = None,
    preset: o.Preset = None,
    source: o.Source = None,
    target_file: o.TargetFile = None,
    valid_target_file: o.ValidTargetFile = None,
    device: o.Device = None,
    lang: o.Lang = None,
    column: o.Column = None,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    header_row: o.HeaderRow = None,
    separator: o.Separator = None,
    as_json: o.Json = False,
) -> None:
    """All four share their flags, so any of the others can be previewed by changing one word to `inspect`."""
    began, name = time.monotonic(), context.info_name
    folder = user_path(out or f"{data[0].stem or 'corpus'}-model")

    def how_to_resume() -> str:
        from addnorm.store.checkpoint import CheckpointDir

        return "Run the same command with --resume to go on." if CheckpointDir(folder).plan_file.exists() else ""

    with (
        command(as_json, how_to_resume) as finish,
        speaking((given := o.settings_from(context.params)).get("lang")),
    ):
        if name == "inspect":
            return finish(*_inspect(data, valid, given))
        if name != "pretrain" and len(data) > 1:
            raise ConfigError(
                f"{name} takes one table, but got {listing(data, 4)}. Quote a name that has spaces in it; "
                "give a file of translations as --target-file."
            )

        from addnorm.fitting.comparing import run_comparison
        from addnorm.fitting.running import Job
        from addnorm.train.budget import Clock

        if name == "compare":
            picture = user_path(curves) if curves else unused_name(Path(f"{data[0].stem}-curves.png"))
            facts = run_comparison(data[0], valid, given, o.variations(vary), seeds, picture, True, Clock(began))
            return finish(facts, pages.comparison(facts))
        read, clock = data if name == "pretrain" else data[0], Clock(began)
        job = Job(data=read, given=given, valid=valid, out=folder, resume=resume, overwrite=overwrite, clock=clock)
        result = _train(job, on_corpus=name == "pretrain")
        return finish(*result) if result else None
