"""A corpus as a stream of documents, whether it is kept in text files, folders or a table's column."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Self

from rich.cells import cell_len

from addnorm.core.config import Settings
from addnorm.core.errors import DataError, listing
from addnorm.core.files import matching_paths
from addnorm.core.messages import message
from addnorm.core.notices import notify
from addnorm.data.io.decoding import read_lines
from addnorm.data.io.limits import LONGEST_LINE
from addnorm.data.io.read import Data, is_column, paths_in
from addnorm.data.io.text_files import find_files
from addnorm.data.text.sentences import split_sentences
from addnorm.data.text.stats import END
from addnorm.data.text.text_tables import NoTextError, is_table, table_pieces, text_column

_HEAD_LINES = 200


def _wrap_width(lines: list[str]) -> int | None:
    """Return the width at which the lines are hard-wrapped, or None if they are not."""
    lines = [line.rstrip() for line in lines if line.strip()]
    if len(lines) < 10:
        return None
    width = sorted(map(cell_len, lines))[int(0.9 * len(lines))]
    full = [line for line in lines if 0.8 * width <= cell_len(line) <= 1.1 * width]
    if not (30 <= width <= 200 and len(full) > len(lines) / 2):
        return None
    ended = sum(bool(re.search(r"[。！？.!?][”’」』\"')）]*$", line)) for line in full)
    inside = sum(len(split_sentences(line)) > 1 for line in full)
    # In wrapped text, sentences end inside the full lines more often than at their ends.
    return width if ended < 0.3 * len(full) and inside > max(ended, 0.15 * len(full)) else None


def _unwrapped(lines: Iterable[str]) -> Iterator[str]:
    """Yield the lines, rejoining those that were hard-wrapped at a fixed width."""
    lines = iter(lines)
    head = list(islice(lines, _HEAD_LINES))
    width, held = _wrap_width(head), ""
    if width is None:
        yield from chain(head, lines)
        return
    notify(message("lines-unwrapped"))
    for line in chain(head, lines):
        if held and line.strip():
            is_unspaced = cell_len(held[-1]) == 2 or cell_len(line.lstrip()[0]) == 2
            joined = held + " " * (not is_unspaced) + line.lstrip()
        else:
            yield from [held + "\n"] if held else []
            joined = line
        goes_on = line.endswith("\n") and cell_len(line.rstrip()) >= 0.7 * width and len(joined) < LONGEST_LINE
        held = joined.rstrip() if goes_on else ""
        if not held:
            yield joined
    if held:
        yield held


@dataclass(frozen=True)
class Corpus:
    name: str
    sources: Sequence[Data]  # Files, or one table in memory.
    settings: Settings

    @classmethod
    def open(cls, data: Data, settings: Settings) -> Self:
        paths = paths_in(data)
        if paths is None:
            return cls(message("source-input"), [{"text": list(data)} if is_column(data) else data], settings)
        if not paths or any(re.search("[\n。]|.{250}", path) and not os.path.lexists(path) for path in paths):
            raise DataError(message("corpus-not-paths"))
        try:
            files = [file for path in paths for match in matching_paths(path) for file in find_files(match)]
        except OSError as error:
            raise DataError(message("corpus-unreadable", paths=listing(paths, 3), reason=error.strerror)) from None
        once = list({file.resolve(): file for file in files}.values())
        if len(once) < len(files):
            notify(message("files-repeated", count=len(files) - len(once)))
        if settings.column is not None and not any(is_table(file, settings) for file in once):
            notify(message("corpus-has-no-columns", paths=listing(paths, 3)))
        name = message("source-several-paths", first=paths[0], others=len(paths) - 1) if paths[1:] else paths[0]
        return cls(name, once, settings)

    def without(self, held_out: Self) -> Self:
        """Return this corpus without the files of `held_out`, since a training folder may hold the validation file."""
        theirs = {source.resolve() for source in held_out.sources if isinstance(source, Path)}
        kept = [source for source in self.sources if not (isinstance(source, Path) and source.resolve() in theirs)]
        if 0 < len(kept) < len(self.sources):
            notify(message("corpus-holds-valid", name=held_out.name))
        return replace(self, sources=kept or self.sources)

    def lines(self) -> Iterator[str]:
        """Yield stripped lines, and one END after each document. No document is empty."""
        is_open = False
        for source in self.sources:
            for line in self._cell_lines(source) if is_table(source, self.settings) else self._text_lines(source):
                if line or is_open:
                    yield line
                is_open = bool(line)

    def _text_lines(self, path: Path) -> Iterator[str]:
        layout, began = self.settings.documents or "blank_line", False
        parts = read_lines(path, self.settings.encoding)
        for part in parts if layout == "line" else _unwrapped(parts):
            line = part.strip()
            if line or (layout == "blank_line" and not began):
                yield line
            began = not part.endswith("\n")
            if layout == "line" and not began:
                yield END
        yield END

    def _cell_lines(self, data: Data) -> Iterator[str]:
        """Yield the lines of a table's text column. Each row is a document, unless `documents` is "file"."""
        name, empty = self.settings.column, 0
        for table in filter(len, table_pieces(data, self.settings)):
            try:
                name = text_column(table, name)
            except NoTextError:
                if len(self.sources) == 1:
                    raise
                notify(message("corpus-table-without-text", source=table.source))
                break
            cells = table.strings(name)
            empty += cells.null_count()
            for cell in cells.drop_nulls():
                for line in filter(None, map(str.strip, cell.replace("\r", "\n").split("\n"))):
                    yield from (line[start : start + LONGEST_LINE] for start in range(0, len(line), LONGEST_LINE))
                if self.settings.documents != "file":
                    yield END
        if empty:
            notify(message("corpus-empty-cells", where=table.in_column(str(name)), count=empty))
        yield END
