"""The commands that use a model."""

from pathlib import Path
from typing import Annotated

import typer

from addnorm.cli import options as o
from addnorm.cli.output import command
from addnorm.cli.results import claim_table, deliver, load_model, print_data, require_one_input
from addnorm.core.config import Settings
from addnorm.core.errors import ConfigError
from addnorm.core.messages import message, translate

_PREDICTING: o.Flags = {  # The flags of both `predict` and `evaluate`.
    **{"effort": o.Effort, "beam": o.Beam, "length_penalty": o.LengthPenalty, "source": o.Source},
    **{"threshold": o.Threshold, "positive": o.Positive, **o.USING},
}


@o.with_flags(top=o.Top, explain=o.Explain, coverage=o.Coverage, n_best=o.NBest, **_PREDICTING)
def predict(
    model: o.ModelFolder,
    flags: o.Flags,
    data: Annotated[Path | None, typer.Argument(metavar="DATA")] = None,
    text: Annotated[o.Texts, typer.Option("--text", metavar="TEXT")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE")] = None,
    overwrite: o.OverwriteFile = False,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    with command(as_json) as finish:
        require_one_input(data, text)
        import polars as pl

        from addnorm.data.io.lines import is_lines
        from addnorm.data.io.write import line_text, write_lines
        from addnorm.report import pages

        output = claim_table(out, "predict", overwrite, [data], ".txt")
        trained, reading = load_model(model, device), o.settings_from(flags)
        fits_lines = trained.inference.predicts_lines and (settings := Settings.of(reading)).n_best in (None, 1)
        if (to_lines := out is not None and out.suffix.lower() == ".txt") and not fits_lines:
            raise ConfigError(message("setting-lines-suffix"))
        frame = (results := trained.results(data or [text], reading)).frame
        is_plain = out is None and not as_json
        if output and to_lines:
            write_lines(results, output.path)
            output.record()
            wrote = translate("result-wrote-predictions", count=frame.height, path=out)
            finish({"rows": frame.height, "out": str(output.path)}, wrote)
        elif is_plain and text:
            finish({}, pages.prediction(pl.DataFrame(results.added).row(0, named=True)))
        elif is_plain and fits_lines and is_lines(data, flags["source"] or next(iter(trained.columns)), settings):
            print_data(line_text(frame))
        else:
            deliver(results, "predictions", output, as_json, finish)


@o.with_flags(target=o.TrueValues, target_file=o.TargetFile, **_PREDICTING)
def evaluate(
    model: o.ModelFolder,
    data: Annotated[Path, typer.Argument(metavar="DATA")],
    flags: o.Flags,
    against: Annotated[Path | None, typer.Option(metavar="MODEL")] = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    with command(as_json) as finish:
        from addnorm.report.views import pages_for

        other = {"against": load_model(against, device)} if against else {}
        facts = load_model(model, device).evaluation(data, o.settings_from(flags) | other)
        finish(facts, pages_for(facts["task"]).evaluation(facts))


@o.with_flags(**o.USING)
def drift(
    model: o.ModelFolder,
    data: Annotated[Path, typer.Argument(metavar="DATA")],
    flags: o.Flags,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    with command(as_json) as finish:
        from addnorm.report import pages

        facts = load_model(model, device).drift_facts(data, o.settings_from(flags))
        finish(facts, pages.drift(facts))


def fill(
    model: o.ModelFolder,
    text: Annotated[str, typer.Argument(metavar="TEXT")],
    top: Annotated[int, typer.Option(metavar="N")] = 5,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    with command(as_json) as finish:
        from addnorm.report import corpus_pages

        masks = load_model(model, device).fill(text, top=top)
        finish({"masks": masks}, corpus_pages.masks(masks))


def follows(
    model: o.ModelFolder,
    first: Annotated[str, typer.Argument(metavar="A")],
    second: Annotated[str, typer.Argument(metavar="B")],
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    with command(as_json) as finish:
        probability = load_model(model, device).follows(first, second)
        finish({"probability": probability}, translate("result-follows", probability=probability))


@o.with_flags(**o.USING)
def embed(
    model: o.ModelFolder,
    flags: o.Flags,
    data: Annotated[Path | None, typer.Argument(metavar="DATA")] = None,
    text: Annotated[o.Texts, typer.Option("--text", metavar="TEXT")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE")] = None,
    overwrite: o.OverwriteFile = False,
    pooling: Annotated[o.Text, typer.Option(metavar="KIND")] = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    with command(as_json) as finish:
        require_one_input(data, text)
        from addnorm.data.io.results import Results
        from addnorm.data.io.write import delimited_text, vector_columns, write_array
        from addnorm.data.text.texts import read_texts

        output = claim_table(out, "embed", overwrite, [data], ".npy")
        trained = load_model(model, device)
        table, texts = read_texts(
            data or text, Settings.for_inference(o.settings_from(flags), "column"), list(trained.columns)
        )
        vectors = trained.embed({"text": texts}, pooling=pooling)
        facts = {"rows": len(vectors), "width": vectors.shape[1]}
        if output is None and as_json:
            return finish({**facts, "embeddings": vectors.tolist()}, "")
        if output is None:
            return print_data(delimited_text(Results(table, vector_columns(vectors, ".csv"))))
        if (path := output.path).suffix.lower() == ".npy":
            write_array(vectors, path)
            output.record()
        else:
            output.write(Results(table, vector_columns(vectors, path.suffix)))
        wrote = translate("result-vectors", count=len(vectors), width=facts["width"], path=path)
        return finish({**facts, "out": str(path)}, wrote)
