"""`Model`, the interface that every model implements. Nothing here imports torch."""

import html
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from addnorm.analysis.coverage import coverage_columns, require_calibration
from addnorm.analysis.drift import measure_drift
from addnorm.analysis.evaluation import as_training_scores, compare_models, rows_to_score, saved_baselines, score_rows
from addnorm.analysis.explanations import NetworkAccess, explanation_columns, require_explainable
from addnorm.analysis.findings import Findings, examine_rows, from_summary
from addnorm.analysis.hints import ColumnHint, column_hints
from addnorm.analysis.intervals import Scored
from addnorm.analysis.neighbours import read_candidates, similar_texts
from addnorm.analysis.reference import Reference
from addnorm.analysis.suggestions import MAX_TOP, suggest_rows
from addnorm.core.arrays import Array
from addnorm.core.config import PREDICTING, Settings, require_count
from addnorm.core.errors import ConfigError, DataError, ModelError
from addnorm.core.files import PathLike
from addnorm.core.messages import message
from addnorm.core.messages.storage import message_ids, plain, with_messages
from addnorm.core.notices import collect, notify
from addnorm.core.progress import progress_bar
from addnorm.core.shapes import POOLINGS
from addnorm.data.io.read import Data, named_files
from addnorm.data.io.results import Results
from addnorm.data.io.table import Table, match_name
from addnorm.data.text.texts import read_texts
from addnorm.methods.neural.embedding import EncoderSpec, embed_texts
from addnorm.methods.neural.spec import ForwardFn, NetworkSpec
from addnorm.methods.predictor import Predictor
from addnorm.model.reporting import write_report
from addnorm.report.attention_page import AttentionView, write_attention_page
from addnorm.report.html import claim_page
from addnorm.report.views import pages_for
from addnorm.tasks.base.classes import ClassTask
from addnorm.tasks.base.task import Baseline

EMBED = "embed"  # Stands in for the task name in a bundle or a server that returns embeddings.


