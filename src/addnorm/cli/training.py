"""The commands that train, and `inspect`, which previews them."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from addnorm.cli import options as o
from addnorm.cli.output import command
from addnorm.core.config import Settings
from addnorm.core.files import matching_paths, unused_name, user_path
from addnorm.core.messages import Message, message, translate
from addnorm.core.shell import command_line
from addnorm.train.budget import Clock

if TYPE_CHECKING:
    from addnorm.model import Model

NextCommands = Callable[["Model", Path], Sequence[tuple[object, ...]]]  # Takes a model and its folder.


def _train(
    data: list[Path],
    flags: o.Flags,
    out: Path | None,
    as_json: bool,
    verbose: bool,
    next_commands: NextCommands,
    **arguments: Any,
) -> None:
    """Run `fit` or `pretrain`. Under torchrun, only the process of rank 0 prints a result."""
    clock, folder = Clock(), user_path(out or f"{matching_paths(data[0])[0].stem or 'corpus'}-model")

    def how_to_resume() -> Message | None:
        from addnorm.store.checkpoint import CheckpointDir

        return message("command-resume") if CheckpointDir(folder).plan_file.exists() else None

    with command(as_json, how_to_resume) as finish:
        from addnorm.core.progress import BRIEF, DETAILED
        from addnorm.pipeline.attempt import Request
        from addnorm.pipeline.flow import notes_last, outcome, run_training
        from addnorm.train.distributed import process_group
        from addnorm.train.hardware import choose_device

        given, level = o.settings_from(flags), DETAILED if verbose else BRIEF
        with process_group(partial(choose_device, Settings.of(given).device)), notes_last(level):
            if model := run_training(Request(data, given, out=folder, verbose=level, clock=clock, **arguments)):
                result, lines = _describe_saved(model, folder, next_commands(model, folder), verbose)
                finish(result, "" if as_json else "\n".join([outcome(model, level), *lines]))


def _describe_saved(
    model: "Model", out: Path, following: Sequence[tuple[object, ...]], verbose: bool
) -> tuple[Mapping[str, Any], list[str]]:
    """Return the result for `--json`, and the lines that say where the model is and what to do with it."""
    from addnorm.store.folder import REPORT

    facts, report = model.facts, str(out / REPORT) if (out / REPORT).exists() else None
    saved = translate("model-saved-briefly", path=out, command=command_line("inspect", out))
    saved = translate("model-saved", path=out, command=facts["command"]) if verbose else saved
    lines = [saved, *([translate("report-saved", path=report)] if report else [])]
    lines += [translate("next-commands"), *("  " + command_line(*words) for words in following)]
    return {"model": str(out), **facts, "report": report}, lines


@o.with_flags(
    **o.LABELLED, **o.JUDGING, **o.FEW_LABELS, **o.FORECASTING, **o.TRAINING, **o.PAIRED, lang=o.Lang, **o.READING
)
def fit(
    data: Annotated[list[Path], typer.Argument(metavar="DATA")],
    flags: o.Flags,
    out: o.Out = None,
    resume: o.Resume = False,
    overwrite: o.Overwrite = False,
    valid: o.Valid = None,
    verbose: o.Verbose = False,
    as_json: o.Json = False,
) -> None:
    def next_commands(model: "Model", folder: Path) -> list[tuple[object, ...]]:
        texts = ["--text", "..."] * len(model.columns) if set(model.columns.values()) == {"text"} else []
        has_two_files = o.settings_from(flags).get("target_file")
        test = ["SOURCE.txt", "--target-file", "TARGET.txt"] if has_two_files else [f"TEST{data[0].suffix}"]
        few = model.summary.get("few_labels")
        pool = o.settings_from(flags).get("unlabelled") or (data[0] if few and few["unlabelled"] else "NEW.csv")
        suggest = [("suggest", folder, pool, "--top", 20, "--out", "to-label.xlsx")] if few else []
        predict = ("predict", folder, *(texts or ["NEW.csv", "--out", "predictions.xlsx"]))
        if "candidates" in model.summary:
            predict = ("similar", folder, "NEW.csv", "--to", "FAQ.csv", "--out", "matches.xlsx")
            return [("evaluate", folder, *test), predict, ("serve", folder, "--to", "FAQ.csv")]
        if not model.inference.is_by_row:
            return [("predict", folder, *data, "--coverage", 0.9, "--out", "forecast.xlsx")]
        return [("evaluate", folder, *test), predict, *suggest]

    _train(data, flags, out, as_json, verbose, next_commands, valid=valid, resume=resume, overwrite=overwrite)


@o.with_flags(**o.TRAINING, lang=o.Lang, **o.TEXT_READING)
def pretrain(
    data: Annotated[list[Path], typer.Argument(metavar="DATA")],
    flags: o.Flags,
    out: o.Out = None,
    resume: o.Resume = False,
    overwrite: o.Overwrite = False,
    valid: o.Valid = None,
    verbose: o.Verbose = False,
    as_json: o.Json = False,
) -> None:
    def next_commands(model: "Model", folder: Path) -> list[tuple[object, ...]]:
        facts, labelled = model.summary, ("LABELLED.csv", "--target", "COLUMN")
        sample = "我[MASK]天去面试" if facts["language"] == "Chinese" else "It is one of [MASK] largest."
        fill = [("fill", folder, sample)] * facts["objectives"]["mlm"]
        against_base = ["--vary", f"base={folder},{facts['base']}"]
        variants = against_base if facts["base"] else ["--base", str(folder), "--vary", "pretrained=true,false"]
        return [*fill, ("fit", *labelled, "--base", folder), ("compare", *labelled, *variants)]

    arguments = {"valid": valid, "resume": resume, "overwrite": overwrite, "is_corpus": True}
    _train(data, flags, out, as_json, verbose, next_commands, **arguments)


@o.with_flags(**o.LABELLED, **o.TRAINING, **o.READING)
def compare(
    data: Annotated[list[Path], typer.Argument(metavar="DATA")],
    flags: o.Flags,
    curves: Annotated[Path | None, typer.Option("--out", metavar="FILE")] = None,
    overwrite: o.OverwriteFile = False,
    vary: Annotated[o.Texts, typer.Option(metavar="NAME=A,B")] = None,
    seeds: Annotated[int, typer.Option(metavar="N")] = 3,
    valid: o.Valid = None,
    as_json: o.Json = False,
) -> None:
    clock = Clock()
    with command(as_json) as finish:
        from addnorm.pipeline.comparison import run_comparison
        from addnorm.report import pages

        picture = user_path(curves) if curves else unused_name(Path(f"{data[0].stem}-curves.png"))
        given, varied = o.settings_from(flags), o.variations(vary)
        facts = run_comparison(data, valid, given, varied, seeds, picture, True, clock, overwrite)
        finish(facts, pages.comparison(facts))


@o.with_flags(**o.LABELLED, **o.JUDGING, **o.FEW_LABELS, **o.FORECASTING, **o.TRAINING, **o.PAIRED, **o.TEXT_READING)
def inspect(
    data: Annotated[list[Path], typer.Argument(metavar="DATA")],
    flags: o.Flags,
    out: o.Out = None,  # Unused, like `resume`, `overwrite` and `verbose`: it takes any `fit` or `pretrain` command.
    resume: o.Resume = False,
    overwrite: o.Overwrite = False,
    valid: o.Valid = None,
    verbose: o.Verbose = False,
    as_json: o.Json = False,
) -> None:
    with command(as_json) as finish:
        from addnorm.pipeline.inspection import describe
        from addnorm.report.views import pages_for

        facts = describe(data, valid, o.settings_from(flags))
        finish(facts, pages_for(facts["task"]).inspection(facts))
