"""Using a pre-trained model: filling masks, and scoring it on a corpus."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl

from addnorm.analysis.findings import Findings, examine_corpus, validation_rows
from addnorm.core.config import SCORING_A_CORPUS, Settings
from addnorm.core.errors import DataError
from addnorm.core.messages import Message, message
from addnorm.core.notices import notify
from addnorm.data.io.chunks import Reader
from addnorm.data.io.read import Data
from addnorm.data.io.table import Table, match_name
from addnorm.data.text.text_tables import is_table, text_column
from addnorm.data.text.texts import read_texts
from addnorm.methods.base import Fitted
from addnorm.methods.predictor import Predictor
from addnorm.methods.protocols import FillsMasks
from addnorm.model.inference import Inference
from addnorm.model.job import Chunk, Job


def _only_text(table: Table, texts: pl.Series) -> Table:
    return table.with_column("text", texts, without=table.columns)


@dataclass(frozen=True)
class _FillingJob(Job):
    predictor: Predictor

    def whole(self, data: Data) -> Chunk:
        table, texts = read_texts(data, self.settings, ["text"])
        return Chunk(table, _only_text(table, pl.Series(texts)))

    def inputs_of_chunks(self, head: Table) -> Callable[[Table], Table]:
        column = text_column(head, self.settings.column or match_name("text", head.columns))
        return lambda chunk: _only_text(chunk, chunk.strings(column))

    def predict(self, inputs: Table) -> pl.DataFrame:
        if inputs.is_chunk and (empty := inputs.strings("text").null_count()):
            notify(message("rows-without-text", count=empty))
        return pl.DataFrame(pl.Series("prediction", self.predictor.predictions(inputs).tolist(), pl.String))

    def require_useful(self, notices: list[Message], rows: int) -> None:
        if message("masks-absent", count=rows) in notices:
            raise DataError(message("text-without-mask-to-predict"))


@dataclass(frozen=True)
class CorpusInference(Inference):
    def describe(self) -> str:
        return f"{self.predictor.name}, pre-trained with the heads {list(self.predictor.task.head.objectives)}"

    def job(self, reading: Mapping[str, Any]) -> Job:
        settings = Settings.for_inference(reading, "column")
        reader = Reader(
            lambda data: read_texts(data, settings, ["text"])[0],
            settings,
            [settings.column] if settings.column else [],
            may_stream=partial(is_table, settings=settings),
        )
        return _FillingJob(reader, self.predictor)

    def evaluation(self, data: Data, reading: Mapping[str, Any]) -> tuple[dict[str, Any], bool]:
        settings = Settings.for_inference(reading, *SCORING_A_CORPUS)
        return self.able(FillsMasks).score_corpus(data, settings, self.reference)

    def examine_data(self, data: Data, reading: Mapping[str, Any], seconds: float) -> tuple[Findings, bool]:
        scores, is_seen = self.evaluation(data, reading)
        return examine_corpus(scores, scores["rows"]), is_seen

    def examine_validation(self, summary: Mapping[str, Any], fitted: Fitted | None, seconds: float) -> Findings:
        return examine_corpus(summary, validation_rows(summary))
