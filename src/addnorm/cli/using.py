"""The commands that use a model."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from addnorm.cli import options as o
from addnorm.cli.output import Finish, command
from addnorm.config import Settings, chosen_language
from addnorm.errors import ConfigError, plural
from addnorm.files import user_path
from addnorm.messages import message
from addnorm.notices import notify
from addnorm.terminal import escape_controls

if TYPE_CHECKING:
    from addnorm.io.results import Results
    from addnorm.model import Model

_Set = Annotated[o.Texts, typer.Option("--set", metavar="NAME=VALUE", help="A setting, such as detect_layout=false.")]
_PREDICTING: o.Flags = {  # The flags of both `predict` and `evaluate`.
    **{"effort": o.Effort, "beam": o.Beam, "length_penalty": o.LengthPenalty, "source": o.Source, "set_": _Set},
    **o.TEXT_READING,
}
_OutTable = Annotated[Path | None, typer.Option("--out", metavar="FILE", help=".csv, .tsv, .xlsx, .jsonl or .parquet.")]
_PREDICTIONS = ".csv, .tsv, .xlsx, .jsonl or .parquet; for translations alone, .txt."


def _load(model: Path, device: str | None) -> "Model":
    from addnorm.model import load

    return load(model, device=device or "auto")


def _require_one_input(data: Path | None, text: o.Texts) -> None:
    if (data is None) == (not text):
        raise ConfigError(f"Give either a DATA file or --text; {'both were' if text else 'neither was'} given.")


def _checked_output(out: Path, data: Path | None, *more_suffixes: str) -> Path:
    from addnorm.io.write import check_output
    from addnorm.store.folder import OWN_FILES, is_model

    out = user_path(out)
    check_output(out, data and user_path(data), more_suffixes)
    if is_model(out.parent) and out.name in OWN_FILES:
        raise ConfigError(f"{out} is part of a model. Choose another --out.")
    return out


def _noting_replacement(out: Path) -> Path:
    if out.exists():
        notify(message("replacing-file", path=out))
    return out


def _print(text: str) -> None:
    if sys.stdout.isatty():
        print(escape_controls(text.rstrip("\n")))
    else:
        sys.stdout.buffer.write(text.encode())


def _deliver(results: "Results", noun: str, out: Path | None, as_json: bool, finish: Finish) -> None:
    """Write records to `out`, or else print them: as JSON under the key `noun`, or as CSV."""
    from addnorm.io.write import delimited_text, write_table

    frame = results.frame
    if out is not None:
        write_table(results, _noting_replacement(out))
        finish({"rows": frame.height, "out": str(out)}, f"Wrote {frame.height:,} {noun} to {out}.")
    elif as_json:
        finish({"rows": frame.height, noun: json.loads(frame.write_json())}, "")
    else:
        _print(delimited_text(frame))


@o.with_flags(n_best=o.NBest, **_PREDICTING)
def predict(
    model: o.ModelFolder,
    flags: o.Flags,
    data: Annotated[Path | None, typer.Argument(metavar="[DATA]", help="A table with the model's columns.")] = None,
    text: Annotated[o.Texts, typer.Option(help="One input in place of DATA; give it once per input column.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help=_PREDICTIONS)] = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Add a prediction to each row. Without --out, the rows are printed as CSV; a file of lines gives lines."""
    with command(as_json) as finish:
        _require_one_input(data, text)
        from addnorm.display import pages
        from addnorm.io.lines import is_lines
        from addnorm.io.write import line_text, write_lines

        out = out and _checked_output(out, data, ".txt")
        trained, reading = _load(model, device), o.settings_from(flags)
        fits_lines = trained.predicts_lines and (settings := Settings.of(reading)).n_best in (None, 1)
        if (to_lines := out is not None and out.suffix.lower() == ".txt") and not fits_lines:
            raise ConfigError(
                "A .txt file takes only a translation model's best output, one per line. Give --out a name ending in "
                ".csv, .tsv, .xlsx, .jsonl or .parquet."
            )
        frame = (results := trained.results(data or [text], reading)).frame
        is_plain = out is None and not as_json
        if out is not None and to_lines:
            write_lines(results, _noting_replacement(out))
            finish({"rows": frame.height, "out": str(out)}, f"Wrote {frame.height:,} predictions to {out}.")
        elif is_plain and text:
            finish({}, pages.prediction(dict(list(frame.row(0, named=True).items())[len(text) :])))
        elif is_plain and fits_lines and is_lines(data, flags["source"] or next(iter(trained.columns)), settings):
            _print(line_text(frame))
        else:
            _deliver(results, "predictions", out, as_json, finish)


