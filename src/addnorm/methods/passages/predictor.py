"""The predictor of long documents, around one that reads their passages. No torch is imported."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from addnorm.core.arrays import Array, Floats
from addnorm.core.messages import message
from addnorm.core.stored import DamagedFile, entry
from addnorm.data.io.table import Rows, Table
from addnorm.data.tabular.features import Features
from addnorm.data.text.passages import Selector
from addnorm.methods.predictor import Explainer, LabelledPredictor, Predictor
from addnorm.store.saved import Saved

PASSAGES = "passages"  # A key of `inputs`, whose own `kind` is the inner method's.


@dataclass(frozen=True, kw_only=True)
class PassagePredictor(LabelledPredictor):
    noun = message("model-kind-text")

    reader: LabelledPredictor
    chooser: Selector

    @classmethod
    def around(cls, reader: Any, selector: Selector) -> Self:
        return cls(task=reader.task, reader=reader, chooser=selector)

    @classmethod
    def load(cls, reader: Predictor, saved: Saved) -> Self:
        selector = entry(saved.inputs, PASSAGES, Selector)
        if reader.columns.get(selector.column) != "text" or reader.task.names_its_inputs:
            raise DamagedFile(message("stored-ngrams-unexpected"))
        return cls.around(reader, selector)

    def saved(self) -> Saved:
        saved = self.reader.saved()
        return replace(saved, inputs=saved.inputs | {PASSAGES: asdict(self.chooser)})

    @property
    def selector(self) -> Selector:
        return self.chooser

    @property
    def of_passages(self) -> LabelledPredictor:
        return self.reader

    def with_reader(self, reader: Any) -> Self:
        return replace(self, reader=reader)

    @property
    def inner(self) -> Predictor:
        return self.reader.inner

    @property
    def columns(self) -> dict[str, str]:
        return self.reader.columns

    @property
    def features(self) -> Features | None:
        return self.reader.features

    @property
    def has_efforts(self) -> bool:
        return self.reader.has_efforts

    def preload(self) -> None:
        self.reader.preload()

    def with_task(self, task: Any) -> Self:
        return replace(self, task=task, reader=self.reader.with_task(task))

    def at_effort(self, effort: str | None) -> Self:
        return replace(self, reader=self.reader.at_effort(effort))

    def asked_rows(self, table: Table) -> Rows:
        return self.reader.asked_rows(self.as_read(table))

    def check_cells(self, table: Table) -> None:
        self.reader.check_cells(self.as_read(table))

    def predictions(self, table: Table) -> Array:
        return self.reader.predictions(self.as_read(table))

    def outputs_with_vectors(self, table: Table) -> tuple[Floats, Floats] | None:
        return self.reader.outputs_with_vectors(self.as_read(table))

    def explainer(self) -> Explainer:
        """Return the explainer of rows that `as_read` has given."""
        return self.reader.explainer()
