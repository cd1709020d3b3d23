"""The translation model: predicting and scoring with beam search."""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
import polars as pl

from addnorm.analysis.evaluation import rows_to_score
from addnorm.analysis.findings import Findings, examine_translations
from addnorm.core.arrays import Array
from addnorm.core.config import DECODING, Settings, given_or
from addnorm.core.errors import ConfigError, ModelError
from addnorm.core.messages import lookup
from addnorm.core.notices import collect, notify
from addnorm.core.progress import progress_bar
from addnorm.core.stored import DamagedFile
from addnorm.data.io.read import Data, as_records
from addnorm.data.io.results import Results
from addnorm.data.io.table import Table
from addnorm.data.text.parallel import read_pairs, read_sources
from addnorm.methods.neural.attention import translation_views
from addnorm.methods.translation.runtime import search_all
from addnorm.methods.translation.spec import Seq2SeqSpec
from addnorm.methods.translation.subwords import END
from addnorm.model.trained import TrainedModel
from addnorm.nn import Seq2Seq
from addnorm.report.attention_page import AttentionView
from addnorm.tasks.base.task import Baseline
from addnorm.tasks.bleu import translation_scores
from addnorm.tasks.translate import Translate

_BEAM = 4
_COLUMNS = {"prediction": pl.String, "score": pl.Float64, "complete": pl.Boolean}

Output = tuple[str, float | None, bool]  # One value for each of `_COLUMNS`.


def _beams(settings: Settings) -> int:
    wanted = settings.n_best or 1
    if wanted > (beams := settings.beam or max(_BEAM, wanted)):
        raise ConfigError(f"--n-best {wanted} needs at least as many beams, but --beam is {beams}. Raise --beam.")
    return beams


class TranslationModel(TrainedModel):
    classes = None
    predicts_lines = True
    _task: Translate
    _network: Seq2Seq

    def __init__(self, task: Translate, spec: Seq2SeqSpec, network: Seq2Seq, *more: Any) -> None:
        if not all(weight.isfinite().all() for weight in network.parameters()):
            raise DamagedFile("some weights are NaN or infinite")
        super().__init__(task, spec, network, *more)
        self._preprocessor, self.target = spec.preprocessor, task.target

    def __repr__(self) -> str:
        return f"<addnorm.Model: translate {self.target!r} from {self._preprocessor.source!r}>"

    def results(self, data: Data, reading: Mapping[str, Any]) -> Results:
        settings = Settings.for_inference(reading, "source", *DECODING)
        source, beams = settings.source or self._preprocessor.source, _beams(settings)
        with collect():
            table = read_sources(as_records(data, [source]), source, settings)
            outputs = self._translate(table, source, beams, settings)
            added = [
                pl.Series(f"{name}_{rank + 1}" if rank else name, [best[rank][place] for best in outputs], kind)
                for rank in range(settings.n_best or 1)
                for place, (name, kind) in enumerate(_COLUMNS.items())
            ]
            return Results(table, added)

    def evaluation(self, data: Data, reading: Mapping[str, Any]) -> dict[str, Any]:
        with collect() as warnings:
            table, sides, outputs, is_seen = self._translate_pairs(data, reading)
            scores = translation_scores(outputs, table.strings(sides[1]).to_list(), self._task.bleu_tokenizer)
        beams = _beams(Settings.of(reading))
        found = {"task": self.task, "rows": len(table), **scores, "beam": beams}
        return {**self._marked(found, is_seen), "warnings": list(warnings)}

    def examine_data(self, data: Data, reading: Mapping[str, Any], seconds: float) -> Findings:
        table, sides, outputs, is_seen = self._translate_pairs(data, reading)
        return self._marked(examine_translations(table, sides, outputs, self._task), is_seen)

    def examine_validation(
        self, trained_on: Table, rows: Table, predictions: Array | None, baselines: Sequence[Baseline], seconds: float
    ) -> Findings:
        source = self._preprocessor.source
        outputs = self.predict(rows.strings(source), beam=1)["prediction"].to_list()
        return examine_translations(rows, (source, self._task.target), outputs, self._task, trained_on)

    def _translate_pairs(
        self, data: Data, reading: Mapping[str, Any]
    ) -> tuple[Table, tuple[str, str], list[str], bool]:
        """Return the pairs to score, the names of their columns, each one's output, and if they were trained on."""
        settings = Settings.for_inference(reading, "source", "target", "target_file", "beam", "length_penalty")
        preprocessor, beams = self._preprocessor, _beams(settings)
        source, target = sides = settings.source or preprocessor.source, settings.target or self._task.target
        if source == target:
            raise ConfigError(f"{target!r} is both the source and the target. Give --source and --target two columns.")
        table = read_pairs(data, settings.target_file, sides, settings, "--target-file")
        table, is_seen = rows_to_score(table, (self._spec, {source: "text"}))
        outputs = [best[0][0] for best in self._translate(table, source, beams, settings)]
        return table, sides, outputs, is_seen

    def _translate(self, table: Table, source: str, beams: int, settings: Settings) -> list[list[Output]]:
        """Return the `n_best` outputs for each row, and warn of unreliable ones. An empty text gets empty outputs."""
        preprocessor, texts, wanted = self._preprocessor, table.strings(source), settings.n_best or 1
        rows = np.flatnonzero(texts.is_not_null().to_numpy()).tolist()
        whole = dict(zip(rows, preprocessor.source_tokenizer.encode(texts.drop_nulls().to_list()), strict=True))
        cut = {row for row in rows if len(whole[row]) > preprocessor.max_length}
        sources = [
            np.append(whole[row][: preprocessor.max_length - 1], END) if row in cut else whole[row] for row in rows
        ]
        with progress_bar("translating", len(rows), "texts") as tick:
            penalty = given_or(settings.length_penalty, 1.0)
            found = search_all(self._network, preprocessor, sources, tick, beams=beams, length_penalty=penalty)

        outputs: list[list[Output]] = [[("", None, True)] * wanted] * len(table)
        for row, best in zip(rows, found, strict=True):
            outputs[row] = [
                (preprocessor.target_tokenizer.decode(one.ids), one.score, one.ids[-1] == END and row not in cut)
                for one in best[:wanted]
            ]
        unended = [row for row, best in zip(rows, found, strict=True) if best[0].ids[-1] != END]
        long = [row for row in rows if len(whole[row]) > preprocessor.longest_source and row not in cut]
        broken = [row for row in rows if "\ufffd" in outputs[row][0][0]]
        for fault, faulty in {"broken": broken, "cut": sorted(cut), "long": long, "unended": unended}.items():
            if faulty:
                first, limit = table.place(faulty[0]), preprocessor.max_length
                notify(lookup("translated", fault, source=table.source, count=len(faulty), place=first, limit=limit))
        return outputs

    def _attention_views(self, texts: Sequence[str]) -> list[AttentionView]:
        if len(texts) > 1:
            raise ConfigError("A translation model reads one text. Give --text once.")
        return translation_views(self._network, self._preprocessor, texts[0], _BEAM)

    def _text_encoder(self) -> NoReturn:
        raise ModelError("This is a translation model and holds no BERT, which this needs. Give a text model.")

    def _for_transformers(self) -> NoReturn:
        self._text_encoder()

    def _for_onnx(self) -> NoReturn:
        raise ModelError("A translation model has no ONNX export. Use its folder, with predict or serve.")
