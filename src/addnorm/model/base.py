"""What every model offers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from addnorm.config import Settings
from addnorm.data.read import Data, is_pandas
from addnorm.data.table import Table, plain_name
from addnorm.data.texts import read_texts
from addnorm.display.progress import counting
from addnorm.errors import ConfigError, ModelError, listing
from addnorm.files import PathLike, user_path
from addnorm.notices import collect, notify
from addnorm.store import folder
from addnorm.store.hf_export import write_hf
from addnorm.store.weights import write_weights
from addnorm.tasks.text_uses import TextSide, embed_texts


class Model(ABC):
    """What `fit`, `pretrain` and `load` return."""

    task: str
    target: str | None
    columns: dict[str, str]
    classes: list[Any] | None

    def __init__(self, network: nn.Module, summary: Mapping[str, Any], history: Sequence[Mapping[str, Any]]) -> None:
        self._network = network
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
            side = self._text_side()
            _, texts = read_texts(data, Settings.for_reading(reading, "column"), list(self.columns))
            with counting("embedding", len(texts), "texts") as tick:
                return embed_texts(side, texts, kind, tick)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a model folder, which needs neither the network nor the base model to load."""
        manifest, tokenizers = self._stored()
        manifest["summary"] = self.summary
        with folder.writing_model(user_path(path), manifest, tokenizers, self.history, overwrite) as weights:
            write_weights(self._network, weights)

    def export(self, path: PathLike, *, format: str, overwrite: bool = False) -> None:
        """With `format="hf"`, write a text model as a folder that `transformers` loads."""
        check_format(format)
        side, (weights, extras) = self._text_side(), self._for_transformers()
        out, config = user_path(path), side.bert.config
        write_hf(out, weights, config, side.tokenizer, max_length=side.max_length, extras=extras, overwrite=overwrite)

    @property
    def _device(self) -> torch.device:
        return next(self._network.parameters()).device

    def _not_pretrained(self) -> ModelError:
        return ModelError(
            f"This model predicts {self.target!r}, and has no pre-training heads. Give one that pretrain wrote, or a "
            "released BERT such as google-bert/bert-base-chinese."
        )

    @abstractmethod
    def _stored(self) -> tuple[dict[str, Any], dict[str, str]]:
        """The `task` and `inputs` of model.json, and the content of each tokenizer file."""

    @abstractmethod
    def _text_side(self) -> TextSide: ...

    @abstractmethod
    def _for_transformers(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The weights to export, and the entries of config.json that go with their heads."""


def check_format(name: str) -> None:
    if str(name).lower() != "hf":
        raise ConfigError(f"There is no export format {name!r}. Give hf, for a folder that transformers loads.")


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
