"""Read a CSV or TSV file, or other delimited text, as a `Table`."""

import re
from collections.abc import Sequence
from pathlib import Path

from addnorm.core.config import Settings
from addnorm.data.io.compression import inner_suffix
from addnorm.data.io.dialect import find_separator, split_records, without_backticks, without_guards
from addnorm.data.io.grid import tabulate
from addnorm.data.io.table import Table


def delimited_table(text: str, path: Path, encoding: str, settings: Settings, expect: Sequence[str]) -> Table:
    separator = settings.separator
    if hint := re.match(r"sep=(.)(?=[\r\n])", text):  # Excel's own way to name the separator.
        separator, text = separator or hint.group(1), text[hint.end() :]
    separator = separator or find_separator(text, expect) or ("," if inner_suffix(path) == ".csv" else "\t")
    records = split_records(without_guards(text, separator) if settings.check_cells else text, separator, str(path))
    return tabulate(
        without_backticks(records) if settings.check_cells else records,
        source=str(path),
        word="line",
        settings=settings,
        expect=expect,
        read_as={"encoding": encoding, "separator": separator},
    )
