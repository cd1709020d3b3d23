"""The commands that help a person review texts, labels and models."""

from pathlib import Path
from typing import Annotated

import typer

from addnorm.cli import options as o
from addnorm.cli.output import command
from addnorm.cli.results import claim_table, deliver, load_model
from addnorm.core.errors import ConfigError
from addnorm.core.files import unused_name, user_path
from addnorm.core.messages import message, translate


@o.with_flags(**o.USING)
def similar(
    model: o.ModelFolder,
    data: Annotated[Path, typer.Argument(metavar="DATA")],
    flags: o.Flags,
    to: Annotated[Path | None, typer.Option(metavar="FILE")] = None,
    to_column: Annotated[o.Text, typer.Option(metavar="COL")] = None,
    top: Annotated[int, typer.Option(metavar="N")] = 5,
    out: o.OutTable = None,
    overwrite: o.OverwriteFile = False,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    with command(as_json) as finish:
        output = claim_table(out, "similar", overwrite, [data, to])
        results = load_model(model, device).matches(data, to, to_column, top, o.settings_from(flags))
        deliver([results], "matches", output, as_json, finish)


@o.with_flags(**o.USING)
def suggest(
    model: o.ModelFolder,
    data: Annotated[Path, typer.Argument(metavar="DATA")],
    flags: o.Flags,
    top: Annotated[int, typer.Option(metavar="N")] = 20,
    out: Annotated[Path | None, typer.Option(metavar="FILE")] = None,
    overwrite: o.OverwriteFile = False,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    with command(as_json) as finish:
        from addnorm.data.io.write import format_of

        output = claim_table(out, "suggest", overwrite, [data], ".json")
        results = load_model(model, device).suggestions(data, top, o.settings_from(flags))
        if output and format_of(output.path) == ".json" and not results.for_tools:
            raise ConfigError(message("setting-tasks-suffix"))
        deliver([results], "suggestions", output, as_json, finish)


@o.with_flags(
    **{"target": o.Target, "task": o.Task, "ignore": o.Ignore, "type_": o.Type, "base": o.Base, "quality": o.Quality},
    **{"seed": o.Seed, "set_": o.Set, "device": o.Device, **o.READING},
)
def audit(
    data: Annotated[Path, typer.Argument(metavar="DATA")],
    flags: o.Flags,
    out: o.OutTable = None,
    overwrite: o.OverwriteFile = False,
    as_json: o.Json = False,
) -> None:
    with command(as_json) as finish:
        from addnorm.pipeline.audit import audit_rows

        output = claim_table(out, "audit", overwrite, [data])
        results, facts = audit_rows(data, o.settings_from(flags))
        deliver([results], "records", output, as_json, finish, **facts)


def attention(
    model: o.ModelFolder,
    text: Annotated[list[str], typer.Option("--text", metavar="TEXT")],
    out: Annotated[Path | None, typer.Option(metavar="FILE")] = None,
    overwrite: o.OverwriteFile = False,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    with command(as_json) as finish:
        page = user_path(out) if out else unused_name(Path("attention.html"))
        facts = load_model(model, device).attention(*text, out=page, overwrite=overwrite)
        finish(facts, translate("result-page", path=page))


@o.with_flags(target=o.TrueValues, source=o.Source, target_file=o.TargetFile, device=o.Device, **o.USING)
def report(
    model: o.ModelFolder,
    flags: o.Flags,
    data: Annotated[Path | None, typer.Option(metavar="FILE")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE")] = None,
    overwrite: o.OverwriteFile = False,
    as_json: o.Json = False,
) -> None:
    with command(as_json) as finish:
        from addnorm.store import folder

        path, reading = user_path(model), o.settings_from(flags)
        page = out or (
            path / folder.REPORT if folder.is_model(path) else Path(f"{path.resolve().name}-{folder.REPORT}")
        )
        facts = load_model(path, reading.pop("device", None)).report(page, data, overwrite=overwrite, **reading)
        finish(facts, translate("report-saved", path=facts["out"]))
