"""The pydantic schemas of a request and a reply, built from a model's input and output columns."""

from collections.abc import Collection, Mapping
from dataclasses import asdict
from typing import Any, Literal

import polars as pl
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, create_model

from addnorm.analysis.hints import ColumnHint
from addnorm.core.config import EFFORTS
from addnorm.serving.service import Service

_EFFORT = "low: n-grams alone; auto: BERT where they are unsure; full: BERT on every row. By default the server's."
_COVERAGE = "Add an interval or a set that is right this often."
_MIN_PRECISION = "Mark the rows as accepted that are right at least this often. By default the server's."
_CELLS: dict[str, tuple[Any, str]] = {
    "number": (int | float | str | None, "A number, or as it is written in the training file"),
    "string": (str | int | float | None, "A short string, such as a title"),
    "category": (str | int | float | bool | None, "A category"),
    "date": (str | int | float | None, "A date"),
    "text": (str | None, "A text"),
}


class Problem(BaseModel):
    error: str


def _row_schema(service: Service) -> Any:
    """Build the schema of one row. Column names are field aliases, as they may not be valid identifiers."""
    fields: dict[str, Any] = {}
    optional, hints = service.optional_columns, service.hints
    for place, (name, kind) in enumerate([*service.columns.items(), *((name, "text") for name in optional)]):
        (cell, description), hint = _CELLS[kind], asdict(hints.get(name, ColumnHint()))
        example = hint.pop("example")
        extras: dict[str, Any] = {"x-column-type": kind, "x-position": place}
        extras |= {f"x-{key}".replace("_", "-"): one for key, one in hint.items() if one}
        about: dict[str, Any] = {"alias": name, "title": name, "examples": None if example is None else [example]}
        about |= {"validation_alias": AliasChoices(name, "text")} if service.embeds else {}
        description = f"{description}; null if unknown."
        default = None if name in optional or not service.is_by_row else ...
        fields[f"column_{place}"] = (cell, Field(default, description=description, json_schema_extra=extras, **about))
    config = ConfigDict(strict=True, json_schema_extra={"x-task": service.task, "x-target": service.target})
    return create_model("Row", __config__=config, **fields)


def request_schema(service: Service, max_rows: int, max_bytes: int) -> type[BaseModel]:
    row: Any = _row_schema(service)
    fields: dict[str, Any] = {"rows": (list[row], Field(max_length=max_rows))}
    if service.has_efforts:
        fields["effort"] = Literal[EFFORTS] | None, Field(None, description=_EFFORT)
    fields["explain"] = bool | None, Field(None, description="Add the columns or words that moved each prediction.")
    fields["coverage"] = float | None, Field(None, gt=0, lt=1, description=_COVERAGE)
    fields["min_precision"] = float | None, Field(None, gt=0, lt=1, description=_MIN_PRECISION)
    return create_model("Rows", __config__=ConfigDict(json_schema_extra={"x-max-bytes": max_bytes}), **fields)


def _record(title: str, dtypes: Mapping[str, Any], optional: Collection[str] = ()) -> Any:
    fields: dict[str, Any] = {}
    for place, (name, dtype) in enumerate(dtypes.items()):
        default = None if name in optional else ...
        fields[f"field_{place}"] = _python_type(dtype) | None, Field(default, alias=name, title=name)
    return create_model(title, **fields)


def _python_type(dtype: Any) -> Any:
    if isinstance(dtype, pl.List):
        return list.__class_getitem__(_python_type(dtype.inner))
    if not isinstance(dtype, pl.Struct):
        return dtype.to_python()
    fields = dtype.to_schema()
    return _record("Match" if "match_row" in fields else "Effect" if "amount" in fields else "Span", fields)


def reply_schema(outputs: pl.Schema, optional: Mapping[str, Any]) -> type[BaseModel]:
    prediction: Any = _record("Prediction", {**outputs, **optional}, optional)
    return create_model("Predictions", predictions=(list[prediction], ...), warnings=(list[str], ...))
