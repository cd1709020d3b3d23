"""Using a model for matching. It searches in `similar` and in `serve --to`, so here it is only scored."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

from addnorm.analysis.evaluation import rows_to_score
from addnorm.analysis.findings import Findings, from_summary, wrong_matches
from addnorm.analysis.intervals import wilson_interval
from addnorm.core.arrays import Array
from addnorm.core.config import Settings
from addnorm.core.errors import DataError, ModelError
from addnorm.core.messages import message
from addnorm.data.io.read import Data, read_table
from addnorm.data.io.table import Table
from addnorm.data.io.workbook import sheets_for
from addnorm.methods.base import Fitted
from addnorm.methods.neural.embedding import EncoderPredictor
from addnorm.methods.neural.retrieval import Retrieval, ngram_baseline, scores_beside, threshold_facts
from addnorm.model.inference import Inference
from addnorm.model.job import Job
from addnorm.tasks.match import Match, PairColumns, find_match_columns


@dataclass(frozen=True)
class MatchInference(Inference):
    predictor: EncoderPredictor

    @property
    def _names(self) -> PairColumns:
        task = cast(Match, self.predictor.task)
        return PairColumns(next(iter(self.predictor.columns)), task.target, task.label)

    @property
    def target(self) -> str:
        return self._names.target

    def job(self, reading: Mapping[str, Any]) -> Job:
        raise ModelError(message("model-only-matches", name=self.predictor.name))

    def _scores(self, data: Data, reading: Mapping[str, Any]) -> tuple[Findings, bool, Table, PairColumns, Array]:
        """Search for each question's partner among all those of the data. Return its mistakes too, with their rows."""
        settings = Settings.for_inference(reading, "source", "target", "ignore", "ngrams", "threshold")
        expected = [settings.source or self._names.source, settings.target or self.target]
        table = sheets_for(read_table(data, settings, expected, find_tags=False), scoring=True)
        table = (names := find_match_columns(table, settings, self._names)).usable_rows(table)
        partners = table.strings(names.target).filter(names.is_match(table)).to_list()
        if len(set(partners)) < 2:
            raise DataError(message("match-one-candidate", where=table.in_column(names.target)))
        table, is_seen = rows_to_score(table, (self.reference, {names.source: "text"}))
        pairs, blend = (
            Retrieval.of(names.usable_rows(table), names, partners),
            self.predictor.blend.with_settings(settings),
        )
        embed = partial(self.predictor.embed, pooling=None)
        ours, ngrams = pairs.rankings(embed(pairs.texts), blend, [1.0])
        found: Findings = {"rows": len(ours.ranks), "candidates": len(pairs.candidates)}
        found |= scores_beside(Match.score(ours.ranks), [ngram_baseline(ngrams)])
        found |= threshold_facts(blend.threshold, *pairs.threshold_scores(ours, embed))
        return _with_interval(found), is_seen, pairs.table, names, pairs.mistakes(ours)

    def evaluation(self, data: Data, reading: Mapping[str, Any]) -> tuple[dict[str, Any], bool]:
        return self._scores(data, reading)[:2]

    def examine_data(self, data: Data, reading: Mapping[str, Any], seconds: float) -> tuple[Findings, bool]:
        found, is_seen, table, names, mistakes = self._scores(data, reading)
        return {**found, "mistakes": wrong_matches(table, names[:2], mistakes, table)}, is_seen

    def examine_validation(self, summary: Mapping[str, Any], fitted: Fitted | None, seconds: float) -> Findings:
        found = _with_interval(from_summary(summary))
        if fitted is None or fitted.rows is None or fitted.predictions is None or fitted.trained_on is None:
            return found
        mistakes = wrong_matches(fitted.rows, self._names[:2], fitted.predictions, fitted.trained_on)
        return {**found, "is_bare": False, "mistakes": mistakes}


def _with_interval(found: Findings) -> Findings:
    return {**found, "interval": wilson_interval(found["metrics"][Match.headline], found["rows"])}
