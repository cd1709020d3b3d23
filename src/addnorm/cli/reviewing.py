"""The commands that help a person review texts, labels and models."""

from pathlib import Path
from typing import Annotated

import typer

from addnorm.cli import options as o
from addnorm.cli.output import command
from addnorm.cli.results import claim_table, deliver, load_model
from addnorm.core.config import chosen_language
from addnorm.core.files import unused_name, user_path
from addnorm.core.messages import translate


@o.with_flags(**o.USING)
def similar(
    model: o.ModelFolder,
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A table, or a file with a text per line.")],
    flags: o.Flags,
    to: Annotated[Path | None, typer.Option(metavar="FILE", help="The texts to match with; by default DATA.")] = None,
    to_column: Annotated[o.Text, typer.Option(metavar="COL", help="The text column of the --to file.")] = None,
    top: Annotated[int, typer.Option(metavar="N", help="Matches for each text.")] = 5,
    out: o.OutTable = None,
    overwrite: o.OverwriteFile = False,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Give each text's nearest texts, to find duplicates or match questions. Without --out, they are printed as CSV."""
    with command(as_json) as finish:
        output = claim_table(out, "similar", overwrite, [data, to])
        results = load_model(model, device).matches(data, to, to_column, top, o.settings_from(flags))
        deliver(results, "matches", output, as_json, finish)


@o.with_flags(**o.USING)
def suggest(
    model: o.ModelFolder,
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A table with rows that have no label yet.")],
    flags: o.Flags,
    top: Annotated[int, typer.Option(metavar="N", help="Rows to label.")] = 20,
    out: o.OutTable = None,
    overwrite: o.OverwriteFile = False,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Pick the rows most worth labelling next. Fill in the empty column, and give the file to fit beside the first."""
    with command(as_json) as finish:
        output = claim_table(out, "suggest", overwrite, [data])
        results = load_model(model, device).suggestions(data, top, o.settings_from(flags))
        deliver(results, "suggestions", output, as_json, finish)


@o.with_flags(
    **{"target": o.Target, "task": o.Task, "ignore": o.Ignore, "type_": o.Type, "base": o.Base, "quality": o.Quality},
    **{"seed": o.Seed, "set_": o.Set, "device": o.Device, "lang": o.Lang, **o.READING},
)
def audit(
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A labelled table.")],
    flags: o.Flags,
    out: o.OutTable = None,
    overwrite: o.OverwriteFile = False,
    as_json: o.Json = False,
) -> None:
    """Rank the rows by how likely their label is wrong. Without --out, they are printed as CSV."""
    with command(as_json) as finish, chosen_language((given := o.settings_from(flags)).get("lang")):
        from addnorm.pipeline.audit import audit_rows

        output = claim_table(out, "audit", overwrite, [data])
        results, facts = audit_rows(data, given)
        deliver(results, "records", output, as_json, finish, **facts)


def attention(
    model: o.ModelFolder,
    text: Annotated[list[str], typer.Option(help="The input; give it once per text column.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="The page; by default attention.html.")] = None,
    overwrite: o.OverwriteFile = False,
    lang: o.Lang = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Draw what each layer and head attends to, and a translation's alignment, as one offline page."""
    with command(as_json) as finish, chosen_language(lang):
        page = user_path(out) if out else unused_name(Path("attention.html"))
        finish(load_model(model, device).attention(*text, out=page, overwrite=overwrite), f"Wrote {page}.")


@o.with_flags(target=o.TrueValues, source=o.Source, target_file=o.TargetFile, device=o.Device, **o.USING)
def report(
    model: o.ModelFolder,
    flags: o.Flags,
    data: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Rows to score; by default the last report's.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="By default MODEL/report.html.")] = None,
    overwrite: o.OverwriteFile = False,
    lang: o.Lang = None,
    as_json: o.Json = False,
) -> None:
    """Write a one-page HTML report on how well a model performs."""
    with command(as_json) as finish, chosen_language(lang):
        from addnorm.store import folder

        path, reading = user_path(model), o.settings_from(flags)
        page = out or (
            path / folder.REPORT if folder.is_model(path) else Path(f"{path.resolve().name}-{folder.REPORT}")
        )
        facts = load_model(path, reading.pop("device", None)).report(
            page, data, lang=lang, overwrite=overwrite, **reading
        )
        finish(facts, translate("report-saved", path=facts["out"]))
