"""Reading one text per record from a list, a file of lines or a table."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from addnorm.core.config import Settings
from addnorm.core.errors import DataError
from addnorm.core.files import user_path
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.data.io.decoding import read_plain_text
from addnorm.data.io.joining import join_tables
from addnorm.data.io.read import Data, are_files, is_column, read_table
from addnorm.data.io.table import Table, match_name
from addnorm.data.io.text_files import find_files
from addnorm.data.text.text_tables import is_table, read_text_table, text_column


def _lines_of(path: Path, settings: Settings) -> list[str]:
    lines = read_plain_text(find_files(path)[0], settings.encoding).rstrip()
    if not lines:
        raise DataError(message("texts-none-in-file", path=path))
    return re.split(r"\r\n?|\n", lines)


def read_texts(
    data: Data, settings: Settings, usual: Sequence[str] = (), *, column_is_optional: bool = False
) -> tuple[Table, list[str]]:
    """Return the table and its texts, from `--column`, else the sole name in `usual`, else the only text column.

    With `column_is_optional`, `--column` applies only if the table has such a column, as suits a second file.
    """
    if are_files(data):
        each = [read_texts(path, settings, usual, column_is_optional=column_is_optional) for path in data]
        return join_tables([table for table, _ in each]), [text for _, texts in each for text in texts]
    if isinstance(data, str | os.PathLike):
        data = user_path(data)
        if not is_table(data, settings):
            lines = read_table({"text": _lines_of(data, settings)}, settings)
            data = replace(lines, source=str(data), place_word="line")
    elif (is_column(data) or isinstance(data, list | tuple)) and not any(isinstance(item, Mapping) for item in data):
        rows = [item if isinstance(item, list | tuple) else [item] for item in data]
        if any(len(row) != 1 for row in rows):
            raise DataError(message("texts-several-values"))
        data = {"text": [row[0] for row in rows]}
    table = read_text_table(data, settings)
    known = match_name(usual[0], table.columns) if len(usual) == 1 else None
    named = match_name(settings.column, table.columns) if settings.column and column_is_optional else settings.column
    cells = table.strings(text_column(table, named or known))
    if cells.null_count():
        notify(message("rows-without-text", count=cells.null_count()))
    return table, cells.fill_null("").to_list()