class Model(ABC):
    """A trained model, as returned by `fit`, `pretrain` and `load`."""

    task: str
    target: str | None
    columns: dict[str, str]
    classes: list[Any] | None
    _spec: NetworkSpec
    # The members that docs/reference.md does not list, such as `predictor` and `results`, are internal.
    predictor: Predictor | None = None  # Only a model of labelled rows has one.
    examine_training: Callable[[float], Findings] | None = None  # Only a model that has just been trained has one.
    predicts_lines = False  # Whether the predictions can be written to a text file, one per line.

    def __init__(self, summary: Mapping[str, Any], history: Sequence[Mapping[str, Any]], name: str) -> None:
        self._name = name
        self.summary: dict[str, Any] = plain(summary)
        self.history = list(history)
        self._message_ids = message_ids(summary)
        self.local_paths: list[str] = []  # The files that the summary names, whose folders are not to be stored.

    @property
    def facts(self) -> dict[str, Any]:
        """The summary with its texts restored to `Message` objects, which `say` can translate."""
        return with_messages(self.summary, self._message_ids)

    @property
    def hints(self) -> dict[str, ColumnHint]:
        """What a valid cell of each input column looks like."""
        return column_hints(self._spec) if self.predictor else {}

    def results(self, data: Data, reading: Mapping[str, Any]) -> Results:
        """Return the rows as they were read, and the columns that `predict` adds. This serves labelled rows."""
        with collect():
            predictor, table, inputs, settings = self._predictor().prepared(data, reading, *PREDICTING)
            task, access, coverage = predictor.task, self._network_access(predictor), settings.coverage
            if settings.explain:
                require_explainable(predictor, access)
            if coverage:
                require_calibration(task, self._spec, coverage)
                if self._spec.cascade and settings.effort not in (None, "auto"):
                    raise ConfigError(
                        "--coverage was calibrated at --effort auto, and holds only there. Leave one out."
                    )
            predictions, rows = predictor.predictions(inputs), None
            if settings.top:
                rows = np.argsort(-task.ranking(predictions), kind="stable")[: settings.top]
                table, inputs, predictions = table.take(rows), inputs.take(rows), predictions[rows]
            added = task.decode(predictions)
            added += coverage_columns(task, self._spec, inputs, predictions, coverage) if coverage else []
            about = task.positive if isinstance(task, ClassTask) and (settings.top or settings.positive) else None
            added += explanation_columns(predictor, inputs, predictions, access, about) if settings.explain else []
            return Results(table, added, [] if rows is None else [pl.Series("row", rows + 1)], rows)

    def _network_access(self, predictor: Predictor) -> NetworkAccess | None:
        return None

    def predict(self, data: Data, **reading: Any) -> Any:
        """Return the input's rows, in order, with `prediction` added, and for classes their probabilities.

        `data` is a path, a list of paths, a frame, a list of dicts, or a list of inputs: texts, or tuples with a value
        per input column. Give texts that others wrote as `{"text": texts}`, lest they name files.
        A pandas frame gives a pandas frame with the same index; anything else gives a Polars frame.
        `reading` takes the settings for reading a file, such as `encoding` and `sheet`.
        `explain=True` adds `explanation`. `coverage=0.9` adds `lower` and `upper`, or `prediction_set`.
        Translation also takes `beam`, `n_best`, `length_penalty` and `source`; question answering takes `n_best`.
        A pre-trained model's prediction is the text with each [MASK] filled in.
        """
        return self.results(named_files(data), reading).like(data)

    def evaluate(self, data: Data, **reading: Any) -> dict[str, Any]:
        """Score the model on labelled rows, or on a corpus if pre-trained. Return what `evaluate --json` prints.

        `against` takes another `Model`, which is then scored on the same rows and compared with this one.
        """
        return plain(self.evaluation(named_files(data), reading))

    def evaluation(self, data: Data, reading: Mapping[str, Any]) -> dict[str, Any]:
        """Return the result of `evaluate` with its `Message` objects, which `say` can translate."""
        other, reading = reading.get("against"), {name: value for name, value in reading.items() if name != "against"}
        if other is not None and not (isinstance(other, Model) and other.predictor):
            raise ModelError("against takes a model of labelled rows. In Python, open it with addnorm.load first.")
        with collect() as warnings:
            predictor, table = self._predictor().prepared_labelled(data, reading)
            models = [(one._spec, one.columns) for one in (self, other) if one]
            table.require(name for _, names in models for name in names)
            table, is_seen = rows_to_score(table, *models)
            task, truth = predictor.task, predictor.task.encode(table)
            scored = Scored(task, predictor.predictions(table), truth)
            found = {"task": task.name, **score_rows(scored, saved_baselines(task, self._spec, table))}
            if other:
                found["against"] = compare_models(scored, other._predictor(), table, other._name)
        return {**self._marked(found, is_seen), "warnings": list(warnings)}

    def _marked(self, found: dict[str, Any], is_seen: bool) -> dict[str, Any]:
        """Return scores as they are or, if they are of training rows, marked so and beside the validation scores."""
        if not is_seen:
            return found
        validation = self.summary.get("metrics") if self.summary.get("split", {}).get("valid") else None
        validation = None if "on_training_rows" in self.summary else validation
        return {**as_training_scores(found), "validation_metrics": validation or None}

    def drift(self, data: Data, **reading: Any) -> dict[str, Any]:
        """Compare rows, which need no labels, with those of training. Return what `drift --json` prints."""
        return plain(self.drift_facts(named_files(data), reading))

    def drift_facts(self, data: Data, reading: Mapping[str, Any]) -> dict[str, Any]:
        if not (self.predictor and self._spec.reference):
            raise ModelError(
                f"{self._name} lacks the summaries of its training rows that drift needs. Only a model that this "
                "release's fit trained on labelled rows has them. Train it again."
            )
        with collect() as warnings:
            predictor, _, table, _ = self.predictor.prepared(data, reading)
            return {**measure_drift(self._spec.reference, predictor, table), "warnings": list(warnings)}

    def report(
        self, out: PathLike, data: Data = None, *, lang: str | None = None, overwrite: bool = False, **reading: Any
    ) -> dict[str, Any]:
        """Write the HTML report to `out`, on the labelled rows `data` or else on the validation rows."""
        return write_report(self, Path(self._name), out, named_files(data), lang, overwrite, reading)

    def _repr_html_(self) -> str:
        """Show the model and its validation scores in a notebook."""
        scores = pages_for(self.task).summary(self.facts) if "recipe" in self.summary else ""
        return f"<pre>{html.escape(repr(self))}\n{html.escape(scores)}</pre>"

    def fill(self, text: str, *, top: int = 5) -> list[list[dict[str, Any]]]:
        """Return the `top` likeliest tokens for each [MASK] in the text, as `{"token": ..., "probability": ...}`."""
        raise self._not_pretrained()

    def follows(self, first: str, second: str) -> float:
        """Return the probability that `second` directly follows `first`, rather than coming from another document."""
        raise self._not_pretrained()

    def embed(self, data: Data, *, pooling: str | None = None, **reading: Any) -> NDArray[np.float32]:
        """Return one vector per text: a sentence encoder's own, and otherwise the mean of the last hidden states.

        `data` is a list of texts, a text file with one per line, or a table; `column` names the table's text column.
        A `pooling` of "mean" or "cls" returns that of the states, with no normalisation, from any model.
        """
        if (kind := None if pooling is None else str(pooling).lower()) not in (None, *POOLINGS):
            raise ConfigError(f"pooling={pooling!r} is not valid: expected mean or cls.")
        with collect():
            spec, run = self._encoder()
            _, texts = read_texts(named_files(data), Settings.for_inference(reading, "column"), list(self.columns))
            with progress_bar("embedding", len(texts), "texts") as tick:
                return embed_texts(spec, run, texts, kind, tick)

    def similar(
        self, data: Data, *, to: Data = None, to_column: str | None = None, top: int = 5, **reading: Any
    ) -> Any:
        """Return each text's `top` nearest texts in `to`, or else its nearest other texts in `data`, as a Polars frame.

        Each match is one record: the input's row, with `row`, `match_row`, `match_text` and the cosine `score` added.
        `to_column` names the text column of `to`, whose other columns are added too, each as `match_NAME`.
        """
        return self.matches(named_files(data), named_files(to), to_column, top, reading).frame

    def matches(self, data: Data, to: Data, to_column: str | None, top: int, reading: Mapping[str, Any]) -> Results:
        require_count("top", top)
        if to_column is not None and to is None:
            raise ConfigError("--to-column names a column of the --to file. Add --to FILE, or use --column for DATA.")
        with collect():
            config, settings = self._encoder()[0].config, Settings.for_inference(reading, "column")
            table, texts = read_texts(data, settings, list(self.columns))
            others = None if to is None else read_candidates(to, to_column, settings, list(self.columns), texts)
            if not config.sentence_encoder:
                notify(message("similar-plain-encoder"))
            return similar_texts(table, texts, others, top, lambda some: self.embed({"text": some}))

    def suggest(self, data: Data, *, top: int = 20, **reading: Any) -> Any:
        """Return the `top` unlabelled rows that are most worth labelling, as a Polars frame with an empty target."""
        return self.suggestions(named_files(data), top, reading).frame

    def suggestions(self, data: Data, top: int, reading: Mapping[str, Any]) -> Results:
        require_count("top", top, MAX_TOP)
        if not (self.predictor and isinstance(task := self.predictor.task, ClassTask)):
            raise ModelError(f"suggest needs a model of classes or labels, and this one's task is {self.task}.")
        with collect():
            _, _, table, settings = self.predictor.prepared(data, reading)
            for name in filter(None, (match_name(name, table.columns) for name in task.schema.targets)):
                table = table.emptied(name, task.placeholders(table, name, settings, task.classes))
            reference = self._spec.reference or Reference(columns={})
            return suggest_rows(self.predictor, task, table, top, reference, self._scored_with_vectors)

    def _scored_with_vectors(self, table: Table) -> tuple[Array, Array | None]:
        return self._predictor().predictions(table), None

    def attention(self, *texts: str, out: PathLike, overwrite: bool = False) -> dict[str, Any]:
        """Write a page of what each layer and head attends to, for one text per input column, to the file `out`."""
        output = claim_page(out, "attention", overwrite)
        if not texts or not all(isinstance(text, str) and text.strip() for text in texts):
            raise DataError("Give a text that is not empty, and one for each of the model's text columns.")
        with collect():
            views = self._attention_views([text.encode(errors="replace").decode().strip() for text in texts])
        write_attention_page(views, output.path)
        output.record()
        return {"out": str(output.path), "views": [one.shape() for one in views]}

    def _attention_views(self, texts: Sequence[str]) -> list[AttentionView]:
        raise ModelError("An ONNX bundle does not show its attention. Give the model folder that it was made from.")

    @abstractmethod
    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the model to a folder that loads without internet access or the base model."""

    @abstractmethod
    def export(
        self,
        path: PathLike,
        *,
        format: str,
        overwrite: bool = False,
        embeddings: bool = False,
        int8: bool = False,
        data: Data = None,
        force: bool = False,
        **reading: Any,
    ) -> dict[str, Any]:
        """Write an ONNX bundle (`onnx`) or a folder for `transformers` (`hf`). Return what `export --json` prints.

        A bundle predicts, or returns vectors if `embeddings` is set. `int8` quantises it and compares it with float on
        `data`; a drop in score past the tolerance is refused unless `force` is set.
        """

    def examine_data(self, data: Data, reading: Mapping[str, Any], seconds: float) -> Findings:
        """Return a report's findings for labelled data. `seconds` limits the time spent measuring input importance."""
        predictor, table = self._predictor().prepared_labelled(data, reading)
        predictor.task.encode(table)  # Called only for its notices about unseen labels.
        table, is_seen = rows_to_score(table, (self._spec, self.columns))
        baselines = saved_baselines(predictor.task, self._spec, table)
        found = examine_rows(predictor, self._spec, table, predictor.predictions(table), baselines, seconds)
        reference = self._spec.reference
        return self._marked(found, is_seen) | (
            {"drift": measure_drift(reference, predictor, table)} if reference else {}
        )

    def examine_validation(
        self, trained_on: Table, rows: Table, predictions: Array | None, baselines: Sequence[Baseline], seconds: float
    ) -> Findings:
        """Return a report's findings for the validation set of the run that has just ended."""
        assert predictions is not None
        return examine_rows(self._held_out_predictor(), self._spec, rows, predictions, baselines, seconds, trained_on)

    def _held_out_predictor(self) -> Predictor:
        """Return the predictor without any part that trained on the validation rows."""
        return self._predictor()

    def examine(self, seconds: float) -> Findings:
        """Return a report's findings: from the validation rows of a model just trained, else from the summary."""
        return self.examine_training(seconds) if self.examine_training else self.examine_summary()

    def examine_summary(self) -> Findings:
        return from_summary(self.summary)

    def _predictor(self) -> Predictor:
        assert self.predictor
        return self.predictor

    def _not_pretrained(self) -> ModelError:
        return ModelError(
            "This model has no pre-training heads. Give a folder that pretrain wrote, or a released BERT such as "
            "google-bert/bert-base-chinese."
        )

    @abstractmethod
    def _encoder(self) -> tuple[EncoderSpec, ForwardFn]:
        """Return the spec of the model's bare BERT, and a function that runs it."""
