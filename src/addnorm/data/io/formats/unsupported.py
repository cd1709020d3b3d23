"""Refuse by name the formats that addnorm does not read, which would otherwise pass for a corpus or a table."""

import re
from pathlib import Path

from addnorm.core.errors import DataError
from addnorm.data.io.compression import inner_suffix
from addnorm.data.io.table import Table

_AS_SPANS = 'Convert it to CoNLL, or to JSON Lines such as {"text": "我在北京", "label": [[2, 4, "LOC"]]}.'
_AS_TABLE, _UNPACK = "Save it as .csv or .xlsx.", "Unpack it first."
_VERDICT = "answer"  # The column in which Prodigy accepts or rejects a label.
_BY_SUFFIX = {
    ".ann": ("brat's standoff format", _AS_SPANS),
    ".conllu": ("CoNLL-U, which holds syntax", _AS_SPANS),
    ".spacy": ("spaCy's binary format", _AS_SPANS),
    ".xmi": ("UIMA's XMI format", _AS_SPANS),
    ".tmx": ("TMX", "Save its two languages as the columns of a .csv or .xlsx file."),
    ".arff": ("Weka's ARFF format", _AS_TABLE),
    ".libsvm": ("LIBSVM's format", _AS_TABLE),
    ".sav": ("SPSS's format", _AS_TABLE),
    ".dta": ("Stata's format", _AS_TABLE),
    ".et": ("WPS's own format", _AS_TABLE),
    ".numbers": ("the format of Apple's Numbers", _AS_TABLE),
    **dict.fromkeys((".arrow", ".feather"), ("Arrow's format", "Save it as .parquet.")),
    **dict.fromkeys((".pkl", ".pickle"), ("Python's pickle format", _AS_TABLE)),
    **dict.fromkeys((".tar", ".tgz"), ("a tar archive", _UNPACK)),
    ".rar": ("a RAR archive", _UNPACK),
    ".7z": ("a 7-Zip archive", _UNPACK),
}
_BY_CONTENT = {
    "#FORMAT=WebAnno": ("WebAnno's TSV format", _AS_SPANS),
    r"(#.*\n)*1\t([^\t\n]+\t){2}[A-Z]+\t([^\t\n]+\t){2}\d+(\t[^\t\n]+){3}\n": _BY_SUFFIX[".conllu"],
    r"([-+\d.]+( \d+:[-+\d.e]+){2,} *\r?\n){3}": _BY_SUFFIX[".libsvm"],
    r'\s*\[\s*\[\s*"[^\n]*?",\s*\{\s*"entities"': ("spaCy's training format", _AS_SPANS),
}


def _refusal(source: object, name: str, advice: str) -> DataError:
    return DataError(f"{source} is in {name}, which addnorm does not read. {advice}")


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
        raise _refusal(table.source, "COCO's format for images", "Give a table or texts.")
    if columns >= {"_task_hash", _VERDICT} and ("accept" in columns or (table.strings(_VERDICT) != "accept").any()):
        raise _refusal(table.source, "Prodigy's format", 'Save only the accepted rows, with "text" and "label".')
