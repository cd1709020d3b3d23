"""Choose the validation rows of a labelled table: the latest, whole groups, or random ones."""

import numpy as np

from addnorm.core.config import Settings
from addnorm.core.errors import DataError
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.data.io.table import Rows
from addnorm.data.tabular.grouping import Grouping
from addnorm.data.tabular.split import keep_apart, split_groups, split_latest, split_rows


def validation_size(rows: int, most: int, share: float | None, independent: int | None = None) -> int:
    """Return the validation set's size: `share` of the rows, or by default a tenth, capped at `most`.

    A table with few `independent` rows or groups gives up to a fifth, because its score would be mostly noise.
    """
    if share is not None:
        return min(max(1, round(share * rows)), rows - 2)
    return max(1, min(max(rows // 10, min(rows // 5, 200 * rows // (independent or rows))), most))


def _latest(grouping: Grouping, strata: Rows, held_out: int, seed: int) -> tuple[Rows, Rows]:
    table, where = grouping.table, grouping.table.in_column(str(grouping.column))
    assert grouping.times is not None
    train, valid = split_latest(grouping.times, held_out, seed)
    if (
        grouping.by_owner
        and table.owners is not None
        and all(map(len, apart := keep_apart(table.owners, train, valid, seed)))
    ):
        train, valid = apart
    if not len(valid) or len(np.unique(strata[train])) == 1 < len(np.unique(strata)):
        raise DataError(message("split-earlier-one-class" if len(valid) else "split-none-later", where=where))
    if new := int((~np.isin(strata[valid], strata[train])).sum()):
        notify(message("split-new-class", where=where, count=new))
    return train, valid


def hold_out(grouping: Grouping, strata: Rows, most: int, settings: Settings) -> tuple[Rows, Rows]:
    """Return the training rows and the validation rows, which are about `most` at most."""
    table, groups = grouping.table, grouping.table.groups
    count = len(table) if groups is None else len(np.unique(groups))
    held_out = validation_size(len(table), most, settings.valid_share, count)
    if grouping.times is not None:
        train, valid = _latest(grouping, strata, held_out, settings.seed)
    elif groups is None:
        train, valid = split_rows(strata, held_out, settings.seed)
    else:
        train, valid = split_groups(groups, strata, held_out, settings.seed)
        if not len(valid):
            where = table.in_column(grouping.column) if grouping.column else table.source
            raise DataError(message("split-too-few-groups", where=where, count=count))
    if len(valid) > max(2 * held_out, len(table) / 2):
        notify(message("split-too-large", how=grouping.how, count=len(valid), total=len(table)))
    return train, valid
