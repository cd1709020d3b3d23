"""Read fastText's format: a text on each line, with one or more labels written as `__label__NAME`.

doccano writes each record as a CSV cell: its labels, its text and its comments, with a space between each two. A text
that is not labelled yet therefore begins with a space, and one with a comma, a quote or a line break is quoted.
"""

import re
from dataclasses import replace
from pathlib import Path

from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.data.io.formats.doccano import annotations_by_text
from addnorm.data.io.records import filled_lines, labelled_table
from addnorm.data.io.table import Table

_LABEL = re.compile(r"(?:^|(?<=\s))__label__([^\s,]+)(?: ?,)?")
_RECORD = re.compile(r'"((?:__label__| )(?:[^"\n]++|""|\n(?!__label__))*+)"(?:\n|\Z)|(.*)\n?')
_COMMENT = " __comment__"


def _records(text: str) -> dict[int, str]:
    """Return the records that are not blank, unquoted, by the numbers of their first lines."""
    records, number = {}, 1
    for match in _RECORD.finditer(re.sub(r"\r\n?", "\n", text)):
        records[number] = match[1].replace('""', '"') if match[1] else match[2]
        number += match[0].count("\n") or 1
    return {number: record for number, record in records.items() if record.strip()}


def is_fasttext(text: str) -> bool:
    """Return whether the first line and most others have a label. A header in the first line makes a file a table."""
    lines = list(_records(text[:100_000]).values())
    if any(line.startswith("__label__") for line in lines):  # doccano's unlabelled texts are no evidence.
        lines = [line for line in lines if line[0] != " " or _LABEL.search(line)]
    has_labels = [bool(_LABEL.search(line)) for line in lines[:100]]
    return any(has_labels[:1]) and 2 * sum(has_labels) > len(has_labels)


def fasttext_table(text: str, path: Path, check_cells: bool) -> Table:
    """Return a table of `text` and `label`. The labels are lists if any line has several."""
    lines = _records(text) if check_cells else filled_lines(text)
    is_doccanos = all(line.endswith(" ") or _COMMENT in line for line in lines.values())
    if check_cells and _COMMENT in text:
        notify(message("doccano-comments", source=str(path)))
        lines = {number: line.partition(_COMMENT)[0] for number, line in lines.items()}
    labels = [_LABEL.findall(line) or None for line in lines.values()]
    if all(len(row) == 1 for row in labels if row):
        labels = [row and row[0] for row in labels]
    texts = [_LABEL.sub("", line).strip() for line in lines.values()]
    table = replace(labelled_table(path, "fastText", lines, texts, labels), typed=False, default_target="label")
    return replace(table, annotations=annotations_by_text(table, lines)) if is_doccanos else table
