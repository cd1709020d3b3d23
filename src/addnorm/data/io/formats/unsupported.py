"""Refuse by name the formats that addnorm does not read, which would otherwise pass for a corpus or a table."""

import re
from pathlib import Path

from addnorm.core.errors import DataError
from addnorm.core.messages import lookup, message
from addnorm.data.io.compression import inner_suffix
from addnorm.data.io.table import Table

_VERDICT = "answer"  # The column in which Prodigy accepts or rejects a label.
# Each format has the keys of two messages: its name, and the remedy.
_BY_SUFFIX = {
    ".ann": ("brat", "spans"),
    ".conllu": ("conllu", "spans"),
    ".spacy": ("spacy-binary", "spans"),
    ".xmi": ("xmi", "spans"),
    ".tmx": ("tmx", "pairs"),
    ".arff": ("arff", "table"),
    ".libsvm": ("libsvm", "table"),
    ".sav": ("spss", "table"),
    ".dta": ("stata", "table"),
    ".et": ("wps", "table"),
    ".numbers": ("numbers", "table"),
    **dict.fromkeys((".arrow", ".feather"), ("arrow", "parquet")),
    **dict.fromkeys((".pkl", ".pickle"), ("pickle", "table")),
    **dict.fromkeys((".tar", ".tgz"), ("tar", "unpack")),
    ".rar": ("rar", "unpack"),
    ".7z": ("7z", "unpack"),
}
_BY_CONTENT = {
    "#FORMAT=WebAnno": ("webanno", "spans"),
    r"(#.*\n)*1\t([^\t\n]+\t){2}[A-Z]+\t([^\t\n]+\t){2}\d+(\t[^\t\n]+){3}\n": _BY_SUFFIX[".conllu"],
    r"([-+\d.]+( \d+:[-+\d.e]+){2,} *\r?\n){3}": _BY_SUFFIX[".libsvm"],
    r'\s*\[\s*\[\s*"[^\n]*?",\s*\{\s*"entities"': ("spacy-training", "spans"),
}


def _refusal(source: object, format: str, remedy: str) -> DataError:
    name, advice = lookup("unsupported-format", format), lookup("unsupported-remedy", remedy)
    return DataError(message("unsupported-file", source=source, format=name, advice=advice))


def refuse_unsupported(path: Path) -> None:
    """Raise `DataError` for a file in a known format that addnorm does not read, or for a folder of brat's files."""
    suffix = inner_suffix(path) if path.is_file() else ".ann" if any(path.glob("*.ann")) else ""
    if suffix in _BY_SUFFIX:
        raise _refusal(path, *_BY_SUFFIX[suffix])


def refuse_unsupported_text(path: Path, head: str) -> None:
    for pattern, refusal in _BY_CONTENT.items():
        if re.match(pattern, head):
            raise _refusal(path, *refusal)


def refuse_unsupported_columns(table: Table) -> None:
    columns = set(table.columns)
    if columns >= {"images", "annotations", "categories"} and len(table) == 1:
        raise _refusal(table.source, "coco", "other-data")
    if columns >= {"_task_hash", _VERDICT} and ("accept" in columns or (table.strings(_VERDICT) != "accept").any()):
        raise _refusal(table.source, "prodigy", "accepted")
