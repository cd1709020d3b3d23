"""`Model`, the one public class of a trained model. Nothing here imports torch at load."""

import html
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from addnorm.analysis.evaluation import as_training_scores
from addnorm.analysis.findings import Findings
from addnorm.analysis.neighbours import Search, read_candidates, similar_texts
from addnorm.analysis.suggestions import MAX_TOP
from addnorm.core.config import Settings, byte_count, require_count
from addnorm.core.errors import AddnormError, ConfigError, DataError, ModelError, invalid_setting
from addnorm.core.extras import require_libraries, requires_extra, requires_whole_install
from addnorm.core.files import PathLike, user_path
from addnorm.core.messages import message, translate
from addnorm.core.messages.storage import message_ids, plain, with_messages
from addnorm.core.notices import collect
from addnorm.core.shapes import POOLINGS
from addnorm.data.io.read import Data, named_files
from addnorm.data.io.results import Results
from addnorm.data.text.texts import read_texts
from addnorm.methods.base import Fitted
from addnorm.methods.neural.embedding import EncoderPredictor
from addnorm.methods.protocols import FillsMasks, HasEncoder, ShowsAttention
from addnorm.model.bundle import copy_bundle
from addnorm.model.hf_exporting import export_for_transformers
from addnorm.model.inference import Inference
from addnorm.model.kinds import stored_inference
from addnorm.model.reporting import write_report
from addnorm.model.rows import RowInference
from addnorm.report.attention_page import write_attention_page
from addnorm.report.html import claim_page
from addnorm.report.views import pages_for
from addnorm.store import folder
from addnorm.store.int8 import without_float_weights
from addnorm.store.migrations.formats import upgraded, upgraded_weights
from addnorm.store.saved import Saved
from addnorm.store.sharing import shareable

_SEARCHING = ("column", "ngrams", "threshold")


