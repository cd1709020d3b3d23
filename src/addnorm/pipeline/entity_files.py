"""Giving several files of entities the same column names, as each layout has its own for the text and the entities."""

from dataclasses import replace

from addnorm.core.config import Settings
from addnorm.core.messages import message
from addnorm.core.notices import collect, notify
from addnorm.data.io.table import Table
from addnorm.data.text.spans import first_named
from addnorm.tasks.choice import named_task
from addnorm.tasks.tag import Tag


def _own_task(table: Table, settings: Settings) -> Tag | None:
    """Return the task with this file's own column names, or None if it shows no entities."""
    target = settings.target if settings.target and table.has(settings.target) else None
    types = {name: kind for name, kind in (settings.types or {}).items() if table.has(name)}
    settings = replace(settings, target=target, types=types, ignore=tuple(filter(table.has, settings.ignored_names)))
    with collect(muted=True):
        task = Tag.find(table, settings) if Tag.recognise(table, settings) else None
    # A model's predictions are labels only if the user says so.
    return None if task and task.target == "prediction" and not target else task


def _renamed(table: Table, own: Tag | None, first: Tag, first_source: str) -> Table:
    text = own.text if own else first_named(table.columns, first.schema.aliases[first.text])
    for ours, theirs in ((first.text, text), (first.target, own.target if own else None)):
        if theirs and not table.has(ours):
            notify(
                message("entities-columns-joined", source=table.source, theirs=theirs, ours=ours, other=first_source)
            )
            table = table.with_column(ours, table.raw(theirs), without=[theirs])
    return replace(table, default_target=first.target)


def with_shared_names(tables: list[Table], settings: Settings) -> list[Table]:
    """Return the tables with the names of the first one that has entities, in `--target` if that is given."""
    task = named_task(settings)
    if len(tables) == 1 or (task and not task.reads_token_tags) or settings.target_parts:
        return tables
    found = [(table, _own_task(table, settings)) for table in tables]
    for first, task_of_first in found:
        if task_of_first and (not settings.target or first.has(settings.target)):
            return [_renamed(table, own, task_of_first, first.source) for table, own in found]
    return tables
