"""The commands that use a model."""

from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from addnorm.cli import options as o
from addnorm.cli.output import command
from addnorm.cli.results import claim_table, deliver, load_model, own_device, print_data, require_one_input
from addnorm.core.config import Settings
from addnorm.core.errors import ConfigError
from addnorm.core.files import user_path
from addnorm.core.messages import message, translate

if TYPE_CHECKING:
    from addnorm.data.io.results import Results

_PREDICTING: o.Flags = {  # The flags of both `predict` and `evaluate`.
    **{"effort": o.Effort, "beam": o.Beam, "length_penalty": o.LengthPenalty, "source": o.Source},
    **{"threshold": o.Threshold, "positive": o.Positive, "min_precision": o.MinPrecision, **o.USING},
}


@o.with_flags(top=o.Top, explain=o.Explain, coverage=o.Coverage, n_best=o.NBest, **_PREDICTING)
def predict(
    model: o.ModelFolder,
    flags: o.Flags,
    data: Annotated[list[Path] | None, typer.Argument(metavar="DATA...")] = None,
    text: Annotated[o.Texts, typer.Option("--text", metavar="TEXT")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE")] = None,
    overwrite: o.OverwriteFile = False,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    with command(as_json) as finish, ExitStack() as stack:
        require_one_input(data, text)
        from addnorm.data.io.inputs import input_files
        from addnorm.data.io.write import format_of, line_text, require_room
        from addnorm.model.predicting import results_of
        from addnorm.model.processes import Processes
        from addnorm.model.stream import Stream, open_stream

        stack.enter_context((processes := Processes.current()).speaking_as_one())
        files = input_files(data, out and user_path(out)) if data else []
        output = claim_table(out, "predict", overwrite, files, ".txt")
        trained = load_model(model, own_device(model, device) if processes.size > 1 else device)
        job = trained.inference.job(o.settings_from(flags))
        fits_lines = trained.inference.predicts_lines and job.settings.n_best in (None, 1)
        if output and format_of(output.path) == ".txt" and not fits_lines:
            raise ConfigError(message("setting-lines-suffix"))
        stream = open_stream(job, files) if files else Stream.of(job.whole([text]))
        if output:
            require_room(output.path, min(stream.rows, job.settings.top or stream.rows))
        names_files = job.is_by_row and bool(data and (data[1:] or files != [user_path(data[0])]))
        chunks = stack.enter_context(closing(results_of(job, stream, processes, names_files=names_files)))
        is_plain = out is None and not as_json
        if not processes.is_main:
            list(chunks)  # This process gets no results, and only predicts its share.
        elif is_plain and text:
            finish({}, _one_prediction(*chunks))
        elif is_plain and fits_lines and all(map(job.reader.lines_column, files)):
            print_data(line_text(results.frame for results in chunks))
        else:
            deliver(chunks, "predictions", output, as_json, finish)


def _one_prediction(results: "Results") -> str:
    import polars as pl

    from addnorm.report import pages

    return pages.prediction(pl.DataFrame(results.added).row(0, named=True))


@o.with_flags(target=o.TrueValues, target_file=o.TargetFile, **_PREDICTING)
def evaluate(
    model: o.ModelFolder,
    data: Annotated[list[Path], typer.Argument(metavar="DATA...")],
    flags: o.Flags,
    against: Annotated[Path | None, typer.Option(metavar="MODEL")] = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    with command(as_json) as finish:
        from addnorm.report.views import pages_for

        other = {"against": load_model(against, device)} if against else {}
        facts = load_model(model, device).evaluation(data if data[1:] else data[0], o.settings_from(flags) | other)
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
        from addnorm.data.io.write import delimited_text, format_of, vector_columns, write_array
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
            return print_data(delimited_text([Results(table, vector_columns(vectors, ".csv"))]))
        if (path := output.path).suffix.lower() == ".npy":
            write_array(vectors, path)
            output.record()
        else:
            output.write([Results(table, vector_columns(vectors, format_of(path)))])
        wrote = translate("result-vectors", count=len(vectors), width=facts["width"], path=path)
        return finish({**facts, "out": str(path)}, wrote)
