"""Using a translation model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

from addnorm.analysis.evaluation import rows_to_score
from addnorm.analysis.findings import Findings, examine_translations, from_summary
from addnorm.core.config import DECODING, Settings
from addnorm.core.errors import ConfigError
from addnorm.core.messages import message
from addnorm.data.io.read import Data, as_records
from addnorm.data.io.results import Results
from addnorm.data.io.table import Table
from addnorm.data.text.parallel import read_pairs, read_sources
from addnorm.methods.base import Fitted
from addnorm.model.inference import Inference
from addnorm.tasks.bleu import translation_scores
from addnorm.tasks.translate import Translate, beam_count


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

    def results(self, data: Data, reading: Mapping[str, Any]) -> Results:
        settings = Settings.for_inference(reading, "source", *DECODING)
        predictor, source = self.predictor.with_settings(settings), settings.source or self._source
        table = read_sources(as_records(data, [source]), source, settings)
        return Results(table, self._task.decode(predictor.predictions(table), settings.n_best or 1))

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
