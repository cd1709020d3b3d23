"""The part that tasks share if a row can rightly have no labels, no entities or no answer."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from addnorm.core.config import Settings
from addnorm.data.io.table import Table, match_name
from addnorm.tasks.base.empty_labels import NONE, UNLABELLED, EmptyRows, Mask
from addnorm.tasks.base.labelled import LabelledTask


@dataclass(frozen=True, kw_only=True)
class OptionalTarget(LabelledTask):
    """A task for which an empty target may mean either "none" or "not labelled yet"."""

    none_of: ClassVar[str]  # The key of the message `empty-of-...`, which completes "a row has no ...".
    inputs_tell_none: ClassVar[bool] = True

    empty_labels: str | None = None  # The setting of training, which is the default for later files.
    has_empty_rows: bool = True  # Whether training had rows with none.
    is_trained: bool = False  # True only while a validation or test file is read.

    def remembering(self, table: Table, settings: Settings) -> Self:
        return replace(super().remembering(table, settings), empty_labels=settings.empty_labels)

    def for_later_files(self) -> Self:
        return replace(self, is_trained=True)

    def with_empty_rows_of(self, truth: Any) -> Self:
        """Return a copy that knows whether any of these lists of labels or spans is empty."""
        return replace(self, has_empty_rows=not all(truth))

    def unlabelled_rows(
        self, table: Table, settings: Settings, blank: Mask, empty: Mask, labelled: Mask, are_lists: Mask
    ) -> Mask:
        """Mark those of the `blank` cells and `empty` lists that are not labelled yet.

        In a file of lists of spans (`are_lists`), a blank cell never means none, unless its annotation was submitted.
        """
        if not (blank | empty).any():
            return blank
        others = [*self.schema.targets, self.target, *table.metadata_columns, *settings.ignored_names]
        inputs = table.without([name for name in table.columns if match_name(name, others)])
        rows = EmptyRows(
            inputs if inputs.columns else table,
            blank,
            empty,
            labelled,
            are_lists,
            self.inputs_tell_none and bool(inputs.columns),
        )
        usual = (NONE if self.has_empty_rows else UNLABELLED) if self.is_trained else None
        return rows.unlabelled(self.target, self.none_of, settings, self.empty_labels, usual)
