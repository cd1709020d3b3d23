"""Write texts with a model's entities marked in them, in the formats that doccano and Label Studio import."""

import json
from typing import Any

import polars as pl

from addnorm.data.io.formats.suggested import AUTHOR, AUTHOR_COLUMN
from addnorm.data.io.results import Results
from addnorm.data.io.write import flat_columns

_Record = dict[str, Any]

_TEXT, _LABEL = "text", "label"  # The names that both tools expect unless they are told others.


def _doccano_line(record: _Record) -> str:
    """doccano counts UTF-16 units, as JavaScript does. It keeps other keys, and exports them again."""

    def units(offset: int) -> int:
        return len(record[_TEXT][:offset].encode("utf-16-le")) // 2

    spans = [[units(one["start"]), units(one["end"]), one["type"]] for one in record[_LABEL]]
    return json.dumps(record | {_LABEL: spans}, ensure_ascii=False) + "\n"


def _label_studio_task(record: _Record) -> str:
    """Label Studio counts characters. The names are those of its template for named entities."""
    regions = [
        {
            "id": f"entity{number}",
            "from_name": _LABEL,
            "to_name": _TEXT,
            "type": "labels",
            "value": {"start": one["start"], "end": one["end"], "text": one["text"], "labels": [one["type"]]},
            "score": one["confidence"],
        }
        for number, one in enumerate(record[_LABEL], 1)
    ]
    data = {name: cell for name, cell in record.items() if name != _LABEL}
    return json.dumps({"data": data, "predictions": [{"model_version": AUTHOR, "result": regions}]}, ensure_ascii=False)


def premarked_file(suffix: str, others: Results, texts: list[str], predicted: pl.Series) -> str:
    """Return doccano's JSON Lines or Label Studio's JSON. `others` has the other columns that the rows keep."""
    first = [pl.Series(_TEXT, texts), predicted.alias(_LABEL), *others.leading]
    frame = Results(others.table, [pl.Series(AUTHOR_COLUMN, [AUTHOR] * len(texts))], first).spelled_frame
    # The user's cells become strings, as doccano would turn a null into a NaN, which is not JSON.
    cells = [*first, *(flat.cast(pl.String).fill_null("") for flat in flat_columns(frame)[len(first) :])]
    records = pl.DataFrame(dict(zip(frame.columns, cells, strict=True))).to_dicts()
    if suffix == ".jsonl":
        return "".join(map(_doccano_line, records))
    return "[\n" + ",\n".join(map(_label_studio_task, records)) + "\n]\n"
