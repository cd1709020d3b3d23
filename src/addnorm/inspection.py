"""What `fit` would see and do, or what a model folder holds. Nothing is downloaded, and torch is not imported."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import safe_open

from addnorm.config import Settings
from addnorm.data.read import Data, read_table
from addnorm.files import user_path
from addnorm.notices import collect, notify
from addnorm.store import folder
from addnorm.tasks import INPUTS
from addnorm.tasks.columns import type_columns
from addnorm.tasks.survey import describe_columns, survey
from addnorm.tasks.table_inputs import TableInputs
from addnorm.tasks.target import find_target


def _inspect_model(path: Path) -> dict[str, Any]:
    manifest = folder.read_manifest(path)
    with folder.reading(path), safe_open(path / folder.WEIGHTS, framework="np"):
        INPUTS[manifest["inputs"]["kind"]].from_json(manifest["inputs"], folder.read_tokenizer(path))  # Is it whole?
        summary = manifest["summary"]
        return {"model": str(path), "format": manifest["format"], "addnorm": manifest["addnorm"], **summary}


def _inspect_data(data: Data, valid: Data, settings: Settings) -> dict[str, Any]:
    table = read_table(data, settings, [settings.target] if settings.target else [])
    if find_target(table, settings.target) is None:
        notify("Add --target COLUMN to see the task, the split and the network.")
        columns = describe_columns(table, type_columns(table, None, settings))
        return {"task": None, "rows": len(table), "read_as": dict(table.read_as), "columns": columns}
    found = survey(table, settings, valid)
    if found.base is None:  # For the notices about gaps, unreadable cells and rare categories.
        TableInputs.fit(found.train.table, found.inputs, settings).encode(found.train.whole)
    return found.to_json()


def describe(data: Data, valid: Data, given: Mapping[str, Any]) -> dict[str, Any]:
    settings = Settings.of(given)
    path = user_path(data) if isinstance(data, str | os.PathLike) else None
    with collect() as warnings:
        result = _inspect_model(path) if path and path.is_dir() else _inspect_data(data, valid, settings)
    return {**result, "warnings": list(warnings)}


def inspect(data: Data, target: str | None = None, *, valid: Data = None, **settings: Any) -> dict[str, Any]:
    """Describe a table as `fit` would see it with the same arguments, or describe a model folder."""
    return describe(data, valid, {"target": target, **settings})
