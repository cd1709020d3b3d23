"""What every model offers. Nothing here imports torch."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from addnorm.config import Settings
from addnorm.errors import ConfigError, ModelError, listing
from addnorm.files import PathLike
from addnorm.io.read import Data, is_pandas
from addnorm.io.table import Table, plain_name
from addnorm.notices import collect, notify
from addnorm.progress import counting
from addnorm.tasks.base import ForwardFn
from addnorm.tasks.embedding import StateInputs, embed_texts
from addnorm.text.texts import read_texts

if TYPE_CHECKING:
    from addnorm.model.predictor import Predictor


class Model(ABC):
    """What `fit`, `pretrain` and `load` return."""

    task: str
    target: str | None
    columns: dict[str, str]
    classes: list[Any] | None
    predictor: Predictor | None = None  # Of a model of labelled rows. Internal.

    def __init__(self, summary: Mapping[str, Any], history: Sequence[Mapping[str, Any]]) -> None:
        self.summary = dict(summary)
        self.history = list(history)

    @abstractmethod
    def predict(self, data: Data, **reading: Any) -> Any:
        """Return the input's rows, in order, with `prediction` added, and for classes their probabilities.

        `data` is a path, a frame, a list of dicts, or a list of inputs: texts, or tuples with a value per input
        column. A pandas frame gives a pandas frame with the same index; all else gives a Polars frame.
        `reading` takes the settings for reading a file, such as `encoding` and `sheet`.
        A translation model also takes `beam`, `n_best`, `length_penalty` and `source`, and a model of answers `n_best`.
        A pre-trained model's prediction is the text with each [MASK] filled in.
        """

    @abstractmethod
    def evaluate(self, data: Data, **reading: Any) -> dict[str, Any]:
        """Score on labelled rows, or a pre-trained model on a corpus. Returns what `evaluate --json` prints."""

    def fill(self, text: str, *, top: int = 5) -> list[list[dict[str, Any]]]:
        """For each [MASK] in the text, the `top` likeliest tokens as `{"token": ..., "probability": ...}`."""
        raise self._not_pretrained()

    def follows(self, first: str, second: str) -> float:
        """The probability that `second` comes straight after `first`, against coming from another document."""
        raise self._not_pretrained()

    def embed(self, data: Data, *, pooling: str = "mean", **reading: Any) -> NDArray[np.float32]:
        """One row per text: the `mean` of its last hidden states, or the one at [CLS] for `cls`.

        `data` is a list of texts, a text file with one per line, or a table; `column` names the table's text.
        """
        if (kind := str(pooling).lower()) not in ("mean", "cls"):
            raise ConfigError(f"pooling={pooling!r} is not valid: expected mean or cls.")
        with collect():
            inputs, run = self._states()
            _, texts = read_texts(data, Settings.for_reading(reading, "column"), list(self.columns))
            with counting("embedding", len(texts), "texts") as tick:
                return embed_texts(inputs, run, texts, kind, tick)

    @abstractmethod
    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a folder that needs neither the network nor the base model to load."""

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
        """Write an `onnx` bundle, or with `hf` a folder for `transformers`. Returns what `export --json` prints.

        A bundle predicts, or gives `embeddings`. `int8` is measured on `data`, and a drop needs `force`.
        """

    def _not_pretrained(self) -> ModelError:
        return ModelError(
            "This model has no pre-training heads. Give a folder that pretrain wrote, or a released BERT such as "
            "google-bert/bert-base-chinese."
        )

    @abstractmethod
    def _states(self) -> tuple[StateInputs, ForwardFn]:
        """How a text reaches its BERT, and how that is run."""


def with_added(data: Data, table: Table, added: list[pl.Series]) -> Any:
    """The user's rows with these columns beside them, as a pandas frame if they came as one."""
    renamed = _out_of_the_way(table.columns, [column.name for column in added])
    if is_pandas(data):
        cells = {column.name: column.to_list() if column.dtype.is_nested() else column.to_numpy() for column in added}
        return data.rename(columns=renamed).assign(**cells)
    return table.frame.rename(renamed).with_columns(added)


def _out_of_the_way(columns: list[str], added: list[str]) -> dict[str, str]:
    """New names for input columns that share a name with an added one."""
    taken, renamed = {plain_name(name) for name in columns + added}, {}
    for name in (name for name in columns if name in added):
        new = f"{name}_input"
        while plain_name(new) in taken:
            new += "_input"
        renamed[name] = new
    if renamed:
        notify(f"The input already has {listing(renamed)}, now named {listing(renamed.values())}.")
    return renamed
