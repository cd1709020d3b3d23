"""`Inference`: how a model reads, predicts and scores one format of data. Nothing here imports torch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, Self, TypeVar, cast

import polars as pl

from addnorm.analysis.acceptance import Acceptance
from addnorm.analysis.conformal import Conformal
from addnorm.analysis.findings import Findings, from_summary
from addnorm.analysis.reference import Reference
from addnorm.core.config import Settings
from addnorm.core.errors import ModelError, listing
from addnorm.core.messages import message
from addnorm.data.io.read import Data
from addnorm.data.io.results import Results
from addnorm.data.io.table import Table
from addnorm.data.text.texts import read_texts
from addnorm.methods.base import Fitted
from addnorm.methods.predictor import Predictor
from addnorm.methods.protocols import ExportsToOnnx, FillsMasks
from addnorm.model.job import Job
from addnorm.model.predicting import results_in_memory
from addnorm.store.saved import Saved
from addnorm.store.sharing import shareable

Capability = TypeVar("Capability")


@dataclass(frozen=True)
class Inference:
    """A predictor, with what its model keeps of the training data. This base class serves a bare encoder."""

    predicts_lines: ClassVar[bool] = False  # Whether the predictions can be written to a text file, one per line.
    is_by_row: ClassVar[bool] = True  # As `Job.is_by_row`.

    predictor: Predictor
    conformal: Conformal | None = None  # The calibration for `--coverage`.
    reference: Reference | None = None
    acceptance: Acceptance | None = None  # The calibration for `--min-precision`.

    @classmethod
    def of_run(cls, problem: Any, fitted: Fitted) -> Self:
        return cls(fitted.predictor, reference=Reference(columns={}, **vars(problem.record())))

    def saved(self, local_paths: Sequence[str]) -> Saved:
        """Return what a model folder or a bundle stores. A base model among `local_paths` loses its folder."""
        saved = self.predictor.saved()
        parts = {"conformal": self.conformal, "reference": self.reference, "acceptance": self.acceptance}
        inputs = saved.inputs | {name: asdict(part) for name, part in parts.items() if part}
        return replace(
            saved, inputs=inputs | ({"base": shareable(inputs["base"], local_paths)} if "base" in inputs else {})
        )

    def able(self, protocol: Callable[..., Capability]) -> Capability:
        """Return the predictor as one that follows an optional protocol, or tell the user that it does not."""
        if not isinstance(self.predictor.inner, cast(Any, protocol)):
            if protocol is FillsMasks:
                raise ModelError(message("model-not-pretrained"))
            id = "model-without-onnx" if protocol is ExportsToOnnx else "model-without-bert"
            raise ModelError(message(id, kind=self.predictor.noun))
        return cast(Capability, self.predictor.inner)

    @property
    def target(self) -> str | None:
        return None

    def describe(self) -> str:
        """Return a few words on what is predicted from what, for `repr`."""
        inputs = listing(self.predictor.columns)
        return " ".join([self.predictor.task.name, *([repr(self.target)] if self.target else []), "from", inputs])

    def example_rows(self) -> list[dict[str, Any]]:
        """Return the least input that can be predicted, by which a server finds its output columns."""
        return [{name: "[MASK]" if kind == "text" else None for name, kind in self.predictor.columns.items()}]

    def rows_to_check(self, data: Data, reading: Mapping[str, Any]) -> Table:
        """Read the rows on which an export is compared with its model."""
        name = next(iter(self.predictor.columns))
        table, texts = read_texts(data, Settings.for_inference(reading, "column"), [name])
        return table.with_column(name, pl.Series(texts), without=table.columns)

    def job(self, reading: Mapping[str, Any]) -> Job:
        """Return how `predict` reads and predicts rows with these settings."""
        raise self._predicts_nothing()

    def results(self, data: Data, reading: Mapping[str, Any]) -> Results:
        """Return the rows as they were read, and the columns that `predict` adds."""
        return results_in_memory(self.job(reading), data)

    def evaluation(self, data: Data, reading: Mapping[str, Any]) -> tuple[dict[str, Any], bool]:
        """Return the scores on the data, and whether the model was trained on it."""
        raise self._predicts_nothing()

    def examine_data(self, data: Data, reading: Mapping[str, Any], seconds: float) -> tuple[Findings, bool]:
        """Return a report's findings like `evaluation`. `seconds` limits the time spent measuring input importance."""
        raise self._predicts_nothing()

    def examine_validation(self, summary: Mapping[str, Any], fitted: Fitted | None, seconds: float) -> Findings:
        """Return a report's findings: from the run that has just ended, or without `fitted` from the summary alone."""
        return from_summary(summary)

    def _predicts_nothing(self) -> ModelError:
        return ModelError(message("model-only-embeds", name=self.predictor.name))