@o.with_flags(target=o.TrueValues, target_file=o.TargetFile, **_PREDICTING)
def evaluate(
    model: o.ModelFolder,
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A labelled table, or a corpus.")],
    flags: o.Flags,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Score a model on labelled rows, or a pre-trained model on a corpus."""
    with command(as_json) as finish, chosen_language(None):
        from addnorm.display.views import pages_for

        facts = _load(model, device).evaluate(data, **o.settings_from(flags))
        finish(facts, pages_for(facts["task"]).evaluation(facts))


def fill(
    model: o.ModelFolder,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="A text with [MASK] in place of each token to fill.")],
    top: Annotated[int, typer.Option(metavar="N", help="Tokens to show for each mask.")] = 5,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Show the likeliest tokens for each mask in a text."""
    with command(as_json) as finish:
        from addnorm.display import corpus_pages

        masks = _load(model, device).fill(text, top=top)
        finish({"masks": masks}, corpus_pages.masks(masks))


def follows(
    model: o.ModelFolder,
    first: Annotated[str, typer.Argument(metavar="A", help="A sentence.")],
    second: Annotated[str, typer.Argument(metavar="B", help="The sentence that may come next.")],
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Give the probability that sentence B follows sentence A."""
    with command(as_json) as finish:
        probability = _load(model, device).follows(first, second)
        finish({"probability": probability}, f"probability that B follows A: {probability:.4f}")


@o.with_flags(**o.TEXT_READING)
def embed(
    model: o.ModelFolder,
    flags: o.Flags,
    data: Annotated[
        Path | None, typer.Argument(metavar="[DATA]", help="A table, or a file with a text per line.")
    ] = None,
    text: Annotated[o.Texts, typer.Option(help="A text in place of DATA. Repeatable.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help=".npy, .parquet, .jsonl, .csv, .tsv or .xlsx.")
    ] = None,
    pooling: Annotated[o.Text, typer.Option(metavar="KIND", help="mean or cls; by default the model's own.")] = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Give one vector per text. Without --out, the rows are printed as CSV."""
    with command(as_json) as finish:
        _require_one_input(data, text)
        from addnorm.io.results import Results
        from addnorm.io.write import delimited_text, vector_columns, write_array, write_table
        from addnorm.text.texts import read_texts

        out = out and _checked_output(out, data, ".npy")
        trained = _load(model, device)
        table, texts = read_texts(data or text, Settings.of(o.settings_from(flags)), list(trained.columns))
        vectors = trained.embed(texts, pooling=pooling)
        facts = {"rows": len(vectors), "width": vectors.shape[1]}
        if out is None and as_json:
            return finish({**facts, "embeddings": vectors.tolist()}, "")
        if out is None:
            return _print(delimited_text(Results(table, vector_columns(vectors, ".csv")).frame))
        if out.suffix.lower() == ".npy":
            write_array(vectors, _noting_replacement(out))
        else:
            write_table(Results(table, vector_columns(vectors, out.suffix)), _noting_replacement(out))
        return finish(
            {**facts, "out": str(out)}, f"Wrote {plural(len(vectors), 'vector')} of width {facts['width']} to {out}."
        )


@o.with_flags(**o.TEXT_READING)
def similar(
    model: o.ModelFolder,
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A table, or a file with a text per line.")],
    flags: o.Flags,
    to: Annotated[Path | None, typer.Option(metavar="FILE", help="The texts to match with; by default DATA.")] = None,
    top: Annotated[int, typer.Option(metavar="N", help="Matches for each text.")] = 5,
    out: _OutTable = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Give each text's nearest texts, to find duplicates or match questions. Without --out, they are printed as CSV."""
    with command(as_json) as finish:
        out = out and _checked_output(_checked_output(out, data), to)
        results = _load(model, device).matches(data, to, top, o.settings_from(flags))
        _deliver(results, "matches", out, as_json, finish)


@o.with_flags(**o.TEXT_READING)
def suggest(
    model: o.ModelFolder,
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A table with rows that have no label yet.")],
    flags: o.Flags,
    top: Annotated[int, typer.Option(metavar="N", help="Rows to label.")] = 20,
    out: _OutTable = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Pick the rows most worth labelling next. Fill in the empty column, and give the file to fit beside the first."""
    with command(as_json) as finish:
        if (out := out and _checked_output(out, data)) and out.exists():
            raise ConfigError(f"{out} exists and may hold your labels, so it is never replaced. Choose another --out.")
        _deliver(
            _load(model, device).suggestions(data, top, o.settings_from(flags)), "suggestions", out, as_json, finish
        )
