"""A model that turns one text into another."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import polars as pl
import torch

from addnorm.config import DECODING, Settings, given_or
from addnorm.errors import ConfigError, ModelError, plural
from addnorm.io.read import Data, as_records
from addnorm.io.table import Table
from addnorm.model.base import with_added
from addnorm.model.trained import TrainedModel
from addnorm.nn import Seq2Seq
from addnorm.notices import collect, notify
from addnorm.progress import counting
from addnorm.store import folder
from addnorm.store.weights import build_with_weights, read_weights
from addnorm.tasks.translation.codec import Codec
from addnorm.tasks.translation.decoding import search_all
from addnorm.tasks.translation.scores import score
from addnorm.tasks.translation.sides import read_pairs, read_sources
from addnorm.text.subwords import END

_BEAM = 4
_COLUMNS = {"prediction": pl.String, "score": pl.Float64, "complete": pl.Boolean}

Output = tuple[str, float | None, bool]  # As in `_COLUMNS`.


def _beams(settings: Settings) -> int:
    wanted = settings.n_best or 1
    if wanted > (beams := settings.beam or max(_BEAM, wanted)):
        raise ConfigError(f"--n-best {wanted} needs at least as many beams, but --beam is {beams}. Raise --beam.")
    return beams


def _notify_of(table: Table, rows: Sequence[int], noun: str, what: str) -> None:
    if rows:
        notify(f"{table.source}: {plural(len(rows), noun)} {what} (first at {table.place(rows[0])}).")


class TranslationModel(TrainedModel):
    _network: Seq2Seq

    def __init__(
        self, codec: Codec, network: Seq2Seq, summary: Mapping[str, Any], history: Sequence[Mapping[str, Any]]
    ) -> None:
        super().__init__(network, summary, history)
        self._codec = codec
        self.task, self.target, self.columns, self.classes = "translate", codec.target, {codec.source: "text"}, None

    def __repr__(self) -> str:
        return f"<addnorm.Model: translate {self.target!r} from {self._codec.source!r}>"

    def predict(self, data: Data, **reading: Any) -> Any:
        settings = Settings.for_reading(reading, "source", *DECODING)
        source, beams = settings.source or self._codec.source, _beams(settings)
        with collect():
            table = read_sources(as_records(data, [source]), source, settings)
            outputs = self._translate(table, source, beams, settings)
            added = [
                pl.Series(f"{name}_{rank + 1}" if rank else name, [best[rank][place] for best in outputs], kind)
                for rank in range(settings.n_best or 1)
                for place, (name, kind) in enumerate(_COLUMNS.items())
            ]
            return with_added(data, table, added)

    def evaluate(self, data: Data, **reading: Any) -> dict[str, Any]:
        with collect() as warnings:
            table, sides, outputs, bleu_tokenizer = self.translate_pairs(data, reading)
            scores = score(outputs, table.strings(sides[1]).to_list(), bleu_tokenizer)
        beams = _beams(Settings.of(reading))
        return {"task": self.task, "rows": len(table), **scores, "beam": beams, "warnings": list(warnings)}

    def translate_pairs(self, data: Data, reading: Mapping[str, Any]) -> tuple[Table, tuple[str, str], list[str], str]:
        """The pairs, their two columns, the output for each, and the tokenizer to score them with."""
        settings = Settings.for_reading(reading, "source", "target", "target_file", "beam", "length_penalty")
        codec, beams = self._codec, _beams(settings)
        source, target = sides = settings.source or codec.source, settings.target or codec.target
        if source == target:
            raise ConfigError(f"{target!r} is both the source and the target. Give --source and --target two columns.")
        table = read_pairs(data, settings.target_file, sides, settings, "--target-file")
        outputs = [best[0][0] for best in self._translate(table, source, beams, settings)]
        return table, sides, outputs, codec.bleu_tokenizer

    def _translate(self, table: Table, source: str, beams: int, settings: Settings) -> list[list[Output]]:
        """The n best outputs for each row. An empty text gets empty ones."""
        codec, texts, wanted = self._codec, table.strings(source), settings.n_best or 1
        rows = np.flatnonzero(texts.is_not_null().to_numpy()).tolist()
        whole = dict(zip(rows, codec.source_words.encode(texts.drop_nulls().to_list()), strict=True))
        cut = {row for row in rows if len(whole[row]) > codec.max_length}
        sources = [np.append(whole[row][: codec.max_length - 1], END) if row in cut else whole[row] for row in rows]
        with counting("translating", len(rows), "texts") as tick:
            penalty = given_or(settings.length_penalty, 1.0)
            found = search_all(self._network, codec, sources, tick, beams=beams, length_penalty=penalty)

        outputs: list[list[Output]] = [[("", None, True)] * wanted] * len(table)
        for row, best in zip(rows, found, strict=True):
            outputs[row] = [
                (codec.target_words.decode(one.ids), one.score, one.ids[-1] == END and row not in cut)
                for one in best[:wanted]
            ]
        unended = [row for row, best in zip(rows, found, strict=True) if best[0].ids[-1] != END]
        long = [row for row in rows if len(whole[row]) > codec.longest_source and row not in cut]
        broken = [row for row in rows if "\ufffd" in outputs[row][0][0]]
        _notify_of(table, broken, "output", "had bytes that spell no character, shown as \ufffd")
        _notify_of(table, sorted(cut), "text", f"lost all after {codec.max_length} tokens, so 'complete' is false")
        _notify_of(table, long, "text", "went past the longest one in training; shorter sentences translate better")
        _notify_of(table, unended, "output", "stopped at the length limit with no end, so 'complete' is false")
        return outputs

    def _stored(self) -> tuple[dict[str, Any], dict[str, str]]:
        return self._codec.stored(self._network.config)

    def _text_side(self) -> NoReturn:
        raise ModelError("This is a translation model and holds no BERT, which this needs. Give a text model.")

    def _for_transformers(self) -> NoReturn:
        self._text_side()

    def _for_onnx(self) -> NoReturn:
        raise ModelError("A translation model has no ONNX export. Use its folder, with predict or serve.")


def open_translation(path: Path, manifest: Mapping[str, Any], device: torch.device) -> TranslationModel:
    codec, config = Codec.open(path, manifest)
    weights = read_weights(path / folder.WEIGHTS)
    if not all(weight.isfinite().all() for weight in weights.values()):
        raise ValueError("some weights are NaN or infinite")
    network = build_with_weights(lambda: Seq2Seq(config), weights).to(device)
    return TranslationModel(codec, network, manifest["summary"], folder.read_history(path))
