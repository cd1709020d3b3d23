"""Choosing the columns that an ensemble reads, and extending those of a trained one to new rows."""

from dataclasses import replace

import numpy as np
import polars as pl

from addnorm.core.arrays import Floats
from addnorm.core.errors import listing
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.data.io.categories import category_indices
from addnorm.data.io.table import Rows, Table
from addnorm.data.tabular.features import CategoryColumn, Features
from addnorm.data.tabular.knots import Scaled
from addnorm.data.tabular.probes import useless_columns
from addnorm.data.tabular.strings import StringColumn

_FEW_LEVELS, _MANY_LEVELS = 8, 50


def without_useless(features: Features, encoded: tuple[Scaled, Rows], outputs: Floats) -> Features:
    owners = [*features.number_columns, *(column.name for column in features.categories)]
    names, indices = list(dict.fromkeys(owners)), {name: n for n, name in enumerate(dict.fromkeys(owners))}
    found = useless_columns(*encoded, outputs, np.array([indices[name] for name in owners], np.int64))
    if useless := [names[n] for n in found if all(column.name != names[n] for column in features.strings)]:
        notify(message("columns-useless", count=len(useless), total=len(names), columns=listing(useless, 5)))
    return features.without(useless)


def structured_categories(features: Features, train: Table) -> list[StringColumn]:
    """Return string encoders for the categories whose names say more than their identity, as `3室2厅` does."""
    encoders = []
    for column in features.categories:
        cells = train.strings(column.name).drop_nulls().unique()
        has_numbers = len(cells) >= _FEW_LEVELS and 2 * cells.str.contains(r"\d").sum() > len(cells)
        if (has_numbers or len(cells) > _MANY_LEVELS) and not cells.str.contains(r"^[\d.]+$").all():
            encoders.append(StringColumn.fit(train, column.name))
    return encoders


def with_new_categories(features: Features, train: Table) -> Features:
    """Return a trained model's features, with the categories that these rows add."""

    def extended(column: CategoryColumn) -> CategoryColumn:
        keys = pl.Series(CategoryColumn.fit(train, column.name).keys, dtype=pl.String)
        return replace(column, keys=column.keys + keys.filter(category_indices(keys, column.keys) < 0).to_list())

    return replace(features, categories=list(map(extended, features.categories)))


def old_slots(before: Features, after: Features) -> list[int]:
    """Return the old slot that each slot starts from. A new category starts as its column's unknown one."""
    slots, start = list(range(len(after.categories))), len(before.categories)
    for place, (old, new) in enumerate(zip(before.categories, after.categories, strict=True)):
        slots += [*range(start, start := start + len(old.keys)), *[place] * (len(new.keys) - len(old.keys))]
    return slots
