"""Reading the user's data for one run."""

from collections.abc import Sequence
from itertools import pairwise

import polars as pl

from addnorm.core.config import Settings, listed
from addnorm.core.errors import ConfigError, DataError, listing
from addnorm.core.files import user_path
from addnorm.core.messages import joined, message
from addnorm.core.notices import collect, notify
from addnorm.data.io.formats.suggested import AUTHOR_COLUMN
from addnorm.data.io.joining import all_columns, join_tables
from addnorm.data.io.kinds import Kind
from addnorm.data.io.lines import is_lines, kind_of, read_aligned, read_line_table
from addnorm.data.io.read import Data, each_file, read_table
from addnorm.data.io.table import Table, match_name
from addnorm.data.io.workbook import sheets_for
from addnorm.data.tabular.filling import filled_down
from addnorm.data.tabular.target import find_target
from addnorm.data.tabular.totals import without_totals
from addnorm.pipeline.entity_files import with_shared_names
from addnorm.tasks.choice import named_task
from addnorm.tasks.tag import with_entity_column
from addnorm.tasks.translate import translation_flag


def _read_one(data: Data, settings: Settings, others: Sequence[str]) -> Table:
    """Read one file. It holds one unlabelled text per line if it names neither the target nor any of `others`."""
    is_translation = translation_flag(settings)
    if is_translation and not (settings.target or settings.source) and is_lines(data, None, settings):
        raise DataError(message("run-lines-without-translation", source=data))
    if (settings.classes or settings.words or others) and is_lines(data, settings.target, settings, others):
        return read_line_table(user_path(data), "text", settings)
    named = [name for name in (settings.target, settings.source) if name]
    find_tags = not is_translation and ((task := named_task(settings)) is None or task.reads_token_tags)
    table = read_table(data, settings, named + settings.target_parts, find_tags=find_tags)
    return without_totals(sheets_for(table, scoring=False), settings)


def _refuse_renamed(tables: Sequence[Table], unshared: Sequence[str]) -> None:
    """Raise if two files have the same header but for one name: each would lose that column."""
    for first, second in pairwise(tables):
        pairs = zip(first.columns, second.columns, strict=False) if len(first.columns) == len(second.columns) else []
        for ours, theirs in pairs:
            is_renamed = not (match_name(ours, second.columns) or match_name(theirs, first.columns))
            if is_renamed and match_name(ours, unshared) and match_name(theirs, unshared):
                raise DataError(
                    message("run-column-renamed", first=first.source, ours=ours, second=second.source, theirs=theirs)
                )


def _unshared_columns(tables: Sequence[Table], targets: Sequence[str], settings: Settings) -> list[str]:
    """Return the columns to leave out when the tables are joined: those that most of the labelled rows lack."""
    if len(tables) == 1:
        return []
    names = [name for name in all_columns(tables) if not match_name(name, targets)]
    unshared = [name for name in names if not all(match_name(name, table.columns) for table in tables)]
    if unshared == names:
        headers = (message("run-file-has-columns", source=t.source, columns=listing(t.columns, 10)) for t in tables)
        raise DataError(message("run-no-shared-column", headers=joined("run-join-files", headers)))
    metadata = [name for name in unshared if any(name in table.metadata_columns for table in tables)]
    ignored = settings.ignored_names
    inputs = [name for name in unshared if name not in metadata and not match_name(name, ignored)]
    labelled = [table for table in tables if any(match_name(name, table.columns) for name in targets)] or tables
    if settings.check_cells:
        _refuse_renamed(labelled, inputs)
    rows = {name: sum(len(table) for table in labelled if match_name(name, table.columns)) for name in inputs}
    rare = [name for name in inputs if 2 * rows[name] < sum(map(len, labelled))]
    if rare:
        notify(message("columns-of-few-files", columns=listing(rare)))
    if partial := [name for name in inputs if name not in rare]:
        notify(message("columns-of-most-files", columns=listing(partial)))
    return [*rare, *(name for name in metadata if name != AUTHOR_COLUMN and not match_name(name, ignored))]


def read_training_table(data: Data, settings: Settings) -> Table:
    """Read the table for any task of `fit`. Several tables, or two aligned text files, become one."""
    files = each_file(data)
    if settings.target_file is not None:
        if len(files) > 1:
            raise ConfigError(message("run-target-file-with-several", files=listing(files, 4)))
        return read_aligned(files[0], settings.target_file, settings)
    needs_labels = not (settings.classes or settings.words)
    is_bare = needs_labels and all(kind_of(one, settings, [settings.target]) is Kind.LINES for one in files)
    if is_bare and len(files) == 2:
        raise ConfigError(message("run-two-files-of-lines", files=listing(files)))
    if is_bare and not (settings.target or settings.task or settings.source):
        raise DataError(message("run-lines-without-labels", files=listing(files, 4)))
    headed = [None if is_lines(one, settings.target, settings) else _read_one(one, settings, []) for one in files]
    names = [name for table in headed if table is not None for name in table.columns]
    tables = [
        _read_one(one, settings, names) if table is None else table for one, table in zip(files, headed, strict=True)
    ]
    tables = with_shared_names(tables, settings)
    with collect(muted=True):
        guessed = [] if settings.target else [name for table in tables if (name := find_target(table, None))]
    targets = [*filter(None, [settings.target]), *settings.target_parts, *guessed]
    table = join_tables(tables, _unshared_columns(tables, targets, settings))
    table.find_all(listed(settings.fill_down), "to fill down")
    table = filled_down(table, settings, targets)
    if settings.classes and not any(match_name(name, table.columns) for name in targets):
        return table.with_column(settings.target or "label", pl.Series([""] * len(table)))
    return with_entity_column(table, settings) if settings.words else table