class Model:
    """A trained model, as returned by `fit`, `pretrain` and `load`.

    The members that docs/reference.md does not list, such as `inference` and `results`, are internal.
    """

    def __init__(
        self,
        inference: Inference,
        summary: Mapping[str, Any],
        history: Sequence[Mapping[str, Any]] = (),
        *,
        fitted: Fitted | None = None,
        bundle: Path | None = None,
    ) -> None:
        """`fitted` is the result of the run that has just trained the model. `bundle` is an ONNX bundle's folder."""
        self.inference, self._fitted, self._bundle = inference, fitted, bundle
        self.rows = inference if isinstance(inference, RowInference) else None  # Only for a model of labelled rows.
        self.task, self.target = inference.predictor.task.name, inference.target
        self.columns = dict(inference.predictor.columns)
        self.classes = self.rows.predictor.task.label_names if self.rows else None
        self.summary: dict[str, Any] = plain(summary)
        self.history = list(history)
        self.findings: Findings = {}  # What the verdict on a model that has just been trained rests on.
        self._name, self._message_ids = inference.predictor.name, message_ids(summary)
        bases = (summary.get(key) for key in ("base", "continues", "imported"))
        # The files that the summary names, whose folders are not to be stored.
        self.local_paths: list[str] = [name for name in bases if name and user_path(name).exists()]

    def __repr__(self) -> str:
        return f"<addnorm.Model: {'an ONNX bundle, ' if self._bundle else ''}{self.inference.describe()}>"

    def _repr_html_(self) -> str:
        """Show the model and its validation scores in a notebook."""
        scores = pages_for(self.task).summary(self.facts) if "split" in self.summary else ""
        return f"<pre>{html.escape(repr(self))}\n{html.escape(scores)}</pre>"

    @property
    def facts(self) -> dict[str, Any]:
        """The summary with its texts restored to `Message` objects, which `say` can translate."""
        return with_messages(self.summary, self._message_ids)

    @property
    def network(self) -> Any:
        """The trained `torch.nn.Module` itself, in evaluation mode. An ONNX bundle has None."""
        return self.inference.predictor.inner.network_and_tokenizers()[0]

    @property
    def tokenizer(self) -> Any:
        """The tokenizer of the network's input. A model that reads no text has None."""
        return next(iter(self.inference.predictor.inner.network_and_tokenizers()[1]), None)

    @property
    def target_tokenizer(self) -> Any:
        """The tokenizer of a translation model's output. Any other model has None."""
        return next(iter(self.inference.predictor.inner.network_and_tokenizers()[1][1:]), None)

    # Predicting and scoring

    def predict(self, data: Data, **reading: Any) -> Any:
        """Return the input's rows, in order, with `prediction` added, and for classes their probabilities.

        `data` is a path, a list of paths, a frame, a list of dicts, or a list of inputs: texts, or tuples with a value
        per input column. Give texts that others wrote as `{"text": texts}`, lest they name files.
        A pandas frame gives a pandas frame with the same index; anything else gives a Polars frame.
        `reading` takes the settings for reading a file, such as `encoding` and `sheet`.
        `explain=True` adds `explanation`. `coverage=0.9` adds `lower` and `upper`, or `prediction_set`.
        Translation also takes `beam`, `n_best`, `length_penalty` and `source`; question answering takes `n_best`.
        A forecaster takes a history, and returns a row for each series and future date.
        A pre-trained model's prediction is the text with each [MASK] filled in.
        """
        return self.results(named_files(data), reading).like(data, are_its_rows=self.inference.is_by_row)

    def results(self, data: Data, reading: Mapping[str, Any]) -> Results:
        with collect():
            return self.inference.results(data, reading)

    def evaluate(self, data: Data, **reading: Any) -> dict[str, Any]:
        """Score the model on labelled rows, or on a corpus if pre-trained. Return what `evaluate --json` prints.

        `against` takes another `Model`, which is then scored on the same rows and compared with this one.
        """
        return plain(self.evaluation(named_files(data), reading))

    def evaluation(self, data: Data, reading: Mapping[str, Any]) -> dict[str, Any]:
        """Return the result of `evaluate` with its `Message` objects, which `say` can translate."""
        require_libraries("scipy", "sklearn")
        other, reading = reading.get("against"), {name: value for name, value in reading.items() if name != "against"}
        with collect() as warnings:
            if other is None:
                found, is_seen = self.inference.evaluation(data, reading)
            elif self.rows and isinstance(other, Model) and other.rows:
                found, is_seen = self.rows.evaluation(data, reading, other.rows)
            else:
                raise ModelError(message("model-against-unlabelled"))
        return {**self._marked({"task": self.task, **found}, is_seen), "warnings": list(warnings)}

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
        require_libraries("scipy")
        if not (self.rows and self.rows.reference):
            raise ModelError(message("model-without-reference", name=self._name))
        with collect() as warnings:
            return {**self.rows.drift(data, reading), "warnings": list(warnings)}

    def suggest(self, data: Data, *, top: int = 20, **reading: Any) -> Any:
        """Return the `top` unlabelled rows that are most worth labelling, as a Polars frame with an empty target."""
        return self.suggestions(named_files(data), top, reading).frame

    def suggestions(self, data: Data, top: int, reading: Mapping[str, Any]) -> Results:
        require_libraries("scipy", "sklearn")
        require_count("top", top, MAX_TOP)
        if not (self.rows and self.classes):
            raise ModelError(message("model-cannot-suggest", task=self.task))
        with collect():
            return self.rows.suggestions(data, top, reading)

    # Reports

    def report(
        self, out: PathLike, data: Data = None, *, lang: str | None = None, overwrite: bool = False, **reading: Any
    ) -> dict[str, Any]:
        """Write the HTML report to `out`, on the labelled rows `data` or else on the validation rows."""
        require_libraries("scipy", "sklearn", "matplotlib")
        return write_report(self, Path(self._name), out, named_files(data), lang, overwrite, reading)

    def examine(self, seconds: float) -> Findings:
        """Return a report's findings: from the validation rows of a model just trained, else from the summary."""
        return self.inference.examine_validation(self.summary, self._fitted, seconds)

    def examine_data(self, data: Data, reading: Mapping[str, Any], seconds: float) -> Findings:
        return self._marked(*self.inference.examine_data(data, reading, seconds))

    # What only a model with a BERT can do

    def fill(self, text: str, *, top: int = 5) -> list[list[dict[str, Any]]]:
        """Return the `top` likeliest tokens for each [MASK] in the text, as `{"token": ..., "probability": ...}`."""
        pretrained = self.inference.able(FillsMasks)
        require_count("top", top)
        with collect():
            return pretrained.fill(text, top)

    def follows(self, first: str, second: str) -> float:
        """Return the probability that `second` directly follows `first`, rather than coming from another document."""
        with collect():
            return self.inference.able(FillsMasks).follows(first, second)

    def _encoder(self) -> EncoderPredictor:
        if self._bundle and self.rows:
            raise ModelError(message("model-bundle-without-vectors", path=self._bundle, target=self.target))
        return self.inference.able(HasEncoder).bare_encoder()

    def embed(self, data: Data, *, pooling: str | None = None, **reading: Any) -> NDArray[np.float32]:
        """Return one vector per text: a sentence encoder's own, and otherwise the mean of the last hidden states.

        `data` is a list of texts, a text file with one per line, or a table; `column` names the table's text column.
        A `pooling` of "mean" or "cls" returns that of the states, with no normalisation, from any model.
        """
        if (kind := None if pooling is None else str(pooling).lower()) not in (None, *POOLINGS):
            raise invalid_setting("pooling", repr(pooling), message("setting-wants-either", first="mean", second="cls"))
        with collect():
            encoder = self._encoder()
            _, texts = read_texts(named_files(data), Settings.for_inference(reading, "column"), list(self.columns))
            return encoder.embed(texts, kind)

    def similar(
        self, data: Data, *, to: Data = None, to_column: str | None = None, top: int = 5, **reading: Any
    ) -> Any:
        """Return each text's `top` nearest texts in `to`, or else its nearest other texts in `data`, as a Polars frame.

        Each match is one record: the input's row, with `row`, `match_row`, `match_text` and `score` added.
        The score blends the cosines of the embeddings and of the n-grams. `ngrams=False` gives the former alone.
        A model for matching, or a `threshold`, adds `accepted`.
        `to_column` names the text column of `to`, whose other columns are added too, each as `match_NAME`.
        """
        return self.matches(named_files(data), named_files(to), to_column, top, reading).frame

    def matches(self, data: Data, to: Data, to_column: str | None, top: int, reading: Mapping[str, Any]) -> Results:
        require_count("top", top)
        if to_column is not None and to is None:
            raise ConfigError(message("setting-to-column-alone"))
        with collect():
            encoder, settings = self._encoder(), Settings.for_inference(reading, *_SEARCHING)
            asked = read_texts(data, settings, list(self.columns))
            others = None if to is None else read_candidates(to, to_column, settings, self._sought, asked[1])
            return similar_texts(encoder, settings, asked, others, top)

    @property
    def _sought(self) -> list[str]:
        """The usual name of the column to search in: the target of a model for matching, or else the input."""
        return [self.target] if self.target and not self.rows else list(self.columns)

    def search(self, to: Data, to_column: str | None, reading: Mapping[str, Any]) -> Search:
        """Read and embed the rows among which a server is to search."""
        with collect():
            encoder, settings = self._encoder(), Settings.for_inference(reading, *_SEARCHING)
            return Search.of(encoder, settings, *read_candidates(to, to_column, settings, self._sought, []))

    def attention(self, *texts: str, out: PathLike, overwrite: bool = False) -> dict[str, Any]:
        """Write a page of what each layer and head attends to, for one text per input column, to the file `out`."""
        output = claim_page(out, "attention", overwrite)
        if not texts or not all(isinstance(text, str) and text.strip() for text in texts):
            raise DataError(message("text-empty"))
        if self._bundle:
            raise ModelError(message("model-bundle-without-attention"))
        typed = [text.encode(errors="replace").decode().strip() for text in texts]
        with collect() as notices:
            views = self.inference.able(ShowsAttention).attention(typed)
        cuts = [one for one in notices if one.id == "attention-cut"]
        write_attention_page(views, typed, self._answer_to(typed), cuts, output.path)
        output.record()
        return {"out": str(output.path), "views": [one.shape() for one in views]}

    def _answer_to(self, texts: Sequence[str]) -> dict[str, Any] | None:
        """Return the columns that `predict` adds for one row of texts, or None if the model cannot predict it."""
        with collect(muted=True), suppress(AddnormError):
            return {one.name: one.to_list()[0] for one in self.results([tuple(texts)], {}).added}
        return None

    # Saving

    def _stored(self) -> tuple[dict[str, Any], Saved]:
        """Return the content of model.json, and that of the files beside it."""
        saved, facts = self.inference.saved(self.local_paths), shareable(self.facts, self.local_paths)
        described = {"summary": plain(facts), "messages": message_ids(facts)}
        return {"task": self.inference.predictor.task.to_json(), "inputs": saved.inputs, **described}, saved

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the model to a folder that loads without internet access or the base model."""
        if self._bundle:
            copy_bundle(self._bundle, user_path(path), overwrite)
            return
        manifest, saved = self._stored()
        with folder.writing_model(user_path(path), manifest, self.history, overwrite) as draft:
            saved.write_input_files(draft)
            saved.write_weights(draft)

    def __reduce__(self) -> tuple[Callable[..., "Model"], tuple[dict[str, Any]]]:
        """Pickle the contents of the model's folder, so that the pickle names nothing of addnorm's but `restore`."""
        if self._bundle:
            raise TypeError(translate("model-bundle-pickled"))
        manifest, saved = self._stored()
        files = {
            "weights": without_float_weights(saved.weights),
            "tokenizers": saved.tokenizers,
            "ngrams": saved.ngrams,
        }
        about = {"history": self.history, "name": user_path(self._name).name}
        return restore, ({"manifest": {"format": folder.FORMAT, **manifest}, **files, **about},)

    def export(
        self,
        path: PathLike,
        *,
        format: str,
        overwrite: bool = False,
        embeddings: bool = False,
        int8: bool = False,
        max_size: str | int | None = None,
        data: Data = None,
        force: bool = False,
        **reading: Any,
    ) -> dict[str, Any]:
        """Write an ONNX bundle (`onnx`) or a folder for `transformers` (`hf`). Return what `export --json` prints.

        A bundle predicts, or returns vectors if `embeddings` is set. `int8` quantises it, and `max_size`, such as
        "30MB", shrinks it to fit. Both are measured on `data`, and a drop past the tolerance needs `force`.
        """
        choices = {"embeddings": embeddings, "int8": int8, "max_size": max_size, "data": data, "force": force}
        return plain(self.exported(user_path(path), format, overwrite, reading, **choices))

    def exported(
        self, out: Path, format: str, overwrite: bool, reading: Mapping[str, Any], **choices: Any
    ) -> dict[str, Any]:
        """Return the result of `export` with its `Message` objects, which `say` can translate."""
        embeddings, size = choices.pop("embeddings"), choices.pop("max_size")
        if self._bundle:
            raise ModelError(message("export-of-export", path=self._bundle))
        if (kind := str(format).lower()) == "onnx":
            max_bytes = None if size is None else byte_count("max_size", size)
            with requires_extra("onnx", message("run-purpose-export")):
                from addnorm.model.exporting import Request, export_bundle

            return export_bundle(
                Inference(self._encoder()) if embeddings else self.inference,
                out,
                Request(max_bytes=max_bytes, reading=reading, **choices),
                origin={name: self.summary[name] for name in ["imported"] if name in self.summary},
                local_paths=self.local_paths,
                overwrite=overwrite,
            )
        if kind != "hf":
            raise ConfigError(message("export-unknown-format", format=repr(format)))
        if choices.pop("int8") or embeddings or size is not None:
            raise ConfigError(message("export-only-for-onnx"))
        return export_for_transformers(self.inference, out, overwrite=overwrite, reading=reading, **choices)


@requires_whole_install()
def restore(state: Mapping[str, Any]) -> Model:
    """Rebuild a pickled model. Users' pickles name this function, so it must keep its name and its module."""
    from addnorm.methods.neural.runtime import build_stored

    manifest = upgraded(state["manifest"])
    saved = Saved(manifest["inputs"], upgraded_weights(state["weights"]), state["tokenizers"], state["ngrams"])
    inference = stored_inference(manifest, saved, partial(build_stored, device="cpu"), state["name"])
    return Model(inference, folder.read_summary(manifest), state["history"])
