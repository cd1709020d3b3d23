"""Read fastText's format: a text on each line, with one or more labels written as `__label__NAME`."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from addnorm.io.records import columns_table, filled_lines, typed_series
from addnorm.io.table import Table

_LABEL = re.compile(r"(?:^|(?<=\s))__label__([^\s,]+)(?: ?,)?")


def is_fasttext(text: str) -> bool:
    """Return whether the first line and most others have a label. A header in the first line makes a file a table."""
    lines = [line for line in text[:100_000].splitlines() if line.strip()][:100]
    return bool(lines and _LABEL.search(lines[0])) and 2 * sum(bool(_LABEL.search(x)) for x in lines) > len(lines)


def fasttext_table(text: str, path: Path, encoding: str) -> Table:
    """Return a table of `text` and `label`. The labels are lists if any line has several."""
    lines = filled_lines(text)
    labels = [_LABEL.findall(line) or None for line in lines.values()]
    is_single = all(len(row) == 1 for row in labels if row)
    columns = [
        typed_series([_LABEL.sub("", line).strip() for line in lines.values()]),
        typed_series([row[0] if row and is_single else row for row in labels]),
    ]
    return replace(
        columns_table(str(path), ["text", "label"], columns),
        places=np.array(list(lines), np.int64),
        place_word="line",
        typed=False,
        read_as={"encoding": encoding, "format": "fastText"},
        default_target="label",
    )
