"""Adapters that turn the formats of annotation tools and NLP libraries into an ordinary `Table`, one per file."""

from collections.abc import Sequence
from dataclasses import replace

from addnorm.core.config import Settings
from addnorm.data.io.formats import doccano, label_studio, token_tags
from addnorm.data.io.formats.unsupported import refuse_unsupported_columns
from addnorm.data.io.table import Table


def adapted(table: Table, settings: Settings, expect: Sequence[str], *, find_tags: bool) -> Table:
    """Return the table with its labels in ordinary columns, if its columns show one of the formats."""
    refuse_unsupported_columns(table)
    check_cells = settings.check_cells
    exported = label_studio.adapt(table, check_cells, expect) or doccano.adapt(table, check_cells)
    if find_tags and not (exported and "format" in exported.read_as):
        exported = token_tags.adapt(table, settings, expect) or exported
    return replace(exported or table, annotations={}) if not settings.merge_annotations else exported or table
