"""Using a pre-trained model: filling masks, and scoring it on a corpus."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from addnorm.analysis.findings import Findings, examine_corpus, validation_rows
from addnorm.core.config import SCORING_A_CORPUS, Settings
from addnorm.data.io.read import Data
from addnorm.data.io.results import Results
from addnorm.data.text.texts import read_texts
from addnorm.methods.base import Fitted
from addnorm.methods.protocols import FillsMasks
from addnorm.model.inference import Inference


@dataclass(frozen=True)
class CorpusInference(Inference):
    def describe(self) -> str:
        return f"{self.predictor.name}, pre-trained with the heads {list(self.predictor.task.head.objectives)}"

    def results(self, data: Data, reading: Mapping[str, Any]) -> Results:
        table, texts = read_texts(data, Settings.for_inference(reading, "column"), ["text"])
        filled = self.predictor.predictions(table.with_column("text", pl.Series(texts), without=table.columns))
        return Results(table, [pl.Series("prediction", filled.tolist(), pl.String)])

    def evaluation(self, data: Data, reading: Mapping[str, Any]) -> tuple[dict[str, Any], bool]:
        settings = Settings.for_inference(reading, *SCORING_A_CORPUS)
        return self.able(FillsMasks).score_corpus(data, settings, self.reference)

    def examine_data(self, data: Data, reading: Mapping[str, Any], seconds: float) -> tuple[Findings, bool]:
        scores, is_seen = self.evaluation(data, reading)
        return examine_corpus(scores, scores["rows"]), is_seen

    def examine_validation(self, summary: Mapping[str, Any], fitted: Fitted | None, seconds: float) -> Findings:
        return examine_corpus(summary, validation_rows(summary))
