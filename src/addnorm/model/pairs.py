"""Using a translation model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import polars as pl

from addnorm.analysis.evaluation import rows_to_score
from addnorm.analysis.findings import Findings, examine_translations, from_summary
from addnorm.core.config import DECODING, Settings
from addnorm.core.errors import ConfigError
from addnorm.core.messages import message
from addnorm.data.io.chunks import Reader
from addnorm.data.io.lines import is_lines
from addnorm.data.io.read import Data, as_records
from addnorm.data.io.table import Table
from addnorm.data.text.parallel import read_pairs, read_sources
from addnorm.methods.base import Fitted
from addnorm.methods.predictor import Predictor
from addnorm.model.inference import Inference
from addnorm.model.job import Chunk, Job
from addnorm.tasks.bleu import translation_scores
from addnorm.tasks.translate import Translate, beam_count


@dataclass(frozen=True)
class _PairJob(Job):
    doing, unit = "translating", "texts"

    predictor: Predictor

    def whole(self, data: Data) -> Chunk:
        return Chunk(table := self.reader.read(as_records(data, self.reader.needed)), table)

    def inputs_of_chunks(self, head: Table) -> Callable[[Table], Table]:
        return self.reader.read  # Given a table, it only checks that the source is there.

    def predict(self, inputs: Table) -> pl.DataFrame:
        task = cast(Translate, self.predictor.task)
        return pl.DataFrame(task.decode(self.predictor.predictions(inputs), self.settings.n_best or 1))


@dataclass(frozen=True)
class PairInference(Inference):
    predicts_lines = True

    @property
    def _task(self) -> Translate:
        return cast(Translate, self.predictor.task)

    @property
    def _source(self) -> str:
        return next(iter(self.predictor.columns))

    @property
    def target(self) -> str:
        return self._task.target

    def job(self, reading: Mapping[str, Any]) -> Job:
        settings = Settings.for_inference(reading, "source", *DECODING)
        source = settings.source or self._source
        read = partial(read_sources, source=source, settings=settings)
        reader = Reader(read, settings, [source], [source], lambda x: source if is_lines(x, source, settings) else None)
        return _PairJob(reader, self.predictor.with_settings(settings))

    def _translate_pairs(
        self, data: Data, reading: Mapping[str, Any]
    ) -> tuple[Table, tuple[str, str], list[str], bool]:
        """Return the pairs to score, the names of their columns, each one's output, and if they were trained on."""
        settings = Settings.for_inference(reading, "source", "target", "target_file", "beam", "length_penalty")
        source, target = sides = settings.source or self._source, settings.target or self.target
        if source == target:
            raise ConfigError(message("setting-source-is-target", column=target))
        table = read_pairs(data, settings.target_file, sides, settings, "--target-file")
        table, is_seen = rows_to_score(table, (self.reference, {source: "text"}))
        return table, sides, self._best_texts(table, settings), is_seen

    def rows_to_check(self, data: Data, reading: Mapping[str, Any]) -> Table:
        return read_pairs(data, None, (self._source, self.target), Settings.for_inference(reading), "--target-file")

    def _best_texts(self, table: Table, settings: Settings) -> list[str]:
        return [best[0][0] for best in self.predictor.with_settings(settings).predictions(table)]

    def evaluation(self, data: Data, reading: Mapping[str, Any]) -> tuple[dict[str, Any], bool]:
        table, sides, outputs, is_seen = self._translate_pairs(data, reading)
        scores = translation_scores(outputs, table.strings(sides[1]).to_list(), self._task.bleu_tokenizer)
        return {"rows": len(table), **scores, "beam": beam_count(Settings.of(reading))}, is_seen

    def examine_data(self, data: Data, reading: Mapping[str, Any], seconds: float) -> tuple[Findings, bool]:
        table, sides, outputs, is_seen = self._translate_pairs(data, reading)
        return examine_translations(table, sides, outputs, self._task), is_seen

    def examine_validation(self, summary: Mapping[str, Any], fitted: Fitted | None, seconds: float) -> Findings:
        if fitted is None or fitted.rows is None:
            return from_summary(summary)
        sides, outputs = (self._source, self.target), self._best_texts(fitted.rows, Settings(beam=1))
        return examine_translations(fitted.rows, sides, outputs, self._task, fitted.trained_on)
