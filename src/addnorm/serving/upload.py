"""A file from the try-it page: its limits, and its predictions as a preview and as a file to download."""

import base64
import io
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from typing import TypedDict

import polars as pl

from addnorm.core.errors import AddnormError, DataError
from addnorm.core.messages import Message, message
from addnorm.core.notices import collect
from addnorm.data.io.compression import UNPACKING_ERRORS
from addnorm.data.io.results import Results
from addnorm.data.io.table import Table
from addnorm.data.io.write import SPREADSHEETS, flat_columns, write_chunks

# Each suffix that is taken, with that of its predictions.
FORMATS = {".xlsx": ".xlsx", ".xls": ".xlsx", ".csv": ".csv", ".tsv": ".tsv", ".txt": ".csv", ".jsonl": ".jsonl"}
_UNPACKED = 20  # A workbook may unpack to this many times the limit on a request's size.
_SHOWN_ROWS, _SHOWN_COLUMNS, _SHOWN_CHARACTERS = 10, 15, 200


class Download(TypedDict):
    name: str
    content: str  # In Base64.
    rows: int
    preview: list[dict[str, object]]  # Columns, each with its `name`, its first `cells`, and whether it `is_added`.


def _preview(results: Results) -> list[dict[str, object]]:
    """Return the first of the added columns, and then the first of the user's own."""
    frame, own = results.spelled_frame.head(_SHOWN_ROWS), list(results.sources[0][1].values())
    cells = dict(zip(frame.columns, flat_columns(frame), strict=True))
    added = [name for name in cells if name not in own]
    shown = {name: cells[name] for name in added[:_SHOWN_COLUMNS] + own[:_SHOWN_COLUMNS]}
    for name, column in shown.items():
        is_number = name in added and column.dtype.is_float()
        shown[name] = column.fill_nan(None) if is_number else column.cast(pl.String).str.head(_SHOWN_CHARACTERS)
    return [{"name": name, "cells": column.to_list(), "is_added": name in added} for name, column in shown.items()]


def _renamed(text: Message, path: Path, name: str) -> Message:
    """Return a message with the user's name for the file in the place of its path on the server."""
    arguments = dict(text.arguments)
    for key, one in arguments.items():
        if isinstance(one, str):
            arguments[key] = _renamed(one, path, name) if isinstance(one, Message) else one.replace(str(path), name)
    return Message(text.replace(str(path), name), text.id, arguments)


@dataclass(frozen=True, eq=False)  # No two are equal, so that each is answered alone.
class Upload:
    name: str  # The browser's. It is only ever shown, and is no part of any path.
    content: bytes
    max_rows: int
    max_bytes: int

    def _check_unpacked(self, size: float) -> None:
        if size > (limit := _UNPACKED * self.max_bytes):
            raise DataError(message("try-file-unpacked", name=self.name, size=limit / 1e6))

    def check_size(self, table: Table) -> None:
        if len(table) > self.max_rows:
            raise DataError(message("try-file-rows", name=self.name, rows=len(table), limit=self.max_rows))
        self._check_unpacked(table.frame.estimated_size())  # A workbook stores a repeated text only once.

    def predicted(self, predict: Callable[[Path], list[Results]]) -> tuple[Download, list[Message]]:
        """Return the predictions and their notices. The file is on disk, in a private folder, only meanwhile."""
        if (suffix := PurePath(self.name).suffix.lower()) not in FORMATS:
            raise DataError(message("try-file-format", name=self.name, formats=", ".join(FORMATS)))
        unpacked = 0
        with suppress(ValueError, *UNPACKING_ERRORS), zipfile.ZipFile(io.BytesIO(self.content)) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        self._check_unpacked(unpacked)
        with TemporaryDirectory(prefix="addnorm-") as folder, collect(muted=True) as notices:
            path, out = Path(folder, f"rows{suffix}"), Path(folder, f"predictions{FORMATS[suffix]}")
            path.write_bytes(self.content)
            try:
                chunks = [one.for_spreadsheet() if out.suffix in SPREADSHEETS else one for one in predict(path)]
                write_chunks(chunks, out)
            except AddnormError as error:
                raise DataError(_renamed(error.message, path, self.name)) from None
            download = Download(
                name=f"{PurePath(self.name).stem}-{out.name}",
                content=base64.b64encode(out.read_bytes()).decode(),
                rows=sum(len(one.table) for one in chunks),
                preview=_preview(chunks[0]),
            )
        return download, [_renamed(notice, path, self.name) for notice in notices]
